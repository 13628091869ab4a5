"""Keras's training step, with the methods' hooks in it."""

import functools
from typing import Any

import keras
from keras import ops

from keras_plastic._keras_internals import batch_loss, global_seeds, track_loss
from keras_plastic._types import Tensor
from keras_plastic.methods import Step
from keras_plastic.training._backend import Observed
from keras_plastic.training._fit._runner import Runner
from keras_plastic.training._loss_scale import LossScale


def train_step(model: keras.Model, runner: Runner, data: Any) -> dict[str, Tensor]:
    """Train on one batch, and return the logs. Their loss leaves out the methods' penalties."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    backend, taps = runner.backend, runner.built.taps

    def forward(x: Any, y: Any) -> tuple[Tensor, Observed]:
        outputs, watched = taps.during(lambda: model(x, training=True))
        total = loss = batch_loss(model, x, y, outputs, sample_weight, training=True)
        for penalty in (method.penalty() for method in runner.methods):
            if penalty is not None:
                total += ops.sum(ops.cast(penalty, loss.dtype))
        bare = loss - sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in model.losses)
        return model.optimizer.scale_loss(total), Observed([loss, bare], [outputs, *watched])

    with global_seeds(runner.seeds):
        with taps.installed():
            gradients, observed = backend.gradients(forward, x, y, runner.weights)
        (loss, bare), (outputs, *watched) = observed
        step = Step(ops.cast(runner.steps.value, "int32"), x, y, bare, watched, backend.when)
        update = functools.partial(runner.built.update, backend, runner.weights)
        if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
            scale = _ScaleOf(model.optimizer)
            gradients = [g / scale.scale.value for g in gradients]
            finite = model.optimizer.check_finite(gradients)
            backend.when(finite, lambda: update(gradients, step))
            scale.update(finite)
        else:
            update(gradients, step)
    runner.steps.assign(runner.steps + 1)
    track_loss(model, loss, ops.shape(next(v for v in keras.tree.flatten(x) if v is not None))[0])
    logs: dict[str, Tensor] = model.compute_metrics(x, y, outputs, sample_weight)
    return logs


def stateless_step(model: keras.Model, runner: Runner, state: Any, data: Any) -> Any:
    """`train_step` as `fit` calls it on JAX: from the variables' values to (logs, new values)."""
    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    pairs = {
        id(variable): (variable, value)
        for group, values in zip(groups, state, strict=True)
        for variable, value in zip(group, values, strict=True)
    }
    runner.backend.variables = [variable for variable, _ in pairs.values()]
    with keras.StatelessScope(list(pairs.values())) as scope:
        logs = train_step(model, runner, data)
    return logs, tuple([scope.get_current_value(v) for v in group] for group in groups)


class _ScaleOf(LossScale):
    """The rule on a `LossScaleOptimizer`'s own variables, which Keras saves."""

    def __init__(self, optimizer: keras.optimizers.LossScaleOptimizer) -> None:
        self.scale, self._good_steps = optimizer.dynamic_scale, optimizer.step_counter
        self._growth_steps = optimizer.dynamic_growth_steps
