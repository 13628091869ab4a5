"""The engine as `train` drives it: compiled by the plan, on blocks of a stream's batches."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.example_arrays import by_name, scaled
from keras_plastic._base.types import Tensor
from keras_plastic._engine import Backend, Batch, Engine, Losses, Observed, using_shortcuts
from keras_plastic._keras.batches import ArrayDataset, fixed_sample
from keras_plastic._keras.internals import all_layers, without_bfloat16
from keras_plastic._keras.models import at_least_float32
from keras_plastic._keras.objective import Objective
from keras_plastic._keras.taps import Taps
from keras_plastic.data.internal import stored_inputs
from keras_plastic.methods import Method, TaskData
from keras_plastic.methods.internal import Noise, Storage, is_stored_example
from keras_plastic.regularizers.internal import layer_anchors
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import (
    Augment,
    compiled_crop_and_flip,
    design_of,
    examples_of,
    shift_of,
    user_augmentation,
)
from keras_plastic.training._inputs import specs_of
from keras_plastic.training._plan import Plan


class Trainer:
    """Holds the compiled functions, and keeps the running loss and accuracy.

    Attributes:
        train_block: `(xs, ys, count)` trains on the first `count` of a stack of batches. `xs` is a
            list: the inputs and, if a memory needs them, the same without augmentation.
        predict: A function from stored inputs to what the loss takes, in inference mode.
        score: A function from labels and those outputs to the three parts of `Scores`, stacked.
    """

    def __init__(
        self,
        model: keras.Model,
        stream: Stream,
        *,
        optimizer: keras.Optimizer,
        methods: list[Method],
        objective: Objective,
        backend: Backend,
        plan: Plan,
        seed: int,
        input_scale: Any,
    ) -> None:
        self.objective = objective
        self._backend = backend
        self._plan = plan
        self.engine = Engine(
            model,
            _with_loss_scale(model, optimizer),
            methods,
            loss=_ObjectiveLoss(model, objective, backend),
            backend=backend,
            seed=seed,
            batch_spec=specs_of(stream.data.train.arrays([0]), stream.batch_size),
            storage=_storage_for(stream, backend),
            input_scale=input_scale,
        )
        self._diverged_at = keras.Variable(0, dtype="int", trainable=False)
        # The loss and the accuracy, summed since the last evaluation, and those sums' errors.
        self._sums = keras.Variable(np.zeros(2), dtype="float32", trainable=False)
        self._rounding = keras.Variable(np.zeros(2), dtype="float32", trainable=False)
        state = self.engine.state
        state.add(
            "loop",
            {"diverged_at": self._diverged_at, "sums": self._sums, "rounding": self._rounding},
        )
        state.add("anchors", {str(i): anchor for i, anchor in enumerate(layer_anchors(model))})

        self.train_block = self.compile(self._loop if plan.name == "xla_loop" else self._single)
        # A replay memory's examples are too many to copy at every call.
        memories = [variable for name, variable in state.named.items() if is_stored_example(name)]
        backend.update_in_place(self.train_block, memories)
        if plan.small_steps:
            backend.tune_for_small_steps(self.train_block)
        self.predict = self.compile(self._predict)
        self.score = self.compile(self._score)
        self._end_task = self.compile(self.engine.end_task)

    def compile(self, function: Callable[..., Any]) -> Any:
        """Compile `function` by the plan, with the backend's faster forms of Keras's layers."""

        def with_shortcuts(*args: Tensor) -> Any:
            with self.engine.seeded(), contextlib.ExitStack() as undo:
                layers = all_layers(self.engine.model)
                if self._plan.float32_for_bfloat16:
                    for layer in layers:
                        undo.enter_context(without_bfloat16(layer))
                parts = [*layers, self.engine.optimizer]
                with using_shortcuts(self._backend, parts, self._plan.mode):
                    return function(*args)

        return self._backend.compile(with_shortcuts, self._plan.mode)

    def _single(self, xs: list[Any], ys: Tensor, count: Tensor) -> None:
        self._step(xs, ys, 0)

    def _loop(self, xs: list[Any], ys: Tensor, count: Tensor) -> None:
        self._backend.loop(count, lambda i: self._step(xs, ys, i))

    def _step(self, xs: list[Any], ys: Tensor, i: Tensor) -> None:
        """Train on batch `i` of a block, and note its loss and accuracy."""
        x, y = keras.tree.map_structure(lambda stack: stack[i], (xs, ys))
        result = self.engine.step(Batch(_scaled_on_device(x[0]), y), stored_x=x[-1])
        diverged = ops.logical_not(ops.isfinite(result.total_loss))
        first = ops.logical_and(ops.equal(self._diverged_at, 0), diverged)
        self._diverged_at.assign(ops.where(first, self.engine.steps.value, self._diverged_at.value))
        correct = self.objective.correct(y, _only_output(result.outputs))
        accuracy = ops.mean(ops.cast(correct, "float32"))
        online = ops.stack([ops.cast(result.data_loss, "float32"), accuracy])
        # Kahan's summation: a plain float32 sum drifts over a task of a million steps.
        before = self._sums + 0  # a tensor, which the assignment below does not change
        term = online - self._rounding
        after = before + term
        self._rounding.assign((after - before) - term)
        self._sums.assign(after)

    def diverged_at(self) -> int:
        """Return the first step, from 1, whose loss was not finite; 0 if there is none."""
        return int(self._diverged_at.numpy())

    def take_online_means(self, steps: int) -> tuple[float, float | None]:
        """Return the mean loss and accuracy of the `steps` steps since the last call."""
        loss, accuracy = self._sums.numpy().astype(float) / steps
        for variable in (self._sums, self._rounding):
            variable.assign(np.zeros(2, "float32"))
        return float(loss), None if self.objective.regression else min(float(accuracy), 1.0)

    def prepare(self, task: Task, index: int) -> None:
        """Let the methods read the task that has ended."""
        self.engine.read_task("prepare", _task_data(task, index))

    def end_task(self, index: int, following: Task) -> None:
        """Take the methods across the boundary after task `index`."""
        self.engine.read_task("prepare_next", _task_data(following, index + 1))
        if self.engine.boundary_methods():
            self._end_task(np.array(index, np.int32))

    def finish(self) -> dict[int, Any]:
        """Leave the model with the optimizer's average, as `fit` does, or with a method's.

        Returns what training had reached, by the index of each weight that this changed.
        """
        weights = self.engine.model.weights
        before = self.engine.model.get_weights()
        self.engine.optimizer.finalize_variable_values(self.engine.weights)
        self.engine.use_evaluation_weights()
        return {i: was for i, was in enumerate(before) if (was != weights[i].numpy()).any()}

    def gradients_and_taps(
        self, taps: Taps, x: Tensor, y: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the loss's gradients and the tapped values, in inference mode."""

        def forward(batch: Batch) -> tuple[Tensor, Observed]:
            outputs, tapped = taps.during(lambda: self._outputs(batch.x))
            return ops.mean(self.objective(batch.y, outputs)), Observed([], tapped)

        with self.engine.passes.logits.installed(), taps.installed():
            batch = Batch(_scaled_on_device(x), y)
            gradients, observed = self._backend.gradients(forward, batch, self.engine.weights)
        return gradients, observed.per_example

    def _outputs(self, x: Tensor) -> Tensor:
        outputs, logits = self.engine.passes.logits(x, training=False)
        return _only_output(logits if self.objective.loss is None else outputs)

    def _predict(self, x: Tensor) -> Tensor:
        with self.engine.passes.logits.installed():
            return self._backend.predict(self._outputs, _scaled_on_device(x))

    def _score(self, y: Tensor, outputs: Tensor) -> Tensor:
        losses = self.objective(y, outputs)
        correct = self.objective.correct(y, outputs, None)
        masked = self.objective.correct(y, outputs, self.objective.groups)
        return ops.stack([ops.cast(part, outputs.dtype) for part in (losses, correct, masked)])


