"""Augmentation: crop-and-flip or the user's own, for a stream's batches and for replayed ones."""

import contextlib
import numbers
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

Augment: TypeAlias = bool | int | keras.Layer | Callable[[Any, np.random.RandomState], Any]
_USUAL_SHIFT = 4
"""The most pixels by which `augment=True` shifts an image."""
_DRAWS_PER_GENERATOR = 2**12
"""How far apart the counters of a layer's seed generators start, so that their draws differ."""


def checked_augment(augment: Any, data: Dataset) -> Augment:
    """Returns a builder's argument `augment` if it works on `data`, or refuses it."""
    if isinstance(augment, numbers.Integral | np.bool_):
        if augment and (isinstance(data.input_shape, dict) or len(data.input_shape) != 3):
            raise ValueError(
                f"`augment={augment}` needs images of (height, width, channels). "
                f"The data has the shape {data.input_shape}."
            )
        if isinstance(augment, bool | np.bool_) or augment == 0:
            return bool(augment)
        return checks.integer("augment", augment)
    if not callable(augment) or isinstance(augment, type):
        raise ValueError(
            "`augment` must be True or False, a number of pixels, a Keras layer, or a function of "
            f"(x, random). Received: augment={checks.shown(augment)}"
        )
    x, _ = data.train.arrays([0, 0])
    try:
        user_augmentation(augment, x, seed=0)  # this also builds a layer
    except TypeError as error:
        raise TypeError(f"`augment` must be a layer, or take (x, random): {error}") from error
    if isinstance(augment, keras.Layer) and augment.trainable_weights:
        raise ValueError(f"An augmentation is never trained, and {augment.name!r} has weights.")
    checked: Augment = augment
    return checked


def shift_of(augment: Augment) -> int:
    """Returns the most pixels of the built-in crop and flip, or 0 if `augment` is not that."""
    if augment is True:
        return _USUAL_SHIFT
    return augment if isinstance(augment, int) else 0


def _padding(shift: int) -> tuple[tuple[int, int], ...]:
    return (0, 0), (shift, shift), (shift, shift), (0, 0)


def draw_moves(random: np.random.RandomState, count: int, shift: int) -> Array:
    """Returns a row of (top, left, flip) for each of `count` images."""
    corners = random.randint(0, 2 * shift + 1, (count, 2), np.int32)
    flips = random.randint(0, 2, count, np.int32)
    return np.column_stack([corners, flips])


def crop_and_flip(images: Array, moves: Array, shift: int) -> Array:
    """Pads with zeros, crops back to size at each image's corner, and mirrors where `flip` is 1."""
    count, height, width, _ = images.shape
    padded = np.pad(images, _padding(shift))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(1, 2))
    top, left, flip = moves.T
    cropped: Array = np.moveaxis(windows, 3, -1)[np.arange(count), top, left]
    cropped[flip == 1] = cropped[flip == 1, :, ::-1]
    return cropped


def compiled_crop_and_flip(images: Tensor, uniform: Tensor, shift: int) -> Tensor:
    """Does `crop_and_flip` on tensors. Each image's move comes from three numbers in [0, 1)."""
    count, height, width, channels = images.shape
    padded = ops.pad(images, _padding(shift))
    corners = ops.cast(uniform[:, :2] * (2 * shift + 1), "int32")
    # One gather does it all, given each output pixel's index among all the padded pixels.
    across = ops.arange(width, dtype="int32")
    rows = corners[:, :1] + ops.arange(height, dtype="int32")
    rows += ops.arange(count, dtype="int32")[:, None] * padded.shape[1]
    columns = corners[:, 1:] + ops.where(uniform[:, 2:] < 0.5, across, width - 1 - across)
    pixels = rows[:, :, None] * padded.shape[2] + columns[:, None, :]
    return ops.take(ops.reshape(padded, (-1, channels)), pixels, axis=0)


def user_augmentation(augment: Any, x: Any, seed: Any) -> Any:
    """Applies the user's layer or function to scaled inputs, with randomness from `seed` alone.

    The result has the shapes and types of `x`. A layer also takes tensors, and a tensor as seed.
    """
    if isinstance(augment, keras.Layer):
        augmented = _call_seeded(augment, x, seed)
        cast = ops.cast
    else:
        copy = keras.tree.map_structure(np.array, x)  # the function may work in place
        augmented = augment(copy, generator(int(seed), "augment"))
        cast = np.asarray
    if _shapes(augmented) != _shapes(x):
        raise ValueError(
            f"`augment` must keep the batch's shape, {_shapes(x)}. "
            f"It returned {_shapes(augmented)}."
        )
    return keras.tree.map_structure(
        lambda old, new: cast(new, keras.backend.standardize_dtype(old.dtype)), x, augmented
    )


def _call_seeded(layer: keras.Layer, x: Any, seed: Any) -> Any:
    """Calls `layer` as in training, with its seed generators set from `seed` for that call."""
    seed = ops.convert_to_tensor(seed)
    states = []
    for number, state in enumerate(seed_states(layer)):
        counter = ops.zeros_like(seed) + number * _DRAWS_PER_GENERATOR
        states.append((state, ops.cast(ops.stack([seed, counter]), state.dtype)))
    # Only the call from `checked_augment` finds the layer unbuilt, and its result is not used.
    with keras.StatelessScope(states) if layer.built else contextlib.nullcontext():
        return layer(keras.tree.map_structure(ops.convert_to_tensor, x), training=True)


def _shapes(x: Any) -> list[tuple[int, ...]]:
    return [tuple(np.shape(part)) for part in keras.tree.flatten(x)]


def augmented_rows(augment: Any, stored: Array, seed: int) -> Array:
    """Scales stored inputs and applies the user's augmentation. Both sides are one array."""
    x = user_augmentation(augment, scaled(stored), seed)
    x = keras.tree.map_structure(ops.convert_to_numpy, x)
    rows: Array = as_records(x) if isinstance(x, dict) else x
    return rows
