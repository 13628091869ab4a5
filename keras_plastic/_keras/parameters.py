"""The learnable weights of any model, each with its layer and its part in that layer."""

import dataclasses
import math
from typing import Literal

import keras
import numpy as np

from keras_plastic._base import checks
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
        """(inputs, outputs) of a kernel that is read as a matrix."""
        shape = tuple(self.variable.shape)
        split = len(shape) - 1
        if isinstance(self.layer, _DEPTHWISE) or self.variable.name == "depthwise_kernel":
            split -= 1
        elif isinstance(self.layer, keras.layers.EinsumDense):
            operands, output = self.layer.equation.split("->")
            split = sum(axis not in output for axis in operands.split(",")[1]) or split
        return math.prod(shape[:split]), math.prod(shape[split:])

    @property
    def initializer(self) -> keras.Initializer | None:
        """The initializer that the layer keeps for this weight, if it keeps one."""
        if self.role == "bias" and getattr(self.layer, "unit_forget_bias", False):
            return keras.initializers.Constant(
                np.repeat([0.0, 1, 0, 0], self.variable.shape[0] // 4)
            )
        name = "depthwise" if isinstance(self.layer, _DEPTHWISE) else self.variable.name
        if self.role == "bias":
            name = self.variable.name
        found = getattr(self.layer, f"{name.removesuffix('_kernel')}_initializer", None)
        return None if found is None else keras.initializers.get(found)


def check_model(model: object) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: model={checks.shown(model)}")


def parameters(model: keras.Layer) -> list[Parameter]:
    """Every learnable weight of `model`, frozen ones included, each once, in a stable order."""
    found: dict[int, Parameter] = {}
    for layer in all_layers(model):
        for variable in learnable_weights(layer):
            found.setdefault(id(variable), Parameter(variable, layer))
    return list(found.values())


def batch_statistics(model: keras.Layer) -> list[Parameter]:
    """The moving means and variances of the batch normalizations that are not frozen."""
    return [
        Parameter(variable, layer)
        for layer in all_layers(model)
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        for variable in (layer.moving_mean, layer.moving_variance)
    ]
