"""Which weights belong to which hidden unit."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.text import counted
from keras_plastic._base.types import Tensor
from keras_plastic._keras.graph import LayerCall, has_matrix, is_hidden, opened_graph
from keras_plastic._keras.internals import all_layers, attention_inputs, attention_output
from keras_plastic._keras.parameters import check_model, parameters
from keras_plastic._keras.taps import Derived
from keras_plastic.layers.internal import ClassAndPositions, outputs_per_unit
from keras_plastic.units import _kinds
from keras_plastic.units._rules import along, is_registered
from keras_plastic.units._units import Slices, Units
from keras_plastic.units._walks import (
    UnhandledError,
    Walk,
    activates,
    goes_unwatched,
    unit_count,
    wiring_of,
)

_ATTENTION = keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention
_TABLES = keras.layers.Embedding, ClassAndPositions
"""They hold no units, and count in no share."""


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
    _closed: dict[str, keras.Layer] = dataclasses.field(default_factory=dict)
    _unseen: list[Any] = dataclasses.field(default_factory=list)  # weights

    @property
    def reachable(self) -> list[Units]:
        """Those of `layers` whose units can be reset, through `incoming` and `outgoing`."""
        return [units for units in self.layers if units.incoming]

    def __str__(self) -> str:
        inexact = "; a reset changes the other units a little"
        lines = [f"{u.name}: {u.count} units{inexact * (not u.exact)}" for u in self.reachable]
        lines += [f"{name}: not reset; {why}" for name, why in self.skipped.items()]
        found = counted(len(self.layers), "hidden activation")
        total = (
            f"Of the kernels' weights, {percent(self.seen)} were looked into, and had {found}. "
            f"Resets reach {len(self.reachable)}, with {percent(self.reached)} of the weights."
        )
        return "\n".join([*lines, total])


def percent(share: float) -> str:
    """Rounded down, so that 100% is all."""
    return f"{math.floor(100 * share + 1e-9)}%"


def unit_map(model: keras.Model) -> UnitMap:
    """Work out the hidden units of a model from its graph, whatever its layers are called.

    A subclassed layer or model is looked into if its `call` uses only layers and `keras.ops`.

    Args:
        model: Any model. One that is not built has no units.

    Example:

    >>> found = kp.units.unit_map(kp.zoo.mlp(width=8, depth=2, activation="fourier"))
    >>> [(units.name, units.count) for units in found.reachable], found.reached
    ([('hidden1_activation', 4), ('hidden2_activation', 4)], 1.0)
    """
    check_model(model)
    return _mapped(model, opened_graph(model, _is_closed))


def _is_closed(layer: Any) -> bool:
    return is_registered(layer) or _kinds.is_projection(layer) or _kinds.is_activation(layer)


def _mapped(model: keras.Model, calls: list[LayerCall] | None) -> UnitMap:
    if calls is None:
        why = "it is not built, or its `call` needs more than layers and `keras.ops`"
        return UnitMap([], {model.name: why}, 0.0, 0.0, {model.name: model}, model.weights)
    uses = collections.Counter(id(call.layer) for call in calls)
    # A weight that an operation takes is used there too.
    owners = {id(p.variable): id(p.layer) for p in parameters(model)}
    uses.update(owners[id(a)] for call in calls for a in call.arguments if id(a) in owners)
    found: list[Units] = []
    measured = set[LayerCall]()
    skipped: dict[str, str] = {}
    for call in calls:
        attends = _attends(call)
        if not (attends or (activates(call) and is_hidden(call))):
            continue
        name = _name(call)
        name += f" {len(found)}" * any(units.name == name for units in found)
        try:
            shared = uses[id(call.layer)] > 1
            if shared and (call.layer.weights or outputs_per_unit(call.layer) > 1):
                raise UnhandledError("it is used more than once")
            found.append(_heads(call) if attends else _measured(call, name, uses))
            measured.add(call)
            found[-1] = _checked((_with_heads if attends else _connected)(found[-1], call), uses)
        except UnhandledError as reason:
            skipped[name] = str(reason)
    making = {id(slices.variable) for units in found for slices in units.incoming}
    closed, unseen = {}, []
    for call in filter(has_matrix, calls):
        layer, known = call.layer, wiring_of(call) or isinstance(call.layer, _ATTENTION + _TABLES)
        if not known and not _kinds.is_normalization(layer, len(call.outputs[0].shape)):
            closed[call.name] = layer
            unseen += _weights(call)
            skipped.setdefault(
                call.name, f"the units inside a {type(layer).__name__} are not handled"
            )
        elif (call not in measured) if _attends(call) else goes_unwatched(call, measured):
            unseen += _weights(call)
            skipped.setdefault(call.name, "no activation that can be measured is known to follow")
        elif wiring_of(call) and is_hidden(call) and not making & set(map(id, layer.weights)):
            skipped.setdefault(call.name, "it feeds no units that can be reset")
    held = [s.variable for units in found for s in units._slices]
    seen = 1 - share_of(model, unseen)
    return UnitMap(found, skipped, seen, share_of(model, held), closed, unseen)


def _attends(call: LayerCall) -> bool:
    return isinstance(call.layer, _ATTENTION) and not is_registered(call.layer)


def _weights(call: LayerCall) -> list[Any]:
    return [*getattr(call.layer, "weights", []), *call.arguments]


def share_of(model: keras.Model, weights: Iterable[Any]) -> float:
    """Of the entries of the model's kernels."""
    kernels = [
        p for p in parameters(model) if p.role == "kernel" and not isinstance(p.layer, _TABLES)
    ]
    sizes = {id(p.variable): math.prod(p.variable.shape) for p in kernels}
    return sum(sizes.get(key, 0) for key in set(map(id, weights))) / max(1, sum(sizes.values()))


