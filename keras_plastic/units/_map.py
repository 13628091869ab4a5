"""Which weights belong to which hidden unit."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.text import counted
from keras_plastic._base.types import Tensor
from keras_plastic._keras.graph import LayerCall, has_matrix, is_hidden, opened_graph
from keras_plastic._keras.internals import all_layers, attention_inputs, attention_output
from keras_plastic._keras.models import check_model
from keras_plastic._keras.parameters import parameters
from keras_plastic._keras.taps import VirtualLayer
from keras_plastic.layers.internal import ClassAndPositions, outputs_per_unit
from keras_plastic.units import _kinds
from keras_plastic.units._rules import activates, indices_along, is_registered, wiring_of
from keras_plastic.units._units import Slices, Units, slices_of
from keras_plastic.units._walks import UnhandledError, Walk, goes_unwatched, unit_count

_ATTENTION = (keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)
_TABLES = (keras.layers.Embedding, ClassAndPositions)
"""These hold no units, and count in no share of the weights."""


@dataclasses.dataclass(frozen=True, eq=False)
class UnitMap:
    """A model's hidden units, as `unit_map` finds them.

    `print` gives a line for each layer.

    Attributes:
        layers: Every hidden activation, and the heads of each attention layer. All can be measured.
        skipped: Why units cannot be reset, by the name of each layer that it concerns.
        seen: The share of the kernels' weights, without embeddings, that lie in layers none of
            whose activations can have been missed.
        reached: The share of those weights that belong to a unit that can be reset.
    """

    layers: list[Units]
    skipped: dict[str, str]
    seen: float = 1.0
    reached: float = 0.0

    @property
    def reachable(self) -> list[Units]:
        """Those of `layers` whose units can be reset, through `incoming` and `outgoing`."""
        return [units for units in self.layers if units.incoming]

    def __str__(self) -> str:
        lines = []
        for units in self.reachable:
            caveat = "" if units.exact else "; a reset changes the other units a little"
            lines.append(f"{units.name}: {units.count} units{caveat}")
        for name, reason in self.skipped.items():
            lines.append(f"{name}: not reset; {reason}")
        activations = counted(len(self.layers), "hidden activation")
        lines.append(
            f"Of the kernels' weights, {percent(self.seen)} were looked into, and had "
            f"{activations}. Resets reach {len(self.reachable)}, with {percent(self.reached)} of "
            "the weights."
        )
        return "\n".join(lines)


def unit_map(model: keras.Model) -> UnitMap:
    """Work out the hidden units of a model from its graph, whatever its layers are called.

    A subclassed layer or model is looked into if its `call` uses only layers and `keras.ops`.

    Args:
        model: Any model. One that is not built has no units.

    Example:

    >>> hidden = kp.units.unit_map(kp.zoo.mlp(width=8, depth=2, activation="fourier"))
    >>> [(units.name, units.count) for units in hidden.reachable], hidden.reached
    ([('hidden1_activation', 4), ('hidden2_activation', 4)], 1.0)
    """
    return analyze(model).unit_map


@dataclasses.dataclass(frozen=True, eq=False)
class Analysis:
    """A unit map, and what the graph could not show.

    Attributes:
        unit_map: What users get.
        opaque_layers: The layers with kernels that could not be looked into, by name.
        unseen_weights: Their weights, and those of layers whose activation may have been missed.
    """

    unit_map: UnitMap
    opaque_layers: dict[str, Any]
    unseen_weights: list[keras.Variable]


def analyze(model: keras.Model) -> Analysis:
    """Map the model's units, and note the parts of it that stay unknown."""
    check_model(model)
    calls = opened_graph(model, stays_closed=_is_known_whole)
    if calls is not None:
        return _Mapper(model, calls).run()
    reason = "it is not built, or its `call` needs more than layers and `keras.ops`"
    empty = UnitMap(layers=[], skipped={model.name: reason}, seen=0.0, reached=0.0)
    return Analysis(empty, opaque_layers={model.name: model}, unseen_weights=model.weights)


def kernel_share(model: keras.Model, weights: Iterable[Any]) -> float:
    """Return the share of the entries of the model's kernels that lie in `weights`."""
    sizes = {
        id(parameter.variable): math.prod(parameter.variable.shape)
        for parameter in parameters(model)
        if parameter.role == "kernel" and not isinstance(parameter.layer, _TABLES)
    }
    chosen = {id(weight) for weight in weights}
    return sum(size for key, size in sizes.items() if key in chosen) / max(1, sum(sizes.values()))


