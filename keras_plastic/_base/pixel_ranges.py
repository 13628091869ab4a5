"""Telling the range of images whose type, unlike uint8, does not say what white is."""

import numpy as np

from keras_plastic._base.types import Array

_LOWEST, _HIGHEST = -0.5, 2.0
"""Around [0, 1], with room for what bicubic resizing and added noise go beyond it."""
_DIMMEST, _BRIGHTEST = 32, 1.25 * 255
"""The largest value of 8-bit photos that have become floats, with that room too."""


def are_images(x: Array) -> bool:
    """Whether the examples have the shape of grey or colour images."""
    return x.ndim == 4 and x.shape[-1] in (1, 3) and x.dtype.kind in "uif"


def in_unit_range(x: Array) -> bool:
    return bool(x.min() >= _LOWEST and x.max() <= _HIGHEST)


def are_unit_pixels(x: Array) -> bool:
    """Whether they are uint8, or images that lie in [0, 1]."""
    return x.dtype == np.uint8 or (are_images(x) and in_unit_range(x))


def are_unscaled(x: Array) -> bool:
    """Whether they look like pixels of 8 bits or more that are not uint8, and were never scaled.

    Images without a channel, or flattened ones, could be sequences or tables. Those count only if
    they are as large as images, and lie just within 8 bits.
    """
    if x.dtype == np.uint8 or x.dtype.kind not in "uif":
        return False
    if are_images(x):
        return bool(x.max() > _DIMMEST and x.min() >= -0.25 * x.max())
    return x.ndim in (2, 3) and x[0].size >= 256 and bool(x.min() >= 0 and 100 < x.max() <= 255)


def range_of(x: Array) -> str:
    """The name of the range of a classifier's first images, by which later ones are judged."""
    if x.dtype == np.uint8 or (x.min() >= -0.15 and x.max() <= 1.15):
        return "unit"
    if are_unscaled(x) and x.max() <= _BRIGHTEST:
        return "raw"
    return "standardized" if x.min() < 0 and x.max() <= _DIMMEST else "other"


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


def in_raw_scale(x: Array, split: str) -> Array:
    """Images from 0 to 255, as uint8 or as floats. Refuses standardized ones."""
    if x.dtype == np.uint8:
        return x
    if in_unit_range(x):
        return 255 * x
    if x.min() < -0.25 * x.max():
        raise unknown_range(x, split, "the encoder takes pixels from 0 to 255")
    return x


def unknown_range(x: Array, split: str, problem: str, other_remedy: str = "") -> ValueError:
    return ValueError(
        f"The {split} inputs range from {x.min():g} to {x.max():g}, but {problem}. If they are "
        f"pixels, pass uint8, or divide them by the value of white, such as 255.{other_remedy}"
    )
