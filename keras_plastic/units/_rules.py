"""Which slices of a layer's weights read each channel, and which make each."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic._keras.graph import LayerCall
from keras_plastic.units import _kinds

_DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
_SEPARABLE = (layers.SeparableConv1D, layers.SeparableConv2D)
_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
_GROUPED = (layers.Conv1D, layers.Conv2D, layers.Conv3D)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rule:
    """How a layer of your own treats the channels on the last axis. Give it to `register`.

    Attributes:
        reads: (weight, axis) for the weights whose slices along that axis multiply one input
            channel each. A reset zeroes them.
        makes: (weight, axis) for those whose slices belong to one output channel each, such as a
            kernel's columns and a bias. A reset draws them anew.
        passes: Whether each output channel comes from the same input channel alone, and 0 stays 0.
            Such a layer reads nothing.
        activates: Whether its output is that of an activation, and so holds units.

    Example:

    >>> kp.units.Rule(passes=True, activates=True).reads
    ()
    """

    reads: Sequence[tuple[keras.Variable, int]] = ()
    makes: Sequence[tuple[keras.Variable, int]] = ()
    passes: bool = False
    activates: bool = False


class Channels(NamedTuple):
    """A weight, and the channel of each of its entries, in an array that broadcasts to it."""

    weight: keras.Variable
    channels: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wiring:
    """A `Rule` that gives the channel of every entry, where an axis could not say it."""

    reads: list[Channels]
    makes: list[Channels]
    passes: bool = False
    activates: bool = False


_REGISTERED: dict[type, Callable[[Any], Rule]] = {}


def register(kind: type, rule: Callable[[Any], Rule]) -> None:
    """Say how the weights of your own layer belong to units, so that those can be reset.

    A layer that only calls Keras's layers and `keras.ops` needs none.

    Args:
        kind: The layer's class. Its subclasses get the rule too.
        rule: A function that takes such a layer, once it is built, and returns its `Rule`.

    Example:

    >>> class Affine(keras.Layer):
    ...     def build(self, shape):
    ...         self.w = self.add_weight((shape[-1], 8))
    ...
    ...     def call(self, x):
    ...         return x @ self.w
    >>> kp.units.register(Affine, lambda a: kp.units.Rule(reads=[(a.w, 0)], makes=[(a.w, 1)]))
    >>> model = keras.Sequential([keras.Input((4,)), Affine(), keras.layers.ReLU(), Affine()])
    >>> kp.units.unit_map(model).reachable[0].count
    8
    """
    if not (isinstance(kind, type) and issubclass(kind, keras.Layer) and callable(rule)):
        raise TypeError(
            "`register` takes a layer's class, and a function from such a layer to its `Rule`. "
            f"Received: {checks.shown(kind)} and {checks.shown(rule)}"
        )
    _REGISTERED[kind] = rule


def is_registered(layer: Any) -> bool:
    """Return whether the user has given a rule for the layer."""
    return isinstance(layer, tuple(_REGISTERED))


def activates(call: LayerCall) -> bool:
    """Return whether the call's output is that of an activation. A user's rule comes first."""
    if is_registered(call.layer):
        wiring = wiring_of(call)
        return wiring is not None and bool(wiring.activates)
    return _kinds.is_activation(call.layer) or _kinds.is_activation_operation(call.layer)


def indices_along(weight: keras.Variable, axis: int) -> Array:
    """Return each entry's index along `axis`, in an array that broadcasts to the weight."""
    shape = [1] * weight.ndim
    shape[axis] = -1
    return np.arange(weight.shape[axis]).reshape(shape)


def wiring_of(call: LayerCall) -> Wiring | None:
    """Return how the call's weights treat the channels, or None if no rule covers it."""
    if len(call.inputs) != 1 or len(call.outputs) != 1 or not call.outputs[0].shape:
        return None
    layer = call.layer
    for kind in type(layer).__mro__:
        if kind in _REGISTERED:
            return _wiring_from_rule(call, _REGISTERED[kind](layer))
    if getattr(layer, "lora_enabled", False) or getattr(layer, "quantization_mode", None):
        return None
    if not _kinds.channels_last(layer):
        return None
    return _wiring_of_keras_layer(layer)


def _wiring_of_keras_layer(layer: Any) -> Wiring | None:
    """Return the wiring of Keras's dense and convolutional layers, and None for any other."""
    if _kinds.is_projection(layer) or _is_dense_einsum(layer):
        kernel = layer.kernel  # (..., inputs, outputs)
        inputs = indices_along(kernel, -2)
        outputs = indices_along(kernel, -1)
    elif isinstance(layer, _TRANSPOSED):
        kernel = layer.kernel  # (..., outputs, inputs)
        inputs = indices_along(kernel, -1)
        outputs = indices_along(kernel, -2)
    elif isinstance(layer, _DEPTHWISE):
        kernel = layer.kernel  # (..., inputs, multiplier)
        inputs = indices_along(kernel, -2)
        outputs = inputs * layer.depth_multiplier + indices_along(kernel, -1)
    elif isinstance(layer, _SEPARABLE):
        kernel = layer.pointwise_kernel  # (..., inputs × multiplier, outputs)
        inputs = indices_along(kernel, -2) // layer.depth_multiplier
        outputs = indices_along(kernel, -1)
    elif isinstance(layer, _GROUPED):
        kernel = layer.kernel  # (..., the inputs of one group, outputs)
        outputs = indices_along(kernel, -1)
        group = outputs // (layer.filters // layer.groups)
        inputs = group * kernel.shape[-2] + indices_along(kernel, -2)
    else:
        return None
    makes = [Channels(kernel, outputs)]
    if layer.bias is not None:
        makes.append(Channels(layer.bias, indices_along(layer.bias, -1)))
    return Wiring(reads=[Channels(kernel, inputs)], makes=makes)


def _is_dense_einsum(layer: Any) -> bool:
    """Return whether it is an `EinsumDense` that acts as a dense layer, such as "abc,cd->abd"."""
    if not isinstance(layer, layers.EinsumDense):
        return False
    inputs, kernel, outputs = layer.equation.replace("->", ",").split(",")
    return (
        inputs[:-1] == outputs[:-1]
        and kernel == inputs[-1] + outputs[-1]
        and layer.bias_axes in (None, outputs[-1])
    )


def _wiring_from_rule(call: LayerCall, rule: Rule) -> Wiring:
    """Check what a user's function returned against the call's shapes, and spell it out."""
    layer = call.layer
    title = f"The rule for {type(layer).__name__}"
    if not isinstance(rule, Rule):
        raise TypeError(f"{title} must return a `kp.units.Rule`. Received: {checks.shown(rule)}")
    if rule.passes and rule.reads:
        raise ValueError(f"{title} passes its channels on, so it cannot also have `reads`.")

    def channels_of(field: str, width: int | None) -> list[Channels]:
        channels = []
        for weight, axis in getattr(rule, field):
            is_own = any(weight is other for other in layer.weights)
            if not is_own or not -weight.ndim <= axis < weight.ndim or weight.shape[axis] != width:
                raise ValueError(
                    f"{title} must give, in `{field}`, weights of the layer and an axis of length "
                    f"{width}. Received: shape {getattr(weight, 'shape', None)} and axis {axis}"
                )
            channels.append(Channels(weight, indices_along(weight, axis)))
        return channels

    return Wiring(
        reads=channels_of("reads", call.inputs[0].shape[-1]),
        makes=channels_of("makes", call.outputs[0].shape[-1]),
        passes=rule.passes,
        activates=rule.activates,
    )