def percent(share: float) -> str:
    """Return the share as a percentage. It is rounded down, so that 100% means all."""
    return f"{math.floor(100 * share + 1e-9)}%"  # in floats, 100 * 0.29 is just below 29


class _Mapper:
    """Goes through one graph twice: for its units, and then for the kernels they leave out."""

    def __init__(self, model: keras.Model, calls: list[LayerCall]) -> None:
        self._model = model
        self._calls = calls
        self._uses = _count_uses(model, calls)
        self._units: list[Units] = []
        self._measured: set[LayerCall] = set()
        self._skipped: dict[str, str] = {}
        self._opaque_layers: dict[str, Any] = {}
        self._unseen_weights: list[keras.Variable] = []

    def run(self) -> Analysis:
        for call in self._calls:
            if _attends(call) or (activates(call) and is_hidden(call)):
                self._add_units(call)
        incoming_ids = {id(slices.variable) for units in self._units for slices in units.incoming}
        for call in self._calls:
            if has_matrix(call):
                self._account_for_kernel(call, incoming_ids)
        resettable = [slices.variable for units in self._units for slices in slices_of(units)]
        unit_map = UnitMap(
            layers=self._units,
            skipped=self._skipped,
            seen=1 - kernel_share(self._model, self._unseen_weights),
            reached=kernel_share(self._model, resettable),
        )
        return Analysis(unit_map, self._opaque_layers, self._unseen_weights)

    def _add_units(self, call: LayerCall) -> None:
        """Add the units of an activation or an attention layer, with their weights if possible."""
        name = _stable_name(call)
        if any(units.name == name for units in self._units):
            name += f" {len(self._units)}"
        try:
            units = self._measurable(call, name)
        except UnhandledError as reason:
            self._skipped[name] = str(reason)
            return
        try:
            units = self._resettable(units, call)
        except UnhandledError as reason:  # they can still be measured
            self._skipped[name] = str(reason)
        self._units.append(units)
        self._measured.add(call)

    def _measurable(self, call: LayerCall, name: str) -> Units:
        """Return the call's units with a layer to watch them by, but without their weights."""
        layer = call.layer
        if self._is_shared(layer) and (layer.weights or outputs_per_unit(layer) > 1):
            raise UnhandledError("it is used more than once")
        if _attends(call):
            return _attention_heads(call)
        count = unit_count(call)
        if count == 0:
            raise UnhandledError("its width is unknown")
        if self._can_tap(layer):
            return Units(call.name, layer, count)
        return Units(name, self._virtual_activation(call, name), count)

    def _virtual_activation(self, call: LayerCall, name: str) -> VirtualLayer:
        """Watch an activation that cannot be tapped, through the layer before or after it."""
        function = call.layer.call
        value = call.inputs[0]
        producer = value.producer
        if producer is not None and _kinds.operation_name(producer.layer) == "Split":
            index = producer.outputs.index(value)
            function = functools.partial(_activate_part, function, producer.layer, index)
            producer = producer.inputs[0].producer
        if producer is not None and self._can_tap(producer.layer) and len(producer.outputs) == 1:
            return VirtualLayer(name, producer.layer, function, from_input=False)
        for reader in call.outputs[0].readers:
            if self._can_tap(reader.layer) and wiring_of(reader) is not None:
                return VirtualLayer(name, reader.layer, lambda h: h, from_input=True)
        raise UnhandledError("it is shared or a bare operation, with no layer beside it to watch")

    def _resettable(self, units: Units, call: LayerCall) -> Units:
        """Return the units with their weights, if a reset may write all of those."""
        units = _with_head_weights(units, call) if _attends(call) else _with_weights(units, call)
        for layer in dict.fromkeys(slices.layer for slices in slices_of(units)):
            if self._is_shared(layer):
                raise UnhandledError(f"{layer.name} is used more than once")
            if not all(part.trainable for part in all_layers(layer)):
                raise UnhandledError(f"{layer.name} is frozen")
        for layer in units.normalizations:  # one without weights has no slices
            if not layer.trainable:
                raise UnhandledError(f"{layer.name} is frozen")
        return units

    def _account_for_kernel(self, call: LayerCall, incoming_ids: set[int]) -> None:
        """Note why the call's units are not reset, and whether they are not even measured."""
        layer = call.layer
        has_wiring = wiring_of(call) is not None
        if not has_wiring and not _needs_no_wiring(call):
            self._opaque_layers[call.name] = layer
            self._unseen_weights += call.weights
            reason = f"the units inside a {type(layer).__name__} are not handled"
        elif self._is_missed(call):
            self._unseen_weights += call.weights
            reason = "no activation that can be measured is known to follow"
        elif (
            has_wiring and is_hidden(call) and not any(id(w) in incoming_ids for w in layer.weights)
        ):
            reason = "it feeds no units that can be reset"
        else:
            return
        self._skipped.setdefault(call.name, reason)

    def _is_missed(self, call: LayerCall) -> bool:
        if _attends(call):
            return call not in self._measured
        return goes_unwatched(call, self._measured)

    def _is_shared(self, layer: Any) -> bool:
        return self._uses[id(layer)] > 1

    def _can_tap(self, layer: Any) -> bool:
        """Return whether a tap on it would see one call: it is a real layer, and is used once."""
        return isinstance(layer, keras.Layer) and not self._is_shared(layer)


