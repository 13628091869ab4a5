"""What can be learned of layers whose graph is not known, by watching one forward pass."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers, graph_calls, learnable_weights, shadowed
from keras_plastic.layers.internal import outputs_per_unit
from keras_plastic.units import _kinds
from keras_plastic.units._map import UnitMap
from keras_plastic.units._units import Units

_Note = TypeVar("_Note")


def observed_calls(
    model: keras.Model,
    inputs: Any,
    wanted: Callable[[keras.Layer], bool],
    note: Callable[[keras.Layer, Tensor, Tensor], _Note],
) -> list[tuple[keras.Layer, _Note]]:
    """(layer, `note(layer, input, output)`) for each call of a wanted layer, in inference mode."""
    calls = []

    def recording(layer: keras.Layer, call: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def record(*args: Any, **kwargs: Any) -> Tensor:
            outputs = call(*args, **kwargs)
            calls.append((layer, note(layer, [*args, *kwargs.values()][0], outputs)))
            return outputs

        return record

    with contextlib.ExitStack() as undo:
        for layer in filter(wanted, all_layers(model)):
            undo.enter_context(shadowed(layer, "call", recording(layer, layer.call)))
        model(inputs, training=False)
    return calls


def with_observed(model: keras.Model, found: UnitMap, inputs: Any) -> tuple[list[Units], list[Any]]:
    """(the mapped units and those seen inside closed layers, the weights that stay unseen)."""
    if not found._closed and graph_calls(model) is not None:
        return found.layers, found._unseen
    seen, explained = _observed(model, inputs)
    mapped = {id(units.activation) for units in found.layers}
    hidden, cleared = list(found.layers), set[int]()
    for name, layer in found._closed.items():
        parts = set(map(id, all_layers(layer))) - mapped if isinstance(layer, keras.Layer) else ()
        own = [units for units in seen if id(units.activation) in parts]
        prefix = "" if layer is model else f"{name}/"
        hidden += [dataclasses.replace(units, name=prefix + units.name) for units in own]
        cleared |= {id(w) for one in explained if id(one) in parts for w in one.weights}
    order = {id(units.activation): place for place, units in enumerate(seen)}
    if all(id(units.activation) in order for units in hidden):
        hidden.sort(key=lambda units: order[id(units.activation)])
    if graph_calls(model) is None:  # in a subclassed model, layers go by their own names
        names = {id(units.activation): units.name for units in seen}
        hidden = [dataclasses.replace(u, name=names.get(id(u.activation), u.name)) for u in hidden]
    return hidden, [weight for weight in found._unseen if id(weight) not in cleared]


def _observed(model: keras.Model, inputs: Any) -> tuple[list[Units], list[keras.Layer]]:
    """(the activations that run once before the last kernel, the layers that make them or that).

    They can be measured, not reset.
    """
    calls = observed_calls(
        model,
        inputs,
        lambda layer: _kinds.is_activation(layer) or _owns_kernel(layer),
        lambda layer, _, outputs: outputs.shape[-1] if _kinds.is_activation(layer) else None,
    )
    uses = collections.Counter(id(layer) for layer, _ in calls)
    head = max((i for i, (layer, _) in enumerate(calls) if _owns_kernel(layer)), default=0)
    found: dict[str, Units] = {}
    explained = [layer for layer, _ in calls[head:] if _kinds.is_projection(layer)]
    for place, (layer, width) in enumerate(calls[:head]):
        if width and uses[id(layer)] == 1:
            explained.append(layer if _owns_kernel(layer) or not place else calls[place - 1][0])
            name = f"{layer.name} {len(found)}" if layer.name in found else layer.name
            found[name] = Units(name, layer, width // outputs_per_unit(layer))
    return list(found.values()), explained


def _owns_kernel(layer: keras.Layer) -> bool:
    return any(weight.ndim > 1 for weight in learnable_weights(layer))
