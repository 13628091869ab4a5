"""What each kind of layer does to the units on the last axis."""

from typing import Any

import keras
from keras import layers

from keras_plastic.layers._base import UnitActivation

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


def _channels_last(layer: Any) -> bool:
    return getattr(layer, "data_format", None) != "channels_first"


def is_projection(layer: Any) -> bool:
    """Its kernel is (..., inputs, units)."""
    plain = getattr(layer, "groups", 1) == 1 and not getattr(layer, "lora_enabled", False)
    return isinstance(layer, _PROJECTIONS) and plain and _channels_last(layer)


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
    fused = isinstance(layer, layers.Dense) or convolves
    linear = function in (None, keras.activations.linear)
    return fused and not linear and not isinstance(layer, layers.RNN) and _channels_last(layer)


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
    return isinstance(layer, _PER_CHANNEL) and _channels_last(layer)


def flattens(layer: Any) -> bool:
    if isinstance(layer, layers.Reshape):
        return len(layer.target_shape) == 1
    return isinstance(layer, layers.Flatten) and _channels_last(layer)


def joins_channels(layer: Any, rank: int) -> bool:
    return isinstance(layer, layers.Concatenate) and layer.axis % rank == rank - 1
