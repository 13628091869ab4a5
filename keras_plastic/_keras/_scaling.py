"""Whether a model's uint8 input is pixels, to be scaled to [0, 1], or whole numbers."""

from typing import Any

import keras

from keras_plastic._keras._graph import Value, flat_graph
from keras_plastic._keras._internals import all_layers

_LOOKUPS = (
    *(keras.layers.Embedding, keras.layers.CategoryEncoding),
    *(keras.layers.IntegerLookup, keras.layers.Hashing),
)
_REARRANGING = ("Reshape", "Flatten", "Identity", "Permute", "Cast", "GetItem", "Squeeze")


def takes_whole_numbers(model: keras.Model, shape: tuple[int, ...], place: int = 0) -> bool:
    """Whether the input at that place, with examples of `shape`, is declared or used as integers.

    A layer of the user's may hold an `Embedding` for the positions of an image's patches, so such
    a layer, or a model without a graph, counts only for examples that are no images.
    """
    inputs = getattr(model, "inputs", None) or []
    if place < len(inputs) and "int" in inputs[place].dtype:
        return True
    if not any(isinstance(layer, _LOOKUPS) for layer in all_layers(model)):
        return False
    given: list[Value] = []
    if flat_graph(model, given) is None:
        return len(shape) < 3
    return any(
        isinstance(layer, _LOOKUPS)
        or (len(shape) < 3 and any(isinstance(part, _LOOKUPS) for part in all_layers(layer)))
        for layer in _first_readers(given[place])
    )


def _first_readers(value: Value) -> list[Any]:
    layers = []
    for call in value.readers:
        if type(call.layer).__name__ in _REARRANGING:
            layers += _first_readers(call.outputs[0])
        elif isinstance(call.layer, keras.Layer):
            layers.append(call.layer)
    return layers
