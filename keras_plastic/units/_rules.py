"""Which slices of a layer's weights read each channel, and which make each."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import layers

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.units import _kinds

Channels: TypeAlias = list[tuple[keras.Variable, Array]]
"""Weights, each with the channel of every entry, in an array that broadcasts to it."""
_DEPTHWISE = layers.DepthwiseConv1D, layers.DepthwiseConv2D
_SEPARABLE = layers.SeparableConv1D, layers.SeparableConv2D
_TRANSPOSED = layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose
_GROUPED = layers.Conv1D, layers.Conv2D, layers.Conv3D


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


@dataclasses.dataclass(frozen=True)
class Wiring:
    """A `Rule` with its channels spelled out."""

    reads: Channels
    makes: Channels
    passes: bool = False
    activates: bool = False


_REGISTERED: dict[type, Callable[[Any], Rule]] = {}


def register(kind: type, rule: Callable[[Any], Rule]) -> None:
    """Say how the weights of your own layer belong to units, so that those can be reset.

    A layer that only calls Keras's layers and `keras.ops` needs none.

    Args:
        kind: The layer's class. Its subclasses get the rule too.
        rule: From such a layer, once it is built, to its `Rule`.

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
    return isinstance(layer, tuple(_REGISTERED))


def along(weight: keras.Variable, axis: int, channels: Array | None = None) -> Array:
    """By default entry i along the axis is of channel i."""
    shape = [-1 if i == axis % weight.ndim else 1 for i in range(weight.ndim)]
    return np.reshape(np.arange(weight.shape[axis]) if channels is None else channels, shape)


def wiring(layer: Any, widths: tuple[int | None, int | None]) -> Wiring | None:
    """None if it has no rule. `widths` are the channels of its input and its output."""
    if kind := next((kind for kind in type(layer).__mro__ if kind in _REGISTERED), None):
        return _spelled_out(layer, _REGISTERED[kind](layer), widths)
    if getattr(layer, "lora_enabled", False) or getattr(layer, "quantization_mode", None):
        return None
    if not _kinds.channels_last(layer) or not (found := _kernels(layer)):
        return None
    reads, makes = found
    bias = [] if layer.bias is None else [(layer.bias, along(layer.bias, -1))]
    return Wiring(reads, makes + bias)


def _kernels(layer: Any) -> tuple[Channels, Channels] | None:
    def both(kernel: keras.Variable, reads: int, makes: int) -> tuple[Channels, Channels]:
        return [(kernel, along(kernel, reads))], [(kernel, along(kernel, makes))]

    if _kinds.is_projection(layer) or _mixes_the_last_axis(layer):
        return both(layer.kernel, -2, -1)
    if isinstance(layer, _TRANSPOSED):
        return both(layer.kernel, -1, -2)
    if isinstance(layer, _DEPTHWISE):
        inputs = along(layer.kernel, -2)
        outputs = inputs * layer.depth_multiplier + along(layer.kernel, -1)
        return [(layer.kernel, inputs)], [(layer.kernel, outputs)]
    if isinstance(layer, _SEPARABLE):
        ((kernel, rows),), makes = both(layer.pointwise_kernel, -2, -1)
        return [(kernel, rows // layer.depth_multiplier)], makes
    if isinstance(layer, _GROUPED):
        ((kernel, rows),), ((_, columns),) = both(layer.kernel, -2, -1)
        group = columns // (layer.filters // layer.groups)
        return [(kernel, group * kernel.shape[-2] + rows)], [(kernel, columns)]
    return None


def _mixes_the_last_axis(layer: Any) -> bool:
    """An `EinsumDense` that is a dense layer, such as "abc,cd->abd"."""
    if not isinstance(layer, layers.EinsumDense):
        return False
    inputs, kernel, outputs = layer.equation.replace("->", ",").split(",")
    plain = inputs[:-1] == outputs[:-1] and kernel == inputs[-1] + outputs[-1]
    return plain and layer.bias_axes in (None, outputs[-1])


def _spelled_out(layer: Any, rule: Rule, widths: tuple[int | None, int | None]) -> Wiring:
    title = f"The rule for {type(layer).__name__}"
    if not isinstance(rule, Rule):
        raise TypeError(f"{title} must return a `kp.units.Rule`. Received: {checks.shown(rule)}")
    if rule.passes and rule.reads:
        raise ValueError(f"{title} passes its channels on, so it cannot also have `reads`.")
    for name, width in zip(("reads", "makes"), widths, strict=True):
        for weight, axis in getattr(rule, name):
            own = any(weight is other for other in layer.weights)
            if not own or not -weight.ndim <= axis < weight.ndim or weight.shape[axis] != width:
                raise ValueError(
                    f"{title} must give, in `{name}`, weights of the layer and an axis of length "
                    f"{width}. Received: shape {getattr(weight, 'shape', None)} and axis {axis}"
                )
    reads, makes = ([(w, along(w, axis)) for w, axis in own] for own in (rule.reads, rule.makes))
    return Wiring(reads, makes, rule.passes, rule.activates)
