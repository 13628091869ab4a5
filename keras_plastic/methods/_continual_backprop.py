"""Continual backprop, and the correction of Adam for the weights that it resets."""

import collections
import functools

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import last_rate, optimizer_slots
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._reset import (
    entries_of,
    mean_magnitudes,
    rows_of,
    through_kernel,
)
from keras_plastic.methods._unit_reset import UnitReset
from keras_plastic.units import Units
from keras_plastic.units.internal import channel_mean, channels_per_unit, slices_of

_TINY = 1e-12
_LAST_COUNT = 2.0**24  # float32 counts no further


@keras.saving.register_keras_serializable(package="keras_plastic")
class ContinualBackprop(Method):
    """Steadily replaces the least useful of the mature units.

    Utility is a bias-corrected moving average of `mean|h| · mean|w_out|` ("contribution") or of
    `mean|h - h̄| · mean|w_out| / mean|w_in|` ("adaptable"), where h̄ is a moving average too. Each
    step a layer is owed `replacement_rate` × its mature units, and the whole part is replaced. The
    mean of what a replaced unit contributed moves into the next layer's bias or batch norm.

    Args:
        replacement_rate: The default keeps up with tasks of a few hundred steps. The authors, whose
            tasks are far longer, use 1e-6 to 1e-4.
        maturity: A unit is safe until it is older than this many steps.
        decay: Of the moving averages.
        utility: "contribution" or "adaptable".
        zero_moments: Also zero the optimizer's state for the weights that are reset. With Adam or
            AdamW, their bias is then corrected by the steps since the reset, as the authors do.

    Attributes:
        resets: A variable with the number of units replaced so far.

    Example:

    >>> kp.methods.ContinualBackprop(1e-5, maturity=1000).utility
    'contribution'

    Reference: Dohare et al., "Loss of Plasticity in Deep Continual Learning".
    """

    waits_for_update = True

    def __init__(
        self,
        replacement_rate: float = 1e-3,
        *,
        maturity: int = 100,
        decay: float = 0.99,
        utility: str = "contribution",
        zero_moments: bool = True,
    ) -> None:
        self.replacement_rate = checks.number("replacement_rate", replacement_rate, maximum=1)
        self.maturity = checks.integer("maturity", maturity, minimum=0)
        self.decay = checks.decay("decay", decay)
        self.utility = checks.choice("utility", utility, ["contribution", "adaptable"])
        self.zero_moments = checks.flag("zero_moments", zero_moments)

    def build(self, setup: Setup) -> None:
        self._correct_adam = None
        is_adam = type(setup.optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)
        if self.zero_moments and is_adam:
            self._correct_adam = functools.partial(_correct_last_step, setup.optimizer)
        # `replace` keeps what a unit contributed on average, which includes any constant.
        reset = UnitReset(self, setup, zero_moments=self.zero_moments, keep_constants=False)
        self._layers = [_LayerUtility(self, units, setup, reset) for units in reset.units]

    def after_step(self, step: Step) -> None:
        if self._correct_adam:
            self._correct_adam([layer.steps_since_reset(step) for layer in self._layers])
        due = [layer.observe(step) for layer in self._layers]
        # Last layer first: a fresh incoming weight must not undo a zeroed outgoing one.
        for layer, count in zip(reversed(self._layers), reversed(due), strict=True):
            step.when(count > 0, functools.partial(layer.replace, count))


