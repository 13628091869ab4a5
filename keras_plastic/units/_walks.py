"""Following units through a graph: back to the weights that make them, and on to their readers.

A walk carries `owners` along, an array with the unit of each channel of the tensor that it is at.
"""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic._keras.graph import LayerCall, Value, has_matrix, is_hidden
from keras_plastic.layers.internal import outputs_per_unit
from keras_plastic.units import _kinds
from keras_plastic.units._rules import (
    Channels,
    Wiring,
    activates,
    indices_along,
    is_registered,
    wiring_of,
)
from keras_plastic.units._units import NO_UNIT, Consumer, Slices


class UnhandledError(Exception):
    """Says why some units cannot be reset or converted."""


def unit_count(call: LayerCall) -> int:
    """Return the number of an activation's units, or 0 if it is not known."""
    width = call.outputs[0].shape[-1]
    return 0 if width is None else width // outputs_per_unit(call.layer)


@dataclasses.dataclass
class Walk:
    """What the walks from one activation have met. Where they cannot go, they raise an error.

    Attributes:
        incoming, outgoing, normalizations, consumers, exact: As in `Units`.
        sources: The layers whose weights make the units.
        plain: Whether they met only dense and ordinary convolutional layers, and simple ones
            between them. Only then can `convert` change the number of units.
    """

    incoming: list[Slices] = dataclasses.field(default_factory=list)
    outgoing: list[Slices] = dataclasses.field(default_factory=list)
    sources: list[keras.Layer] = dataclasses.field(default_factory=list)
    normalizations: list[keras.Layer] = dataclasses.field(default_factory=list)
    consumers: list[Consumer] = dataclasses.field(default_factory=list)
    exact: bool = True
    plain: bool = True

    def backward(self, call: LayerCall, owners: Array, *, is_start: bool = True) -> None:
        """Walk from the output of `call`, at first the activation, to the weights that make it."""
        if not is_start and activates(call):
            raise UnhandledError(f"it follows another activation, {call.name}")
        wiring = wiring_of(call)
        if wiring is not None:
            self._back_through_weights(call, wiring, owners)
        elif _kinds.adds(call.layer):
            self._back_through_sum(call, owners)
        elif len(call.inputs) == 1:
            self._back_through_channels(call, owners, is_start)
        else:
            raise _come_from(call)

    def _back_through_weights(self, call: LayerCall, wiring: Wiring, owners: Array) -> None:
        self.incoming += _slices(call.layer, wiring.makes, owners)
        if not _is_plain_projection(call.layer):
            self.plain = False
        if wiring.passes:
            self._back_to_producer(call.inputs[0], owners)
        elif wiring.makes:
            self.sources.append(call.layer)
        else:
            raise _come_from(call)

    def _back_through_sum(self, call: LayerCall, owners: Array) -> None:
        """Follow every summand that can be followed. One is enough for a reset to change a unit."""
        self.plain = False
        followed = [self._try_branch(summand, owners) for summand in call.inputs]
        if not any(followed):
            raise UnhandledError(f"other layers also read all that goes into {call.name}")

    def _back_through_channels(self, call: LayerCall, owners: Array, is_start: bool) -> None:
        """Pass a call whose output channels are those of its one input."""
        layer = call.layer
        is_the_activation = is_start and not _kinds.is_fused(layer)
        if _kinds.is_normalization(layer, len(call.inputs[0].shape)):
            self.normalizations.append(layer)
            channels = [Channels(weight, indices_along(weight, -1)) for weight in layer.weights]
            self.incoming += _slices(layer, channels, owners)
            if not isinstance(layer, keras.layers.BatchNormalization):  # the others mix the units
                self.exact = False
        elif not is_the_activation and not _kinds.keeps_channels(layer):
            if not _kinds.moves_positions(call):
                raise _come_from(call)
            self.plain = False
        self._back_to_producer(call.inputs[0], owners)

    def _back_to_producer(self, value: Value, owners: Array) -> None:
        producer = value.producer
        if producer is None:
            raise UnhandledError("its units are inputs of the model")
        if len(value.readers) > 1 or value.is_output:
            raise UnhandledError(f"other layers also read {producer.name}")
        if _kinds.splits_channels(producer.layer, len(value.shape)):
            self.plain = False
            self._back_to_producer(producer.inputs[0], _among(producer.outputs, value, owners))
        else:
            self.backward(producer, owners, is_start=False)

    def _try_branch(self, value: Value, owners: Array) -> bool:
        """Add the weights that make a summand or a factor, and return whether that was possible.

        It is not if they also make something else, or if the value is broadcast over the channels.
        """
        branch = Walk()
        try:
            branch._back_to_producer(value, owners)
        except UnhandledError:
            return False
        if value.shape[-1] != len(owners):
            return False
        self.incoming += branch.incoming
        self.sources += branch.sources
        self.normalizations += branch.normalizations
        if not branch.exact:
            self.exact = False
        return True

    def forward(self, value: Value, owners: Array, normalization: Any = None) -> None:
        """Walk from `value` to the weights that read it.

        `normalization` is the one that the value has come through since the activation, if any. It
        turns a dead unit's zero into a constant. A reset then stays exact only if that constant can
        be moved into the biases of the layers that read it.
        """
        if value.is_output:
            raise UnhandledError("its units are also an output of the model")
        for call in dict.fromkeys(value.readers):
            self._forward_through(call, value, owners, normalization)

    def _forward_through(
        self, call: LayerCall, value: Value, owners: Array, normalization: Any
    ) -> None:
        layer = call.layer
        output = call.outputs[0]
        rank = len(value.shape)
        wiring = wiring_of(call)
        if wiring is not None and wiring.reads:
            self._add_reader(call, wiring, owners, normalization)
        elif _kinds.keeps_channels(layer):
            if normalization is not None and "Padding" in type(layer).__name__:
                self.exact = False  # the border does not have the constant
            self.forward(output, owners, normalization)
        elif _kinds.is_normalization(layer, rank):
            is_batch_norm = isinstance(layer, keras.layers.BatchNormalization)
            has_a_channel_per_unit = np.array_equal(owners, np.arange(len(owners)))
            if not is_batch_norm or not has_a_channel_per_unit or normalization is not None:
                self.exact = False
            self.forward(output, owners, normalization=layer)
        elif _kinds.flattens(layer) and None not in value.shape[1:]:
            positions = math.prod(side or 1 for side in value.shape[1:-1])
            self.forward(output, np.tile(owners, positions), normalization)
        elif _kinds.joins_channels(layer, rank):
            self.forward(output, _among(call.inputs, value, owners), normalization)
        elif _kinds.multiplies(layer) and output.shape[-1] == len(owners):
            self._leave_plain_path(normalization)
            for factor in call.inputs:  # the other half of a gate belongs to the same units
                if factor is not value:
                    self._try_branch(factor, owners)
            self.forward(output, owners)
        elif (wiring is not None and wiring.passes) or _kinds.moves_positions(call):
            self._leave_plain_path(normalization)
            self.forward(output, owners)
        else:
            raise _go_into(call)

    def _add_reader(
        self, call: LayerCall, wiring: Wiring, owners: Array, normalization: Any
    ) -> None:
        layer = call.layer
        self.outgoing += _slices(layer, wiring.reads, owners)
        if not _is_plain_projection(layer):
            self._leave_plain_path(normalization)
            return
        self.consumers.append(Consumer(layer, owners, _batch_norm_after(call), normalization))
        is_padded = getattr(layer, "padding", "valid") != "valid" and max(layer.kernel_size) > 1
        if normalization is not None and (layer.bias is None or is_padded):
            self.exact = False

    def _leave_plain_path(self, normalization: Any) -> None:
        """Note a call that is not plain. A normalization's constant is not followed through it."""
        self.plain = False
        if normalization is not None:
            self.exact = False


