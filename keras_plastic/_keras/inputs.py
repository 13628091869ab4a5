"""What a model expects of its inputs: token ids, or pixels in some range.

A model may scale its input in a `Rescaling` layer, in `preprocess_input`, or anywhere in a `call`
of its own. Running it on a probe covers all of those, where reading its graph would not.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Shape
from keras_plastic._keras.graph import Value, flat_graph
from keras_plastic._keras.internals import all_layers, shadowed
from keras_plastic._keras.parameters import parameters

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


_ANY_SIDE = 32


@dataclasses.dataclass(frozen=True)
class Front:
    """What a model does to one input before its first kernel. All is False if that is not known.

    Attributes:
        wants_raw: It was made for pixels from 0 to 255.
        leaves_large: Such pixels would reach the kernel far too large.
        normalizes: A normalization that is being trained follows the kernel, or comes before it.
    """

    wants_raw: bool = False
    leaves_large: bool = False
    normalizes: bool = False


def front_of(model: keras.Model, shape: Shape | None = None, place: int = 0) -> Front:
    """Of the input at `place`. A model without a graph needs the `shape` of an example."""
    try:
        reached, passed = _probed(model, shape, place)
    except Exception:  # from a user's code, so of any kind; or the model takes no numbers
        return Front()
    if reached is None:
        return Front()
    black, unit, raw = reached.reshape(3, -1)
    brightest = np.abs(unit - black).argmax()
    slope, offset = abs(unit - black)[brightest], abs(black[brightest])
    # It either shrinks pixels by far, or takes off a mean that no pixel in [0, 1] could have.
    wants_raw = slope < 0.05 or offset > 20 * slope
    is_kept = any(
        isinstance(layer, keras.layers.Rescaling) and layer.scale == 1 for layer in passed
    )
    return Front(
        wants_raw=bool(wants_raw),
        leaves_large=bool(np.abs(raw).max() > 100 and not wants_raw and not is_kept),
        normalizes=any(map(_is_trained_normalization, passed)),
    )


def _is_trained_normalization(layer: keras.Layer) -> bool:
    return "Normalization" in type(layer).__name__ and bool(layer.trainable_weights)


class _Seen(BaseException):
    """Ends the probe's pass. Keras would rewrite an ordinary exception on its way out."""


def _probed(model: keras.Model, shape: Shape | None, place: int) -> tuple[Array | None, list[Any]]:
    """(what the first kernel gets of the probe's three rows, the layers up to just after it)."""
    kernels = {id(p.layer) for p in parameters(model) if p.role == "kernel"}
    reached: list[Array] = []
    passed: list[keras.Layer] = []

    def note(layer: keras.Layer, call: Callable[..., Any], x: Any, *args: Any, **more: Any) -> Any:
        if reached and (id(layer) in kernels or _is_trained_normalization(layer)):
            passed.append(layer)
            raise _Seen
        if not reached:
            passed.append(layer)
        if id(layer) in kernels and _rows_differ(values := _as_array(x)):  # else of another input
            reached.append(values)
        return call(x, *args, **more)

    with contextlib.suppress(_Seen), contextlib.ExitStack() as undo:
        for layer in all_layers(model)[1:]:
            if id(layer) in kernels or _scales(layer):
                undo.enter_context(
                    shadowed(layer, "call", functools.partial(note, layer, layer.call))
                )
        outputs = model(_probe(model, shape, place))
        if not kernels:
            reached.append(_as_array(outputs))
    return (reached[0] if reached else None), passed


def _scales(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.Rescaling) or _is_trained_normalization(layer)


def _as_array(x: Any) -> Array:
    values: Array = keras.ops.convert_to_numpy(keras.ops.cast(keras.tree.flatten(x)[0], "float32"))
    return values


def _rows_differ(values: Array) -> bool:
    return bool((values[0] != values[2]).any())


def _probe(model: keras.Model, shape: Shape | None, place: int) -> Any:
    """Three rows: black, a pattern in [0, 1], and 255 times that. Other inputs are zero."""

    def rows(example: Any) -> Array:
        sides = [side or _ANY_SIDE for side in example]
        pattern = generator(0, "probe").uniform(0.5, 1, sides)
        return np.multiply.outer([0, 1, 255], pattern).astype("float32")

    inputs = getattr(model, "inputs", None)
    if not inputs:
        return keras.ops.convert_to_tensor(rows(shape))
    parts = [
        keras.ops.convert_to_tensor((rows(tensor.shape[1:]) * (i == place)).astype(tensor.dtype))
        for i, tensor in enumerate(inputs)
    ]
    if isinstance(model, keras.Sequential):
        return parts[0]
    return keras.tree.pack_sequence_as(model.input, parts)