class _LayerUtility:
    """The units of one activation, with their ages and utilities."""

    def __init__(
        self, method: ContinualBackprop, units: Units, setup: Setup, reset: UnitReset
    ) -> None:
        self._method = method
        self._units = units
        self._reset = reset
        self._output = setup.watch(units.activation)
        self._inputs = [setup.watch(consumer.layer, inputs=True) for consumer in units.consumers]

        def zeros(*shape: int) -> keras.Variable:
            return method.state(np.zeros(shape, "float32"))

        self._age = zeros(units.count)
        self._utility = zeros(units.count)
        self._owed = zeros()  # the fraction of a replacement that is carried to the next step
        self._mean = zeros(channels_per_unit(units), units.count)
        self._input_means = [zeros(len(consumer.owners)) for consumer in units.consumers]

    def _update_average(self, average: keras.Variable, value: Tensor) -> None:
        decay = self._method.decay
        average.assign(decay * average + (1 - decay) * ops.reshape(value, tuple(average.shape)))

    def _bias_correction(self) -> Tensor:
        return 1 / (1 - ops.power(self._method.decay, self._age.value))

    def _mature(self) -> Tensor:
        return self._age > self._method.maturity

    def steps_since_reset(self, step: Step) -> tuple[Units, Tensor]:
        """Return the units, and each one's steps since its reset; infinite if it had none."""
        was_reset = self._age < ops.minimum(ops.cast(step.index, "float32"), _LAST_COUNT)
        return self._units, ops.where(was_reset, self._age + 1, np.inf)

    def observe(self, step: Step) -> Tensor:
        """Update the averages, and return how many units are due."""
        units = self._units
        h = step.watched[self._output]
        self._age.assign(self._age + 1)
        for key, mean in zip(self._inputs, self._input_means, strict=True):
            self._update_average(mean, channel_mean(step.watched[key]))
        weight_factor = mean_magnitudes(units.outgoing, units.count)
        if self._method.utility == "adaptable":
            self._update_average(self._mean, channel_mean(h))
            h = h - ops.reshape(self._mean * self._bias_correction(), (-1,))
            kernels = tuple(part for part in units.incoming if part.variable.ndim > 1)
            weight_factor /= mean_magnitudes(kernels, units.count) + _TINY
        activity = units.mean(ops.abs(h))
        self._update_average(self._utility, activity * weight_factor)
        mature = ops.sum(ops.cast(self._mature(), "float32"))
        owed = self._owed + self._method.replacement_rate * mature
        due = ops.minimum(ops.floor(owed), mature)
        self._owed.assign(owed - due)
        return due

    def replace(self, count: Tensor) -> None:
        """Reset the `count` least useful of the mature units."""
        correction = self._bias_correction()
        utilities = ops.where(self._mature(), self._utility * correction, np.inf)
        ranks = ops.argsort(ops.argsort(utilities))
        chosen = ops.cast(ranks, "float32") < count
        gone = ops.cast(chosen, "float32")
        for consumer, mean in zip(self._units.consumers, self._input_means, strict=True):
            removed = mean * rows_of(gone * correction, consumer)
            lost = through_kernel(removed, consumer)
            if consumer.layer.bias is not None:
                consumer.layer.bias.assign_add(lost)
            elif consumer.batch_norm is not None:
                consumer.batch_norm.moving_mean.assign_sub(lost)
            mean.assign(mean * (1 - rows_of(gone, consumer)))
        self._reset({self._units: chosen})
        for variable in (self._age, self._utility, self._mean):
            variable.assign(variable * (1 - gone))


def _correct_last_step(adam: keras.Optimizer, ages: list[tuple[Units, Tensor]]) -> None:
    """Amend Adam's last update, as if it counted each weight's steps from that weight's reset.

    Keras has one count for all weights, by which zeroed moments give steps of up to 6.5 times the
    rate. `ages` has each unit's steps since its reset, this one included. A weight between two
    units goes by the younger.
    """
    iterations = ops.cast(adam.iterations, "float32")
    weights = {}
    counts = collections.defaultdict[int, list[Tensor]](list)  # of each entry, by weight
    for units, age in ages:
        count = ops.minimum(age, iterations)
        for slices in slices_of(units):
            weights[id(slices.variable)] = slices.variable
            counts[id(slices.variable)].append(entries_of(count, slices.owners, iterations))

    def bias_correction(count: Tensor) -> Tensor:
        return ops.sqrt(1 - ops.power(adam.beta_2, count)) / (1 - ops.power(adam.beta_1, count))

    for key, weight in weights.items():
        slots = optimizer_slots(adam, weight)
        if not slots:  # it is frozen
            continue
        youngest = iterations
        excess = ops.zeros(())
        for count in counts[key]:
            too_much = bias_correction(iterations) - bias_correction(count)
            excess = ops.where(count < youngest, too_much, excess)
            youngest = ops.minimum(youngest, count)
        momentum, *_, velocity = slots  # AMSGrad's maximum comes last
        weight.assign_add(last_rate(adam) * excess * momentum / (ops.sqrt(velocity) + adam.epsilon))
