"""Following units through a graph: back to the weights that make them, and on to their readers."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_plastic._base.types import Array
from keras_plastic._keras.graph import LayerCall, Value, has_matrix, is_hidden, is_subclassed
from keras_plastic.layers.internal import outputs_per_unit
from keras_plastic.units import _kinds
from keras_plastic.units._rules import Channels, Wiring, along, is_registered, wiring
from keras_plastic.units._units import Consumer, Slices


class UnhandledError(Exception):
    """Says why some units cannot be reset."""


def wiring_of(call: LayerCall) -> Wiring | None:
    if len(call.inputs) != 1 or len(call.outputs) != 1 or not call.outputs[0].shape:
        return None
    return wiring(call.layer, (call.inputs[0].shape[-1], call.outputs[0].shape[-1]))


def activates(call: LayerCall) -> bool:
    if is_registered(call.layer):
        return bool((wires := wiring_of(call)) and wires.activates)
    return _kinds.is_activation(call.layer) or _kinds.is_function(call.layer)


def unit_count(call: LayerCall) -> int:
    """Of an activation; 0 if it is not known."""
    return (call.outputs[0].shape[-1] or 0) // outputs_per_unit(call.layer)


@dataclasses.dataclass
class Walk:
    """What the walks from one activation have met. `owners` is always the unit of each channel.

    Attributes:
        plain: Whether they met only dense and ordinary convolutional layers, and simple ones
            between them.
    """

    incoming: list[Slices] = dataclasses.field(default_factory=list)
    outgoing: list[Slices] = dataclasses.field(default_factory=list)
    sources: list[keras.Layer] = dataclasses.field(default_factory=list)
    normalizations: list[keras.Layer] = dataclasses.field(default_factory=list)
    consumers: list[Consumer] = dataclasses.field(default_factory=list)
    exact: bool = True
    plain: bool = True

    def back(self, call: LayerCall, owners: Array, *, first: bool = True) -> None:
        """From the outputs of `call`, which is the activation itself at `first`."""
        layer, wires = call.layer, wiring_of(call)
        if not first and activates(call):
            raise UnhandledError(f"it follows another activation, {call.name}")
        if wires:
            self.incoming += _slices(layer, wires.makes, owners)
            self.plain &= _kinds.is_projection(layer) and not is_registered(layer)
            if not wires.passes:
                if not wires.makes:
                    raise UnhandledError(f"its units come from {_named(call)}")
                self.sources.append(layer)
                return
        elif _kinds.adds(layer):
            self.plain = False
            if not [value for value in call.inputs if self._also_back(value, owners)]:
                raise UnhandledError(f"other layers also read all that goes into {call.name}")
            return
        elif len(call.inputs) != 1:
            raise UnhandledError(f"its units come from {_named(call)}")
        elif _kinds.is_normalization(layer, len(call.inputs[0].shape)):
            self.normalizations.append(layer)
            self.incoming += _slices(layer, [(w, along(w, -1)) for w in layer.weights], owners)
            self.exact &= isinstance(layer, keras.layers.BatchNormalization)
        elif not (_kinds.keeps_channels(layer) or (first and not hasattr(layer, "use_bias"))):
            if not _kinds.moves_positions(call):
                raise UnhandledError(f"its units come from {_named(call)}")
            self.plain = False
        self._back_from(call.inputs[0], owners)

    def _back_from(self, value: Value, owners: Array) -> None:
        if (producer := value.producer) is None:
            raise UnhandledError("its units are inputs of the model")
        if len(value.readers) > 1 or value.is_output:
            raise UnhandledError(f"other layers also read {producer.name}")
        if _kinds.operation(producer.layer) == "Split" and producer.layer.axis in (
            -1,
            len(value.shape) - 1,
        ):
            self.plain = False
            self._back_from(producer.inputs[0], _among(producer.outputs, value, owners))
        else:
            self.back(producer, owners, first=False)

    def _also_back(self, value: Value, owners: Array) -> bool:
        """Add the weights that make a summand or a factor, if they make nothing else."""
        branch = Walk()
        try:
            branch._back_from(value, owners)
        except UnhandledError:
            return False
        if value.shape[-1] != len(owners):
            return False
        for name in ("incoming", "sources", "normalizations"):
            getattr(self, name).extend(getattr(branch, name))
        self.exact &= branch.exact
        return True

    def on(self, value: Value, owners: Array, behind: Any = None) -> None:
        """To the readers of `value`. `behind` is the normalization that it has come through."""
        if value.is_output:
            raise UnhandledError("its units are also an output of the model")
        for call in dict.fromkeys(value.readers):
            layer, result, rank, wires = (
                call.layer,
                call.outputs[0],
                len(value.shape),
                wiring_of(call),
            )
            if wires and wires.reads:
                self._read(call, wires, owners, behind)
            elif _kinds.keeps_channels(layer):
                pads = "Padding" in type(layer).__name__
                self.exact &= not (pads and behind)
                self.on(result, owners, behind)
            elif _kinds.is_normalization(layer, rank):
                alone = isinstance(layer, keras.layers.BatchNormalization) and behind is None
                self.exact &= alone and np.array_equal(owners, np.arange(len(owners)))
                self.on(result, owners, layer)
            elif _kinds.flattens(layer) and None not in value.shape[1:]:
                positions = math.prod(size or 1 for size in value.shape[1:-1])
                self.on(result, np.tile(owners, positions), behind)  # channels vary fastest
            elif _kinds.joins_channels(layer, rank):
                self.on(result, _among(call.inputs, value, owners), behind)
            elif _kinds.multiplies(layer) and result.shape[-1] == len(owners):
                self.plain, self.exact = False, self.exact and behind is None
                for factor in (other for other in call.inputs if other is not value):
                    self._also_back(factor, owners)
                self.on(result, owners)
            elif (wires and wires.passes) or _kinds.moves_positions(call):
                self.plain, self.exact = False, self.exact and behind is None
                self.on(result, owners)
            else:
                raise UnhandledError(f"its units go into {_named(call)}")

    def _read(self, call: LayerCall, wires: Wiring, owners: Array, behind: Any) -> None:
        layer = call.layer
        self.outgoing += _slices(layer, wires.reads, owners)
        if _kinds.is_projection(layer) and not is_registered(layer):
            self.consumers.append(Consumer(layer, owners, _batch_norm_after(call), behind))
            padded = getattr(layer, "padding", "valid") != "valid" and max(layer.kernel_size) > 1
            self.exact &= behind is None or (layer.bias is not None and not padded)
        else:
            self.plain, self.exact = False, self.exact and behind is None


def source_of(call: LayerCall) -> tuple[keras.Layer, tuple[keras.Layer, ...]]:
    """(the dense or ordinary convolutional layer that makes its units, their normalizations)."""
    (walk := Walk()).back(call, np.arange(unit_count(call)))
    if not walk.plain:
        origin = call
        while (
            origin.inputs[0].producer
            and (origin is call or _is_simple(origin))
            and not wiring_of(origin)
        ):
            origin = origin.inputs[0].producer
        raise UnhandledError(f"its units come from {_named(origin)}")
    return walk.sources[0], tuple(walk.normalizations)


def _is_simple(call: LayerCall) -> bool:
    rank = len(call.outputs[0].shape)
    return _kinds.keeps_channels(call.layer) or _kinds.is_normalization(call.layer, rank)


def consumers_of(value: Value, owners: Array) -> list[Consumer]:
    """The layers that read `value`, if all are dense or ordinary convolutional ones."""
    (walk := Walk()).on(value, owners)
    waiting = list(value.readers)
    while not walk.plain:
        layer = (call := waiting.pop(0)).layer
        if (
            _is_simple(call)
            or _kinds.flattens(layer)
            or isinstance(layer, keras.layers.Concatenate)
        ):
            waiting += call.outputs[0].readers
        elif not _kinds.is_projection(layer) or is_registered(layer):
            raise UnhandledError(f"its units go into {_named(call)}")
    return walk.consumers


def _slices(layer: keras.Layer, channels: Channels, owners: Array) -> list[Slices]:
    return [Slices(layer, weight, owners[own]) for weight, own in channels]


def _among(values: list[Value], value: Value, owners: Array) -> Array:
    """The owners of the channels of `values` side by side."""
    return np.concatenate([owners if v is value else np.full(v.shape[-1] or 0, -1) for v in values])


def _batch_norm_after(call: LayerCall) -> keras.Layer | None:
    value = call.outputs[0]
    if len(value.readers) != 1 or _kinds.is_activation(call.layer):
        return None
    layer = value.readers[0].layer
    fits = _kinds.is_normalization(layer, len(value.shape)) and layer.trainable
    return layer if fits and isinstance(layer, keras.layers.BatchNormalization) else None


def _named(call: LayerCall) -> str:
    return f"{call.name} ({type(call.layer).__name__})"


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


def goes_unwatched(call: LayerCall, measured: set[LayerCall]) -> bool:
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


def _is_opaque(call: LayerCall) -> bool:
    if name := _kinds.operation(call.layer):
        return name not in _HARMLESS
    return isinstance(call.layer, _OPAQUE) or is_subclassed(call.layer)
