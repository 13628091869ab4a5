"""An export's first steps: cropping at the centre and resizing as Pillow does, and so as `learn`.

Keras's own resizing rounds differently, and TFLite's cannot antialias. So each side is resized by
a matrix product.
"""

import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.exporting._interface import Interface


def preprocessed(inputs: Tensor, interface: Interface) -> Tensor:
    """Returns what the model takes, from what the export takes."""
    if not interface.preprocess:
        return inputs
    x = ops.cast(inputs, "float32")
    if interface.resized_to is not None:
        x = _crop_and_resize(x, interface.resized_to, interface)
    return ops.cast(x, "uint8") if interface.dtype == "uint8" else x / 255


def _crop_and_resize(x: Tensor, size: tuple[int, int], interface: Interface) -> Tensor:
    """Resizes each image if it is squeezed, or else its largest central part like `size`."""
    height, width = size
    rows = _count_along(x[0, :, :1, 0])
    columns = _count_along(x[0, 0, :, :1])
    scale = ops.minimum(ops.max(rows) / height, ops.max(columns) / width)
    x = ops.transpose(x, [0, 3, 1, 2])
    # Each pass resizes the last axis, rounds as Pillow does, and swaps the two sides.
    for positions, side in ((columns, width), (rows, height)):
        if interface.squeezes:
            scale = ops.max(positions) / side
        resized = ops.matmul(x, _resize_matrix(positions, side, scale, interface.interpolation))
        x = ops.transpose(ops.clip(ops.floor(resized + 0.5), 0, 255), [0, 1, 3, 2])
    return ops.transpose(x, [0, 2, 3, 1])


def _count_along(pixels: Tensor) -> Tensor:
    """Returns 1, 2, ..., n for a column of n pixels. A symbol's n is not known, so it counts."""
    ones = ops.cast(pixels >= 0, "float32")
    return ops.cumsum(ones, axis=0)


def _resize_matrix(positions: Tensor, side: int, scale: Tensor, interpolation: str) -> Tensor:
    """Returns the weight of each old pixel (a row) in each new one (a column), along one side.

    Args:
        positions: 1, 2, ..., n for the old pixels, as a column.
        side: The number of new pixels.
        scale: The width of a new pixel, in old ones.
        interpolation: "bilinear" or "bicubic".
    """
    middle = ops.max(positions) / 2
    centres = middle + scale * (np.arange(side, dtype="float32") + (1 - side) / 2)
    # In shrinking, the kernel is as much wider as a new pixel is. That is the antialiasing.
    distances = ops.abs(positions - 0.5 - centres) / ops.maximum(scale, 1.0)
    weights = _kernel(distances, interpolation)
    return weights / ops.sum(weights, axis=0)


def _kernel(distance: Tensor, interpolation: str) -> Tensor:
    """Returns the weights at those distances: a triangle, or Keys's cubic with a = −1/2."""
    if interpolation == "bilinear":
        return ops.relu(1 - distance)
    near = (1.5 * distance - 2.5) * ops.square(distance) + 1
    return ops.where(distance < 1, near, ops.square(ops.relu(2 - distance)) * (1 - distance) / 2)
