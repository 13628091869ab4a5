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
from keras_plastic._engine import Backend, Batch, Engine, Observed
from keras_plastic._keras.batches import Examples, sample_of
from keras_plastic._keras.internals import all_layers, shadowed, without_bfloat16
from keras_plastic._keras.models import at_least_float32
from keras_plastic._keras.objective import Objective
from keras_plastic._keras.taps import Taps
from keras_plastic.methods import Method, TaskData
from keras_plastic.methods.internal import Noise, Storage
from keras_plastic.regularizers.internal import layer_anchors
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import Augment, compiled_crop_and_flip, own_augmentation
from keras_plastic.training._inputs import specs_of
from keras_plastic.training._plan import Plan

_MEMORY = "/memory/columns/"
"""In the names of a replay memory's examples, which are too many to copy at every call."""


class Trainer:
    """Holds the compiled functions, and keeps the running loss and accuracy.

    Attributes:
        train_block: `(xs, ys, count)` trains on the first `count` of a stack of batches. `xs` is a
            list: the inputs and, if a memory needs them, the same without augmentation.
        predict: From stored inputs to what the loss takes, in inference mode.
        score: From (labels, those outputs) to (loss, whether correct, the same with its task
            known) per example.
    """

    def __init__(
        self,
        model: keras.Model,
        stream: Stream,
        optimizer: keras.Optimizer,
        methods: list[Method],
        objective: Objective,
        backend: Backend,
        plan: Plan,
        seed: int,
        input_scale: Any,
    ) -> None:
        self._objective, self._backend, self._plan = objective, backend, plan
        optimizer, loss = (
            _with_loss_scale(model, optimizer),
            _ObjectiveLoss(model, objective, backend),
        )
        self.engine = Engine(
            *(model, optimizer, methods, loss, backend),
            seed=seed,
            batch_spec=specs_of(stream.data.train.arrays([0]), stream.batch_size),
            storage=storage_for(stream, backend),
            input_scale=input_scale,
        )
        self._diverged_at = keras.Variable(0, dtype="int", trainable=False)
        self._sums = keras.Variable(np.zeros(2), dtype="float32", trainable=False)
        self._rounding = keras.Variable(np.zeros(2), dtype="float32", trainable=False)
        own = {"diverged_at": self._diverged_at, "sums": self._sums, "rounding": self._rounding}
        self.engine.state.add("loop", own)
        self.engine.state.add("anchors", {str(i): v for i, v in enumerate(layer_anchors(model))})

        self.train_block = self.compile(self._loop if plan.name == "xla_loop" else self._single)
        named = self.engine.state.named
        backend.update_in_place(self.train_block, [named[k] for k in named if _MEMORY in k])
        if plan.small_steps:
            backend.tune_for_small_steps(self.train_block)
        self.predict, self.score = self.compile(self._predict), self.compile(self._score)
        self._end_task = self.compile(self.engine.end_task)

    def compile(self, function: Callable[..., Any]) -> Any:
        def with_shortcuts(*args: Tensor) -> Any:
            with self.engine.seeded(), contextlib.ExitStack() as undo:
                layers = all_layers(self.engine.model)
                for layer in layers if self._plan.float32_for_bfloat16 else ():
                    undo.enter_context(without_bfloat16(layer))
                for part in (*layers, self.engine.optimizer):
                    for name, faster in self._backend.shortcuts(part, self._plan.mode).items():
                        undo.enter_context(shadowed(part, name, faster))
                return function(*args)

        return self._backend.compile(with_shortcuts, self._plan.mode)

    def _single(self, xs: list[Any], ys: Tensor, count: Tensor) -> None:
        self._step(xs, ys, 0)

    def _loop(self, xs: list[Any], ys: Tensor, count: Tensor) -> None:
        self._backend.loop(count, lambda i: self._step(xs, ys, i))

    def _step(self, xs: list[Any], ys: Tensor, i: Tensor) -> None:
        x, y = keras.tree.map_structure(lambda stack: stack[i], (xs, ys))
        outcome = self.engine.step(Batch(scaled_on_device(x[0]), y), stored_x=x[-1])
        unsound = ops.logical_not(ops.isfinite(outcome.total))
        first = ops.logical_and(ops.equal(self._diverged_at, 0), unsound)
        self._diverged_at.assign(ops.where(first, self.engine.steps.value, self._diverged_at.value))
        correct = self._objective.correct(y, _only(outcome.outputs))
        accuracy = ops.mean(ops.cast(correct, "float32"))
        online = ops.stack([ops.cast(outcome.bare, "float32"), accuracy])
        # Kahan's summation: a plain float32 sum drifts over a task of a million steps.
        before, term = self._sums + 0, online - self._rounding
        after = before + term
        self._rounding.assign((after - before) - term)
        self._sums.assign(after)

    def diverged_at(self) -> int:
        """The first step, from 1, whose loss was not finite; 0 if there is none."""
        return int(self._diverged_at.numpy())

    def take_online_means(self, steps: int) -> tuple[float, float | None]:
        """The loss and accuracy of the `steps` steps since the last call."""
        loss, accuracy = self._sums.numpy().astype(float) / steps
        for variable in (self._sums, self._rounding):
            variable.assign(np.zeros(2, "float32"))
        return float(loss), None if self._objective.regression else min(float(accuracy), 1.0)

    def prepare(self, task: Task, index: int) -> None:
        self.engine.read_task("prepare", _task_data(task, index))

    def end_task(self, index: int, following: Task) -> None:
        self.engine.read_task("prepare_next", _task_data(following, index + 1))
        if any(method.uses_task_boundaries for method in self.engine.methods):
            self._end_task(np.array(index, np.int32))

    def finish(self) -> dict[int, Any]:
        """Leave the model with the optimizer's average, as `fit` does, or with a method's.

        Returns what training had reached, by the place of each weight that this changed.
        """
        weights, before = self.engine.model.weights, self.engine.model.get_weights()
        self.engine.optimizer.finalize_variable_values(self.engine.weights)
        self.engine.use_evaluation_weights()
        return {i: was for i, was in enumerate(before) if (was != weights[i].numpy()).any()}

    def look_inside(self, taps: Taps, x: Tensor, y: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """(the loss's gradients, the tapped values) in inference mode, which changes nothing."""

        def forward(batch: Batch) -> tuple[Tensor, Observed]:
            outputs, tapped = taps.during(lambda: self._outputs(batch.x))
            return ops.mean(self._objective(batch.y, outputs)), Observed([], tapped)

        with self.engine.passes.logits.installed(), taps.installed():
            batch = Batch(scaled_on_device(x), y)
            gradients, observed = self._backend.gradients(forward, batch, self.engine.weights)
        return gradients, observed.per_example

    def _outputs(self, x: Tensor) -> Tensor:
        outputs, logits = self.engine.passes.logits(x, training=False)
        return _only(logits if self._objective.loss is None else outputs)

    def _predict(self, x: Tensor) -> Tensor:
        with self.engine.passes.logits.installed():
            return self._backend.predict(self._outputs, scaled_on_device(x))

    def _score(self, y: Tensor, outputs: Tensor) -> Tensor:
        masks = None, self._objective.groups
        correct = (self._objective.correct(y, outputs, each) for each in masks)
        return ops.stack(
            [ops.cast(v, outputs.dtype) for v in (self._objective(y, outputs), *correct)]
        )


class _ObjectiveLoss:
    """An `Objective`, as the engine takes it."""

    def __init__(self, model: keras.Model, objective: Objective, backend: Backend) -> None:
        self._model, self._objective, self._replicas = model, objective, backend.replicas
        self.on_logits = objective.loss is None

    def sums(self) -> bool:
        return self._objective.sums

    def of_batch(self, batch: Batch, outputs: Any) -> tuple[Tensor, Tensor]:
        bare = ops.mean(self.of_examples(batch.y, outputs, None))
        loss = bare * (batch.y.shape[0] * self._replicas) if self._objective.sums else bare
        for penalty in self._model.losses:
            loss += ops.sum(ops.cast(penalty, loss.dtype))
        return loss, bare

    def of_examples(self, y: Tensor, outputs: Any, sample_weight: Tensor | None) -> Tensor:
        losses = self._objective(y, _only(outputs))
        return losses if sample_weight is None else losses * ops.cast(sample_weight, losses.dtype)


def _task_data(task: Task, index: int) -> TaskData:
    def read(as_inputs: Callable[[Any], Any], most: int) -> Examples:
        x, y = task._read(task._train, sample_of(len(task._train), most))
        return Examples(as_inputs(x), y)

    return TaskData(index, functools.partial(read, scaled), functools.partial(read, by_name))


def _only(outputs: Any) -> Tensor:
    return at_least_float32(keras.tree.flatten(outputs)[0])


def _with_loss_scale(model: keras.Model, optimizer: keras.Optimizer) -> keras.Optimizer:
    half = any(layer.compute_dtype == "float16" for layer in all_layers(model))
    has = isinstance(optimizer, keras.optimizers.LossScaleOptimizer) or optimizer.loss_scale_factor
    return keras.optimizers.LossScaleOptimizer(optimizer) if half and not has else optimizer


def scaled_on_device(x: Any) -> Any:
    """Images travel to the device as uint8, a quarter of the bytes."""

    def one(part: Any) -> Any:
        is_uint8 = keras.backend.standardize_dtype(part.dtype) == "uint8"
        return ops.cast(part, "float32") / 255 if is_uint8 else part

    return keras.tree.map_structure(one, x)


def replay_augmentation(stream: Stream) -> Augment:
    """The stream's, unless a stored example is no image any more."""
    return False if stream[0]._change.scrambles else stream._schedule.augment


def storage_for(stream: Stream, backend: Backend) -> Storage:
    augment = replay_augmentation(stream)

    def augmented(x: Any, noise: Noise) -> Any:
        if not callable(augment):
            return compiled_crop_and_flip(x, noise.uniform((x.shape[0], 3))) if augment else x
        seed = ops.cast(noise.uniform(()) * 2**23, "int32")
        if isinstance(augment, keras.Layer):
            return own_augmentation(augment, x, seed)
        return backend.on_host(functools.partial(own_augmentation, augment), x, seed)

    spec = specs_of(by_name(stream.data.train._read(slice(1))), stream.batch_size)
    return Storage(spec, scaled_on_device, augmented)
