"""What a model expects of an input: pixels in [0, 1], pixels up to 255, or whole numbers."""

import numbers
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_plastic._keras._graph import Call, Value, flat_graph, has_matrix
from keras_plastic._keras._internals import all_layers

_LOOKUPS = (
    *(keras.layers.Embedding, keras.layers.CategoryEncoding),
    *(keras.layers.IntegerLookup, keras.layers.Hashing),
)
_SCALINGS = ("Rescaling", "Multiply", "Divide", "TrueDivide")
_KERNELS = ("Dense", "Conv", "SeparableConv", "DepthwiseConv", "PooledFilters")
_KEEP_THE_RANGE = (
    *("Flatten", "Reshape", "Permute", "Identity", "Dropout", "Random", "Resizing", "CenterCrop"),
    *("ZeroPadding", "Cropping", "MaxPooling", "AveragePooling", "UpSampling"),
)
"""How the names start of the layers that only move, drop or average pixels."""


def takes_whole_numbers(model: keras.Model, shape: tuple[int, ...], place: int = 0) -> bool:
    """Whether that input, with examples of `shape`, is declared or used as integers."""
    inputs = getattr(model, "inputs", None) or []
    return (place < len(inputs) and "int" in inputs[place].dtype) or looks_up(model, shape, place)


def looks_up(model: keras.Model, shape: tuple[int, ...], place: int = 0) -> bool:
    """Whether that input reaches a table before any other layer with weights, or any scaling.

    A layer of the user's may hold an `Embedding` for the positions of an image's patches, so such
    a layer, or a model without a graph, counts only for examples that are no images.
    """

    def holds_a_table(layer: Any) -> bool:
        parts = all_layers(layer) if isinstance(layer, keras.Layer) and len(shape) < 3 else [layer]
        return any(isinstance(p, _LOOKUPS) or type(p).__name__ == "OneHot" for p in parts)

    given: list[Value] = []
    if flat_graph(model, given) is None:
        return holds_a_table(model)
    waiting, seen = [call for value in given[place:][:1] for call in value.readers], set()
    while waiting:
        if holds_a_table((call := waiting.pop()).layer):
            return True
        stops = getattr(call.layer, "weights", None) or type(call.layer).__name__ in _SCALINGS
        if not stops and call not in seen:
            seen.add(call)
            waiting += [reader for value in call.outputs for reader in value.readers]
    return False


def takes_raw_pixels(model: keras.Model, place: int = 0) -> bool:
    """Whether the first thing that scales that input is made for pixels from 0 to 255.

    That may be a `Rescaling`, `Normalization` or `Lambda` layer, or arithmetic such as `x / 255`.
    """
    given: list[Value] = []
    if flat_graph(model, given) is None:
        return bool(next(_verdicts_inside(model), False))
    waiting, seen = [call for value in given[place:][:1] for call in value.readers], set()
    while waiting:
        call = waiting.pop(0)
        if (verdict := _verdict(call)) is not None:
            return verdict
        if not has_matrix(call) and call not in seen:
            seen.add(call)
            waiting += [reader for value in call.outputs for reader in value.readers]
    return False


def _verdict(call: Call) -> bool | None:
    """Whether it scales pixels from 0 to 255. None if it scales nothing."""
    if isinstance(call.layer, layers.Lambda):
        return _verdict_on_lambda(call)
    if isinstance(call.layer, keras.Layer):
        return next(_verdicts_inside(call.layer), None)
    constants = [part for part in call.arguments if _is_constant(part)]
    if len(constants) != 1:
        return None
    size, operation = np.abs(np.asarray(constants[0])).max(), type(call.layer).__name__
    if operation in ("Divide", "TrueDivide"):
        return bool(size > 100)
    if operation == "Multiply":
        return bool(size < 0.01)
    return True if operation in ("Add", "Subtract") and size > 50 else None  # a mean pixel


def _is_constant(value: Any) -> bool:
    if isinstance(value, keras.KerasTensor | keras.Variable):
        return False
    return isinstance(value, numbers.Real | np.ndarray) or keras.ops.is_tensor(value)


def _verdicts_inside(layer: keras.Layer) -> Iterator[bool]:
    """Of each of its layers that scales, in their order."""
    for part in _in_order(layer):
        if isinstance(part, layers.Rescaling):
            yield bool(np.max(part.scale) < 0.01)
        elif isinstance(part, layers.Normalization) and part.built:
            yield bool(np.max(np.asarray(part.mean)) > 2)
        elif type(part).__name__ == "Intake":  # a pretrained encoder of the zoo, which takes [0, 1]
            yield False


def _in_order(layer: keras.Layer) -> Iterator[keras.Layer]:
    """Keras's own walk reverses the layers of a nested model."""
    yield layer
    for inner in layer.layers if isinstance(layer, keras.Model) else all_layers(layer)[1:]:
        yield from _in_order(inner)


def _verdict_on_lambda(call: Call) -> bool | None:
    """By what it makes of a black and a white example."""
    if len(call.inputs) != 1 or len(call.outputs) != 1:
        return None
    shape = [side or 8 for side in call.inputs[0].shape[1:]]
    try:
        black, white = (
            np.asarray(call.layer(keras.ops.full((1, *shape), value)), "float32")
            for value in (0.0, 255.0)
        )
    except Exception:  # from a user's code, so of any kind
        return None
    span = np.abs(white - black).max()
    return True if 0.5 < span < 10 or np.abs(black).max() > 50 else None


def reads_unscaled(model: keras.Model, place: int = 0) -> list[Call]:
    """The layers with kernels that this input reaches with its values as they are."""
    given: list[Value] = []
    flat_graph(model, given)
    waiting, found = [call for value in given[place:][:1] for call in value.readers], []
    while waiting:
        call = waiting.pop()
        kind = type(call.layer).__name__
        if kind == "Intake" or (has_matrix(call) and kind.startswith(_KERNELS)):
            found.append(call)
        elif kind.startswith(_KEEP_THE_RANGE):
            waiting += [reader for value in call.outputs for reader in value.readers]
    return found
