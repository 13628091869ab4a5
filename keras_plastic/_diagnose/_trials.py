"""Training one working copy again and again, as the model and as its fresh twin."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.seeds import derive_seed, generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic._diagnose._copy import WorkingCopy
from keras_plastic._fit import runner_of, with_methods
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.devices import avoiding_onednn_fault
from keras_plastic._keras.internals import batch_loss, shadowed, without_penalties
from keras_plastic._keras.parameters import batch_statistics, parameters
from keras_plastic.diagnostics.internal import measure_unscaled
from keras_plastic.methods import Method
from keras_plastic.methods.internal import Noise

# The most that is scored at once, unless a training batch has more.
_SCORED_ROWS = 512
_SCORED_BYTES = 2**23
_MAX_TRAINING_BYTES = 2**27
"""A run's batches are gathered into arrays up to this size, and beyond it one at a time."""
_STEPS_PER_CALL = 25


class TrialRunner:
    """Trains and scores a working copy, which it compiles once. `reset` starts each run anew.

    Attributes:
        model: The copy's model.
        steps: The length of a run.
        seconds: What the last run took.
    """

    def __init__(
        self, copy: WorkingCopy, compile_options: dict[str, Any], *, steps: int, batch_size: int
    ) -> None:
        self.model = copy.model
        self.steps = steps
        self.seconds = 0.0
        self._initial_values = copy.initial_values
        self._compile_options = compile_options
        self._batch_size = batch_size
        # A call costs more than a small step, but JAX's loops are very slow on convolutions.
        convolutional = any(weight.ndim > 2 for weight in self.model.weights)
        if keras.backend.backend() == "tensorflow" or not convolutional:
            compile_options = {**compile_options, "steps_per_execution": _STEPS_PER_CALL}
        keras.Model.compile(self.model, **compile_options)
        self.model.optimizer.build(self.model.trainable_variables)
        # What `reset` goes back to: the model with an unused optimizer, and any method's state.
        self._start = _snapshot([*self.model.variables, *self.model.optimizer.variables])
        self._method_start: list[tuple[keras.Variable, Array]] = []

    def with_method(self, method: Method) -> "TrialRunner":
        """Returns a runner on the same weights, whose training includes `method`."""
        self.reset(0, fresh=False)
        treated = with_methods(self.model, [method], verbose=False)
        other = TrialRunner(
            WorkingCopy(treated, initial_values=None),
            self._compile_options,
            steps=self.steps,
            batch_size=self._batch_size,
        )
        treated.make_train_function()  # this makes the method's state for the compiled optimizer
        other._method_start = _snapshot(runner_of(treated).variables.values())
        return other

    def reset(self, seed: int, *, fresh: bool) -> None:
        """Makes the copy the model as it was given. If `fresh`, makes it a new twin instead."""
        weights = {id(weight) for weight in [*self.model.weights, *self.model.optimizer.variables]}
        for position, (variable, value) in enumerate(self._start):
            if id(variable) in weights:
                variable.assign(value)
            else:  # the state of a seed generator, such as dropout's
                variable.assign([derive_seed(seed, "dropout", position), 0])
        for variable, value in self._method_start:
            variable.assign(value)
        if fresh:
            self._initialize(seed)

    def _initialize(self, seed: int) -> None:
        """Draws the trainable weights anew, and restarts their batch statistics."""
        noise = Noise(derive_seed(seed, "twin"))
        trainable = [p for p in parameters(self.model) if p.variable.trainable]
        for parameter in [*trainable, *batch_statistics(self.model)]:
            if parameter.initializer is None and self._initial_values is not None:
                parameter.variable.assign(self._initial_values[id(parameter.variable)])
            else:
                parameter.variable.assign(noise.initializer(parameter)())

    def train(self, examples: ArrayDataset, seed: int) -> None:
        """Trains on full batches from one shuffled pass after another, which `seed` decides."""
        random = generator(seed, "batches")
        needed = self.steps * self._batch_size
        passes = math.ceil(needed / len(examples))
        rows = np.concatenate([random.permutation(len(examples)) for _ in range(passes)])[:needed]
        data: dict[str, Any]
        if needed * examples[:1].nbytes > _MAX_TRAINING_BYTES:
            data = {"x": _BatchDataset(examples, rows.reshape(self.steps, -1))}
        else:  # `fit` is much faster on arrays
            ordered = examples[rows]
            data = {
                "x": ordered.x,
                "y": ordered.y,
                "sample_weight": ordered.sample_weight,
                "batch_size": self._batch_size,
            }
        start = time.monotonic()
        with avoiding_onednn_fault(self.model):
            self.model.fit(**data, shuffle=False, verbose=0)
        self.seconds = time.monotonic() - start

    def loss(self, examples: ArrayDataset, *, ignore_inputs: bool = False) -> float:
        """Returns the mean loss, without penalties.

        With `ignore_inputs`, every example gets the mean of its batch's outputs.
        """
        size = max(self._batch_size, min(_SCORED_ROWS, _SCORED_BYTES // examples[:1].nbytes))
        total = 0.0
        with self._using_batch_statistics(), without_penalties(self.model):
            for rows in np.array_split(np.arange(len(examples)), math.ceil(len(examples) / size)):
                batch = examples[rows]
                outputs = self.model(batch.x, training=False)
                if ignore_inputs:
                    outputs = keras.tree.map_structure(_mean_row, outputs)
                tensors = [
                    keras.tree.map_structure(_as_tensor, part)
                    for part in (batch.x, batch.y, outputs, batch.sample_weight)
                ]
                loss = batch_loss(self.model, *tensors, training=False)
                total += len(rows) * float(ops.mean(loss))
        return total / len(examples)

    def diagnostics(self, examples: ArrayDataset) -> dict[str, Any]:
        """Returns the statistics of the copy's units and weights, as they are now."""
        with self._using_batch_statistics():
            return measure_unscaled(self.model, examples.x)

    @contextlib.contextmanager
    def _using_batch_statistics(self) -> Iterator[None]:
        """Makes trainable batch norms use the batch's statistics, since moving ones may lag."""
        with contextlib.ExitStack() as undo:
            for layer in dict.fromkeys(p.layer for p in batch_statistics(self.model)):
                if not isinstance(layer, keras.layers.BatchNormalization):
                    continue  # `RunningFourier` uses its moving ones in training too
                undo.enter_context(shadowed(layer, "momentum", 1.0))  # so the moving ones stay
                call = functools.partial(_call_as_in_training, layer.call)
                undo.enter_context(shadowed(layer, "call", call))
            yield


def _snapshot(variables: Iterable[keras.Variable]) -> list[tuple[keras.Variable, Array]]:
    return [(variable, variable.numpy()) for variable in variables]


def _call_as_in_training(call: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    kwargs["training"] = True
    return call(*args, **kwargs)


def _mean_row(outputs: Tensor) -> Tensor:
    return ops.broadcast_to(ops.mean(outputs, axis=0, keepdims=True), ops.shape(outputs))


def _as_tensor(value: Any) -> Tensor:
    """Returns an array of numbers as `fit` hands it to the loss: floats in Keras's precision."""
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return value
    dtype = keras.config.floatx() if value.dtype.kind == "f" else None
    return ops.convert_to_tensor(value, dtype)


class _BatchDataset(keras.utils.PyDataset):
    """Batches that are gathered on demand. Each row of `rows` has the examples of one."""

    def __init__(self, examples: ArrayDataset, rows: Array) -> None:
        super().__init__()
        self._examples = examples
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        batch = self._examples[self._rows[index]]
        return keras.utils.pack_x_y_sample_weight(batch.x, batch.y, batch.sample_weight)
