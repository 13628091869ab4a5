"""Passes through the model: the step's own, and those that methods ask for."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import Backend, Batch, Observed
from keras_plastic._keras.logits import Logits
from keras_plastic._keras.taps import Taps


class Passes:
    def __init__(
        self, model: keras.Model, weights: list[keras.Variable], backend: Backend, input_scale: Any
    ) -> None:
        self._model, self._weights, self._backend = model, weights, backend
        self.logits, self.taps = Logits(model, input_scale), Taps()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with self.logits.installed(), self.taps.installed():
            yield

    def watched(self, x: Any) -> tuple[tuple[Any, Any], list[Tensor]]:
        """((outputs, logits), the watched values) in training mode. Needs `installed`."""
        return self.taps.during(lambda: self.logits(x, training=True))

    def call(self, x: Any, weights: Sequence[Tensor] | None = None, training: bool = False) -> Any:
        """`Setup.call`."""
        with contextlib.nullcontext() if weights is None else self._using(weights):
            return self.logits(keras.tree.map_structure(_tensor, x), training=training)[1]

    def _using(self, values: Sequence[Tensor]) -> Any:
        """A scope in which the model has those weights, and whose updates are dropped."""
        own = self._weights if len(values) == len(self._weights) else self._model.weights
        if len(values) != len(own):
            raise ValueError(
                f"`weights` must have a value for each of the {len(self._weights)} parameters, or "
                f"of the model's {len(own)} weights. Received: {len(values)} values"
            )
        given = dict(zip(map(id, own), values, strict=True))
        variables = [*self._model.variables, *self._model.metrics_variables]
        return keras.StatelessScope([(v, given.get(id(v), v)) for v in variables])

    def gradients(self, function: Callable[[], Tensor]) -> list[Tensor]:
        """`Setup.gradients`."""

        def forward(_: Batch) -> tuple[Tensor, Observed]:
            value = function()
            if getattr(value, "shape", None) != ():
                shape = getattr(value, "shape", None) or checks.shown(value)
                raise ValueError(f"`setup.gradients` needs a scalar. Received: {shape}")
            return value, Observed([], [])

        with self.logits.installed():
            return self._backend.gradients(forward, Batch(None), self._weights)[0]


def _tensor(value: Any) -> Any:
    return None if value is None else ops.convert_to_tensor(value)
