"""A model's graph, with nested models opened up."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_plastic._keras._internals import all_layers, graph_calls, graph_nodes
from keras_plastic._keras._opening import inside, inside_model, is_subclassed


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor. `producer` is None for an input of the model. `place` is among its outputs."""

    shape: tuple[int | None, ...]
    producer: "Call | None" = None
    readers: list["Call"] = dataclasses.field(default_factory=list)
    place: int | None = None

    @property
    def is_output(self) -> bool:
        return self.place is not None


@dataclasses.dataclass(eq=False)
class Call:
    """One use of a layer or operation. `name` includes the nested models that it lies in."""

    layer: Any
    name: str
    inputs: list[Value]
    outputs: list[Value] = dataclasses.field(default_factory=list)
    arguments: tuple[Any, ...] = ()


def flat_graph(model: keras.Model, inputs: list[Value] | None = None) -> list[Call] | None:
    """Every call, in an order in which they can run. None if the model has no graph.

    An empty list of `inputs` gains the model's.
    """
    if graph_calls(model) is None:
        return None
    return _calls(model, [] if inputs is None else inputs, closed=lambda _: True)


def opened_graph(model: keras.Model, closed: Callable[[Any], bool]) -> list[Call] | None:
    """`flat_graph`, with subclassed layers and models opened up too, but for `closed` layers."""
    graph = model if graph_calls(model) is not None else inside_model(model)
    return None if graph is None else _calls(graph, [], closed)


def _calls(graph: Any, inputs: list[Value], closed: Callable[[Any], bool]) -> list[Call]:
    calls: list[Call] = []
    inputs += [Value(tuple(tensor.shape)) for tensor in graph.inputs]
    for place, value in enumerate(_inline(graph, inputs, "", calls, closed)):
        value.place = place
    return calls


def names_of(model: keras.Model, layers: Iterable[keras.Layer]) -> list[str]:
    """The names of the calls that `layers` are part of, in order; without a graph, their own."""
    wanted = {id(layer): layer.name for layer in layers}
    if (calls := flat_graph(model)) is None:
        return list(dict.fromkeys(wanted.values()))
    names = (
        call.name
        for call in calls
        if isinstance(call.layer, keras.Layer)
        if any(id(part) in wanted for part in all_layers(call.layer))
    )
    return list(dict.fromkeys(names))


def has_matrix(call: Call) -> bool:
    given = (part for part in call.arguments if isinstance(part, keras.Variable))
    return any(weight.ndim > 1 for weight in [*getattr(call.layer, "weights", []), *given])


def is_hidden(call: Call) -> bool:
    """Whether a layer with weights comes after it."""
    waiting, seen = [call], {call}
    while waiting:
        for reader in (reader for value in waiting.pop().outputs for reader in value.readers):
            if has_matrix(reader):
                return True
            if reader not in seen:
                seen.add(reader)
                waiting.append(reader)
    return False


def _inline(
    model: Any,
    inputs: list[Value],
    prefix: str,
    calls: list[Call],
    closed: Callable[[Any], bool],
) -> list[Value]:
    values = dict(zip(map(id, model.inputs), inputs, strict=True))
    for node in graph_nodes(model) or []:
        layer, taken, made = node.operation, node.input_tensors, node.outputs
        arguments, graph = [values[id(tensor)] for tensor in taken], None
        if graph_calls(layer) is not None and len(layer.inputs) == len(arguments):
            graph, given = layer, arguments
        elif is_subclassed(layer) and not closed(layer):
            graph = inside(layer, node.arguments.args, node.arguments.kwargs)
            given = list(dict.fromkeys(arguments))
        if graph is not None and (len(graph.inputs), len(graph.outputs)) == (len(given), len(made)):
            results = _inline(graph, given, f"{prefix}{layer.name}/", calls, closed)
        else:
            calls.append(
                call := Call(layer, prefix + layer.name, arguments, [], node.arguments.args)
            )
            results = call.outputs = [Value(tuple(tensor.shape), call) for tensor in made]
            for value in arguments:
                value.readers.append(call)
        values |= zip(map(id, made), results, strict=True)
    return [values[id(tensor)] for tensor in model.outputs]