class _ObjectiveLoss:
    """An `Objective`, as the engine takes it."""

    def __init__(self, model: keras.Model, objective: Objective, backend: Backend) -> None:
        self._model = model
        self._objective = objective
        self._replicas = backend.replicas
        self.on_logits = objective.loss is None

    def is_sum(self) -> bool:
        return self._objective.sums

    def of_batch(self, batch: Batch, outputs: Any) -> Losses:
        data_loss = ops.mean(self.of_examples(batch.y, outputs, None))
        loss = data_loss
        if self._objective.sums:
            loss = data_loss * (batch.y.shape[0] * self._replicas)
        for penalty in self._model.losses:
            loss += ops.sum(ops.cast(penalty, loss.dtype))
        return Losses(with_penalties=loss, of_data=data_loss)

    def of_examples(self, y: Tensor, outputs: Any, sample_weight: Tensor | None) -> Tensor:
        losses = self._objective(y, _only_output(outputs))
        return losses if sample_weight is None else losses * ops.cast(sample_weight, losses.dtype)


def _task_data(task: Task, index: int) -> TaskData:
    def read(as_inputs: Callable[[Any], Any], most: int) -> ArrayDataset:
        x, y = examples_of(task).read(
            examples_of(task).train, fixed_sample(len(examples_of(task).train), most)
        )
        return ArrayDataset(as_inputs(x), y)

    return TaskData(
        index, _read=functools.partial(read, scaled), _read_stored=functools.partial(read, by_name)
    )


