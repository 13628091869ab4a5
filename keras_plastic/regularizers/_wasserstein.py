import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.parameters import Parameter
from keras_plastic.regularizers._base import ModelRegularizer, full_precision

_MOST_SORTED = 256
_VALUES_IN_A_BIN = 4


@keras.saving.register_keras_serializable(package="keras_plastic")
class Wasserstein(ModelRegularizer):
    """Keeps the distribution of each weight's values near its initial one.

    `strength * Σ ‖sort(θ) - sort(θ₀)‖²`, over weights and biases. Unlike `L2Init` it lets the
    values change places. Use it through `attach()`, the zoo or `train(methods=)`.

    Sorting would cost many times the rest of a step. So in a weight of more than 256 values, each
    one's rank comes from a histogram with a bin for every four, and may be off by a few places.

    Args:
        strength: What the penalty is multiplied by.

    Example:

    >>> model = kp.zoo.mlp(width=8, regularizer=kp.regularizers.Wasserstein(1e-3))
    >>> round(float(sum(model.losses)), 6)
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
        # The order is a constant to the gradient.
        if values.shape[0] <= _MOST_SORTED:
            ordered = ops.take(values, ops.argsort(ops.stop_gradient(values)))
            return ops.sum(ops.square(ordered - full_precision(state)))
        targets = ops.take(full_precision(state), _estimated_ranks(ops.stop_gradient(values)))
        return ops.sum(ops.square(values - targets))


def _estimated_ranks(values: Tensor) -> Tensor:
    """Return each value's place in their order, as if those in one bin were evenly spread."""
    size = values.shape[0]
    bins = size // _VALUES_IN_A_BIN
    lowest = ops.min(values)
    width = ops.maximum((ops.max(values) - lowest) / bins, 1e-30)
    positions = (values - lowest) / width
    indices = ops.clip(ops.cast(positions, "int32"), 0, bins - 1)
    counts = ops.segment_sum(ops.ones_like(indices), indices, bins)
    own_count = ops.take(counts, indices)
    within = (positions - ops.cast(indices, values.dtype)) * ops.cast(own_count, values.dtype)
    places = ops.clip(ops.cast(within, "int32"), 0, own_count - 1)
    return ops.take(ops.cumsum(counts) - counts, indices) + places
