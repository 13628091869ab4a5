"""The models of `keras.applications` as encoders."""

import importlib
from collections.abc import Callable

import keras
import numpy as np

from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Array
from keras_plastic._keras.embedding import PRETRAINED_NAME
from keras_plastic.layers.internal import Intake

_DEFAULT_SIDE = 224


def application_names() -> list[str]:
    """Returns the names of the models in `keras.applications`, such as "MobileNetV2"."""
    return [name for name in dir(keras.applications) if name[0].isupper()]


def application_encoder(name: str, side: int | None) -> keras.Model:
    """Returns an application with ImageNet weights, from images in [0, 1] to pooled features."""
    build = getattr(keras.applications, name)
    if side is None:
        side = build(weights=None).input_shape[1]
    if side is None:  # it takes any size
        side = _DEFAULT_SIDE
    try:
        backbone = build(include_top=False, pooling="avg", input_shape=(side, side, 3))
    except Exception as error:  # Keras raises this very class when a download fails
        if not str(error).startswith("URL fetch failure"):
            raise
        raise ConnectionError(
            f"The weights of {name} could not be downloaded. Is there a network? "
            + error_summary(error)
        ) from None
    colours = keras.layers.Dense(3, name="colours", dtype="float32")
    inputs = keras.Input((side, side, 3))
    outputs = backbone(colours(Intake(name, side=side, dtype="float32")(inputs)))
    preprocess_input = importlib.import_module(build.__module__).preprocess_input
    colours.set_weights(_affine_weights(preprocess_input))
    return keras.Model(inputs, outputs, name=PRETRAINED_NAME)


def _affine_weights(preprocess_input: Callable[[Array], Array]) -> list[Array]:
    """Returns the kernel and the bias that do to pixels in [0, 1] what `preprocess_input` does.

    Each application's function scales, shifts and perhaps reorders the channels. That is affine, so
    its results for black and the three primary colours tell it all.
    """
    pixels = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], "float32")
    prepared = np.asarray(preprocess_input(pixels[None, None]))[0, 0]
    black = prepared[0]
    primaries = prepared[1:]
    return [primaries - black, black]