def _only_output(outputs: Any) -> Tensor:
    return at_least_float32(keras.tree.flatten(outputs)[0])


def _with_loss_scale(model: keras.Model, optimizer: keras.Optimizer) -> keras.Optimizer:
    """Return the optimizer with dynamic loss scaling, if the model needs that and it has none."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) or optimizer.loss_scale_factor:
        return optimizer
    if any(layer.compute_dtype == "float16" for layer in all_layers(model)):
        return keras.optimizers.LossScaleOptimizer(optimizer)
    return optimizer


def _scaled_on_device(x: Any) -> Any:
    """Scale uint8 inputs to [0, 1]. They travel to the device as uint8, a quarter of the bytes."""

    def scale(part: Any) -> Any:
        is_uint8 = keras.backend.standardize_dtype(part.dtype) == "uint8"
        return ops.cast(part, "float32") / 255 if is_uint8 else part

    return keras.tree.map_structure(scale, x)


def data_signature(stream: Stream) -> list[Any]:
    """Return all that a trainer's programs take from the stream, apart from its augmentation."""
    data, design = stream.data, design_of(stream)
    example = by_name(stored_inputs(data.train, slice(1))), data.train.labels[:1]
    # A task may turn the stored images into floats.
    first = examples_of(stream[0])
    fed = by_name(first.read(first.train, np.arange(1))[0])
    specs = keras.tree.map_structure(lambda part: str((part.shape, part.dtype)), (example, fed))
    flags = data.regression, data.per_token, design.masks is not None
    return [specs, stream.batch_size, *flags, design.schedule.augment]


def replay_augmentation(stream: Stream) -> Augment:
    """Return the stream's augmentation, unless a stored example is no image any more."""
    return False if examples_of(stream[0]).change.scrambles else design_of(stream).schedule.augment


def _storage_for(stream: Stream, backend: Backend) -> Storage:
    """Return how methods store the stream's inputs, and scale and augment them on the device."""
    augment = replay_augmentation(stream)

    def augmented(x: Any, noise: Noise) -> Any:
        if augment is False:
            return x
        if not callable(augment):
            return compiled_crop_and_flip(x, noise.uniform((x.shape[0], 3)), shift_of(augment))
        seed = ops.cast(noise.uniform(()) * 2**23, "int32")
        if isinstance(augment, keras.Layer):
            return user_augmentation(augment, x, seed)
        return backend.on_host(functools.partial(user_augmentation, augment), x, seed)

    spec = specs_of(by_name(stored_inputs(stream.data.train, slice(1))), stream.batch_size)
    return Storage(
        has_weights=False,
        has_gaps=stream.data.per_token,
        spec=spec,
        scaled=_scaled_on_device,
        augmented=augmented,
    )
