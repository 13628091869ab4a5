"""Activation layers by name."""

from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic.layers._crelu import CReLU
from keras_plastic.layers._deep_fourier import DeepFourier
from keras_plastic.layers._interval_dropout import IntervalDropout
from keras_plastic.layers._running_fourier import RunningFourier
from keras_plastic.layers._sine import Sine
from keras_plastic.layers._stable_fourier import StableFourier

_OUR_ACTIVATIONS = {
    "crelu": CReLU,
    "fourier": DeepFourier,
    "interval_dropout": IntervalDropout,
    "running_fourier": RunningFourier,
    "sin": Sine,
    "stable_fourier": StableFourier,
}
_UNSUITABLE = {"deserialize", "get", "serialize", "glu", "threshold"}
"""The names in `keras.activations` that are no activations, halve the width or need arguments."""


def activation_names() -> list[str]:
    """Return our names, and those of the activations of Keras that keep their input's shape."""
    public = [name for name in dir(keras.activations) if not name.startswith("_")]
    return list(_OUR_ACTIVATIONS) + [name for name in public if name not in _UNSUITABLE]


def named_activation(activation: str, **kwargs: Any) -> keras.Layer:
    """Return a new layer for the name `activation`. `kwargs` are those of any Keras layer."""
    checks.choice("activation", activation, activation_names())
    if activation in _OUR_ACTIVATIONS:
        return _OUR_ACTIVATIONS[activation](**kwargs)
    return keras.layers.Activation(activation, **kwargs)
