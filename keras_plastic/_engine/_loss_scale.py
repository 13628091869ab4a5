"""Loss scaling for float16.

Keras's optimizers unscale and skip inside their update, where methods would see scaled and
overflowed gradients. These are their rules, on their variables, with the step in charge.
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import Backend

_SMALLEST = 2.0**-14


class LossScale:
    """A `LossScaleOptimizer`'s, an optimizer's fixed `loss_scale_factor`, or none."""

    def __init__(self, optimizer: keras.Optimizer) -> None:
        self._optimizer, self.scaled = optimizer, optimizer.scale_loss
        self._dynamic = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        self._fixed = optimizer.loss_scale_factor
        self.variables: dict[str, keras.Variable] = {}
        if self._dynamic:
            self._scale, self._good_steps = optimizer.dynamic_scale, optimizer.step_counter
            self.variables = {"scale": self._scale, "good_steps": self._good_steps}

    def unscaled(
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
        """An optimizer removes its fixed scale by itself."""
        return [g * self._fixed for g in gradients] if self._fixed else list(gradients)

    def checked(self, loss: Tensor) -> Tensor:
        """NaN if gradients overflow at any sensible scale, so that no step is ever taken."""
        return ops.where(self._scale < _SMALLEST, np.nan, loss) if self._dynamic else loss
