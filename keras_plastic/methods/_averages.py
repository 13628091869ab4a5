"""Bias-corrected moving averages."""

from collections.abc import Sequence

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.methods._method import Method


class Averages:
    """One for each of `like`. They are stored corrected, which loses less to rounding."""

    def __init__(self, like: Sequence[keras.Variable], decay: float) -> None:
        self._rate = 1 - decay
        self.mass = Method.state(0.0, dtype="float32")  # 1 - decay ** updates
        self._means = [Method.state(ops.zeros(tuple(w.shape), w.dtype)) for w in like]

    def update(self, values: Sequence[Tensor]) -> list[Tensor]:
        """Take in new values, and return the averages."""
        mass = self.mass + self._rate * (1 - self.mass)
        self.mass.assign(mass)
        share = self._rate / mass
        return [m.assign(m + share * (v - m)) for m, v in zip(self._means, values, strict=True)]
