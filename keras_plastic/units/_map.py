"""Which weights belong to which hidden unit."""

import collections
import dataclasses
import math

import keras
import numpy as np

from keras_plastic._base._types import Array
from keras_plastic._keras._graph import Call, Value, flat_graph, has_matrix, is_hidden
from keras_plastic._keras._parameters import check_model
from keras_plastic.layers._base import outputs_per_unit
from keras_plastic.units import _kinds


@dataclasses.dataclass(frozen=True, eq=False)
class Consumer:
    """A dense or convolutional layer that reads some units.

    Attributes:
        layer: The layer.
        owners: For each input row of its kernel, the unit that feeds it, or -1.
        batch_norm: The batch normalization that alone reads its output, if there is one.
    """

    layer: keras.Layer
    owners: Array
    batch_norm: keras.Layer | None


@dataclasses.dataclass(frozen=True, eq=False)
class Units:
    """The units of one activation.

    A Fourier or CReLU unit has two outputs.

    Attributes:
        name: The activation's name, below those of the nested models that it lies in.
        activation: The layer whose output they are. Output j belongs to unit j % count.
        count: How many there are.
        source: The layer with a kernel column for each; None if they cannot be reset.
        normalizations: The layers with an entry for each, between source and activation.
        consumers: Every layer that reads them; empty if they cannot be reset.
    """

    name: str
    activation: keras.Layer
    count: int
    source: keras.Layer | None = None
    normalizations: tuple[keras.Layer, ...] = ()
    consumers: tuple[Consumer, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class UnitMap:
    """A model's hidden units, as `unit_map` finds them.

    `print` gives a line for each layer.

    Attributes:
        layers: Every hidden activation. All of them can be measured.
        skipped: Why units cannot be reset, by the name of each layer that it concerns.
    """

    layers: list[Units]
    skipped: dict[str, str]

    @property
    def resettable(self) -> list[Units]:
        """Those of `layers` whose units can be reset."""
        return [units for units in self.layers if units.source is not None]

    def __str__(self) -> str:
        lines = [f"{units.name}: {units.count} units" for units in self.resettable]
        return "\n".join(
            lines + [f"{name}: not reset; {why}" for name, why in self.skipped.items()]
        )


class UnhandledError(Exception):
    """Says why some units cannot be reset."""


def unit_map(model: keras.Model) -> UnitMap:
    """Work out the hidden units of a model from its graph, whatever its layers are called.

    Args:
        model: Any model. One that is subclassed or not built has no graph, and so no units.

    Example:

    >>> print(kp.units.unit_map(kp.zoo.mlp(width=8, depth=2, activation="fourier")))
    hidden1_activation: 4 units
    hidden2_activation: 4 units
    """
    check_model(model)
    calls = flat_graph(model)
    if calls is None:
        return UnitMap([], {model.name: "it is subclassed or not built, so it has no graph"})
    uses = collections.Counter(id(call.layer) for call in calls)
    found, skipped = [], {}
    for call in calls:
        if not _kinds.is_activation(call.layer) or not is_hidden(call):
            continue
        width = call.outputs[0].shape[-1]
        if uses[id(call.layer)] > 1 or width is None:
            skipped[call.name] = "it is used more than once" if width else "its width is unknown"
            continue
        units = Units(call.name, call.layer, width // outputs_per_unit(call.layer))
        try:
            units = _connected(units, call, uses)
        except UnhandledError as reason:
            skipped[call.name] = str(reason)
        found.append(units)
    sources = {id(units.source) for units in found}
    for call in calls:
        if not has_matrix(call) or id(call.layer) in sources or call.name in skipped:
            continue
        if not _kinds.is_projection(call.layer):
            skipped[call.name] = f"the units inside a {type(call.layer).__name__} are not handled"
        elif is_hidden(call):
            skipped[call.name] = "it feeds no units that can be reset"
    return UnitMap(found, skipped)


def head_layers(model: keras.Model) -> list[keras.Layer]:
    """The dense or convolutional layers after which no other comes."""
    calls = flat_graph(model) or []
    return [c.layer for c in calls if _kinds.is_projection(c.layer) and not is_hidden(c)]


def output_dense(model: keras.Model, user: str) -> keras.layers.Dense:
    """The one dense layer that makes the model's output. `user` is named if there is none."""
    heads = head_layers(model)
    if len(heads) != 1 or not isinstance(heads[0], keras.layers.Dense) or len(model.outputs) > 1:
        found = ", ".join(f"{type(head).__name__} {head.name!r}" for head in heads)
        raise ValueError(
            f"{user} needs a Sequential or functional model whose one output comes from a `Dense` "
            f"layer. The model {model.name!r} {f'ends in {found}' if found else 'shows no such'}."
        )
    return heads[0]


def normalized_layers(model: keras.Model) -> list[keras.Layer]:
    """The dense or convolutional layers whose output goes straight into normalizations alone."""
    return [
        call.layer
        for call in flat_graph(model) or []
        if _kinds.is_projection(call.layer) and not _kinds.is_activation(call.layer)
        if (value := call.outputs[0]).readers and not value.is_output
        if all(_kinds.is_normalization(reader.layer, len(value.shape)) for reader in value.readers)
    ]


def linear_chain(model: keras.Model) -> list[keras.Layer]:
    """The dense layers, in order, if the model is a deep linear network; otherwise none."""
    calls = flat_graph(model) or []
    for call in calls:
        layer = call.layer
        plain = isinstance(layer, keras.layers.Dense | keras.layers.Activation)
        linear = plain and layer.activation is keras.activations.linear
        if (
            not (linear or (_kinds.flattens(layer) and call is calls[0]))
            or len(call.outputs[0].readers) > 1
        ):
            return []
    return [call.layer for call in calls if isinstance(call.layer, keras.layers.Dense)]


def _connected(units: Units, call: Call, uses: collections.Counter[int]) -> Units:
    source, normalizations = source_of(call)
    owners = np.tile(np.arange(units.count), outputs_per_unit(call.layer))
    consumers = consumers_of(call.outputs[0], owners)
    layers = [source, *normalizations, *(consumer.layer for consumer in consumers)]
    for layer in layers:
        if uses[id(layer)] > 1:
            raise UnhandledError(f"{layer.name} is used more than once")
        if not layer.trainable:
            raise UnhandledError(f"{layer.name} is frozen")
    if len(set(map(id, layers))) < len(layers):
        raise UnhandledError("its units reach one layer along two paths")
    return Units(units.name, call.layer, units.count, source, normalizations, tuple(consumers))


def source_of(call: Call) -> tuple[keras.Layer, tuple[keras.Layer, ...]]:
    """(the source of an activation's units, the normalizations after it)."""
    normalizations: list[keras.Layer] = []
    activation = call
    while not _kinds.is_projection(call.layer):
        value = call.inputs[0]
        if _kinds.is_normalization(call.layer, len(value.shape)):
            normalizations.append(call.layer)
        elif not _kinds.keeps_channels(call.layer) and (
            call is not activation or hasattr(call.layer, "use_bias")
        ):
            raise UnhandledError(f"its units come from {_named(call)}")
        if value.producer is None:
            raise UnhandledError("its units are inputs of the model")
        if len(value.readers) > 1 or value.is_output:
            raise UnhandledError(f"other layers also read {value.producer.name}")
        call = value.producer
        if _kinds.is_activation(call.layer):
            raise UnhandledError(f"it follows another activation, {call.name}")
    return call.layer, tuple(normalizations)


def consumers_of(value: Value, owners: Array) -> list[Consumer]:
    """The layers that read `value`, whose last axis belongs to the units `owners`."""
    if value.is_output:
        raise UnhandledError("its units are also an output of the model")
    consumers = []
    for call in dict.fromkeys(value.readers):
        layer, result, rank = call.layer, call.outputs[0], len(value.shape)
        if _kinds.is_projection(layer):
            consumers.append(Consumer(layer, owners, _batch_norm_after(call)))
        elif _kinds.keeps_channels(layer) or _kinds.is_normalization(layer, rank):
            consumers += consumers_of(result, owners)
        elif _kinds.flattens(layer) and None not in value.shape[1:]:
            positions = math.prod(size or 1 for size in value.shape[1:-1])
            consumers += consumers_of(result, np.tile(owners, positions))  # channels vary fastest
        elif _kinds.joins_channels(layer, rank):
            parts = [owners if v is value else np.full(v.shape[-1] or 0, -1) for v in call.inputs]
            consumers += consumers_of(result, np.concatenate(parts))
        else:
            raise UnhandledError(f"its units go into {_named(call)}")
    return consumers


def _batch_norm_after(call: Call) -> keras.Layer | None:
    value = call.outputs[0]
    if len(value.readers) != 1 or _kinds.is_activation(call.layer):
        return None
    layer = value.readers[0].layer
    fits = _kinds.is_normalization(layer, len(value.shape)) and layer.trainable
    return layer if fits and isinstance(layer, keras.layers.BatchNormalization) else None


def _named(call: Call) -> str:
    return f"{call.name} ({type(call.layer).__name__})"
