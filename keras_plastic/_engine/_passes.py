"""Passes through the model: the step's own, and those that methods ask for."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import Backend, Batch, Observed
from keras_plastic._keras.logits import Logits
from keras_plastic._keras.models import fixed_batch_size
from keras_plastic._keras.nests import joined_rows, leaves, split_rows
from keras_plastic._keras.parameters import batch_statistics
from keras_plastic._keras.taps import Taps


class ForwardPass(NamedTuple):
    """What the step's own pass gave, on the step's own batch.

    Attributes:
        replayed: The logits on each method's inputs, or None if those were not in the pass.
    """

    outputs: Any
    logits: Any
    watched: list[Tensor]
    replayed: list[Any]


class Passes:
    """Runs a model forward and backward.

    Attributes:
        logits: Calls the model, and returns its outputs and its logits.
        taps: The layers whose values the methods watch.
        replays_apart: Whether replayed inputs never join the step's pass.
    """

    def __init__(
        self, model: keras.Model, weights: list[keras.Variable], backend: Backend, input_scale: Any
    ) -> None:
        self._model = model
        self._weights = weights
        self._backend = backend
        self.logits = Logits(model, input_scale)
        self.taps = Taps()
        self.replays_apart = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """For a while, the model's layers record their logits and the watched values."""
        with self.logits.installed(), self.taps.installed():
            yield

    def forward(self, x: Any, replayed: list[Any]) -> ForwardPass:
        """Run a training pass, once `installed`. `replayed` has more inputs, or None, by method.

        Those join the pass only if batch normalization makes that differ from passes of their own.
        Otherwise the model may have outputs without a row for each example.
        """
        others = [inputs for inputs in replayed if inputs is not None]
        can_join = not (self.replays_apart or fixed_batch_size(self._model))
        if not (others and can_join and batch_statistics(self._model)):
            (outputs, logits), watched = self.taps.during(lambda: self.logits(x, training=True))
            return ForwardPass(outputs, logits, watched, [None] * len(replayed))
        sizes = [ops.shape(leaves(inputs)[0])[0] for inputs in (x, *others)]
        joined = joined_rows([x, *others])
        (_, logits), watched = self.taps.during(lambda: self.logits(joined, training=True))
        own_logits, *of_others = split_rows(logits, sizes)
        return ForwardPass(
            outputs=self.logits.squashed(own_logits),
            logits=own_logits,
            watched=split_rows(watched, sizes)[0],
            replayed=[None if inputs is None else of_others.pop(0) for inputs in replayed],
        )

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
