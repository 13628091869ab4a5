"""The weights that follow from a layer, its random stream and its statistics, if it has any."""

import math
from collections.abc import Mapping

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.zoo._architecture import Layer

PATCHES_PER_FILTER = 4
"""So many are kept, for a seed to draw from."""
_FREQUENCY = 0.7
"""The spread of a Fourier feature's phase over the calibration images."""


def filters(
    layer: Layer, fan_in: int, random: np.random.RandomState, statistics: Mapping[str, Array]
) -> list[Array]:
    """A kernel, with one filter per column, and the bias."""
    kernel = random.normal(0, math.sqrt(2 / fan_in), (fan_in, layer.filters))
    bias = random.normal(0, layer.bias, layer.filters)
    if layer.shaping == "centred":
        kernel -= kernel.mean(axis=0)
    if "patches" in statistics:  # where there are too few, the other filters stay Gaussian
        drawn = random.permutation(statistics["patches"])[: layer.filters].astype(np.float64)
        kernel[:, : len(drawn)] = statistics["whitening"] @ (drawn - statistics["mean"]).T
        kernel /= np.linalg.norm(kernel, axis=0)
    if statistics and not layer.contrast:
        kernel = statistics["whitening"] @ kernel
        bias -= statistics["mean"] @ kernel
    return [kernel, bias]


def whitener(fan_in: int, statistics: Mapping[str, Array]) -> list[Array]:
    """Of the convolution that puts out each patch, whitened."""
    kernel = statistics.get("whitening", np.eye(fan_in)).astype(np.float64)
    return [kernel, -statistics.get("mean", np.zeros(fan_in)) @ kernel]


def projection(
    layer: Layer, fan_in: int, random: np.random.RandomState, statistics: Mapping[str, Array]
) -> list[Array]:
    """Of random Fourier features."""
    spread = float(statistics["spread"][0]) if statistics else 0.0
    return [random.normal(0, _FREQUENCY / (spread or 1), (fan_in, layer.filters))]
