"""Arrays of images of any size, for a pretrained encoder. They are resized as files are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_plastic._base import pixel_ranges
from keras_plastic._base.example_arrays import finite_examples, refuse_channels_first
from keras_plastic._base.types import Array
from keras_plastic.data.internal import ImageForm, resize

_CHANNELS = (1, 3, 4)
"""Grey, colour, and colour with transparency."""
_RESIZED_AT_ONCE = 64


def checked_images(x: Any, split: str) -> Array:
    """Returns images with a channel axis, as uint8 or in [0, 1]. `split` names them in errors.

    They keep their size until they are embedded: at the encoder's, CIFAR would take 10 GB.
    """
    images = finite_examples(x, split)
    refuse_channels_first(images, split)
    if images.ndim == 3 and images.shape[-1] not in _CHANNELS:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] not in _CHANNELS:
        raise ValueError(
            f"The {split} inputs must be images, of shape (examples, height, width) or (examples, "
            "height, width, 1, 3 or 4). For one image, pass `x[None]`. "
            f"Received: shape={np.shape(x)}"
        )
    return pixel_ranges.in_unit_scale(images, split)


def resized_parts(images: Array, form: ImageForm) -> Iterator[Array]:
    """Yields checked images in the encoder's `form`, a few at a time."""
    if images.shape[1:] == form.shape:
        yield images
        return
    for start in range(0, len(images), _RESIZED_AT_ONCE):
        part = images[start : start + _RESIZED_AT_ONCE]
        if part.dtype != np.uint8:
            part = np.rint(255 * part.clip(0, 1)).astype(np.uint8)
        yield np.stack(
            [
                resize(image, form.shape, form.interpolation, squeezes=form.squeezes)
                for image in part
            ]
        )
