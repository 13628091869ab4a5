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

PRIOR_NAME, PRETRAINED_NAME = "deep_prior", "pretrained"
_VALUES_PER_BATCH = 2**23
_VALUES_IN_CACHE = 2**21
_MOST_EAGER_BATCHES = 2
_LARGEST_BATCH, _PRETRAINED_BATCH = 256, 8
_SMALLEST_BATCH = 2
"""With oneDNN, TensorFlow 2.22 can take a hundred times longer to convolve one image than two."""


def checked_inputs(
    given: ArrayLike, shape: Shape | None, name: str, *, any_range: bool = False
) -> Array:
    """Examples for an encoder that takes `shape`. uint8 is kept, and scaled batch by batch.

    Unless `any_range`, other types that hold unscaled pixels are refused.
    """
    x = example_arrays.finite_examples(given, name)
    if shape is None:
        example_arrays.refuse_channels_first(x, name)
        fitted = example_arrays.with_channel(x)
    else:
        fitted = _fitted(x, shape, name)
    if not any_range and pixel_ranges.are_unscaled(fitted):
        raise pixel_ranges.unknown_range(fitted, name, "a deep prior takes pixels from 0 to 1")
    return fitted


def _fitted(x: Array, shape: Shape, name: str) -> Array:
    """An axis for a single channel may be left out, or be spare."""
    fitted = x
    if x.ndim == len(shape) and shape[-1] == 1:
        fitted = x[..., None]
    elif x.ndim == len(shape) + 2 and x.shape[-1] == 1:
        fitted = x[..., 0]
    if fitted.ndim != len(shape) + 1 or any(
        side not in (None, own) for side, own in zip(shape, fitted.shape[1:], strict=True)
    ):
        example_arrays.refuse_channels_first(x, name)
        raise ValueError(
            f"The {name} inputs must be one example of shape {shape} per row. "
            f"Received: shape={x.shape}"
        )
    return fitted


def embeddings(encoder: keras.Model, x: Array, *, raw_pixels: bool = False) -> Iterator[Array]:
    """Flat float32 outputs, batch by batch. uint8 is scaled to [0, 1], unless `raw_pixels`.

    The zoo's encoders are compiled if there are many batches. Others are called eagerly, since not
    all can be traced.
    """
    size, dtype = _batch_size(encoder), input_dtype(encoder)
    if x.dtype == np.uint8 and "int" not in dtype and takes_whole_numbers(encoder, x.shape[1:]):
        dtype = "int32"
    ours = encoder.name in (PRIOR_NAME, PRETRAINED_NAME) and dtype == "float32"
    can_compile = ours and keras.backend.backend() in ("tensorflow", "jax")
    compiled = can_compile and len(x) > _MOST_EAGER_BATCHES * size
    call: Callable[[Array], Any] = functools.partial(encoder, training=False)
    if compiled:
        call = (_compiled if encoder.name == PRIOR_NAME else _kept)(encoder, (size, *x.shape[1:]))
    for start in range(0, len(x), size):
        batch = x[start : start + size]
        count, least = len(batch), size if compiled else _SMALLEST_BATCH
        batch = np.resize(batch, (least, *batch.shape[1:])) if count < least else batch
        if "int" in dtype:
            batch = _as_integers(batch, dtype)
        else:
            batch = batch.astype(np.float32) if raw_pixels else example_arrays.scaled(batch)
        outputs = keras.tree.flatten(call(batch))
        if len(outputs) != 1:
            raise ValueError(f"An encoder must have one output, and this has {len(outputs)}.")
        z = keras.ops.convert_to_numpy(keras.ops.cast(outputs[0], "float32"))
        z = z.reshape(len(batch), -1)[:count]
        if not (finite := np.isfinite(z).all(axis=1)).all():
            raise ValueError(
                f"The encoder gave NaN or infinity for example {start + finite.argmin()}."
            )
        yield z


def _compiled(encoder: keras.Model, shape: Shape) -> Callable[[Array], Any]:
    """On a CPU, TensorFlow's graphs are faster than XLA's, and ready ten times sooner."""
    if keras.backend.backend() == "jax":
        import jax

        state = encoder.trainable_variables, encoder.non_trainable_variables
        program = jax.jit(lambda values, x: encoder.stateless_call(*values, x, training=False)[0])
        return lambda batch: program([[v.value for v in part] for part in state], batch)
    import tensorflow as tf

    graph = tf.function(
        lambda x: encoder(x, training=False), autograph=False, jit_compile=has_accelerator()
    ).get_concrete_function(tf.TensorSpec(shape))  # or TensorFlow would warn of retracing
    return lambda batch: graph(tf.constant(batch, "float32"))


_kept = functools.lru_cache(1)(_compiled)
"""Photos arrive in many small parts, and a pretrained network takes seconds to trace."""


def stacked(batches: Iterable[Array], count: int, before: Array | None = None) -> Array:
    """The rows of `before` and then the `count` of the batches, with no second copy of them."""
    first = done = 0 if before is None else len(before)
    rows = np.empty(0, np.float32)
    for z in batches:
        if done == first:
            rows = np.empty((first + count, z.shape[1]), np.float32)
            rows[:first] = before if first else 0
        rows[done : (done := done + len(z))] = z
    return rows


def _as_integers(x: Array, dtype: str) -> Array:
    """Keras's own cast would make black images of those in [0, 1]."""
    with np.errstate(invalid="ignore"):
        integers = x.astype(dtype)
    if (changed := integers != x).any():
        raise ValueError(f"The encoder takes {dtype}. Received the value {x[changed][0]:g}.")
    return integers


def _batch_size(encoder: keras.Model) -> int:
    """As many as keep the largest feature map small; Keras's 32 if its size is unknown."""
    if encoder.name == PRETRAINED_NAME and not has_accelerator():
        return _PRETRAINED_BATCH
    outputs = keras.tree.flatten([getattr(layer, "output", None) for layer in encoder.layers])
    shapes: list[Any] = [tensor.shape[1:] if tensor is not None else (None,) for tensor in outputs]
    nested = any(isinstance(layer, keras.Model) for layer in encoder.layers)
    if nested or not shapes or any(None in shape for shape in shapes):
        return 32
    size = _VALUES_PER_BATCH // max(map(math.prod, shapes))
    if fused := max(getattr(layer, "values_at_once", 0) for layer in encoder.layers):
        size = min(
            size, (8 * _VALUES_PER_BATCH if has_accelerator() else _VALUES_IN_CACHE) // fused
        )
    return min(max(_SMALLEST_BATCH, size), _LARGEST_BATCH)
