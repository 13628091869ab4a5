"""Augmentation: crop-and-flip or the user's own, for a stream's batches and for replayed ones."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import as_records, scaled
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import seed_states
from keras_plastic.data import Dataset

Augment: TypeAlias = bool | keras.Layer | Callable[[Any, np.random.RandomState], Any]
_PADDING = 4


def checked_augment(augment: Any, data: Dataset) -> Augment:
    if not callable(augment) or isinstance(augment, type):
        if not isinstance(augment, bool | np.bool_):
            raise ValueError(
                "`augment` must be True or False, a Keras layer, or a function of (x, random). "
                f"Received: augment={checks.shown(augment)}"
            )
        if augment and (isinstance(data.input_shape, dict) or len(data.input_shape) != 3):
            raise ValueError(
                "`augment=True` needs images of (height, width, channels). "
                f"The data has the shape {data.input_shape}."
            )
        return bool(augment)
    x, _ = data.train.arrays([0, 0])
    try:
        own_augmentation(augment, x, 0)
    except TypeError as error:
        raise TypeError(f"`augment` must be a layer, or take (x, random): {error}") from error
    if isinstance(augment, keras.Layer) and augment.trainable_weights:
        raise ValueError(f"An augmentation is never trained, and {augment.name!r} has weights.")
    own: Augment = augment
    return own


def draw_moves(random: np.random.RandomState, count: int) -> Array:
    """A row of (top, left, flip) for each of `count` images."""
    corners = random.randint(0, 2 * _PADDING + 1, (count, 2), np.int32)
    return np.column_stack([corners, random.randint(0, 2, count, np.int32)])


def crop_and_flip(images: Array, moves: Array) -> Array:
    """Pad with zeros, crop back to size at each image's corner, and mirror where `flip` is 1."""
    count, height, width, _ = images.shape
    padded = np.pad(images, ((0, 0), (_PADDING,) * 2, (_PADDING,) * 2, (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(1, 2))
    top, left, flip = moves.T
    cropped: Array = np.moveaxis(windows, 3, -1)[np.arange(count), top, left]
    cropped[flip == 1] = cropped[flip == 1, :, ::-1]
    return cropped


def compiled_crop_and_flip(images: Tensor, uniform: Tensor) -> Tensor:
    """The same on tensors, with the moves drawn from a row of three uniform numbers each."""
    count, height, width, channels = images.shape
    padded = ops.pad(images, ((0, 0), (_PADDING,) * 2, (_PADDING,) * 2, (0, 0)))
    corners = ops.cast(uniform[:, :2] * (2 * _PADDING + 1), "int32")
    across = ops.arange(width, dtype="int32")
    rows = corners[:, :1] + ops.arange(height, dtype="int32")
    rows += ops.arange(count, dtype="int32")[:, None] * padded.shape[1]
    columns = corners[:, 1:] + ops.where(uniform[:, 2:] < 0.5, across, width - 1 - across)
    pixels = rows[:, :, None] * padded.shape[2] + columns[:, None, :]
    return ops.take(ops.reshape(padded, (-1, channels)), pixels, axis=0)


def own_augmentation(augment: Any, x: Any, seed: Any) -> Any:
    """The user's layer or function on scaled inputs, as a function of `seed` alone.

    A layer also takes tensors, and a tensor for the seed.
    """
    if isinstance(augment, keras.Layer):
        seed = ops.convert_to_tensor(seed)
        states = [
            (state, ops.cast(ops.stack([seed, ops.zeros_like(seed) + (place << 12)]), state.dtype))
            for place, state in enumerate(seed_states(augment))
        ]
        with keras.StatelessScope(states) if augment.built else contextlib.nullcontext():
            changed = augment(keras.tree.map_structure(ops.convert_to_tensor, x), training=True)
        cast = ops.cast
    else:
        copy = keras.tree.map_structure(np.array, x)
        changed, cast = augment(copy, generator(int(seed), "augment")), np.asarray
    before, after = ([tuple(np.shape(v)) for v in keras.tree.flatten(s)] for s in (x, changed))
    if before != after:
        raise ValueError(f"`augment` must keep the batch's shape, {before}. It returned {after}.")
    dtype = keras.backend.standardize_dtype
    return keras.tree.map_structure(lambda old, new: cast(new, dtype(old.dtype)), x, changed)


def augmented_rows(augment: Any, stored: Array, seed: int) -> Array:
    """`own_augmentation` from stored inputs to scaled ones, both as one array."""
    x = own_augmentation(augment, scaled(stored), seed)
    x = keras.tree.map_structure(ops.convert_to_numpy, x)
    rows: Array = as_records(x) if isinstance(x, dict) else x
    return rows
