"""Passing arrays through a frozen encoder."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import example_arrays, pixel_ranges
from keras_plastic._base.types import Array, Shape
from keras_plastic._keras import inference
from keras_plastic._keras.devices import has_accelerator
from keras_plastic._keras.inputs import takes_whole_numbers
from keras_plastic._keras.models import input_dtype

# The names of the zoo's encoders, by which they are recognized.
PRIOR_NAME = "deep_prior"
PRETRAINED_NAME = "pretrained"

_VALUES_PER_BATCH = 2**23
"""The most values in a batch's largest feature map."""
_FILTERED_VALUES_ON_CPU = 2**21
_FILTERED_VALUES_ON_ACCELERATOR = 2**26
"""The most values in one part of `PooledFilters`. On a CPU, a part should fit the cache."""
_SMALLEST_BATCH = 2
"""With oneDNN, TensorFlow 2.22 can take a hundred times longer to convolve one image than two."""
_LARGEST_BATCH = 256
_DEFAULT_BATCH = 32
_PRETRAINED_BATCH_ON_CPU = 8
_MOST_EAGER_BATCHES = 2
"""Compiling a deep prior is worth its time only for more batches than this."""
_TOKENS_ON_CPU = 2**10
_TOKENS_ON_ACCELERATOR = 2**14
"""The most tokens in a batch of texts, with its padding."""
_SHORTEST_COMPILED_TEXT = 16


def checked_inputs(
    inputs: ArrayLike, shape: Shape | None, name: str, *, any_range: bool = False
) -> Array:
    """Check the inputs for an encoder that takes examples of `shape`. `name` is for errors.

    uint8 is kept, to be scaled batch by batch. Other types that hold unscaled pixels are refused,
    unless `any_range`.
    """
    if shape is None:
        x = example_arrays.checked_examples(inputs, name)
    else:
        x = _in_shape(example_arrays.finite_examples(inputs, name), shape, name)
    if not any_range and pixel_ranges.are_unscaled(x):
        raise pixel_ranges.unknown_range_error(x, name, "a deep prior takes pixels from 0 to 1")
    return x


def _in_shape(x: Array, shape: Shape, name: str) -> Array:
    """Return examples of `shape`, adding or dropping the axis of a single channel if need be."""
    example_rank = x.ndim - 1
    reshaped = x
    if example_rank == len(shape) - 1 and shape[-1] == 1:
        reshaped = x[..., None]
    elif example_rank == len(shape) + 1 and x.shape[-1] == 1:
        reshaped = x[..., 0]
    sides = reshaped.shape[1:]
    if len(sides) == len(shape) and all(
        wanted in (None, side) for wanted, side in zip(shape, sides, strict=True)
    ):
        return reshaped
    example_arrays.refuse_channels_first(x, name)
    raise ValueError(
        f"The {name} inputs must be one example of shape {shape} per row. Received: shape={x.shape}"
    )


def embeddings(encoder: keras.Model, x: Array, *, raw_pixels: bool = False) -> Iterator[Array]:
    """Yield the encoder's outputs as flat float32 rows, batch by batch.

    uint8 is scaled to [0, 1], unless `raw_pixels`. A pretrained encoder is compiled once, and a
    deep prior for each pass of many batches. Others are called eagerly: not all can be traced.
    """
    batch_size = _batch_size(encoder)
    dtype = input_dtype(encoder)
    is_pretrained = has_kept_program(encoder)
    may_take_integers = x.dtype == np.uint8 and "int" not in dtype and not is_pretrained
    if may_take_integers and takes_whole_numbers(encoder, x.shape[1:]):
        dtype = "int32"
    is_long_pass = len(x) > _MOST_EAGER_BATCHES * batch_size
    is_prior = encoder.name == PRIOR_NAME and dtype == "float32"
    encode: inference.Program
    if is_pretrained:
        encode = functools.partial(_run_kept_program, encoder)
        padded_size = 1
    elif is_prior and is_long_pass and inference.can_compile():
        encode = inference.compiled(encoder, (batch_size, *x.shape[1:]))
        padded_size = batch_size  # the program takes one shape
    else:
        encode = functools.partial(inference.call_eagerly, encoder)
        padded_size = _SMALLEST_BATCH
    for start in range(0, len(x), batch_size):
        batch = x[start : start + batch_size]
        count = len(batch)
        batch = _with_rows(batch, max(count, padded_size))
        outputs = encode(_as_encoder_input(batch, dtype, raw_pixels))
        rows = _only_output(outputs).reshape(len(batch), -1)[:count]
        is_finite = np.isfinite(rows).all(axis=1)
        if not is_finite.all():
            raise ValueError(
                f"The encoder gave NaN or infinity for example {start + is_finite.argmin()}."
            )
        yield rows


def has_kept_program(encoder: keras.Model) -> bool:
    """Return whether it is one of the zoo's pretrained encoders, which always run compiled."""
    has_graph = bool(getattr(encoder, "inputs", None))
    return encoder.name == PRETRAINED_NAME and has_graph and inference.can_compile()


