import math

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method

_DISCOUNTS = np.array([0.9, 0.99, 0.999, 0.9999, 0.99999, 0.999999], "float32")  # one for a tuner
_EPSILON = 1e-8
_ERFI_AT_ROOT_HALF = 0.9534382692512607
_NODES = 32  # of the quadrature, which is exact to float32 wherever erfi does not overflow


@keras.saving.register_keras_serializable(package="keras_plastic")
class TRAC(Method):
    """Scales how far the optimizer has moved the weights from their start, by a tuned factor.

    The weights are `θ₀ + S · Δ`, where Δ is the sum of the optimizer's updates. S grows while the
    gradients point along Δ, and falls when they turn against it, as they do when the data changes.
    It is the sum of six parameter-free tuners with different memories. While it is 0, the
    weights are θ₀ again. So it is not for keeping what has been learned.

    Δ is stored, as in the paper. The authors' code recovers it from the weights, and so loses it
    when S reaches 0, after which nothing makes S grow again.

    Args:
        initial_scale: About each tuner's first value. From the default, S takes some dozens of
            steps to grow, during which the model hardly learns.

    Attributes:
        scale: A variable with S.

    Example:

    >>> kp.methods.TRAC()
    TRAC(initial_scale=1e-08)

    Reference: Muppidi et al., "Fast TRAC: A Parameter-Free Optimizer for Lifelong Reinforcement
    Learning".
    """

    waits_for_update = True

    def __init__(self, initial_scale: float = 1e-8) -> None:
        self.initial_scale = checks.number("initial_scale", initial_scale, minimum=1e-30)

    def build(self, setup: Setup) -> None:
        self._weights = [parameter.variable for parameter in setup.parameters]
        self._before_update = [self.state(weight) for weight in self._weights]
        self._offsets = [self.state(ops.zeros_like(weight.value)) for weight in self._weights]  # Δ
        self.scale = self.state(0.0, dtype="float32")
        self._slope = self.state(0.0, dtype="float32")  # of the loss along Δ
        self._descent = self.state(np.full_like(_DISCOUNTS, _EPSILON))
        self._squares = self.state(np.zeros_like(_DISCOUNTS))

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        products = [
            ops.cast(ops.sum(gradient * offset.value), "float32")
            for gradient, offset in zip(gradients, self._offsets, strict=True)
        ]
        self._slope.assign_add(sum(products))  # an update may gather several batches
        for before, weight in zip(self._before_update, self._weights, strict=True):
            before.assign(weight)
        return gradients

    def after_step(self, step: Step) -> None:
        scale = self._next_scale()
        for weight, before, offset in zip(
            self._weights, self._before_update, self._offsets, strict=True
        ):
            new_offset = offset + (weight - before)
            # As a change, so that what other code has written to the weights stays.
            weight.assign(before + (scale * new_offset - self.scale * offset))
            offset.assign(new_offset)
        self.scale.assign(scale)

    def _next_scale(self) -> Tensor:
        """Give the slope to the tuners, and return their sum."""
        descent = self._descent * _DISCOUNTS - self._slope
        squares = self._squares * _DISCOUNTS**2 + ops.square(self._slope)
        self._descent.assign(descent)
        self._squares.assign(squares)
        self._slope.assign(0.0)
        tuners = _erfi(descent / (ops.sqrt(2 * squares) + _EPSILON))
        return ops.relu(self.initial_scale / _ERFI_AT_ROOT_HALF * ops.sum(tuners))


def _erfi(x: Tensor) -> Tensor:
    """Return the imaginary error function of a vector: 2 / √π times ∫ exp(t²) dt from 0 to x."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)  # for the interval from -1 to 1
    t = x[:, None] * ((nodes + 1) / 2).astype("float32")
    return x / math.sqrt(math.pi) * ops.sum(ops.exp(ops.square(t)) * weights.astype("float32"), 1)
