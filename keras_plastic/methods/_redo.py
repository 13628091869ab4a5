import functools

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.layers.internal import FourierActivation
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._unit_reset import UnitReset
from keras_plastic.units import Units
from keras_plastic.units.internal import channel_mean, channels_per_unit, relative_scores


@keras.saving.register_keras_serializable(package="keras_plastic")
class ReDo(Method):
    """Every `period` steps, resets the units that were dormant on the latest examples.

    A unit's score is its mean |h| over those examples and over space, divided by the layer's mean.

    Args:
        threshold: A unit is dormant if its score is at most this. 0 resets only dead units.
        period: Steps between two looks.
        examples: The fewest to judge a unit by, since a healthy ReLU is off for about half of them.
            Smaller batches are gathered over the steps before a look. If a whole period has too
            few, the look waits for the next.
        centred: Score by |h - mean h|, which also finds units that are constant but not zero. By
            default that is done for Fourier units, whose |sin| + |cos| never falls below 1.
        zero_moments: Also zero the optimizer's state for the weights that are reset, as the
            authors do. Adam then moves them by several times its rate for a while, which
            [measured much worse](results.md#every-method).

    Attributes:
        resets: A variable with the number of units reset so far.

    Example:

    >>> kp.methods.ReDo(0.01)
    ReDo(threshold=0.01, period=1000, examples=64, centred=None, zero_moments=False)

    Reference: Sokar et al., "The Dormant Neuron Phenomenon in Deep Reinforcement Learning".
    """

    waits_for_update = True

    def __init__(
        self,
        threshold: float = 0.1,
        *,
        period: int = 1000,
        examples: int = 64,
        centred: bool | None = None,
        zero_moments: bool = False,
    ) -> None:
        self.threshold = checks.number("threshold", threshold, maximum=1)
        self.period = checks.integer("period", period)
        self.examples = checks.integer("examples", examples)
        self.centred = None if centred is None else checks.flag("centred", centred)
        self.zero_moments = checks.flag("zero_moments", zero_moments)

    def build(self, setup: Setup) -> None:
        self._reset = UnitReset(self, setup, zero_moments=self.zero_moments)
        self._layers = [_LayerActivity(self, units, setup) for units in self._reset.units]

    def after_step(self, step: Step) -> None:
        batch_size = ops.cast(ops.shape(keras.tree.flatten(step.x)[0])[0], "float32")
        steps_left = ops.cast(self.period - 1 - step.index % self.period, "float32")
        # Only the last `examples` of a period are scored, so most steps do no work.
        is_needed = steps_left * batch_size < self.examples
        step.when(is_needed, functools.partial(self._observe, step, batch_size))

    def _observe(self, step: Step, batch_size: Tensor) -> None:
        for layer in self._layers:
            layer.observe(step, batch_size)
        is_due = ops.equal((step.index + 1) % self.period, 0)
        step.when(ops.logical_and(is_due, self._layers[0].seen >= self.examples), self._recycle)

    def _recycle(self) -> None:
        self._reset({layer.units: layer.look(self.threshold) for layer in self._layers})


class _LayerActivity:
    """The units of one activation, with their activity since the last look.

    Attributes:
        units: Those units.
        seen: A variable that counts those examples.
    """

    def __init__(self, method: ReDo, units: Units, setup: Setup) -> None:
        is_fourier = isinstance(units.activation, FourierActivation)
        self._centred = is_fourier if method.centred is None else method.centred
        self.units = units
        self._output = setup.watch(units.activation)
        self._activity = method.state(np.zeros(units.count, "float32"))
        self._mean = method.state(np.zeros(channels_per_unit(units) * units.count, "float32"))
        self.seen = method.state(0.0, dtype="float32")

    def observe(self, step: Step, batch_size: Tensor) -> None:
        """Add the step's batch to the running means."""
        h = ops.cast(step.watched[self._output], "float32")
        seen = self.seen + batch_size
        share = batch_size / seen
        self.seen.assign(seen)
        if self._centred:
            mean = self._mean + share * (channel_mean(h) - self._mean)
            self._mean.assign(mean)
            h = h - mean
        activity = self.units.mean(ops.abs(h))
        self._activity.assign(self._activity + share * (activity - self._activity))

    def look(self, threshold: float) -> Tensor:
        """Return which units are dormant, and start the running means anew."""
        dormant = relative_scores(self._activity.value) <= threshold
        for variable in (self._activity, self._mean, self.seen):
            variable.assign(ops.zeros(tuple(variable.shape), variable.dtype))
        return dormant
