from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method

_DEFAULTS = {"step": (1 - 1e-4, 1e-2), "task": (0.4, 0.1)}  # (shrink, perturb)
_LEAST_SHRINK_PER_STEP = 0.9  # without an explicit `every`


@keras.saving.register_keras_serializable(package="keras_plastic")
class ShrinkAndPerturb(Method):
    """`θ ← shrink · θ + perturb · θ_fresh`, for every trainable weight.

    θ_fresh is a new draw from the weight's own initializer. Optimizer state and batch-norm
    statistics are left alone.

    Args:
        shrink: From 0 to 1. By default 0.9999 for every step, 0.4 for every task.
        perturb: By default 0.1 for every task, and 0.01 for every step, with which unused weights
            settle at 70% of their initial spread.
        every: "step", which needs no task boundaries, or "task", which acts between tasks. By
            default "step". A `shrink` below 0.9 would erase the network if it acted that often, so
            it needs this argument.

    Example:

    >>> kp.methods.ShrinkAndPerturb(0.4, 0.1, every="task").uses_task_boundaries
    True

    Reference: Ash and Adams, "On Warm-Starting Neural Network Training". The defaults for every
    step are from Kumar et al., "Maintaining Plasticity in Continual Learning via Regenerative
    Regularization".
    """

    waits_for_update = True

    def __init__(
        self, shrink: float | None = None, perturb: float | None = None, *, every: str | None = None
    ) -> None:
        self.every = checks.choice("every", "step" if every is None else every, _DEFAULTS)
        usual_shrink, usual_perturb = _DEFAULTS[self.every]
        self.shrink = checks.number("shrink", usual_shrink if shrink is None else shrink, maximum=1)
        self.perturb = checks.number("perturb", usual_perturb if perturb is None else perturb)
        if every is None and self.shrink < _LEAST_SHRINK_PER_STEP:
            raise ValueError(
                f"Keeping only {self.shrink:g} of each weight at every step erases the network. To "
                'do it once per task, pass `every="task"`; or else `every="step"`.'
            )
        self.uses_task_boundaries = every == "task"

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, with the value that each default stands for."""
        config = super().get_config()
        for name in ("shrink", "perturb", "every"):
            if name in config:  # a subclass may not take it
                config[name] = getattr(self, name)
        return config

    def build(self, setup: Setup) -> None:
        self._weights = [(p.variable, setup.noise.initializer(p)) for p in setup.parameters]

    def after_step(self, step: Step) -> None:
        if self.every == "step":
            self._apply()

    def end_task(self, task: Tensor) -> None:
        self._apply()

    def _apply(self) -> None:
        for variable, fresh in self._weights:
            value = self.shrink * variable
            if self.perturb:
                value += self.perturb * fresh()
            variable.assign(value)
