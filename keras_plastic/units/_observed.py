"""The units to measure: those of the graph, and those that only a forward pass shows."""

import collections
import dataclasses
from typing import Any, NamedTuple

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers, has_graph, learnable_weights
from keras_plastic._keras.taps import observed_calls
from keras_plastic.layers.internal import outputs_per_unit
from keras_plastic.units import _kinds
from keras_plastic.units._map import analyze
from keras_plastic.units._units import Units


class Measurable(NamedTuple):
    """The units that can be measured, and the weights whose activations may have been missed."""

    units: list[Units]
    unseen_weights: list[keras.Variable]


class _Observation(NamedTuple):
    """What one pass showed.

    Attributes:
        units: The activations that ran once, before the last kernel. They can be measured, but not
            reset.
        covered_layers: The layers that feed those activations, and the head. Nothing of theirs is
            missed.
    """

    units: list[Units]
    covered_layers: list[keras.Layer]


def measurable_units(model: keras.Model, inputs: Any = None) -> Measurable:
    """Return the units of the unit map. With `inputs`, add those inside its opaque layers."""
    analysis = analyze(model)
    mapped = analysis.unit_map.layers
    if inputs is None or (has_graph(model) and not analysis.opaque_layers):
        return Measurable(mapped, analysis.unseen_weights)

    observation = _observe(model, inputs)
    mapped_ids = {id(units.activation) for units in mapped}
    all_units = list(mapped)
    covered_weight_ids: set[int] = set()
    for name, opaque in analysis.opaque_layers.items():
        if not isinstance(opaque, keras.Layer):  # an operation has nothing inside it
            continue
        inside = {id(part) for part in all_layers(opaque)} - mapped_ids
        prefix = "" if opaque is model else f"{name}/"
        for units in observation.units:
            if id(units.activation) in inside:
                all_units.append(dataclasses.replace(units, name=prefix + units.name))
        for layer in observation.covered_layers:
            if id(layer) in inside:
                covered_weight_ids.update(id(weight) for weight in layer.weights)

    all_units = _in_observed_order(all_units, observation.units)
    if not has_graph(model):  # in a subclassed model, layers go by their own names
        all_units = _with_observed_names(all_units, observation.units)
    unseen = [weight for weight in analysis.unseen_weights if id(weight) not in covered_weight_ids]
    return Measurable(all_units, unseen)


def _observe(model: keras.Model, inputs: Any) -> _Observation:
    calls = observed_calls(model, inputs, _activates_or_has_kernel, _width_of_activation)
    layers = [layer for layer, _ in calls]
    uses = collections.Counter(id(layer) for layer in layers)
    head_index = max((index for index, layer in enumerate(layers) if _has_kernel(layer)), default=0)
    by_name: dict[str, Units] = {}
    covered_layers = [layer for layer in layers[head_index:] if _kinds.is_projection(layer)]
    for index, (layer, width) in enumerate(calls[:head_index]):
        if not width or uses[id(layer)] > 1:
            continue
        # Without a graph, an activation is taken to read the layer that ran just before it.
        covered_layers.append(layer if _has_kernel(layer) or index == 0 else layers[index - 1])
        name = f"{layer.name} {len(by_name)}" if layer.name in by_name else layer.name
        by_name[name] = Units(name, layer, width // outputs_per_unit(layer))
    return _Observation(list(by_name.values()), covered_layers)


def _in_observed_order(all_units: list[Units], observed: list[Units]) -> list[Units]:
    """Sort the units as they ran, if the pass showed all of them."""
    order = {id(units.activation): index for index, units in enumerate(observed)}
    if not all(id(units.activation) in order for units in all_units):
        return all_units
    return sorted(all_units, key=lambda units: order[id(units.activation)])


def _with_observed_names(all_units: list[Units], observed: list[Units]) -> list[Units]:
    names = {id(units.activation): units.name for units in observed}
    return [
        dataclasses.replace(units, name=names.get(id(units.activation), units.name))
        for units in all_units
    ]


def _has_kernel(layer: keras.Layer) -> bool:
    return any(weight.ndim > 1 for weight in learnable_weights(layer))


def _activates_or_has_kernel(layer: keras.Layer) -> bool:
    return _kinds.is_activation(layer) or _has_kernel(layer)


def _width_of_activation(layer: keras.Layer, inputs: Tensor, outputs: Tensor) -> int | None:
    return outputs.shape[-1] if _kinds.is_activation(layer) else None