def _is_known_whole(layer: Any) -> bool:
    """Return whether a subclassed layer is understood as it is, and so need not be opened."""
    return is_registered(layer) or _kinds.is_projection(layer) or _kinds.is_activation(layer)


def _needs_no_wiring(call: LayerCall) -> bool:
    """Return whether it is attention, a table or a normalization, which are understood without."""
    is_normalization = _kinds.is_normalization(call.layer, len(call.outputs[0].shape))
    return is_normalization or isinstance(call.layer, _ATTENTION + _TABLES)


def _attends(call: LayerCall) -> bool:
    return isinstance(call.layer, _ATTENTION) and not is_registered(call.layer)


def _count_uses(model: keras.Model, calls: list[LayerCall]) -> collections.Counter[int]:
    """Count each layer's uses, by its id. An operation that takes its weight is a use too."""
    uses = collections.Counter(id(call.layer) for call in calls)
    layer_of = {id(parameter.variable): parameter.layer for parameter in parameters(model)}
    for call in calls:
        for argument in call.arguments:
            if id(argument) in layer_of:
                uses[id(layer_of[id(argument)])] += 1
    return uses


def _stable_name(call: LayerCall) -> str:
    """Name a call. A bare operation gets a new name in every trace, so it goes by its input's."""
    if isinstance(call.layer, keras.Layer):
        return call.name
    producer = call.inputs[0].producer
    prefix = "input" if producer is None else _stable_name(producer)
    return f"{prefix}/{type(call.layer).__name__.lower()}"


def _activate_part(activation: Callable[..., Tensor], split: Any, index: int, x: Tensor) -> Tensor:
    return activation(split.call(x)[index])


def _with_weights(units: Units, call: LayerCall) -> Units:
    """Add the weights that make and read an activation's units, by walking the graph both ways."""
    owners = np.arange(units.count)
    walk = Walk()
    walk.backward(call, owners)
    walk.forward(call.outputs[0], np.tile(owners, outputs_per_unit(call.layer)))
    if len({id(slices.variable) for slices in walk.outgoing}) < len(walk.outgoing):
        raise UnhandledError("its units reach one layer along two paths")
    return dataclasses.replace(
        units,
        normalizations=tuple(walk.normalizations),
        consumers=tuple(walk.consumers),
        incoming=tuple(walk.incoming),
        outgoing=tuple(walk.outgoing),
        exact=walk.exact,
    )


def _attention_heads(call: LayerCall) -> Units:
    """Return an attention layer's heads as units, watched at the input of its last projection."""
    projection = attention_output(call.layer)
    count, head_width = projection.kernel.shape[:2]

    def side_by_side(heads: Tensor) -> Tensor:
        # The heads' axis goes last, so that channel j belongs to head j % count.
        interleaved = ops.moveaxis(heads, -2, -1)
        return ops.reshape(interleaved, (ops.shape(heads)[0], -1, count * heads.shape[-1]))

    activation = VirtualLayer(
        call.name, projection, side_by_side, from_input=True, head_width=head_width
    )
    return Units(call.name, activation, count)


def _with_head_weights(units: Units, call: LayerCall) -> Units:
    """Add the weights of attention's heads. Keys and values that several share are left out."""
    incoming = tuple(
        Slices(projection, weight, indices_along(weight, -2))
        for projection in attention_inputs(call.layer)
        if projection.kernel.shape[-2] == units.count
        for weight in projection.weights
    )
    output = attention_output(call.layer)
    outgoing = (Slices(output, output.kernel, indices_along(output.kernel, 0)),)
    return dataclasses.replace(units, incoming=incoming, outgoing=outgoing)
