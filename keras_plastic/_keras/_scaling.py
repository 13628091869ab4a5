"""Whether a model's uint8 input is pixels, to be scaled to [0, 1], or whole numbers."""

from typing import Any

import keras

from keras_plastic._keras._graph import Value, flat_graph
from keras_plastic._keras._internals import all_layers

_LOOKUPS = (
    *(keras.layers.Embedding, keras.layers.CategoryEncoding),
    *(keras.layers.IntegerLookup, keras.layers.Hashing),
)
_SCALINGS = ("Rescaling", "Multiply", "Divide", "TrueDivide")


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
