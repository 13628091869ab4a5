import math

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._noise import spread_of


@keras.saving.register_keras_serializable(package="keras_plastic")
class WeightClipping(Method):
    """After each step, clips a layer's weights and biases to ±`factor` × its initializer's bound.

    The bound is the limit of the kernel's uniform initializer; for any other initializer, that of a
    uniform one with the same variance. Keras starts biases at zero, so they share the kernel's
    bound. Normalization layers are left alone.

    Args:
        factor: κ, usually from 1 to 5.

    Example:

    >>> kp.methods.WeightClipping()
    WeightClipping(factor=2.0)

    Reference: Elsayed et al., "Weight Clipping for Deep Continual and Reinforcement Learning".
    """

    def __init__(self, factor: float = 2.0) -> None:
        self.factor = checks.number("factor", factor, minimum=1e-6)

    def build(self, setup: Setup) -> None:
        self._limits = []
        by_layer: dict[int, float] = {}
        for parameter in setup.parameters:
            if parameter.role == "kernel":
                # A uniform distribution's limit is √3 times its standard deviation.
                by_layer[id(parameter.layer)] = self.factor * math.sqrt(3) * spread_of(parameter)
            if parameter.role not in ("kernel", "bias"):
                continue
            limit = by_layer.get(id(parameter.layer))
            if limit:
                self._limits.append((parameter.variable, self.state(limit, dtype="float32")))
            else:
                setup.notes.append(f"WeightClipping has no bound for {parameter.variable.path}.")

    def after_step(self, step: Step) -> None:
        for weight, limit in self._limits:
            weight.assign(ops.clip(weight.value, -limit, limit.value))
