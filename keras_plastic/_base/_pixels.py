"""Telling the range of images whose type, unlike uint8, does not say what white is."""

import numpy as np

from keras_plastic._base._types import Array

_LOWEST, _HIGHEST = -0.5, 2.0
"""Around [0, 1], with room for what bicubic resizing and added noise go beyond it."""
_DIMMEST, _BRIGHTEST = 32, 1.25 * 255
"""The largest value of 8-bit photos that have become floats, with that room too."""


def are_images(x: Array) -> bool:
    """Whether the examples have the shape of grey or colour images."""
    return x.ndim == 4 and x.shape[-1] in (1, 3) and x.dtype.kind in "uif"


def in_unit_range(x: Array) -> bool:
    return bool(x.min() >= _LOWEST and x.max() <= _HIGHEST)


def are_unscaled(x: Array) -> bool:
    """Whether they look like pixels of 8 bits or more that are not uint8, and were never scaled."""
    if x.dtype == np.uint8:
        return False
    if x.ndim == 3 and min(x.shape[1:]) >= 8 and x.dtype.kind in "uif":  # grey, or else sequences
        return bool(x.min() >= 0 and _DIMMEST < x.max() <= 255 and not (x % 1).any())
    return are_images(x) and bool(x.max() > _DIMMEST and x.min() >= -0.25 * x.max())


def in_unit_scale(x: Array, split: str) -> Array:
    """Images as uint8, or as floats in [0, 1]. Refuses those whose white cannot be told."""
    if x.dtype == np.uint8 or in_unit_range(x):
        return x
    if x.min() >= 0 and x.max() <= 255 and not (x % 1).any():
        return x.astype(np.uint8)
    if are_unscaled(x) and x.max() <= _BRIGHTEST:
        scaled: Array = (x / 255).astype(np.float32)
        return scaled
    raise unknown_range(x, split, "the encoder takes pixels from 0 to 1")


def unknown_range(x: Array, split: str, problem: str, other_remedy: str = "") -> ValueError:
    return ValueError(
        f"The {split} images range from {x.min():g} to {x.max():g}, but {problem}. Pass them as "
        f"uint8, or divide them by the value of white, such as 255 or 65,535.{other_remedy}"
    )
