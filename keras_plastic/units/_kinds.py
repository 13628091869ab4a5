"""What each kind of layer does to the units on the last axis.

A `layer` here may also be a bare operation. Keras does not export the classes of those, so they are
known by their names.
"""

from typing import Any

import keras
from keras import layers

from keras_plastic._keras.graph import LayerCall, is_subclassed
from keras_plastic.layers.internal import UnitActivation


def _in_every_rank(*names: str) -> tuple[type, ...]:
    """Return Keras's 1D, 2D and 3D layer for each name."""
    return tuple(getattr(layers, f"{name}{rank}D") for name in names for rank in (1, 2, 3))


_PROJECTIONS = (layers.Dense, layers.Conv1D, layers.Conv2D, layers.Conv3D)
_ACTIVATIONS = (
    UnitActivation,
    layers.Activation,
    layers.ReLU,
    layers.LeakyReLU,
    layers.PReLU,
    layers.ELU,
)
_MIXING_FUNCTIONS = (
    keras.activations.softmax,
    keras.activations.log_softmax,
    keras.activations.glu,
)
"""Keras calls these activations, but their outputs depend on several channels each."""
_NORMALIZATIONS = (layers.BatchNormalization, layers.LayerNormalization, layers.GroupNormalization)
_PER_CHANNEL = (
    layers.Dropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    layers.Identity,
    *_in_every_rank("MaxPooling", "AveragePooling", "GlobalMaxPooling", "GlobalAveragePooling"),
    *_in_every_rank("ZeroPadding", "Cropping", "UpSampling"),
)
_OPAQUE_LAYERS = (
    layers.Lambda,
    layers.Activation,
    layers.Softmax,
    layers.Maximum,
    layers.Minimum,
    layers.Dot,
    layers.Attention,
    layers.AdditiveAttention,
)
# fmt: off
_ACTIVATION_OPERATIONS = {
    "Relu", "ReLU", "Relu6", "LeakyRelu", "Elu", "Celu", "Selu", "Gelu", "Silu", "HardSilu", "Mish",
    "Softplus", "Squareplus", "Softsign", "Tanh", "HardTanh", "Sigmoid", "HardSigmoid",
}
"""The operations that `keras.ops` and `keras.activations` record for an activation."""
_HARMLESS_OPERATIONS = {
    "Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative", "Cast", "Pad", "Roll",
    "Reshape", "Transpose", "Swapaxes", "Moveaxis", "ExpandDims", "Squeeze", "GetItem", "Take",
    "Split", "Concatenate", "Stack", "Unstack", "Tile", "Repeat", "BroadcastTo",
    "Mean", "Sum", "Max",
}
"""The operations that cannot silence a unit."""
# fmt: on
_OPERATIONS_ALONG_AXES = {"Mean", "Max", "Sum", "ExpandDims", "Squeeze"}


def operation_name(layer: Any) -> str | None:
    """Return the name of a bare operation's class, or None for a layer."""
    return None if isinstance(layer, keras.Layer) else type(layer).__name__


def channels_last(layer: Any) -> bool:
    return getattr(layer, "data_format", None) != "channels_first"


def is_projection(layer: Any) -> bool:
    """Return whether it is a dense or convolutional layer whose kernel is (..., inputs, units)."""
    return (
        isinstance(layer, _PROJECTIONS)
        and channels_last(layer)
        and getattr(layer, "groups", 1) == 1
        and not getattr(layer, "lora_enabled", False)
    )


def is_activation(layer: Any) -> bool:
    """Return whether it is an activation layer, or a layer with a fused activation."""
    function = getattr(layer, "activation", None)
    if function in _MIXING_FUNCTIONS:
        return False
    if isinstance(layer, _ACTIVATIONS):
        return True
    if function in (None, keras.activations.linear) or isinstance(layer, layers.RNN):
        return False
    # A user's whole block may have "Conv" in its name too.
    convolves = "Conv" in type(layer).__name__ and is_fused(layer)
    is_dense = isinstance(layer, layers.Dense | layers.EinsumDense)
    return (is_dense or convolves) and channels_last(layer)


def is_fused(layer: Any) -> bool:
    """Return whether a layer that activates has a kernel too, as `Dense(activation=...)` has."""
    return hasattr(layer, "use_bias")


def is_activation_operation(layer: Any) -> bool:
    return operation_name(layer) in _ACTIVATION_OPERATIONS


def may_activate(layer: Any) -> bool:
    """Return whether it might act as an activation, though it is not known to be one."""
    if isinstance(layer, keras.Layer):
        return isinstance(layer, _OPAQUE_LAYERS) or is_subclassed(layer)
    return operation_name(layer) not in _HARMLESS_OPERATIONS


def is_normalization(layer: Any, rank: int) -> bool:
    """Return whether it is a normalization with an entry for each unit, on inputs of that rank."""
    if not isinstance(layer, _NORMALIZATIONS):
        return False
    axes = layer.axis if isinstance(layer.axis, list | tuple) else [layer.axis]
    return len(axes) == 1 and _is_last(axes[0], rank)


def keeps_channels(layer: Any) -> bool:
    """Return whether it has no weights, and each output channel depends on that channel alone."""
    return isinstance(layer, _PER_CHANNEL) and channels_last(layer)


def flattens(layer: Any) -> bool:
    """Return whether it makes one row of each example, in which the channels vary fastest."""
    if isinstance(layer, layers.Reshape):
        return len(layer.target_shape) == 1
    return isinstance(layer, layers.Flatten) and channels_last(layer)


def joins_channels(layer: Any, rank: int) -> bool:
    return isinstance(layer, layers.Concatenate) and _is_last(layer.axis, rank)


def splits_channels(layer: Any, rank: int) -> bool:
    return operation_name(layer) == "Split" and _is_last(layer.axis, rank)


def multiplies(layer: Any) -> bool:
    return isinstance(layer, layers.Multiply) or operation_name(layer) == "Multiply"


def adds(layer: Any) -> bool:
    return isinstance(layer, layers.Add) or operation_name(layer) == "Add"


def moves_positions(call: LayerCall) -> bool:
    """Return whether it only rearranges, picks or pools along the other axes, or casts."""
    if len(call.inputs) != 1 or len(call.outputs) != 1:
        return False
    before = call.inputs[0].shape
    after = call.outputs[0].shape
    if len(after) < 2 or before[-1] != after[-1]:
        return False
    name = operation_name(call.layer)
    if isinstance(call.layer, layers.Reshape) or name in ("Reshape", "Cast"):
        return True
    if name in _OPERATIONS_ALONG_AXES and call.layer.axis is not None:
        rank = max(len(before), len(after))
        return not any(_is_last(axis, rank) for axis in keras.tree.flatten(call.layer.axis))
    if name == "GetItem":
        return _keeps_last_axis(key=call.arguments[1], rank=len(before))
    return False


def _keeps_last_axis(key: Any, rank: int) -> bool:
    """Return whether `x[key]` is plain indexing that takes the whole last axis, as `x[:, 0]`."""
    if not isinstance(key, tuple) or not all(isinstance(part, int | slice) for part in key):
        return False
    return len(key) < rank or key[-1] == slice(None)


def _is_last(axis: int, rank: int) -> bool:
    return axis % rank == rank - 1
