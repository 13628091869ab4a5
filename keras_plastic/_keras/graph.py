"""A model as a flat list of layer calls, with nested and subclassed layers opened up."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras

from keras_plastic._base.types import Shape, Tensor
from keras_plastic._keras.internals import (
    all_layers,
    graph_nodes,
    has_graph,
    restoring_attributes,
    shadowed,
)

# Tracing puts these in place of unknown sides, with which `ops.shape` and a reshape would fail.
_TRACED_BATCH_SIZE = 2
_TRACED_LENGTH = 16


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor in the graph.

    Attributes:
        shape: With the batch's axis.
        producer: The call that makes it; None for an input of the model.
        readers: The calls that take it, each as often as it does.
        output_index: Its position among the model's outputs, if it is one.
    """

    shape: Shape
    producer: "LayerCall | None" = None
    readers: list["LayerCall"] = dataclasses.field(default_factory=list)
    output_index: int | None = None

    @property
    def is_output(self) -> bool:
        return self.output_index is not None


@dataclasses.dataclass(eq=False)
class LayerCall:
    """One use of a layer, or of a bare operation such as `keras.ops.relu`.

    Attributes:
        layer: The layer or operation.
        name: Its name, after those of the models and layers that it lies in.
        inputs: The tensors that it takes.
        outputs: The tensors that it makes.
        arguments: Its positional arguments as Keras recorded them, constants and weights included.
    """

    layer: Any
    name: str
    inputs: list[Value]
    outputs: list[Value] = dataclasses.field(default_factory=list)
    arguments: tuple[Any, ...] = ()

    @property
    def readers(self) -> list["LayerCall"]:
        """The calls that take any of its outputs."""
        return [reader for value in self.outputs for reader in value.readers]

    @property
    def weights(self) -> list[keras.Variable]:
        """The weights that it uses: its layer's own, and those among its arguments."""
        passed = [argument for argument in self.arguments if isinstance(argument, keras.Variable)]
        return [*getattr(self.layer, "weights", []), *passed]


def flat_graph(model: keras.Model) -> list[LayerCall] | None:
    """Return every call, in an order in which they can run, with nested models opened up.

    None if the model has no graph.
    """
    return _FlatGraph(model).calls if has_graph(model) else None


def graph_inputs(model: keras.Model) -> list[Value] | None:
    """Return the inputs of the `flat_graph`, from which its calls can be followed."""
    return _FlatGraph(model).inputs if has_graph(model) else None


def opened_graph(model: keras.Model, stays_closed: Callable[[Any], bool]) -> list[LayerCall] | None:
    """Return the `flat_graph`, with subclassed layers and models opened up too.

    A layer remains one call if it `stays_closed`, or cannot be traced. None if the model cannot be.
    """
    graph = model if has_graph(model) else _graph_of_subclassed_model(model)
    return None if graph is None else _FlatGraph(graph, stays_closed).calls


class _FlatGraph:
    """The calls of a Keras graph and of the graphs nested in it, linked by their values."""

    def __init__(self, graph: Any, stays_closed: Callable[[Any], bool] = lambda _: True) -> None:
        self._stays_closed = stays_closed
        self.inputs = [Value(tuple(tensor.shape)) for tensor in graph.inputs]
        self.calls: list[LayerCall] = []
        for index, value in enumerate(self._add_graph(graph, self.inputs, prefix="")):
            value.output_index = index

    def _add_graph(self, graph: Any, inputs: list[Value], prefix: str) -> list[Value]:
        """Add the calls that `graph` makes on `inputs`, and return its outputs."""
        values = {id(tensor): value for tensor, value in zip(graph.inputs, inputs, strict=True)}
        for node in graph_nodes(graph):
            node_inputs = [values[id(tensor)] for tensor in node.input_tensors]
            node_outputs = self._add_node(node, node_inputs, prefix)
            for tensor, value in zip(node.outputs, node_outputs, strict=True):
                values[id(tensor)] = value
        return [values[id(tensor)] for tensor in graph.outputs]

    def _add_node(self, node: Any, inputs: list[Value], prefix: str) -> list[Value]:
        """Add the calls inside a Keras node, or else the node as one call. Return its outputs."""
        layer = node.operation
        inner = None
        inner_inputs = inputs
        if has_graph(layer):
            inner = layer
        elif is_subclassed(layer) and not self._stays_closed(layer):
            inner = _graph_of_subclassed_layer(layer, node.arguments.args, node.arguments.kwargs)
            inner_inputs = list(dict.fromkeys(inputs))  # a tensor passed twice is traced as one
        if (
            inner is not None
            and len(inner.inputs) == len(inner_inputs)
            and len(inner.outputs) == len(node.outputs)
        ):
            return self._add_graph(inner, inner_inputs, prefix=f"{prefix}{layer.name}/")
        call = LayerCall(layer, prefix + layer.name, inputs, arguments=node.arguments.args)
        call.outputs = [Value(tuple(tensor.shape), producer=call) for tensor in node.outputs]
        for value in inputs:
            value.readers.append(call)
        self.calls.append(call)
        return call.outputs


# Questions about the calls


def has_matrix(call: LayerCall) -> bool:
    """Return whether it uses a weight of two or more axes."""
    return any(weight.ndim > 1 for weight in call.weights)


def is_hidden(call: LayerCall) -> bool:
    """Return whether a call with a weight matrix comes anywhere after it."""
    waiting = [call]
    seen = {call}
    while waiting:
        for reader in waiting.pop().readers:
            if has_matrix(reader):
                return True
            if reader not in seen:
                seen.add(reader)
                waiting.append(reader)
    return False


