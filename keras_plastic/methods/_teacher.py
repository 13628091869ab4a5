"""The model as it was when the last task ended."""

from typing import Any

from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup
from keras_plastic.methods._memory import leaves
from keras_plastic.methods._method import Method


class Teacher:
    def __init__(self, setup: Setup) -> None:
        self._live, self._call = list(setup.model.weights), setup.call
        self._weights = [Method.state(weight) for weight in self._live]

    def renew(self) -> None:
        for kept, live in zip(self._weights, self._live, strict=True):
            kept.assign(live)

    def logits(self, x: Any) -> Tensor:
        return ops.stop_gradient(leaves(self._call(x, self._weights))[0])
