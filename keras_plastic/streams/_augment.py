"""Crop-and-flip augmentation."""

import numpy as np

from keras_plastic._base._types import Array

_PADDING = 4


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