def plain_source(call: LayerCall) -> tuple[keras.Layer, list[keras.Layer]]:
    """Return the layer that makes an activation's units, and the normalizations between the two.

    Raises `UnhandledError` unless it is a dense or ordinary convolutional layer, on a plain path.
    """
    walk = Walk()
    walk.backward(call, np.arange(unit_count(call)))
    if walk.plain:
        return walk.sources[0], walk.normalizations
    obstacle = call  # the nearest call to blame
    while (
        obstacle.inputs[0].producer is not None
        and (obstacle is call or _is_simple(obstacle))
        and wiring_of(obstacle) is None
    ):
        obstacle = obstacle.inputs[0].producer
    raise _come_from(obstacle)


def plain_consumers(value: Value, owners: Array) -> list[Consumer]:
    """Return the layers that read `value`.

    Raises `UnhandledError` unless all are dense or ordinary convolutional layers, on plain paths.
    """
    walk = Walk()
    walk.forward(value, owners)
    if walk.plain:
        return walk.consumers
    waiting = list(value.readers)
    while True:  # the walk has shown that there is a call to blame, and this finds the nearest
        call = waiting.pop(0)
        joins = isinstance(call.layer, keras.layers.Concatenate)
        if _is_simple(call) or _kinds.flattens(call.layer) or joins:
            waiting += call.outputs[0].readers
        elif not _is_plain_projection(call.layer):
            raise _go_into(call)


