"""Passing arrays through a frozen encoder."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import example_arrays, pixel_ranges
from keras_plastic._base.types import Array, Shape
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
"""Compiling is worth its time only for more batches than this."""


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

    uint8 is scaled to [0, 1], unless `raw_pixels`. The zoo's encoders are compiled if there are
    many batches. Others are called eagerly, since not all can be traced.
    """
    batch_size = _batch_size(encoder)
    dtype = input_dtype(encoder)
    if x.dtype == np.uint8 and "int" not in dtype and takes_whole_numbers(encoder, x.shape[1:]):
        dtype = "int32"
    if len(x) > _MOST_EAGER_BATCHES * batch_size and _can_compile(encoder, dtype):
        compile_for = _compile if encoder.name == PRIOR_NAME else _compile_cached
        encode = compile_for(encoder, (batch_size, *x.shape[1:]))
        padded_size = batch_size  # the program takes one shape
    else:
        encode = functools.partial(encoder, training=False)
        padded_size = _SMALLEST_BATCH
    for start in range(0, len(x), batch_size):
        batch = x[start : start + batch_size]
        count = len(batch)
        if count < padded_size:
            batch = np.resize(batch, (padded_size, *batch.shape[1:]))
        outputs = encode(_as_encoder_input(batch, dtype, raw_pixels))
        rows = _only_output(outputs).reshape(len(batch), -1)[:count]
        is_finite = np.isfinite(rows).all(axis=1)
        if not is_finite.all():
            raise ValueError(
                f"The encoder gave NaN or infinity for example {start + is_finite.argmin()}."
            )
        yield rows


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
    output: Array = keras.ops.convert_to_numpy(keras.ops.cast(tensors[0], "float32"))
    return output


def _batch_size(encoder: keras.Model) -> int:
    """Choose as many examples as keep the largest feature map small."""
    if encoder.name == PRETRAINED_NAME and not has_accelerator():
        return _PRETRAINED_BATCH_ON_CPU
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


def _can_compile(encoder: keras.Model, dtype: str) -> bool:
    return (
        encoder.name in (PRIOR_NAME, PRETRAINED_NAME)
        and dtype == "float32"
        and keras.backend.backend() in ("tensorflow", "jax")
    )


def _compile(encoder: keras.Model, shape: Shape) -> Callable[[Array], Any]:
    """Compile the encoder's inference for batches of `shape`."""
    if keras.backend.backend() == "jax":
        return _compile_on_jax(encoder)
    return _compile_on_tensorflow(encoder, shape)


_compile_cached = functools.lru_cache(maxsize=1)(_compile)
"""A pretrained network takes seconds to trace, and photos arrive in many small parts."""


def _compile_on_jax(encoder: keras.Model) -> Callable[[Array], Any]:
    import jax

    trainable = encoder.trainable_variables
    non_trainable = encoder.non_trainable_variables
    program = jax.jit(lambda values, x: encoder.stateless_call(*values, x, training=False)[0])

    def encode(batch: Array) -> Any:
        values = [[variable.value for variable in group] for group in (trainable, non_trainable)]
        return program(values, batch)

    return encode


def _compile_on_tensorflow(encoder: keras.Model, shape: Shape) -> Callable[[Array], Any]:
    import tensorflow as tf

    # On a CPU, TensorFlow's graphs are faster than XLA's, and ready ten times sooner.
    function = tf.function(
        lambda x: encoder(x, training=False), autograph=False, jit_compile=has_accelerator()
    )
    graph = function.get_concrete_function(tf.TensorSpec(shape))  # or it would warn of retracing
    return lambda batch: graph(tf.constant(batch, "float32"))