def names_of(model: keras.Model, layers: Iterable[keras.Layer]) -> list[str]:
    """Name the calls that `layers` are part of, in order. Without a graph, name the layers."""
    wanted = {id(layer): layer.name for layer in layers}
    calls = flat_graph(model)
    if calls is None:
        names = list(wanted.values())
    else:
        names = [
            call.name
            for call in calls
            if isinstance(call.layer, keras.Layer)
            and any(id(part) in wanted for part in all_layers(call.layer))
        ]
    return list(dict.fromkeys(names))


class OutputCall(NamedTuple):
    """The layer that makes an output of the model, and how often it was called before that."""

    layer: Any
    earlier_calls: int


def output_calls(model: keras.Model) -> dict[int, OutputCall]:
    """Return what makes each output, by its index, looking past layers that only cast.

    Empty if the model has no graph.
    """
    calls = flat_graph(model) or []
    by_index = {}
    for call in calls:
        for value in call.outputs:
            if value.output_index is not None:
                origin = _before_casts(call)
                of_layer = [other for other in calls if other.layer is origin.layer]
                by_index[value.output_index] = OutputCall(origin.layer, of_layer.index(origin))
    return by_index


def _before_casts(call: LayerCall) -> LayerCall:
    while _only_casts(call.layer) and call.inputs[0].producer is not None:
        call = call.inputs[0].producer
    return call


def _only_casts(layer: Any) -> bool:
    if isinstance(layer, keras.layers.Activation):
        return layer.activation is keras.activations.linear
    return isinstance(layer, keras.layers.Identity)


# The graphs of subclassed layers, which come from calling them on symbolic tensors


def is_subclassed(layer: Any) -> bool:
    """Return whether it is a layer whose `call` is the user's own."""
    if not isinstance(layer, keras.Layer) or has_graph(layer):
        return False
    package = str(type(layer).call.__module__).partition(".")[0]
    return package not in ("keras", "keras_plastic")


def _graph_of_subclassed_model(model: keras.Model) -> keras.Function | None:
    """Trace the model on inputs of the shapes that it was built for."""
    shapes = _build_shapes(model)
    if not shapes:
        return None
    for dtype in ("float32", "int32"):  # Keras keeps the shapes, but not the types
        inputs = keras.tree.map_shape_structure(
            lambda shape, dtype=dtype: keras.KerasTensor(shape, dtype), shapes
        )
        graph = _graph_of_subclassed_layer(model, args=[inputs[0]], kwargs={})
        if graph is not None:
            return graph
    return None


def _build_shapes(layer: keras.Layer) -> list[Any]:
    """Return the shapes of the arguments of the layer's first call."""
    config = keras.Layer.get_build_config(layer)  # a subclass's own may hold anything
    if config is None:
        return []
    if "input_shape" in config:
        return [config["input_shape"]]
    return list(config["shapes_dict"].values())


def _graph_of_subclassed_layer(layer: keras.Layer, args: Any, kwargs: Any) -> keras.Function | None:
    """Return the graph from the tensors among the arguments to the layer's outputs.

    None if it cannot be traced, or calls other weights in training than in inference.
    """
    if "training" not in inspect.signature(layer.call).parameters:
        return _trace(layer, args, kwargs)
    inference = _trace(layer, args, {**kwargs, "training": False})
    training = _trace(layer, args, {**kwargs, "training": True})
    if inference is None or training is None:
        return None
    return training if _weighted_layer_ids(inference) == _weighted_layer_ids(training) else None


def _weighted_layer_ids(graph: keras.Function) -> list[int]:
    layers = [node.operation for node in graph_nodes(graph)]
    return sorted(id(layer) for layer in layers if getattr(layer, "weights", None))


def _trace(layer: keras.Layer, args: Any, kwargs: Any) -> keras.Function | None:
    """Run the layer's `call` on new symbolic tensors, and leave the layer as it was.

    None if it needs real tensors, would build a layer, or computes with a weight of one of its
    layers. The graph would not show that use of the weight, and a reset would miss it.
    """
    symbols: dict[int, Tensor] = {}

    def new_symbol(argument: Any) -> Any:
        if not isinstance(argument, keras.KerasTensor):
            return argument
        symbol = keras.KerasTensor(_known_shape(argument.shape), argument.dtype)
        return symbols.setdefault(id(argument), symbol)

    args, kwargs = keras.tree.map_structure(new_symbol, (args, kwargs))
    parts = all_layers(layer)
    # An embedding holds no units, so reading its table hides nothing.
    sublayers = [part for part in parts[1:] if not isinstance(part, keras.layers.Embedding)]
    with (
        restoring_attributes(parts),
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(Exception),  # from a user's code, so of any kind
        contextlib.ExitStack() as undo,
    ):
        for part in parts:
            if not part.built:
                undo.enter_context(shadowed(part, "build", _refuse_to_build))
        with _ReadTrackingScope() as scope:
            # Its class's `call`, since a tap may be shadowing its own.
            outputs = keras.tree.flatten(type(layer).call(layer, *args, **kwargs))
        if not any(id(weight) in scope.read_ids for part in sublayers for weight in part.weights):
            return keras.Function(list(symbols.values()), outputs)
    return None


def _known_shape(shape: Shape) -> list[int]:
    sides = [side or _TRACED_LENGTH for side in shape]
    if shape and not shape[0]:
        sides[0] = _TRACED_BATCH_SIZE
    return sides


def _refuse_to_build(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("Looking at a layer must not build it.")


class _ReadTrackingScope(keras.StatelessScope):
    """Notes the weights whose values are read, which then enter the graph as constants."""

    def __init__(self) -> None:
        super().__init__(initialize_variables=False)
        self.read_ids: set[int] = set()

    def get_current_value(self, variable: keras.Variable) -> Tensor:
        self.read_ids.add(id(variable))
        return super().get_current_value(variable)
