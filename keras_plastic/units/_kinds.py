"""What each kind of layer does to the units on the last axis."""

from typing import Any

import keras
from keras import layers

from keras_plastic._keras.graph import LayerCall
from keras_plastic.layers.internal import UnitActivation

_RANKS = ("1D", "2D", "3D")
_PROJECTIONS = (layers.Dense, *(getattr(layers, f"Conv{rank}") for rank in _RANKS))
_ACTIVATIONS = (
    UnitActivation,
    layers.Activation,
    layers.ReLU,
    layers.LeakyReLU,
    layers.PReLU,
    layers.ELU,
)
_SPATIAL = (
    *("MaxPooling", "AveragePooling", "GlobalMaxPooling", "GlobalAveragePooling"),
    *("ZeroPadding", "Cropping", "UpSampling"),
)
_PER_CHANNEL = (
    *(layers.Dropout, layers.GaussianDropout, layers.GaussianNoise, layers.Identity),
    *(getattr(layers, kind + rank) for kind in _SPATIAL for rank in _RANKS),
)
_FUNCTIONS = {
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Celu", "Selu", "Gelu", "Silu", "HardSilu", "Mish"),
    *("Softplus", "Squareplus", "Softsign", "Tanh", "HardTanh", "Sigmoid", "HardSigmoid", "ReLU"),
}
"""The classes of the operations that `keras.ops` and `keras.activations` record."""


def channels_last(layer: Any) -> bool:
    return getattr(layer, "data_format", None) != "channels_first"


def is_projection(layer: Any) -> bool:
    """Its kernel is (..., inputs, units)."""
    plain = getattr(layer, "groups", 1) == 1 and not getattr(layer, "lora_enabled", False)
    return isinstance(layer, _PROJECTIONS) and plain and channels_last(layer)


def is_activation(layer: Any) -> bool:
    """An activation layer, or a layer with a fused activation."""
    function = getattr(layer, "activation", None)
    if function in (
        keras.activations.softmax,
        keras.activations.log_softmax,
        keras.activations.glu,
    ):
        return False
    if isinstance(layer, _ACTIVATIONS):
        return True
    convolves = "Conv" in type(layer).__name__ and hasattr(layer, "use_bias")  # not a whole block
    fused = isinstance(layer, layers.Dense | layers.EinsumDense) or convolves
    linear = function in (None, keras.activations.linear)
    return fused and not linear and not isinstance(layer, layers.RNN) and channels_last(layer)


def is_normalization(layer: Any, rank: int) -> bool:
    """It has an entry for each unit."""
    if not isinstance(
        layer, layers.BatchNormalization | layers.LayerNormalization | layers.GroupNormalization
    ):
        return False
    axes = layer.axis if isinstance(layer.axis, list | tuple) else [layer.axis]
    return [axis % rank for axis in axes] == [rank - 1]


def keeps_channels(layer: Any) -> bool:
    """It has no weights, and each channel of its output depends on that channel alone."""
    return isinstance(layer, _PER_CHANNEL) and channels_last(layer)


def flattens(layer: Any) -> bool:
    if isinstance(layer, layers.Reshape):
        return len(layer.target_shape) == 1
    return isinstance(layer, layers.Flatten) and channels_last(layer)


def joins_channels(layer: Any, rank: int) -> bool:
    return isinstance(layer, layers.Concatenate) and layer.axis % rank == rank - 1


def operation(layer: Any) -> str:
    """The name of a bare operation's class, and "" for a layer."""
    return "" if isinstance(layer, keras.Layer) else type(layer).__name__


def is_function(layer: Any) -> bool:
    """An activation that is no layer."""
    return operation(layer) in _FUNCTIONS


def multiplies(layer: Any) -> bool:
    return isinstance(layer, layers.Multiply) or operation(layer) == "Multiply"


def adds(layer: Any) -> bool:
    return isinstance(layer, layers.Add) or operation(layer) == "Add"


def moves_positions(call: LayerCall) -> bool:
    """It rearranges, picks or pools along the other axes, or changes the type."""
    if len(call.inputs) != 1 or len(call.outputs) != 1:
        return False
    layer, before, after = call.layer, call.inputs[0].shape, call.outputs[0].shape
    if len(after) < 2 or before[-1] != after[-1]:
        return False
    if isinstance(layer, layers.Reshape) or operation(layer) in ("Reshape", "Cast"):
        return True
    if (
        operation(layer) in ("Mean", "Max", "Sum", "ExpandDims", "Squeeze")
        and layer.axis is not None
    ):
        rank = max(len(before), len(after))
        return all(axis % rank != rank - 1 for axis in keras.tree.flatten(layer.axis))
    if operation(layer) == "GetItem" and isinstance(key := call.arguments[1], tuple):
        simple = all(isinstance(part, int | slice) for part in key)
        return simple and (len(key) < len(before) or key[-1] == slice(None))
    return False
