"""A model as a flat list of layer calls, with nested and subclassed layers opened up."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import (
    all_layers,
    built_for,
    graph_calls,
    graph_nodes,
    shadowed,
    unconnected,
)

_BATCH, _LENGTH = 2, 16
"""For the sides that are not known, with which `ops.shape` and a reshape would fail."""


def is_subclassed(layer: Any) -> bool:
    """Whether its `call` is the user's own."""
    if not isinstance(layer, keras.Layer) or graph_calls(layer) is not None:
        return False
    return str(type(layer).call.__module__).split(".")[0] not in ("keras", "keras_plastic")


def inside(layer: keras.Layer, args: Any, kwargs: Any) -> keras.Function | None:
    """From the tensors among the arguments to its outputs.

    None if it needs real tensors, calls other weights in training than in inference, or computes
    with a weight of one of its layers.
    """
    modes: list[dict[str, bool]] = [{}]
    if "training" in inspect.signature(layer.call).parameters:
        modes = [{"training": False}, {"training": True}]
    graphs = [_traced(layer, args, kwargs | mode) for mode in modes]
    used = [
        [id(call[0]) for call in graph_calls(graph) or () if getattr(call[0], "weights", None)]
        for graph in graphs
    ]
    return graphs[-1] if all(graphs) and sorted(used[0]) == sorted(used[-1]) else None


def inside_model(model: keras.Model) -> keras.Function | None:
    """For inputs of the shapes that it was built for, whose types Keras does not note."""
    shapes = built_for(model)
    for dtype in ("float32", "int32") if shapes else ():
        inputs = keras.tree.map_shape_structure(
            lambda shape, dtype=dtype: keras.KerasTensor(shape, dtype), shapes
        )
        if graph := inside(model, inputs[:1], {}):
            return graph
    return None


def _traced(layer: keras.Layer, args: Any, kwargs: Any) -> keras.Function | None:
    made: dict[int, Tensor] = {}

    def symbol(value: Any) -> Any:
        if not isinstance(value, keras.KerasTensor):
            return value
        shape = [side or (_LENGTH if i else _BATCH) for i, side in enumerate(value.shape)]
        return made.setdefault(id(value), keras.KerasTensor(shape, value.dtype))

    args, kwargs = keras.tree.map_structure(symbol, (args, kwargs))
    parts = all_layers(layer)
    ruled = [part for part in parts[1:] if not isinstance(part, keras.layers.Embedding)]
    with (
        unconnected(parts),
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(Exception),  # from a user's code, so of any kind
        contextlib.ExitStack() as undo,
    ):
        for part in (part for part in parts if not part.built):
            undo.enter_context(shadowed(part, "build", _refuse))
        with _Reads(initialize_variables=False) as scope:
            # Its class's `call`, since a tap may be shadowing its own.
            outputs = keras.tree.flatten(type(layer).call(layer, *args, **kwargs))
        if not any(id(weight) in scope.read for part in ruled for weight in part.weights):
            return keras.Function(list(made.values()), outputs)
    return None


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("Looking at a layer must not build it.")


class _Reads(keras.StatelessScope):
    """Notes the weights whose values are read, which then enter the graph as constants."""

    read: frozenset[int] = frozenset()

    def get_current_value(self, variable: keras.Variable) -> Tensor:
        self.read |= {id(variable)}
        return super().get_current_value(variable)


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor. `producer` is None for an input of the model. `place` is among its outputs."""

    shape: tuple[int | None, ...]
    producer: "LayerCall | None" = None
    readers: list["LayerCall"] = dataclasses.field(default_factory=list)
    place: int | None = None

    @property
    def is_output(self) -> bool:
        return self.place is not None


@dataclasses.dataclass(eq=False)
class LayerCall:
    """One use of a layer or operation. `name` includes the nested models that it lies in."""

    layer: Any
    name: str
    inputs: list[Value]
    outputs: list[Value] = dataclasses.field(default_factory=list)
    arguments: tuple[Any, ...] = ()


def flat_graph(model: keras.Model, inputs: list[Value] | None = None) -> list[LayerCall] | None:
    """Every call, in an order in which they can run. None if the model has no graph.

    An empty list of `inputs` gains the model's.
    """
    if graph_calls(model) is None:
        return None
    return _calls(model, [] if inputs is None else inputs, closed=lambda _: True)


def opened_graph(model: keras.Model, closed: Callable[[Any], bool]) -> list[LayerCall] | None:
    """`flat_graph`, with subclassed layers and models opened up too, but for `closed` layers."""
    graph = model if graph_calls(model) is not None else inside_model(model)
    return None if graph is None else _calls(graph, [], closed)


def _calls(graph: Any, inputs: list[Value], closed: Callable[[Any], bool]) -> list[LayerCall]:
    calls: list[LayerCall] = []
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


def has_matrix(call: LayerCall) -> bool:
    given = (part for part in call.arguments if isinstance(part, keras.Variable))
    return any(weight.ndim > 1 for weight in [*getattr(call.layer, "weights", []), *given])


def is_hidden(call: LayerCall) -> bool:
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
    calls: list[LayerCall],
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
                call := LayerCall(layer, prefix + layer.name, arguments, [], node.arguments.args)
            )
            results = call.outputs = [Value(tuple(tensor.shape), call) for tensor in made]
            for value in arguments:
                value.readers.append(call)
        values |= zip(map(id, made), results, strict=True)
    return [values[id(tensor)] for tensor in model.outputs]
