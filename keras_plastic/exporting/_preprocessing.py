"""An export's first steps: cropping at the centre and resizing as Pillow does, and so as `learn`.

Keras's own resizing rounds differently, and TFLite's cannot antialias. So each side is resized by
a matrix product.
"""

import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.exporting._interface import Interface


def preprocessed(inputs: Tensor, interface: Interface) -> Tensor:
    """From what the export takes to what the model takes."""
    if not interface.preprocess:
        return inputs
    x = ops.cast(inputs, "float32")
    if interface.size:
        x = _fitted(x, *interface.size, interface.interpolation)
    return ops.cast(x, "uint8") if interface.dtype == "uint8" else x / 255


def _fitted(x: Tensor, height: int, width: int, interpolation: str) -> Tensor:
    """A symbol's sides are not known, so they are counted along a column and a row of ones."""
    rows, columns = (
        ops.cumsum(ops.cast(line >= 0, "float32"), axis=0)
        for line in (x[0, :, :1, 0], x[0, 0, :, :1])
    )
    step = ops.minimum(ops.max(rows) / height, ops.max(columns) / width)
    x = ops.transpose(x, [0, 3, 1, 2])
    for places, side in ((columns, width), (rows, height)):
        centres = ops.max(places) / 2 + step * (np.arange(side, dtype="float32") + (1 - side) / 2)
        weights = _kernel(ops.abs(places - 0.5 - centres) / ops.maximum(step, 1.0), interpolation)
        resized = ops.matmul(x, weights / ops.sum(weights, axis=0))
        x = ops.transpose(ops.clip(ops.floor(resized + 0.5), 0, 255), [0, 1, 3, 2])
    return ops.transpose(x, [0, 2, 3, 1])


def _kernel(distance: Tensor, interpolation: str) -> Tensor:
    """A triangle, or Keys's cubic with a = −1/2."""
    if interpolation == "bilinear":
        return ops.relu(1 - distance)
    near = (1.5 * distance - 2.5) * ops.square(distance) + 1
    return ops.where(distance < 1, near, ops.square(ops.relu(2 - distance)) * (1 - distance) / 2)
