"""Training one working copy again and again, as the model and as its fresh twin."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.seeds import derive_seed, generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic._diagnose._copy import Copy
from keras_plastic._fit import with_methods
from keras_plastic._keras.batches import Examples
from keras_plastic._keras.devices import avoiding_onednn_fault
from keras_plastic._keras.internals import batch_loss, shadowed, without_penalties
from keras_plastic._keras.parameters import batch_statistics, parameters
from keras_plastic.diagnostics.internal import measure_unscaled
from keras_plastic.methods import Method
from keras_plastic.methods.internal import Noise

_SCORED_ROWS, _SCORED_BYTES = 512, 2**23  # at once, unless a training batch has more
_MOST_BYTES = 2**27
_STEPS_PER_CALL = 25


class Trials:
    """Compiles the copy once. Every run starts with a new optimizer.

    Attributes:
        seconds: What the last training took.
    """

    def __init__(self, copy: Copy, arguments: dict[str, Any], steps: int, batch_size: int) -> None:
        self.model, self._born_with = copy.model, copy.born_with or {}
        self.steps, self._batch_size = steps, batch_size
        self._arguments, self.seconds = arguments, 0.0
        # A call costs more than a small step, but JAX's loops are very slow on convolutions.
        convolutional = any(weight.ndim > 2 for weight in self.model.weights)
        if keras.backend.backend() == "tensorflow" or not convolutional:
            arguments = arguments | {"steps_per_execution": _STEPS_PER_CALL}
        keras.Model.compile(self.model, **arguments)
        self.model.optimizer.build(self.model.trainable_variables)
        variables = [*self.model.variables, *self.model.optimizer.variables]
        self._start = [(variable, variable.numpy()) for variable in variables]
        self._of_methods: list[tuple[keras.Variable, Array]] = []

    def with_method(self, method: Method) -> "Trials":
        """On the same copy."""
        self.reset(0, fresh=False)
        treated = with_methods(self.model, [method], verbose=False)
        other = Trials(Copy(treated, None), self._arguments, self.steps, self._batch_size)
        treated.make_train_function()
        other._of_methods = [(v, v.numpy()) for v in treated._runner.variables.values()]
        return other

    def reset(self, seed: int, *, fresh: bool) -> None:
        """Become the model, or a twin whose trainable layers are newly initialized."""
        weights = set(map(id, [*self.model.weights, *self.model.optimizer.variables]))
        for position, (variable, value) in enumerate(self._start):
            is_seed = id(variable) not in weights  # such as dropout's
            variable.assign([derive_seed(seed, "dropout", position), 0] if is_seed else value)
        for variable, value in self._of_methods:
            variable.assign(value)
        if not fresh:
            return
        noise = Noise(derive_seed(seed, "twin"))
        trainable = [p for p in parameters(self.model) if p.variable.trainable]
        for parameter in [*trainable, *batch_statistics(self.model)]:
            if parameter.initializer is None and self._born_with:
                parameter.variable.assign(self._born_with[id(parameter.variable)])
            else:
                parameter.variable.assign(noise.initializer(parameter)())

    def train(self, examples: Examples, seed: int) -> None:
        """On full batches from one shuffled pass after another, the same for the same seed."""
        random, needed = generator(seed, "batches"), self.steps * self._batch_size
        passes = [random.permutation(len(examples)) for _ in range(-(-needed // len(examples)))]
        rows = np.concatenate(passes)[:needed]
        if needed * examples[:1].nbytes > _MOST_BYTES:
            data: dict[str, Any] = {"x": _Batches(examples, rows.reshape(self.steps, -1))}
        else:  # `fit` is much faster on arrays
            data = vars(examples[rows]) | {"batch_size": self._batch_size}
        start = time.monotonic()
        with avoiding_onednn_fault(self.model):
            self.model.fit(**data, shuffle=False, verbose=0)
        self.seconds = time.monotonic() - start

    def loss(self, examples: Examples, *, blind: bool = False) -> float:
        """Without penalties. If `blind`, every example gets the mean of its batch's outputs."""
        size = max(self._batch_size, min(_SCORED_ROWS, _SCORED_BYTES // examples[:1].nbytes))
        parts = math.ceil(len(examples) / size)
        total = 0.0
        with self._batch_statistics(), without_penalties(self.model):
            for rows in np.array_split(np.arange(len(examples)), parts):
                x, y, weights = vars(examples[rows]).values()
                outputs = self.model(x, training=False)
                if blind:
                    outputs = keras.tree.map_structure(_mean_row, outputs)
                batch = map(_tensors, (x, y, outputs, weights))
                total += len(rows) * float(ops.mean(batch_loss(self.model, *batch, training=False)))
        return total / len(examples)

    def diagnostics(self, examples: Examples) -> dict[str, Any]:
        with self._batch_statistics():
            return measure_unscaled(self.model, examples.x)

    @contextlib.contextmanager
    def _batch_statistics(self) -> Iterator[None]:
        """Trainable batch norms use the batch's statistics, since moving ones may lag."""
        with contextlib.ExitStack() as undo:
            for layer in dict.fromkeys(p.layer for p in batch_statistics(self.model)):
                undo.enter_context(shadowed(layer, "momentum", 1.0))
                call = functools.partial(_as_in_training, layer.call)
                undo.enter_context(shadowed(layer, "call", call))
            yield


def _as_in_training(call: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return call(*args, **kwargs | {"training": True})


def _mean_row(outputs: Tensor) -> Tensor:
    return ops.broadcast_to(ops.mean(outputs, axis=0, keepdims=True), ops.shape(outputs))


def _tensors(part: Any) -> Any:
    """As `fit` hands them to the loss, which includes floats in Keras's default precision."""

    def convert(value: Any) -> Tensor:
        if not isinstance(value, np.ndarray) or value.dtype == object:
            return value
        return ops.convert_to_tensor(
            value, keras.config.floatx() if value.dtype.kind == "f" else None
        )

    return keras.tree.map_structure(convert, part)


class _Batches(keras.utils.PyDataset):
    def __init__(self, examples: Examples, rows: Array) -> None:
        super().__init__()
        self._examples, self._rows = examples, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        batch = self._examples[self._rows[index]]
        return keras.utils.pack_x_y_sample_weight(batch.x, batch.y, batch.sample_weight)
