"""Layers that keep a network trainable."""

from keras_plastic.layers._alpha_linear import AlphaLinear
from keras_plastic.layers._balanced_fourier import BalancedFourier
from keras_plastic.layers._crelu import CReLU
from keras_plastic.layers._deep_fourier import DeepFourier
from keras_plastic.layers._interval_dropout import IntervalDropout
from keras_plastic.layers._linearized_layer_normalization import LinearizedLayerNormalization
from keras_plastic.layers._running_fourier import RunningFourier
from keras_plastic.layers._signed_sqrt import SignedSqrt
from keras_plastic.layers._sine import Sine
from keras_plastic.layers._stable_fourier import StableFourier

__all__ = [
    "AlphaLinear",
    "BalancedFourier",
    "CReLU",
    "DeepFourier",
    "IntervalDropout",
    "LinearizedLayerNormalization",
    "RunningFourier",
    "SignedSqrt",
    "Sine",
    "StableFourier",
]
