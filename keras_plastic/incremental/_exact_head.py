from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._types import Array
from keras_plastic.incremental._head import Head, Linear
from keras_plastic.incremental._ridge import ridge_from_sums
from keras_plastic.incremental._sums import Sums


class ExactHead(Head):
    """Ridge regression from running sums, which keeps no example and forgets nothing.

    It minimizes ‖Y − ZW − b‖² + ridge·‖W‖² over all the examples so far, with one-hot Y, in
    whatever order or groups they came. Its size grows with the square of the embedding's.

    Args:
        ridge: The strength. By default generalized cross-validation chooses it from the sums.
        balanced: Weigh all classes equally, assuming that they spread alike about their means.

    Example:

    >>> encoder = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
    >>> clf = kp.IncrementalClassifier(encoder, head=kp.incremental.ExactHead(ridge=0.1))
    >>> clf.learn([[0, 1.0]], ["up"]).learn([[1.0, 0]], ["right"]).predict([[0.1, 0.9]]).tolist()
    ['up']
    """

    _name = "exact"

    def __init__(self, *, ridge: float | None = None, balanced: bool = False) -> None:
        self._ridge = None if ridge is None else _checks.number("ridge", ridge, minimum=1e-30)
        self._balanced = _checks.flag("balanced", balanced)
        self._sums: Sums | None = None
        self._solution: tuple[Linear, float] | None = None

    @property
    def strength(self) -> float:
        """The ridge strength in use."""
        return self._solved()[1]

    def _learn(self, batches: Iterable[Array], labels: Array, num_classes: int) -> None:
        sums = Sums.of(batches, labels, num_classes)
        if self._sums:
            sums.include(self._sums)
        self._sums, self._solution = sums, None

    def _solved(self) -> tuple[Linear, float]:
        """Put off until it is needed, so that many calls of `learn` pay for one."""
        if not self._sums:
            raise ValueError("This head has learned nothing yet.")
        if not self._solution:
            ridge = ridge_from_sums(self._sums, self._ridge)
            if self._balanced and np.ptp(self._sums.counts):
                ridge = ridge_from_sums(self._sums.balanced(), ridge.strength)
            self._solution = ridge.linear(), ridge.strength
        return self._solution

    def _linears(self) -> list[Linear]:
        return [self._solved()[0]]

    def _settings(self) -> dict[str, Any]:
        return {"ridge": self._ridge, "balanced": self._balanced}

    def _state(self) -> dict[str, Array]:
        linear, strength = self._solved()
        assert self._sums
        return self._sums.arrays() | linear.arrays("linear") | {"strength": np.array(strength)}

    def _restore(self, state: dict[str, Array]) -> None:
        self._sums = Sums.restored(state)
        self._solution = Linear.restored(state, "linear"), float(state["strength"])
