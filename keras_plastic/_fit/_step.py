"""The engine's step as Keras's `train_step`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._engine import Batch, Engine, Losses, backend_for
from keras_plastic._keras.internals import batch_loss, example_losses, track_loss


class OwnLoss(NamedTuple):
    """A loss that stands in for the compiled one, in one step.

    Attributes:
        of_batch: From the outputs on the step's batch to (a scalar, any other tensors).
        of_other_batch: From the `y` of other examples, and the outputs on them, to a scalar.
    """

    of_batch: Callable[[Any], tuple[Tensor, Any]]
    of_other_batch: Callable[[Any, Any], Tensor]


class CompiledLoss:
    """The loss that `wrapper` was compiled with, as the engine takes it.

    Attributes:
        replacement: What to use in its place, if anything.
    """

    on_logits = False

    def __init__(self, wrapper: keras.Model, model: keras.Model) -> None:
        self.wrapper = wrapper
        self._model = model
        self._replicas = backend_for(model).replicas
        self.replacement: OwnLoss | None = None

    def is_sum(self) -> bool:
        losses = keras.tree.flatten(self.wrapper.loss)
        return any(getattr(loss, "reduction", None) == "sum" for loss in losses)

    def of_batch(self, batch: Batch, outputs: Any) -> Losses:
        x, y, sample_weight = batch
        if self.replacement:
            penalties = self.wrapper.losses  # now, since the loss may call the model again
            loss, extra = self.replacement.of_batch(outputs)
            total = loss + _total(penalties, loss.dtype)
            return Losses(with_penalties=total, of_data=loss, extra=extra)
        loss = batch_loss(self.wrapper, x, y, outputs, sample_weight, training=True)
        loss *= self._replicas  # Keras adds the replicas' losses, and the engine averages them
        return Losses(with_penalties=loss, of_data=loss - _total(self.wrapper.losses, loss.dtype))

    def of_examples(self, y: Any, outputs: Any, sample_weight: Any) -> Tensor:
        if self.replacement:  # which gives only their mean
            loss = self.replacement.of_other_batch(y, outputs)
            return ops.broadcast_to(loss, ops.shape(keras.tree.flatten(outputs)[0])[:1])
        has_own_loss = type(self._model).compute_loss is not keras.Model.compute_loss
        if has_own_loss or getattr(self.wrapper, "loss", None) is None:
            instead = "its own `compute_loss`" if has_own_loss else "none"
            raise ValueError(
                "A method needs the loss of each example, which takes a loss given to `compile`. "
                f"{type(self._model).__name__} has {instead}."
            )
        return example_losses(self.wrapper, y, outputs, sample_weight)


def _total(penalties: list[Tensor], dtype: Any) -> Tensor:
    return sum(ops.sum(ops.cast(penalty, dtype)) for penalty in penalties)


def train_step(model: keras.Model, engine: Engine, data: Any) -> dict[str, Tensor]:
    """Train on one batch, and return the logs. Their loss leaves out the methods' part."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)

    def step(whole: Batch) -> tuple[Tensor, Any]:
        result = engine.step(whole)
        return result.model_loss, result.outputs

    loss, outputs = engine.backend.whole_batch(step, Batch(x, y, sample_weight))
    count = ops.shape(next(v for v in keras.tree.flatten(x) if v is not None))[0]
    track_loss(model, loss, count)
    logs: dict[str, Tensor] = model.compute_metrics(x, y, outputs, sample_weight)
    return logs


def state_groups(model: keras.Model) -> tuple[list[keras.Variable], ...]:
    """Return the variables whose values `fit` carries from step to step on JAX, in its order."""
    return (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )


def stateless_step(model: keras.Model, engine: Engine, state: Any, data: Any) -> Any:
    """Run `train_step` as `fit` calls it on JAX: from the state to the logs and the new state."""
    groups = state_groups(model)
    pairs = {
        id(variable): (variable, value)
        for group, values in zip(groups, state, strict=True)
        for variable, value in zip(group, values, strict=True)
    }
    engine.backend.variables = [variable for variable, _ in pairs.values()]
    with keras.StatelessScope(list(pairs.values())) as scope:
        logs = train_step(model, engine, data)
    return logs, tuple([scope.get_current_value(v) for v in group] for group in groups)