def goes_unwatched(call: LayerCall, measured: set[LayerCall]) -> bool:
    """Return whether the call's units could be dead without a `measured` activation showing it.

    That is so if its outputs meet what may be an activation, before a measured one or a kernel.
    """
    waiting = [call]
    seen = {call}
    while waiting:
        current = waiting.pop()
        if current in measured or not is_hidden(current):
            continue
        if activates(current) or (current is not call and _kinds.may_activate(current.layer)):
            return True
        for reader in current.readers:
            if reader not in seen and not has_matrix(reader):
                seen.add(reader)
                waiting.append(reader)
    return False


def _is_plain_projection(layer: Any) -> bool:
    return _kinds.is_projection(layer) and not is_registered(layer)


def _is_simple(call: LayerCall) -> bool:
    """Return whether it passes each channel on, and takes any number of them."""
    rank = len(call.outputs[0].shape)
    return _kinds.keeps_channels(call.layer) or _kinds.is_normalization(call.layer, rank)


def _slices(layer: keras.Layer, weights: list[Channels], owners: Array) -> list[Slices]:
    """Turn the channel of each entry of the weights into its unit."""
    return [Slices(layer, weight, owners[channels]) for weight, channels in weights]


def _among(values: list[Value], value: Value, owners: Array) -> Array:
    """Return the owners of the channels of `values` side by side. Only `value` has the units."""
    parts = [
        owners if other is value else np.full(other.shape[-1] or 0, NO_UNIT) for other in values
    ]
    return np.concatenate(parts)


def _batch_norm_after(call: LayerCall) -> keras.Layer | None:
    """Return the trainable batch norm that alone reads the call's linear output, if any."""
    output = call.outputs[0]
    if len(output.readers) != 1 or _kinds.is_activation(call.layer):
        return None
    layer = output.readers[0].layer
    if not isinstance(layer, keras.layers.BatchNormalization) or not layer.trainable:
        return None
    return layer if _kinds.is_normalization(layer, len(output.shape)) else None


def _come_from(call: LayerCall) -> UnhandledError:
    return UnhandledError(f"its units come from {call.name} ({type(call.layer).__name__})")


def _go_into(call: LayerCall) -> UnhandledError:
    return UnhandledError(f"its units go into {call.name} ({type(call.layer).__name__})")
