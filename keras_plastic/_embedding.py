"""Passing arrays through a frozen encoder."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._examples import checked_examples, scaled
from keras_plastic._types import Array, Shape

_VALUES_PER_BATCH = 2**23
_LARGEST_BATCH = 256
_SMALLEST_BATCH = 2
"""With oneDNN, TensorFlow 2.22 can take a hundred times longer to convolve one image than two."""


def checked_inputs(given: ArrayLike, shape: Shape | None, name: str) -> Array:
    """Examples for an encoder that takes `shape`. uint8 is kept, and scaled batch by batch."""
    x = checked_examples(given, name)
    if shape is None:
        return x
    if x.ndim == len(shape) and shape[-1] == 1:
        x = x[..., None]
    elif x.ndim == len(shape) + 2 and x.shape[-1] == 1:
        x = x[..., 0]
    if x.ndim != len(shape) + 1 or any(
        side not in (None, own) for side, own in zip(shape, x.shape[1:], strict=True)
    ):
        raise ValueError(
            f"The {name} inputs must be one example of shape {shape} per row. "
            f"Received: shape={np.shape(given)}"
        )
    return x


def embeddings(encoder: keras.Model, x: Array) -> Iterator[Array]:
    """Flat float32 outputs, batch by batch.

    The calls are eager: a traced or compiled program would outlive a search's trial.
    """
    size = _batch_size(encoder)
    raw = any(tensor.dtype == "uint8" for tensor in getattr(encoder, "inputs", None) or [])
    for start in range(0, len(x), size):
        batch = x[start : start + size]
        count = len(batch)
        batch = batch.repeat(_SMALLEST_BATCH, axis=0) if count == 1 else batch
        batch = batch if raw else scaled(batch)
        outputs = keras.tree.flatten(encoder(batch, training=False))
        if len(outputs) != 1:
            raise ValueError(f"An encoder must have one output, and this has {len(outputs)}.")
        z = keras.ops.convert_to_numpy(keras.ops.cast(outputs[0], "float32"))
        z = z.reshape(len(batch), -1)[:count]
        if not (finite := np.isfinite(z).all(axis=1)).all():
            raise ValueError(
                f"The encoder gave NaN or infinity for example {start + finite.argmin()}."
            )
        yield z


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


def _batch_size(encoder: keras.Model) -> int:
    """As many as keep the largest feature map small; Keras's 32 if its size is unknown."""
    outputs = keras.tree.flatten([getattr(layer, "output", None) for layer in encoder.layers])
    shapes: list[Any] = [tensor.shape[1:] if tensor is not None else (None,) for tensor in outputs]
    nested = any(isinstance(layer, keras.Model) for layer in encoder.layers)
    if nested or not shapes or any(None in shape for shape in shapes):
        return 32
    return min(
        max(_SMALLEST_BATCH, _VALUES_PER_BATCH // max(map(math.prod, shapes))), _LARGEST_BATCH
    )
