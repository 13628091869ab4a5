"""Telling the range of images whose type, unlike uint8, does not say what white is.

"Unit" pixels lie from 0 to 1, and "raw" ones from 0 to 255. Bicubic resizing and added noise take
floats beyond their range, so every bound here leaves some room.
"""

import numpy as np

from keras_plastic._base.types import Array

_LOWEST_UNIT = -0.5
_HIGHEST_UNIT = 2.0
_TIGHT_UNIT_MARGIN = 0.15
"""The smaller room around [0, 1] for a classifier's first images, which settle its range."""
_OVERSHOOT = 0.25
"""How far raw pixels may lie beyond black or white, as a share of their range."""
_DIMMEST_RAW = 32
_BRIGHTEST_RAW = (1 + _OVERSHOOT) * 255
"""The largest value of 8-bit photos that have become floats lies between these two."""
_FEWEST_FLAT_PIXELS = 256
_DIMMEST_FLAT = 100
"""Examples without a channel must be this large and this bright to be taken for raw pixels."""


def are_images(x: Array) -> bool:
    """Return whether the examples have the shape of grey or colour images."""
    return x.ndim == 4 and x.shape[-1] in (1, 3) and x.dtype.kind in "uif"


def are_unit_pixels(x: Array) -> bool:
    """Return whether the examples are uint8, or images that lie in [0, 1]."""
    return x.dtype == np.uint8 or (are_images(x) and _in_unit_range(x))


def are_unscaled(x: Array) -> bool:
    """Return whether the examples look like pixels of 8 bits or more, in a type other than uint8.

    Images without a channel, or flattened ones, could be sequences or tables. Those count only if
    they are as large as images, and lie just within 8 bits.
    """
    if x.dtype == np.uint8 or x.dtype.kind not in "uif":
        return False
    if are_images(x):
        return bool(x.max() > _DIMMEST_RAW) and not _are_far_below_black(x)
    if x.ndim not in (2, 3) or x[0].size < _FEWEST_FLAT_PIXELS:
        return False
    return bool(x.min() >= 0 and _DIMMEST_FLAT < x.max() <= 255)


def range_of(x: Array) -> str:
    """Name the range of a classifier's first images, by which later ones are judged.

    It is "unit", "raw", "standardized" or "other".
    """
    if x.dtype == np.uint8:
        return "unit"
    if x.min() >= -_TIGHT_UNIT_MARGIN and x.max() <= 1 + _TIGHT_UNIT_MARGIN:
        return "unit"
    if _are_raw_pixels(x):
        return "raw"
    if x.min() < 0 and x.max() <= _DIMMEST_RAW:
        return "standardized"
    return "other"


def in_unit_scale(x: Array, split: str) -> Array:
    """Return images as uint8, or as floats in [0, 1]. Refuse those whose white cannot be told."""
    if x.dtype == np.uint8 or _in_unit_range(x):
        return x
    if x.min() >= 0 and x.max() <= 255 and not (x % 1).any():
        return x.astype(np.uint8)
    if _are_raw_pixels(x):
        scaled: Array = (x / 255).astype(np.float32)
        return scaled
    raise unknown_range_error(x, split, "the encoder takes pixels from 0 to 1")


def in_raw_scale(x: Array, split: str) -> Array:
    """Return images from 0 to 255, as uint8 or as floats. Refuse standardized ones."""
    if x.dtype == np.uint8:
        return x
    if _in_unit_range(x):
        return 255 * x
    if _are_far_below_black(x):
        raise unknown_range_error(x, split, "the encoder takes pixels from 0 to 255")
    return x


def unknown_range_error(x: Array, split: str, problem: str, other_remedy: str = "") -> ValueError:
    """Return the error for inputs in the wrong range. `problem` says which range was expected."""
    return ValueError(
        f"The {split} inputs range from {x.min():g} to {x.max():g}, but {problem}. If they are "
        f"pixels, pass uint8, or divide them by the value of white, such as 255.{other_remedy}"
    )


def _in_unit_range(x: Array) -> bool:
    return bool(x.min() >= _LOWEST_UNIT and x.max() <= _HIGHEST_UNIT)


def _are_raw_pixels(x: Array) -> bool:
    return are_unscaled(x) and bool(x.max() <= _BRIGHTEST_RAW)


def _are_far_below_black(x: Array) -> bool:
    return bool(x.min() < -_OVERSHOOT * x.max())
