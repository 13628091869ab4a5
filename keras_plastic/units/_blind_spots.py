"""The layers whose units may be dead without any measured activation showing it."""

from keras import layers

from keras_plastic._keras.graph import Call, has_matrix, is_hidden, is_subclassed
from keras_plastic.units import _kinds
from keras_plastic.units._walks import activates

_OPAQUE = (
    *(layers.Lambda, layers.Activation, layers.Softmax, layers.Maximum, layers.Minimum),
    *(layers.Dot, layers.Attention, layers.AdditiveAttention),
)
_HARMLESS = {
    *("Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative", "Cast", "Pad", "Roll"),
    *("Reshape", "Transpose", "Swapaxes", "Moveaxis", "ExpandDims", "Squeeze", "GetItem", "Take"),
    *("Split", "Concatenate", "Stack", "Unstack", "Tile", "Repeat", "BroadcastTo"),
    *("Mean", "Sum", "Max"),
}
"""Bare operations that cannot silence a unit."""


def goes_unwatched(call: Call, measured: set[Call]) -> bool:
    """Whether its outputs meet what may be an activation, before a measured one or a kernel."""
    waiting, met = [call], {call}
    while waiting:
        if (one := waiting.pop()) in measured or not is_hidden(one):
            continue
        if activates(one) or (one is not call and _is_opaque(one)):
            return True
        readers = {r for value in one.outputs for r in value.readers if not has_matrix(r)} - met
        waiting += readers
        met |= readers
    return False


def _is_opaque(call: Call) -> bool:
    if name := _kinds.operation(call.layer):
        return name not in _HARMLESS
    return isinstance(call.layer, _OPAQUE) or is_subclassed(call.layer)
