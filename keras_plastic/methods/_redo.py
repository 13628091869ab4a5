from typing import Any

import keras
from keras import ops

from keras_plastic._base import _checks
from keras_plastic.layers import DeepFourier, StableFourier
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._reset import Reset, resettable_units
from keras_plastic.units._scores import dormancy_scores


@keras.saving.register_keras_serializable(package="keras_plastic")
class ReDo(Method):
    """Every `period` steps, resets the units that are dormant on the current batch.

    A unit's score is its mean |h| over batch and space, divided by the layer's mean. By that score
    a Fourier unit is never dormant, because |sin| + |cos| ≥ 1; use `centred=True` for those.

    Args:
        threshold: A unit is dormant if its score is at most this. 0 resets only dead units.
        period: Steps between two looks.
        centred: Score by |h - mean h|, which also finds units that are constant but not zero.
        zero_moments: Also zero the optimizer's state for the weights that are reset. Adam then
            moves them by several times its learning rate for a while.
        every_kind: False resets only units between dense and ordinary convolutional layers, and
            none inside subclassed layers.

    Attributes:
        resets: A variable with the number of units reset so far.

    Example:

    >>> kp.methods.ReDo(0.01)
    ReDo(threshold=0.01, period=1000, centred=False, zero_moments=True, every_kind=True)

    Reference: Sokar et al., "The Dormant Neuron Phenomenon in Deep Reinforcement Learning".
    """

    _resets_are, _changed_defaults, _follows_updates = "units_reset", ("every_kind",), True

    def __init__(
        self,
        threshold: float = 0.1,
        *,
        period: int = 1000,
        centred: bool = False,
        zero_moments: bool = True,
        every_kind: bool = True,
    ) -> None:
        self.threshold = _checks.number("threshold", threshold, maximum=1)
        self.period = _checks.integer("period", period)
        self.centred = _checks.flag("centred", centred)
        self.zero_moments = _checks.flag("zero_moments", zero_moments)
        self.every_kind = _checks.flag("every_kind", every_kind)

    @classmethod
    def _completed(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return cls._with_earlier(stored, every_kind=False)

    def build(self, setup: Setup) -> None:
        found = resettable_units(setup, self)
        fourier = any(isinstance(u.activation, DeepFourier | StableFourier) for u in found)
        if fourier and not self.centred:
            setup.notes.append("ReDo never finds a Fourier unit dormant unless `centred=True`.")
        self._layers = [
            (u.count, setup.watch(u.activation), Reset(u, setup, self.zero_moments)) for u in found
        ]
        self.resets = self.state(0, dtype="int")

    def after_step(self, step: Step) -> None:
        def recycle() -> None:
            # Last layer first: a fresh incoming weight must not undo a zeroed outgoing one.
            for count, key, reset in reversed(self._layers):
                scores = dormancy_scores(step.watched[key], count, centred=self.centred)
                dormant = scores <= self.threshold
                if self.every_kind:
                    reset.keep_constants(dormant)
                reset(dormant)
                self.resets.assign_add(ops.sum(ops.cast(dormant, self.resets.dtype)))

        step.every(self.period, recycle)
