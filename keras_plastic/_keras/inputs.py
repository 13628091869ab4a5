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
from keras_plastic._keras.graph import graph_inputs
from keras_plastic._keras.internals import all_layers, shadowed
from keras_plastic._keras.parameters import parameters

_LOOKUPS = (
    keras.layers.Embedding,
    keras.layers.CategoryEncoding,
    keras.layers.IntegerLookup,
    keras.layers.Hashing,
)
_SCALING_CLASSES = ("Rescaling", "Multiply", "Divide", "TrueDivide")

_PROBE_SIDE = 32
"""The probe's size along an axis of which the model takes any."""
_LARGEST_RAW_GAIN = 0.05
_SMALLEST_RAW_OFFSET = 20
"""A model for raw pixels has a smaller gain, or an offset of more than this times its gain."""
_LARGE_VALUE = 100


def takes_whole_numbers(model: keras.Model, shape: tuple[int, ...], place: int = 0) -> bool:
    """Return whether the input at `place` is declared or used as integers.

    `shape` is that of one example.
    """
    inputs = getattr(model, "inputs", None) or []
    is_declared = place < len(inputs) and "int" in inputs[place].dtype
    return is_declared or looks_up(model, shape, place)


def looks_up(model: keras.Model, shape: tuple[int, ...], place: int = 0) -> bool:
    """Return whether the input at `place` reaches a table before any other weights or any scaling.

    A layer of the user's may hold an `Embedding` for the positions of an image's patches. So a
    table inside another layer, or in a model without a graph, counts only if examples of `shape`
    are no images.
    """
    look_inside = len(shape) < 3
    inputs = graph_inputs(model)
    if inputs is None:
        return _has_table(model, look_inside)
    if place >= len(inputs):
        return False
    waiting = list(inputs[place].readers)
    seen = set()
    while waiting:
        call = waiting.pop()
        if _has_table(call.layer, look_inside):
            return True
        has_weights = bool(getattr(call.layer, "weights", None))
        scales = type(call.layer).__name__ in _SCALING_CLASSES
        if not has_weights and not scales and call not in seen:
            seen.add(call)
            waiting += call.readers
    return False


def _has_table(layer: Any, look_inside: bool) -> bool:
    parts = all_layers(layer) if look_inside and isinstance(layer, keras.Layer) else [layer]
    return any(isinstance(part, _LOOKUPS) or type(part).__name__ == "OneHot" for part in parts)


@dataclasses.dataclass(frozen=True)
class InputProfile:
    """What a model does to one input before its first kernel. All is False if that is not known.

    Attributes:
        wants_raw: It was made for pixels from 0 to 255.
        leaves_large: Such pixels would reach the kernel far too large.
        normalizes: A normalization that is being trained follows the kernel, or comes before it.
    """

    wants_raw: bool = False
    leaves_large: bool = False
    normalizes: bool = False


def input_profile(model: keras.Model, shape: Shape | None = None, place: int = 0) -> InputProfile:
    """Find out what the model does to the input at `place`, by running it on a probe.

    A model without a graph needs the `shape` of an example.
    """
    try:
        probe = _ProbePass(model, _probe_batch(model, shape, place))
    except Exception:  # from a user's code, so of any kind; or the model takes no numbers
        return InputProfile()
    if probe.kernel_input is None:
        return InputProfile()
    black, unit, raw = probe.kernel_input.reshape(3, -1)
    gains = np.abs(unit - black)
    gain = gains.max()
    offset = abs(black[gains.argmax()])
    # It either shrinks pixels by far, or takes off a mean that no pixel in [0, 1] could have.
    wants_raw = bool(gain < _LARGEST_RAW_GAIN or offset > _SMALLEST_RAW_OFFSET * gain)
    is_large = bool(np.abs(raw).max() > _LARGE_VALUE)
    # `Rescaling(1)` is how a user says that the model is to get its inputs as they are.
    is_deliberate = any(
        isinstance(layer, keras.layers.Rescaling) and layer.scale == 1 for layer in probe.layers
    )
    return InputProfile(
        wants_raw=wants_raw,
        leaves_large=is_large and not wants_raw and not is_deliberate,
        normalizes=any(_is_trained_normalization(layer) for layer in probe.layers),
    )


def _probe_batch(model: keras.Model, shape: Shape | None, place: int) -> Any:
    """Return three examples for the model, in which only the input at `place` is not zero."""
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return keras.ops.convert_to_tensor(_probe_rows(shape))
    parts = []
    for index, tensor in enumerate(inputs):
        rows = _probe_rows(tensor.shape[1:])
        if index != place:
            rows = np.zeros_like(rows)
        parts.append(keras.ops.convert_to_tensor(rows.astype(tensor.dtype)))
    if isinstance(model, keras.Sequential):
        return parts[0]
    return keras.tree.pack_sequence_as(model.input, parts)


def _probe_rows(shape: Any) -> Array:
    """Return three examples of `shape`: black, a pattern in [0, 1], and 255 times that pattern."""
    sides = [side or _PROBE_SIDE for side in shape]
    pattern = generator(0, "probe").uniform(0.5, 1, sides)
    return np.multiply.outer([0, 1, 255], pattern).astype("float32")


class _StopPass(BaseException):
    """Ends the probe's pass. Keras would rewrite an ordinary exception on its way out."""


class _ProbePass:
    """A forward pass that stops just after the first kernel that the probe reaches.

    Attributes:
        kernel_input: What that kernel gets, or the outputs of a model that has no kernel. None if
            the probe reaches none of its kernels.
        layers: The rescalings, normalizations and layers with kernels on the way, and the
            normalization or kernel that comes next.
    """

    def __init__(self, model: keras.Model, batch: Any) -> None:
        self.kernel_input: Array | None = None
        self.layers: list[keras.Layer] = []
        self._kernel_layers = {id(p.layer) for p in parameters(model) if p.role == "kernel"}
        with contextlib.suppress(_StopPass), contextlib.ExitStack() as undo:
            for layer in all_layers(model)[1:]:
                if self._learns(layer) or isinstance(layer, keras.layers.Rescaling):
                    call = functools.partial(self._note_and_call, layer, layer.call)
                    undo.enter_context(shadowed(layer, "call", call))
            outputs = model(batch)
            if not self._kernel_layers:
                self.kernel_input = _first_as_array(outputs)

    def _learns(self, layer: keras.Layer) -> bool:
        return id(layer) in self._kernel_layers or _is_trained_normalization(layer)

    def _note_and_call(
        self, layer: keras.Layer, call: Callable[..., Any], x: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self.kernel_input is None:
            self.layers.append(layer)
            if id(layer) in self._kernel_layers:
                values = _first_as_array(x)
                if (values[0] != values[2]).any():  # otherwise it reads another of the inputs
                    self.kernel_input = values
        elif self._learns(layer):
            self.layers.append(layer)
            raise _StopPass
        return call(x, *args, **kwargs)


def _is_trained_normalization(layer: keras.Layer) -> bool:
    return "Normalization" in type(layer).__name__ and bool(layer.trainable_weights)


def _first_as_array(tensors: Any) -> Array:
    first = keras.tree.flatten(tensors)[0]
    values: Array = keras.ops.convert_to_numpy(keras.ops.cast(first, "float32"))
    return values
