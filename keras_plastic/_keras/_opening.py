"""The graph inside a subclassed layer or model, found by calling it on symbols."""

import contextlib
import inspect
import warnings
from typing import Any

import keras

from keras_plastic._base._types import Tensor
from keras_plastic._keras._internals import (
    all_layers,
    built_for,
    graph_calls,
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
