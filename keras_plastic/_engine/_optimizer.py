"""What Keras's optimizers do around an update, and the step must do around its methods."""

import contextlib
from collections.abc import Callable, Iterator

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import Backend
from keras_plastic._keras.internals import moving_averages

_SMALLEST_SCALE = 2.0**-14


class LossScale:
    """Loss scaling for float16: a `LossScaleOptimizer`'s, a fixed `loss_scale_factor`, or none.

    Keras's optimizers unscale and skip inside their update, where methods would see scaled and
    overflowed gradients. This follows their rules, on their variables, with the step in charge.
    """

    def __init__(self, optimizer: keras.Optimizer) -> None:
        self._optimizer = optimizer
        self.scaled = optimizer.scale_loss
        self._dynamic = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        self._fixed = optimizer.loss_scale_factor
        self.variables: dict[str, keras.Variable] = {}
        if self._dynamic:
            self._scale = optimizer.dynamic_scale
            self._good_steps = optimizer.step_counter
            self.variables = {"scale": self._scale, "good_steps": self._good_steps}

    def update_if_finite(
        self, gradients: list[Tensor], update: Callable[[list[Tensor]], None], backend: Backend
    ) -> None:
        """Call `update` with the true gradients, unless a dynamic scale made them overflow."""
        if not self._dynamic:
            update([g / self._fixed for g in gradients] if self._fixed else gradients)
            return
        gradients = [g / self._scale.value for g in gradients]
        finite = ops.all(ops.stack([ops.all(ops.isfinite(g)) for g in gradients]))
        backend.when(finite, lambda: update(gradients))
        good_steps = ops.where(finite, self._good_steps + 1, 0)
        grow = good_steps >= self._optimizer.dynamic_growth_steps
        self._scale.assign(self._scale * ops.where(finite, ops.where(grow, 2.0, 1.0), 0.5))
        self._good_steps.assign(ops.where(grow, 0, good_steps))

    def for_optimizer(self, gradients: list[Tensor]) -> list[Tensor]:
        """Put a fixed scale back, since the optimizer removes that by itself."""
        return [g * self._fixed for g in gradients] if self._fixed else list(gradients)

    def checked(self, loss: Tensor) -> Tensor:
        """Return the loss, or NaN once gradients have overflowed at every sensible scale."""
        return ops.where(self._scale < _SMALLEST_SCALE, np.nan, loss) if self._dynamic else loss


@contextlib.contextmanager
def rewriting_weights(
    weights: list[keras.Variable], optimizer: keras.Optimizer | None, *, in_a_step: bool
) -> Iterator[None]:
    """Around code that writes the weights: restore their constraints, and move their average.

    With `in_a_step`, the optimizer's moving average moves as if the change had been part of the
    update. Otherwise it moves as far as the weights. An entry that the code has set in the average
    itself ends as the weight does.
    """
    pairs = []
    share = 1.0
    if optimizer is not None and optimizer.built:
        pairs = moving_averages(optimizer)
        if pairs and in_a_step:
            share = 1 - optimizer.ema_momentum
    before = [(ops.copy(weight.value), ops.copy(average.value)) for weight, average in pairs]
    yield
    for weight in weights:
        if weight.constraint is not None:
            weight.assign(weight.constraint(weight.value))
    for (weight, average), (old_weight, old_average) in zip(pairs, before, strict=True):
        moved = average + share * (weight - old_weight)
        moved = ops.where(ops.equal(average.value, old_average), moved, weight.value)
        average.assign(moved if weight.constraint is None else weight.constraint(moved))
