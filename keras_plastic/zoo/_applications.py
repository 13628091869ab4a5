"""The models of `keras.applications` as encoders."""

import importlib

import keras
import numpy as np

from keras_plastic._base.text import gist
from keras_plastic._keras.embedding import PRETRAINED_NAME
from keras_plastic.layers.internal import Intake


def names() -> list[str]:
    return [name for name in dir(keras.applications) if name[0].isupper()]


def application(name: str, side: int | None) -> keras.Model:
    build = getattr(keras.applications, name)
    side = side or build(weights=None).input_shape[1] or 224
    try:
        backbone = build(include_top=False, pooling="avg", input_shape=(side, side, 3))
    except Exception as error:  # Keras raises this very class when a download fails
        if not str(error).startswith("URL fetch failure"):
            raise
        raise ConnectionError(
            f"The weights of {name} could not be downloaded. Is there a network? {gist(error)}"
        ) from None
    # Each `preprocess_input` scales, shifts and perhaps reorders the colours, so four tell it all.
    prepare = importlib.import_module(build.__module__).preprocess_input
    black, *primaries = np.asarray(prepare(255 * np.eye(4, 3, -1, "float32")[None, None]))[0, 0]
    colours = keras.layers.Dense(3, name="colours", dtype="float32")
    inputs = keras.Input((side, side, 3))
    outputs = backbone(colours(Intake(name, side=side, dtype="float32")(inputs)))
    colours.set_weights([np.array(primaries) - black, black])
    return keras.Model(inputs, outputs, name=PRETRAINED_NAME)