def _name(call: LayerCall) -> str:
    """A bare operation's own name differs from one look to the next."""
    if isinstance(call.layer, keras.Layer):
        return call.name
    before = call.inputs[0].producer
    return f"{_name(before) if before else 'input'}/{type(call.layer).__name__.lower()}"


def _measured(call: LayerCall, name: str, uses: collections.Counter[int]) -> Units:
    if not (count := unit_count(call)):
        raise UnhandledError("its width is unknown")
    if isinstance(call.layer, keras.Layer) and uses[id(call.layer)] == 1:
        return Units(call.name, call.layer, count)
    function, value = call.layer.call, call.inputs[0]
    if value.producer and _kinds.operation(split := value.producer.layer) == "Split":
        function = functools.partial(_of_part, function, split, value.producer.outputs.index(value))
        value = value.producer.inputs[0]

    def can_be_tapped(other: LayerCall | None) -> bool:
        if other is None or not isinstance(other.layer, keras.Layer):
            return False
        return uses[id(other.layer)] == len(other.outputs) == 1

    if value.producer and can_be_tapped(value.producer):
        return Units(name, Derived(name, value.producer.layer, function, inputs=False), count)
    for reader in call.outputs[0].readers:
        if can_be_tapped(reader) and wiring_of(reader):
            return Units(name, Derived(name, reader.layer, lambda h: h, inputs=True), count)
    raise UnhandledError("it is shared or a bare operation, with no layer beside it to watch")


def _of_part(function: Any, split: Any, place: int, x: Tensor) -> Tensor:
    return function(split.call(x)[place])


def _connected(units: Units, call: LayerCall) -> Units:
    walk, owners = Walk(), np.arange(units.count)
    walk.back(call, owners)
    walk.on(call.outputs[0], np.tile(owners, outputs_per_unit(call.layer)))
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


def _heads(call: LayerCall) -> Units:
    output = attention_output(call.layer)
    count = output.kernel.shape[0]

    def side_by_side(heads: Tensor) -> Tensor:
        joined = ops.moveaxis(heads, -2, -1)
        return ops.reshape(joined, (ops.shape(heads)[0], -1, count * heads.shape[-1]))

    heads = Derived(call.name, output, side_by_side, inputs=True, head_width=output.kernel.shape[1])
    return Units(call.name, heads, count)


def _with_heads(units: Units, call: LayerCall) -> Units:
    """Keys and values that several heads share stay as they are."""
    output = attention_output(call.layer)
    own = [one for one in attention_inputs(call.layer) if one.kernel.shape[-2] == units.count]
    incoming = tuple(Slices(one, w, along(w, -2)) for one in own for w in one.weights)
    outgoing = (Slices(output, output.kernel, along(output.kernel, 0)),)
    return dataclasses.replace(units, incoming=incoming, outgoing=outgoing)


def _checked(units: Units, uses: collections.Counter[int]) -> Units:
    for layer in dict.fromkeys(slices.layer for slices in units._slices):
        if uses[id(layer)] > 1:
            raise UnhandledError(f"{layer.name} is used more than once")
        if not all(part.trainable for part in all_layers(layer)):
            raise UnhandledError(f"{layer.name} is frozen")
    for layer in units.normalizations:
        if not layer.trainable:
            raise UnhandledError(f"{layer.name} is frozen")
    return units


def outputs_of_each(units: Units) -> int:
    """How many of the activation's channels belong to one unit."""
    return units.activation.head_width if are_heads(units) else outputs_per_unit(units.activation)


def are_heads(units: Units) -> bool:
    """Whether they are the heads of an attention layer, and not the units of an activation."""
    return isinstance(units.activation, Derived) and units.activation.head_width is not None
