import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.parameters import Parameter
from keras_plastic.regularizers._base import ModelRegularizer, full_precision


@keras.saving.register_keras_serializable(package="keras_plastic")
class Wasserstein(ModelRegularizer):
    """Keeps the distribution of each weight's values near its initial one.

    `strength * Σ ‖sort(θ) - sort(θ₀)‖²`, over weights and biases. Unlike `L2Init` it lets the
    values change places. It sorts every weight at every step, which can cost more than the rest of
    the step. Use it through `attach()`, the zoo or `train(methods=)`.

    Args:
        strength: What the penalty is multiplied by.

    Example:

    >>> model = kp.zoo.mlp(width=8, regularizer=kp.regularizers.Wasserstein(1e-3))
    >>> float(sum(model.losses))
    0.0

    Reference: Lewandowski et al., "Directions of Curvature as an Explanation for Loss of
    Plasticity".
    """

    def __init__(self, strength: float = 1e-3) -> None:
        super().__init__(strength)

    def __call__(self, weight: Tensor) -> Tensor:
        raise ValueError(
            "Wasserstein cannot be a layer's own regularizer, which has nowhere to keep the "
            "initial values. Use `model = kp.regularizers.attach(model, Wasserstein(...))`."
        )

    def _initial_state(self, parameter: Parameter) -> Array:
        return np.sort(ops.convert_to_numpy(full_precision(parameter.variable)), axis=None)

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        values = ops.reshape(full_precision(parameter.variable), (-1,))
        # The order is a constant to the gradient, which reaches each value through `take`.
        ordered = ops.take(values, ops.argsort(ops.stop_gradient(values)))
        return ops.sum(ops.square(ordered - full_precision(state)))
