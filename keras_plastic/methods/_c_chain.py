import math

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.nests import leaves
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._memory import along_rows
from keras_plastic.methods._method import Method

_JUMP = 1000  # so many times the mean churn was not an update's doing, but a reset's or a load's


@keras.saving.register_keras_serializable(package="keras_plastic")
class CChain(Method):
    """C-CHAIN: penalizes churn, which is how an update changes the outputs on other examples.

    Churn is the mean squared difference between the logits now and before the last update, in
    inference mode. It is measured on the step's batch, which that update did not train on. The
    authors draw a second batch from the same buffer, and for a policy use the cross-entropy. The
    penalty's factor follows the running means of the loss and of the churn.

    Args:
        share: The penalty's mean size, as a share of the loss's.
        decay: Of the running means.

    Example:

    >>> kp.methods.CChain()
    CChain(share=0.01, decay=0.99)

    Reference: Tang et al., "Mitigating Plasticity Loss in Continual Reinforcement Learning by
    Reducing Churn".
    """

    writes_weights = False

    def __init__(self, share: float = 0.01, *, decay: float = 0.99) -> None:
        self.share = checks.number("share", share)
        self.decay = checks.decay("decay", decay)

    def build(self, setup: Setup) -> None:
        self._call = setup.call
        self._weights = [parameter.variable for parameter in setup.parameters]
        self._before_update = [self.state(weight) for weight in self._weights]
        self._mean_loss = self.state(0.0, dtype="float32")
        self._mean_churn = self.state(0.0, dtype="float32")
        self._mass = self.state(0.0, dtype="float32")  # the means are too small by this factor

    def loss(self, step: Step) -> Tensor:
        churn = self._churn(step)
        is_usual = churn * self._mass < _JUMP * self._mean_churn  # and so the mean is above 0
        ratio = self._mean_loss / ops.where(is_usual, self._mean_churn.value, math.inf)
        return self.share * ratio * churn

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        values = ops.abs(ops.cast(step.loss, "float32")), self._churn(step), 1.0
        for mean, value in zip(
            (self._mean_loss, self._mean_churn, self._mass), values, strict=True
        ):
            mean.assign(self.decay * mean + (1 - self.decay) * value)
        for before, weight in zip(self._before_update, self._weights, strict=True):
            before.assign(weight)
        return gradients

    def _churn(self, step: Step) -> Tensor:
        """Return the batch's churn, summed over the model's outputs and weighted as its loss is."""
        now = leaves(self._call(step.x))
        before = leaves(self._call(step.x, self._before_update))
        weights = leaves(step.sample_weight)
        if len(weights) != len(now):  # there are none, or one serves all outputs
            weights = (weights[:1] or [1.0]) * len(now)
        total = ops.zeros(())
        for logits, earlier, weight in zip(now, before, weights, strict=True):
            weight = along_rows(ops.cast(weight, "float32"), logits)
            total += ops.mean(weight * ops.square(logits - ops.stop_gradient(earlier)))
        return total