def text_embeddings(encoder: keras.Model, ids: Array, *, pad_id: int, longest: int) -> Array:
    """Return a pretrained encoder's outputs for texts, which run in batches of like length.

    Args:
        encoder: One that `has_kept_program`.
        ids: The tokens of each text, and then `pad_id`.
        pad_id: The encoder masks it.
        longest: The most tokens that the encoder takes.
    """
    lengths = ids.shape[1] - np.argmax(ids[:, ::-1] != pad_id, axis=1)
    order = np.argsort(-lengths, kind="stable")
    most_tokens = _TOKENS_ON_ACCELERATOR if has_accelerator() else _TOKENS_ON_CPU
    parts = []
    start = 0
    while start < len(ids):
        own_length = length = int(lengths[order[start]])
        if inference.compiles_each_shape():
            length = max(own_length, min(_usual_length(own_length), longest))
        rows = order[start : start + max(1, most_tokens // _next_power_of_two(length))]
        batch = np.full((len(rows), length), pad_id, np.int32)
        batch[:, :own_length] = ids[rows, :own_length]
        parts.append(_run_kept_program(encoder, batch))
        start += len(rows)
    return np.concatenate(parts)[np.argsort(order)]


def _usual_length(length: int) -> int:
    """Round up to 16, 24, 32, 48, 64, 96 and so on, so that few lengths are compiled."""
    power = _next_power_of_two(length)
    return max(_SHORTEST_COMPILED_TEXT, 3 * power // 4 if length <= 3 * power // 4 else power)


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _run_kept_program(encoder: keras.Model, batch: Array) -> Array:
    count = len(batch)
    if inference.compiles_each_shape():
        batch = _with_rows(batch, _next_power_of_two(count))
    return _only_output(inference.kept_program(encoder)(batch))[:count]


def _with_rows(batch: Array, count: int) -> Array:
    """Return the batch, with examples repeated until it has `count`."""
    return batch if count == len(batch) else np.resize(batch, (count, *batch.shape[1:]))


def stacked(batches: Iterable[Array], count: int, before: Array | None = None) -> Array:
    """Return the rows of `before` and then the `count` rows of the batches, as one matrix.

    Unlike `np.concatenate`, it never holds the batches twice.
    """
    rows = None
    filled = 0 if before is None else len(before)
    for batch in batches:
        if rows is None:  # the first batch tells the width
            rows = np.empty((filled + count, batch.shape[1]), np.float32)
            if filled:
                rows[:filled] = before
        rows[filled : filled + len(batch)] = batch
        filled += len(batch)
    return np.empty(0, np.float32) if rows is None else rows


def _as_encoder_input(batch: Array, dtype: str, raw_pixels: bool) -> Any:
    if "int" in dtype:
        return _as_integers(batch, dtype)
    if raw_pixels:
        return batch.astype(np.float32)
    return example_arrays.scaled(batch)


def _as_integers(x: Array, dtype: str) -> Array:
    """Cast `x`, and refuse to change a value. Keras would make black images of those in [0, 1]."""
    with np.errstate(invalid="ignore"):
        integers = x.astype(dtype)
    changed = integers != x
    if changed.any():
        raise ValueError(f"The encoder takes {dtype}. Received the value {x[changed][0]:g}.")
    return integers


def _only_output(outputs: Any) -> Array:
    tensors = keras.tree.flatten(outputs)
    if len(tensors) != 1:
        raise ValueError(f"An encoder must have one output, and this has {len(tensors)}.")
    output: Array = keras.ops.convert_to_numpy(tensors[0])
    return output.astype(np.float32, copy=False)


def _batch_size(encoder: keras.Model) -> int:
    """Choose as many examples as keep the largest feature map small."""
    if encoder.name == PRETRAINED_NAME:
        return _DEFAULT_BATCH if has_accelerator() else _PRETRAINED_BATCH_ON_CPU
    largest_map = _largest_feature_map(encoder)
    if largest_map is None:
        return _DEFAULT_BATCH
    size = _VALUES_PER_BATCH // largest_map
    largest_part = max(getattr(layer, "values_at_once", 0) for layer in encoder.layers)
    if largest_part:
        limit = _FILTERED_VALUES_ON_ACCELERATOR if has_accelerator() else _FILTERED_VALUES_ON_CPU
        size = min(size, limit // largest_part)
    return min(max(_SMALLEST_BATCH, size), _LARGEST_BATCH)


def _largest_feature_map(encoder: keras.Model) -> int | None:
    """Count the values of one example in the largest output of a layer. None if that is unknown."""
    sizes = []
    for layer in encoder.layers:
        if isinstance(layer, keras.Model):  # its output says nothing of the maps inside it
            return None
        for output in keras.tree.flatten(getattr(layer, "output", None)):
            if output is None or None in output.shape[1:]:
                return None
            sizes.append(math.prod(output.shape[1:]))
    return max(sizes, default=None)
