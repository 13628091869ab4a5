"""Activation layers by name."""

from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic.layers._crelu import CReLU
from keras_plastic.layers._deep_fourier import DeepFourier
from keras_plastic.layers._sine import Sine
from keras_plastic.layers._stable_fourier import StableFourier

_OWN = {"crelu": CReLU, "fourier": DeepFourier, "sin": Sine, "stable_fourier": StableFourier}


def activation_names() -> list[str]:
    """Our names, and those of the activations of Keras that keep their input's shape."""
    others = {"deserialize", "get", "serialize", "glu", "threshold"}
    known = (name for name in dir(keras.activations) if not name.startswith("_"))
    return [*_OWN, *(name for name in known if name not in others)]


def named_activation(activation: str, **kwargs: Any) -> keras.Layer:
    """A new layer for `activation`; `kwargs` are those of any Keras layer."""
    if checks.choice("activation", activation, activation_names()) in _OWN:
        return _OWN[activation](**kwargs)
    return keras.layers.Activation(activation, **kwargs)
