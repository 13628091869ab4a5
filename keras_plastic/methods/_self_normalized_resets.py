import functools
import math

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._unit_reset import UnitReset
from keras_plastic.units import Units

_FIRST_RATE = 0.5  # at which a new ReLU fires
_TINY = 1e-6


@keras.saving.register_keras_serializable(package="keras_plastic")
class SelfNormalizedResets(Method):
    """Resets a unit when it has been silent for longer than its own rate of firing explains.

    A unit fires on an example if any of its outputs is positive. If its rate was p when it last
    fired, then n silent examples have the probability (1 - p)ⁿ. It is reset once that is at most
    `significance`. The authors' code keeps a histogram of each unit's gaps in place of the rate.

    Args:
        significance: η. A lower one waits longer.
        patience: The fewest silent examples that lead to a reset.
        window: The rate is a moving average over about this many examples.
        zero_moments: As for `UnitReset`. The authors set it.

    Attributes:
        resets: A variable with the number of units reset so far.

    Example:

    >>> kp.methods.SelfNormalizedResets()
    SelfNormalizedResets(significance=0.01, patience=100, window=1000, zero_moments=False)

    Reference: Farias and Jozefiak, "Self-Normalized Resets for Plasticity in Continual Learning".
    """

    def __init__(
        self,
        significance: float = 0.01,
        *,
        patience: int = 100,
        window: int = 1000,
        zero_moments: bool = False,
    ) -> None:
        self.significance = checks.number("significance", significance, minimum=1e-300, maximum=1)
        self.patience = checks.integer("patience", patience)
        self.window = checks.integer("window", window)
        self.zero_moments = checks.flag("zero_moments", zero_moments)

    def build(self, setup: Setup) -> None:
        self._reset = UnitReset(self, setup, zero_moments=self.zero_moments)
        self._layers = [_LayerFiring(self, units, setup) for units in self._reset.units]

    def after_step(self, step: Step) -> None:
        overdue = {layer.units: layer.observe(step) for layer in self._layers}
        any_overdue = ops.any(ops.concatenate(list(overdue.values())))
        step.when(any_overdue, functools.partial(self._reset, overdue))


class _LayerFiring:
    """The units of one activation, with how often each fires and for how long it has not.

    Attributes:
        units: Those units.
    """

    def __init__(self, method: SelfNormalizedResets, units: Units, setup: Setup) -> None:
        self._method = method
        self.units = units
        self._output = setup.watch(units.activation)
        self._rate = method.state(np.full(units.count, _FIRST_RATE, "float32"))
        self._silence = method.state(np.zeros(units.count, "float32"))  # in examples

    def observe(self, step: Step) -> Tensor:
        """Take in the batch. Return which units are overdue, and start their figures anew."""
        method = self._method
        h = step.watched[self._output]
        by_unit = ops.reshape(h, (ops.shape(h)[0], -1, self.units.count))
        share_fired = ops.mean(ops.cast(ops.max(by_unit, axis=1) > 0, "float32"), axis=0)
        batch_size = ops.cast(ops.shape(h)[0], "float32")
        has_fired = share_fired > 0
        # A silence enters the rate only once it has ended, or it would excuse itself.
        rate_before = self._rate * ops.exp(-self._silence / method.window)
        rate_now = share_fired + (rate_before - share_fired) * ops.exp(-batch_size / method.window)
        rate = ops.where(has_fired, rate_now, self._rate.value)
        silence = ops.where(has_fired, 0.0, self._silence + batch_size)

        log_probability = silence * ops.log1p(-ops.clip(rate, _TINY, 1 - _TINY))
        is_unlikely = log_probability <= math.log(method.significance)
        overdue = ops.logical_and(is_unlikely, silence >= method.patience)
        self._rate.assign(ops.where(overdue, _FIRST_RATE, rate))
        self._silence.assign(ops.where(overdue, 0.0, silence))
        return overdue
