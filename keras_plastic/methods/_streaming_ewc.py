import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._weights import Averages


@keras.saving.register_keras_serializable(package="keras_plastic")
class StreamingEWC(Method):
    """Elastic weight consolidation without task boundaries: `g ← g + strength · F (θ - θ̄)`.

    θ̄ and F are bias-corrected moving averages of θ and g², both including the current step.

    Args:
        strength: λ.
        anchor_decay: The decay of θ̄.
        fisher_decay: The decay of F.

    Example:

    >>> kp.methods.StreamingEWC(1.0, anchor_decay=0.9999).fisher_decay
    0.999

    Reference: Elsayed and Mahmood, "Addressing Loss of Plasticity and Catastrophic Forgetting in
    Continual Learning".
    """

    def __init__(
        self, strength: float = 0.01, *, anchor_decay: float = 0.999, fisher_decay: float = 0.999
    ) -> None:
        self.strength = checks.number("strength", strength)
        self.anchor_decay = checks.decay("anchor_decay", anchor_decay)
        self.fisher_decay = checks.decay("fisher_decay", fisher_decay)

    def build(self, setup: Setup) -> None:
        self._weights = [parameter.variable for parameter in setup.parameters]
        self._anchors = Averages(self._weights, self.anchor_decay)
        self._fisher = Averages(self._weights, self.fisher_decay)

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        anchors = self._anchors.update(self._weights)
        fisher = self._fisher.update([ops.square(g) for g in gradients])
        parts = zip(gradients, fisher, self._weights, anchors, strict=True)
        return [g + self.strength * f * (weight - anchor) for g, f, weight, anchor in parts]
