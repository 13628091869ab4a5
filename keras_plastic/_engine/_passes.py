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
    """Runs a model forward and backward.

    Attributes:
        logits: Calls the model, and returns its outputs and its logits.
        taps: The layers whose values the methods watch.
    """

    def __init__(
        self, model: keras.Model, weights: list[keras.Variable], backend: Backend, input_scale: Any
    ) -> None:
        self._model = model
        self._weights = weights
        self._backend = backend
        self.logits = Logits(model, input_scale)
        self.taps = Taps()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """For a while, the model's layers record their logits and the watched values."""
        with self.logits.installed(), self.taps.installed():
            yield

    def watched(self, x: Any) -> tuple[tuple[Any, Any], list[Tensor]]:
        """Return ((outputs, logits), the watched values) of a training pass, once `installed`."""
        return self.taps.during(lambda: self.logits(x, training=True))

    def call(self, x: Any, weights: Sequence[Tensor] | None = None, training: bool = False) -> Any:
        """Return the logits of a pass that is not watched. This is `Setup.call`."""
        with contextlib.nullcontext() if weights is None else self._scope_with(weights):
            return self.logits(keras.tree.map_structure(_tensor, x), training=training)[1]

    def _scope_with(self, values: Sequence[Tensor]) -> Any:
        """Return a scope in which the model has those weights, and whose updates are dropped."""
        replaced = self._weights if len(values) == len(self._weights) else self._model.weights
        if len(values) != len(replaced):
            raise ValueError(
                f"`weights` must have a value for each of the {len(self._weights)} parameters, or "
                f"of the model's {len(replaced)} weights. Received: {len(values)} values"
            )
        by_id = {id(weight): value for weight, value in zip(replaced, values, strict=True)}
        variables = [*self._model.variables, *self._model.metrics_variables]
        return keras.StatelessScope([(v, by_id.get(id(v), v)) for v in variables])

    def gradients(self, function: Callable[[], Tensor]) -> list[Tensor]:
        """Return the gradient of `function()` for each weight. This is `Setup.gradients`."""

        def forward(_: Batch) -> tuple[Tensor, Observed]:
            value = function()
            shape = getattr(value, "shape", None)
            if shape != ():
                received = checks.shown(value) if shape is None else shape
                raise ValueError(f"`setup.gradients` needs a scalar. Received: {received}")
            return value, Observed([], [])

        with self.logits.installed():
            return self._backend.gradients(forward, Batch(None), self._weights)[0]


def _tensor(value: Any) -> Any:
    return None if value is None else ops.convert_to_tensor(value)
