"""The training step, written once for every backend."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._keras_internals import all_layers, global_seeds, optimizer_knows, shadowed
from keras_plastic._random import derive_seed
from keras_plastic._types import Tensor
from keras_plastic.layers._base import at_least_float32
from keras_plastic.methods import Method, Step
from keras_plastic.regularizers._l2_init import layer_anchors
from keras_plastic.training._backend import Backend, Observed
from keras_plastic.training._built_methods import BuiltMethods
from keras_plastic.training._loss_scale import LossScale
from keras_plastic.training._objective import Objective
from keras_plastic.training._plan import Plan
from keras_plastic.training._softmax import output_layer, without_softmax
from keras_plastic.units._taps import Taps

_TENSOR_AS_BOOL = ("OperatorNotAllowedInGraphError", "TracerBoolConversionError")


class Learner:
    """A model, its optimizer and its methods, with the compiled functions that train them.

    Attributes:
        variables: All the state of a run, by its name in a checkpoint.
        notes: What the methods want the user to know.
        train_block: `(xs, ys, count)` trains on the first `count` of a stack of batches.
        predict: From stored inputs to outputs in inference mode.
        score: From (labels, outputs) to (loss, whether correct) per example.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        methods: list[Method],
        objective: Objective,
        backend: Backend,
        plan: Plan,
        seed: int,
    ) -> None:
        self._model, self._methods = model, methods
        self._objective, self._backend = objective, backend
        self._takes_training = "training" in inspect.signature(model.call).parameters
        self._optimizer, self._loss_scale = _with_loss_scale(model, optimizer)
        self._weights = list(model.trainable_variables)
        _build_optimizer(self._optimizer, self._weights)
        self._built = built = BuiltMethods(model, self._optimizer, methods, seed)
        self._taps, self._stand_ins, self.notes = built.taps, built.stand_ins, built.notes
        noises = [setup.noise for setup in built.setups]

        self._seeds = keras.random.SeedGenerator(derive_seed(seed, "unseeded"))
        # "int" is int64 on TensorFlow, which keeps int32 variables off the GPU.
        self._index, self._diverged_at = (
            keras.Variable(0, dtype="int", trainable=False) for _ in range(2)
        )
        self._sums = keras.Variable(np.zeros(2), dtype="float32", trainable=False)
        self._rounding = keras.Variable(np.zeros(2), dtype="float32", trainable=False)
        self.variables = _by_name(
            {
                "model": model.variables,
                "anchors": layer_anchors(model),
                "optimizer": self._optimizer.variables,
                "loss_scale": self._loss_scale.variables if self._loss_scale else [],
                **{f"noise{i}": noise.variables for i, noise in enumerate(noises)},
                **{f"method{i}": method.variables for i, method in enumerate(methods)},
                "loop": [
                    self._index,
                    self._diverged_at,
                    self._sums,
                    self._rounding,
                    self._seeds.state,
                ],
            }
        )
        keys = [noise.keys for noise in noises]
        backend.variables = [*self.variables.values(), *model.metrics_variables, *keys]

        block = self._loop if plan.name == "xla_loop" else self._single
        self._mode = plan.mode
        self._softmax = output_layer(model) if objective.loss is None else None
        self.train_block, self.predict = self.compile(block), self.compile(self._predict)
        self.score, self._end_task = self.compile(self._score), self.compile(self._cross_boundary)

    def compile(self, function: Callable[..., Any]) -> Any:
        """By the plan. Inside, unseeded `keras.random` follows the run's seed and checkpoints."""

        def prepared(*args: Tensor) -> Any:
            with without_softmax(self._softmax), global_seeds(self._seeds), self._shortcuts():
                try:
                    return function(*args)
                except TypeError as error:
                    if type(error).__name__ not in _TENSOR_AS_BOOL:
                        raise
                    raise TypeError(
                        "Compiled code cannot use a tensor in a Python `if` or loop. In a method, "
                        "use `step.every(period, action)` or `step.when(condition, action)`."
                    ) from error

        return self._backend.compile(prepared, self._mode)

    @contextlib.contextmanager
    def _shortcuts(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for layer in all_layers(self._model):
                for name, faster in self._backend.shortcuts(layer, self._mode).items():
                    undo.enter_context(shadowed(layer, name, faster))
            yield

    def diverged_at(self) -> int:
        """The first step, from 1, whose loss was not finite; 0 if there is none."""
        return int(self._diverged_at.numpy())

    def take_online_means(self, steps: int) -> tuple[float, float]:
        """The loss and accuracy of the `steps` steps since the last call."""
        loss, accuracy = self._sums.numpy().astype(float) / steps
        for variable in (self._sums, self._rounding):
            variable.assign(np.zeros(2, "float32"))
        return float(loss), min(float(accuracy), 1.0)

    def end_task(self, task: int) -> None:
        if any(method.uses_task_boundaries for method in self._methods):
            self._end_task(np.array(task, np.int32))

    def finish(self) -> None:
        """Leave the model with the optimizer's average, as `fit` does, or with a method's."""
        self._optimizer.finalize_variable_values(self._weights)
        self._take_stand_ins()

    def _take_stand_ins(self) -> None:
        for weight, stand_in in self._stand_ins:
            weight.assign(stand_in.numpy())

    @contextlib.contextmanager
    def as_evaluated(self) -> Iterator[None]:
        """For a while, the model has the weights that the methods want evaluated."""
        own = [weight.numpy() for weight, _ in self._stand_ins]
        try:
            self._take_stand_ins()
            yield
        finally:
            for (weight, _), value in zip(self._stand_ins, own, strict=True):
                weight.assign(value)

    def look_inside(self, taps: Taps, x: Tensor, y: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """(the loss's gradients, the tapped values) in inference mode, which changes nothing."""

        def forward(x: Tensor, y: Tensor) -> tuple[Tensor, Observed]:
            outputs, tapped = taps.during(lambda: self._call(x, training=False))
            return ops.mean(self._objective(y, outputs)), Observed([], tapped)

        with taps.installed():
            gradients, observed = self._backend.gradients(forward, _scaled(x), y, self._weights)
        return gradients, observed.per_example

    def _cross_boundary(self, task: Tensor) -> None:
        for method in self._methods:
            if method.uses_task_boundaries:
                method.end_task(task)

    def _call(self, x: Tensor, *, training: bool) -> Tensor:
        kwargs = {"training": training} if self._takes_training else {}
        return at_least_float32(keras.tree.flatten(self._model(x, **kwargs))[0])

    def _predict(self, x: Tensor) -> Tensor:
        return self._backend.predict(functools.partial(self._call, training=False), _scaled(x))

    def _score(self, y: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._objective(y, outputs), ops.equal(ops.argmax(outputs, axis=-1), y)

    def _single(self, xs: Tensor, ys: Tensor, count: Tensor) -> None:
        self._step(xs[0], ys[0])

    def _loop(self, xs: Tensor, ys: Tensor, count: Tensor) -> None:
        self._backend.loop(count, lambda i: self._step(xs[i], ys[i]))

    def _forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Observed]:
        outputs, watched = self._taps.during(lambda: self._call(x, training=True))
        losses, correct = self._score(y, outputs)
        loss = ops.mean(losses)
        total = loss * (y.shape[0] * self._backend.replicas) if self._objective.sums else loss
        for penalty in [*self._model.losses, *(method.penalty() for method in self._methods)]:
            if penalty is not None:
                total += ops.sum(ops.cast(penalty, total.dtype))
        scaled = total * self._loss_scale.scale if self._loss_scale else total
        means = [total, loss, ops.mean(ops.cast(correct, "float32"))]
        return self._optimizer.scale_loss(scaled), Observed(means, watched)

    def _step(self, x: Tensor, y: Tensor) -> None:
        x = _scaled(x)
        with self._taps.installed():
            gradients, observed = self._backend.gradients(self._forward, x, y, self._weights)
        (total, loss, accuracy), index = observed.means, ops.cast(self._index.value, "int32")
        step = Step(index, x, y, loss, observed.per_example, self._backend.when)
        update = functools.partial(self._built.update, self._backend, self._weights)
        if self._loss_scale is None:
            update(gradients, step)
        else:
            gradients = [g / self._loss_scale.scale for g in gradients]
            finite = ops.all(ops.stack([ops.all(ops.isfinite(g)) for g in gradients]))
            self._backend.when(finite, lambda: update(gradients, step))
            self._loss_scale.update(finite)
            total = ops.where(self._loss_scale.exhausted(), np.nan, total)
        self._record(total, ops.stack([ops.cast(loss, "float32"), accuracy]))

    def _record(self, total: Tensor, online: Tensor) -> None:
        index = self._index + 1
        self._index.assign(index)
        first = ops.logical_and(
            ops.equal(self._diverged_at, 0), ops.logical_not(ops.isfinite(total))
        )
        self._diverged_at.assign(ops.where(first, index, self._diverged_at.value))
        # Kahan's summation: a plain float32 sum drifts over a task of a million steps.
        before, term = self._sums + 0, online - self._rounding
        after = before + term
        self._rounding.assign((after - before) - term)
        self._sums.assign(after)


def _by_name(groups: dict[str, list[keras.Variable]]) -> dict[str, keras.Variable]:
    """Each variable once, as "group/position", under the first group that has it."""
    named: dict[int, tuple[str, keras.Variable]] = {}
    for group, variables in groups.items():
        own = {id(variable): variable for variable in variables if id(variable) not in named}
        named |= {key: (f"{group}/{i}", own[key]) for i, key in enumerate(own)}
    return dict(named.values())


def _scaled(x: Tensor) -> Tensor:
    """Images travel to the device as uint8, a quarter of the bytes."""
    is_uint8 = keras.backend.standardize_dtype(x.dtype) == "uint8"
    return ops.cast(x, "float32") / 255 if is_uint8 else x


def _with_loss_scale(
    model: keras.Model, optimizer: keras.Optimizer
) -> tuple[keras.Optimizer, LossScale | None]:
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        scale = LossScale(optimizer.initial_scale, optimizer.dynamic_growth_steps)
        return optimizer.inner_optimizer, scale
    half = any(layer.compute_dtype == "float16" for layer in all_layers(model))
    return optimizer, LossScale() if half and not optimizer.loss_scale_factor else None


def _build_optimizer(optimizer: keras.Optimizer, weights: list[keras.Variable]) -> None:
    if not optimizer.built:
        optimizer.build(weights)
    elif not optimizer_knows(optimizer, weights):
        raise ValueError(
            f"The optimizer {optimizer.name!r} was built for other weights. Pass a new optimizer."
        )
