"""The learnable weights of any model, each with its layer and its part in that layer."""

import dataclasses
import math
from typing import Literal

import keras
import numpy as np

from keras_plastic._keras.internals import all_layers, learnable_weights

Role = Literal["kernel", "bias", "scale", "shift", "other"]

_NORMALIZATIONS = (
    keras.layers.BatchNormalization,
    keras.layers.GroupNormalization,
    keras.layers.LayerNormalization,
    keras.layers.RMSNormalization,
)
_DEPTHWISE = (keras.layers.DepthwiseConv1D, keras.layers.DepthwiseConv2D)


@dataclasses.dataclass(frozen=True, eq=False)
class Parameter:
    """One learnable weight.

    Attributes:
        variable: The weight.
        layer: The layer that created it.
    """

    variable: keras.Variable
    layer: keras.Layer

    @property
    def role(self) -> Role:
        """One of "kernel", "bias", "scale" and "shift" (of a normalization), and "other"."""
        name = self.variable.name
        if isinstance(self.layer, _NORMALIZATIONS):
            return "shift" if name == "beta" else "scale"
        if "bias" in name or name == "b":
            return "bias"
        if self.variable.ndim < 2 or isinstance(self.layer, keras.layers.PReLU):
            return "other"
        return "kernel"

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """The numbers of inputs and of outputs of a kernel that is read as a matrix."""
        shape = tuple(self.variable.shape)
        input_axes = len(shape) - 1
        if isinstance(self.layer, _DEPTHWISE) or self.variable.name == "depthwise_kernel":
            input_axes -= 1  # its outputs are channels × multiplier
        elif isinstance(self.layer, keras.layers.EinsumDense):
            operands, output = self.layer.equation.split("->")
            _, kernel = operands.split(",")
            summed_axes = [axis for axis in kernel if axis not in output]
            if summed_axes:
                input_axes = len(summed_axes)
        return math.prod(shape[:input_axes]), math.prod(shape[input_axes:])

    @property
    def initializer(self) -> keras.Initializer | None:
        """The initializer that the layer keeps for this weight, if it keeps one."""
        is_bias = self.role == "bias"
        if is_bias and getattr(self.layer, "unit_forget_bias", False):
            # An LSTM's bias is that of its four gates, of which the second starts at 1.
            units = self.variable.shape[0] // 4
            return keras.initializers.Constant(np.repeat([0.0, 1, 0, 0], units))
        if isinstance(self.layer, _DEPTHWISE) and not is_bias:
            prefix = "depthwise"
        else:
            prefix = self.variable.name.removesuffix("_kernel")  # as in "recurrent_initializer"
        initializer = getattr(self.layer, f"{prefix}_initializer", None)
        return None if initializer is None else keras.initializers.get(initializer)


def parameters(model: keras.Layer) -> list[Parameter]:
    """Return every learnable weight of `model`, frozen or not, each once, in a stable order."""
    by_id: dict[int, Parameter] = {}
    for layer in all_layers(model):
        for variable in learnable_weights(layer):
            by_id.setdefault(id(variable), Parameter(variable, layer))
    return list(by_id.values())


def batch_statistics(model: keras.Layer) -> list[Parameter]:
    """Return the running statistics of the layers that are not frozen, such as batch norm's.

    Any other layer declares its own as `running_statistics`, each with its initializer.
    """
    return [
        Parameter(variable, layer)
        for layer in all_layers(model)
        if layer.trainable
        for variable in _running_statistics(layer)
    ]


def _running_statistics(layer: keras.Layer) -> list[keras.Variable]:
    if isinstance(layer, keras.layers.BatchNormalization):
        return [layer.moving_mean, layer.moving_variance]
    return getattr(layer, "running_statistics", [])
