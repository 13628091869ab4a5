import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._weights import Averages


@keras.saving.register_keras_serializable(package="keras_plastic")
class UPGD(Method):
    """Utility-based perturbed gradient descent: protects useful weights and perturbs the rest.

    `g ← (g + ξ)(1 - protection · S) + weight_decay · θ`, with `S = sigmoid(Û / max U)`. U is a
    moving average of -gθ and Û its bias-corrected form, the maximum is over the network, and
    ξ ~ N(0, noise²). With plain SGD, which its authors run at 0.01, this is their update.

    Args:
        noise: σ.
        weight_decay: λ.
        decay: Of U.
        protection: 1 in the paper. 0 leaves only the noise and the weight decay.

    Example:

    >>> kp.methods.UPGD(0.01)
    UPGD(noise=0.01, weight_decay=0.01, decay=0.9999, protection=1.0)

    Reference: Elsayed and Mahmood, "Addressing Loss of Plasticity and Catastrophic Forgetting in
    Continual Learning".
    """

    def __init__(
        self,
        noise: float = 0.1,
        *,
        weight_decay: float = 0.01,
        decay: float = 0.9999,
        protection: float = 1.0,
    ) -> None:
        self.noise = checks.number("noise", noise)
        self.weight_decay = checks.number("weight_decay", weight_decay)
        self.decay = checks.decay("decay", decay)
        self.protection = checks.number("protection", protection, maximum=1)

    def build(self, setup: Setup) -> None:
        self._weights = [parameter.variable for parameter in setup.parameters]
        self._utilities = Averages(self._weights, self.decay)
        self._random = setup.noise

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        pairs = list(zip(gradients, self._weights, strict=True))
        utilities = self._utilities.update([-g * weight.value for g, weight in pairs])
        largest = ops.max(ops.stack([ops.max(u) for u in utilities]))
        largest *= self._utilities.mass  # the authors' maximum is not bias-corrected
        # If no weight is useful the maximum is not positive, and dividing would flip the ranking.
        largest = ops.maximum(largest, 1e-30)
        changed = []
        for (gradient, weight), utility in zip(pairs, utilities, strict=True):
            if self.noise:
                gradient = gradient + self.noise * self._random.normal(weight.shape)
            gate = 1 - self.protection * ops.sigmoid(utility / largest)
            changed.append(gradient * gate + self.weight_decay * weight)
        return changed
