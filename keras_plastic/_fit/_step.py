"""The engine's step as Keras's `train_step`."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._engine import Batch, Engine, backend_for
from keras_plastic._keras.internals import batch_loss, example_losses, track_loss


class CompiledLoss:
    """The loss that `wrapper` was compiled with, as the engine takes it.

    Attributes:
        replacement: A function from a batch's outputs to a loss, to use in its place.
    """

    on_logits = False

    def __init__(self, wrapper: keras.Model, model: keras.Model) -> None:
        self._wrapper = wrapper
        self._model = model
        self._replicas = backend_for(model).replicas
        self.replacement: Callable[[Any], Tensor] | None = None

    def is_sum(self) -> bool:
        losses = keras.tree.flatten(self._wrapper.loss)
        return any(getattr(loss, "reduction", None) == "sum" for loss in losses)

    def of_batch(self, batch: Batch, outputs: Any) -> tuple[Tensor, Tensor]:
        x, y, sample_weight = batch
        if self.replacement:
            data_loss = self.replacement(outputs)
            shape = getattr(data_loss, "shape", None)
            if shape != ():
                raise ValueError(f"`loss` must return a scalar tensor. Received: shape {shape}")
            return data_loss + self._penalties(data_loss.dtype), data_loss
        loss = batch_loss(self._wrapper, x, y, outputs, sample_weight, training=True)
        loss *= self._replicas  # Keras adds the replicas' losses, and the engine averages them
        return loss, loss - self._penalties(loss.dtype)

    def _penalties(self, dtype: Any) -> Tensor:
        return sum(ops.sum(ops.cast(penalty, dtype)) for penalty in self._wrapper.losses)

    def of_examples(self, y: Any, outputs: Any, sample_weight: Any) -> Tensor:
        has_own_loss = type(self._model).compute_loss is not keras.Model.compute_loss
        if has_own_loss or getattr(self._wrapper, "loss", None) is None:
            instead = "its own `compute_loss`" if has_own_loss else "none"
            raise ValueError(
                "A method needs the loss of each example, which takes a loss given to `compile`. "
                f"{type(self._model).__name__} has {instead}."
            )
        return example_losses(self._wrapper, y, outputs, sample_weight)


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


def stateless_step(model: keras.Model, engine: Engine, state: Any, data: Any) -> Any:
    """Run `train_step` as `fit` calls it on JAX: from the state to the logs and the new state."""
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
    engine.backend.variables = [variable for variable, _ in pairs.values()]
    with keras.StatelessScope(list(pairs.values())) as scope:
        logs = train_step(model, engine, data)
    return logs, tuple([scope.get_current_value(v) for v in group] for group in groups)
