"""A deep prior as Keras layers, whose weights follow from a seed and calibration statistics."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.embedding import PRIOR_NAME, embeddings
from keras_plastic.layers import DeepFourier, SignedSqrt
from keras_plastic.layers.internal import PooledFilters, grid_pooled, named_activation
from keras_plastic.zoo import _prior_weights
from keras_plastic.zoo._architecture import (
    POOLS,
    ImageShape,
    Layer,
    branches_of,
    refuse_if_too_large,
)

_IMAGES = {"data_format": "channels_last", "dtype": "float32"}
_CONTRAST_FLOOR = 0.1
"""Added to a whitened patch's mean square, so that the noise of a flat one is not blown up."""


class PriorNetwork:
    """Until it has statistics, its whitened filters are plain and its norms do nothing.

    Attributes:
        model: Frozen.
        statistics: "NAME.STATISTIC", for the name of each calibrated Keras layer.
    """

    def __init__(self, layers: Sequence[Layer], input_shape: ImageShape, seed: int) -> None:
        refuse_if_too_large(layers, input_shape)
        self._weighted: dict[str, tuple[Layer, Tensor]] = {}
        """What each Keras layer with weights stands for, and its input; earlier layers first."""
        inputs = keras.Input(input_shape, dtype="float32", name="image")
        maps = [self._branch(branch, inputs) for branch in branches_of(layers)]
        if len(maps) == 1:
            features = _flat(maps[0], "embedding")
        else:
            flat = [_flat(x, f"branch{number}") for number, x in enumerate(maps, 1)]
            features = keras.layers.Concatenate(name="embedding", dtype="float32")(flat)
        self.model = keras.Model(inputs, features, name=PRIOR_NAME)
        self.model.trainable = False
        self.assign(seed, {})

    def _branch(self, layers: dict[int, Layer], x: Tensor) -> Tensor:
        """Mirror images go through it as a second half of the batch."""
        if Layer("mirror") in layers.values():
            x = ops.concatenate([x, ops.flip(x, 2)], 0)
        fused = 0
        for number, layer in layers.items():
            name, following = f"{layer.kind}{number}", layers.get(number + 1, layer)
            if layer.kind == "conv" and not layer.norm and following.kind == "gridpool":
                x, fused = self._convolve(layer, x, name, following.window), number + 1
            elif number != fused:
                x = self._add(layer, x, name)
        return x

    def _add(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        match layer.kind:
            case "conv":
                return _activate(layer, self._convolve(layer, x, name), name)
            case "residual":
                return self._residual(layer, x, name)
            case "norm":
                return self._norm(x, name)
            case "fourier":
                return self._fourier(layer, x, name)
            case "gridpool":
                return grid_pooled(x, layer.window)
            case "sqrt":
                return SignedSqrt(name=name, dtype="float32")(x)
            case "unit":
                return _over_root_mean_square(x, (1, 2, 3), 1e-12)
            case "mirror":
                return ops.add(*ops.split(x, 2, 0)) * 0.5
        pools = dict(zip(POOLS, [keras.layers.MaxPool2D, keras.layers.AvgPool2D], strict=True))
        return pools[layer.kind](layer.window, layer.stride, name=name, **_IMAGES)(x)

    def _residual(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        inner = dataclasses.replace(layer, window=3, padding="same")
        hidden = _activate(layer, self._convolve(inner, x, f"{name}a"), f"{name}a")
        branch = self._convolve(inner, hidden, f"{name}b")
        if x.shape[-1] != layer.filters:
            x = self._convolve(layer, x, f"{name}_shortcut")
        total = keras.layers.Add(name=f"{name}_sum", dtype="float32")([x, branch])
        return _activate(layer, total, name)

    def _convolve(self, layer: Layer, x: Tensor, name: str, cells: int = 0) -> Tensor:
        """With `cells`, it is also activated and pooled to that grid."""
        self._weighted[name] = layer, x
        reach = layer.window, layer.stride, layer.padding
        options: dict[str, Any] = {"kernel_initializer": "zeros", **_IMAGES}
        if layer.contrast:
            size = layer.window**2 * x.shape[-1]
            x = keras.layers.Conv2D(size, *reach, name=f"{name}_whitening", **options)(x)
            x, reach = _over_root_mean_square(x, (3,), _CONTRAST_FLOOR), (1, 1, "valid")
        kind = PooledFilters if cells else keras.layers.Conv2D
        if cells:
            options = {"activation": layer.activation, "threshold": layer.threshold}
            options |= {"cells": cells, "dtype": "float32"}
        x = kind(layer.filters, *reach, use_bias=layer.has_bias, name=name, **options)(x)
        return self._norm(x, f"{name}_norm") if layer.norm else x

    def _norm(self, x: Tensor, name: str) -> Tensor:
        self._weighted[name] = Layer("norm"), x
        return keras.layers.BatchNormalization(-1, 0.9, 1e-5, name=name, dtype="float32")(x)

    def _fourier(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        self._weighted[name] = layer, x
        x = keras.layers.Reshape((1, 1, -1), name=f"{name}_flat", dtype="float32")(x)
        options = {"use_bias": False, "kernel_initializer": "zeros", "dtype": "float32"}
        x = keras.layers.Dense(layer.filters, name=name, **options)(x)
        return DeepFourier(name=f"{name}_waves", dtype="float32")(x)

    def assign(self, seed: int, statistics: Mapping[str, Array]) -> None:
        """Set the weights to those of a seed and of stored statistics."""
        self.seed, self.statistics = seed, dict(statistics)
        for name in self._weighted:
            self._refresh(name)

    def calibrate(self, images: Array) -> None:
        """Measure each statistic, on the outputs of layers that have theirs already."""
        sample = _prior_weights.sample_of(images)
        for name, (layer, x) in self._weighted.items():
            inputs, patch = self._values_of(x, sample), (layer.window, layer.padding == "same")
            if layer.shaping == "patches":
                count = _prior_weights.PATCHES_PER_FILTER * layer.filters
                found = _prior_weights.whitening_and_patches(inputs, *patch, count)
            elif layer.shaping == "whitened":
                found = _prior_weights.whitening(inputs, *patch)
            elif layer.kind == "norm":
                found = _prior_weights.channel_moments(inputs)
            elif layer.kind == "fourier":
                found = _prior_weights.spread(inputs)
            else:
                continue
            self.statistics |= {f"{name}.{key}": value for key, value in found.items()}
            self._refresh(name)

    def _values_of(self, x: Tensor, images: Array) -> Iterator[Array]:
        if x is self.model.input:
            yield images
        else:
            for batch in embeddings(keras.Model(self.model.input, x, name=PRIOR_NAME), images):
                yield batch.reshape(-1, *x.shape[1:])

    def _refresh(self, name: str) -> None:
        (layer, x), random = self._weighted[name], generator(self.seed, "deep prior", name)
        keys = [key for key in self.statistics if key.startswith(f"{name}.")]
        own = {key.partition(".")[2]: self.statistics[key] for key in keys}
        fan_in = layer.window**2 * x.shape[-1]
        if layer.kind == "fourier":
            self._set(name, _prior_weights.projection(layer, math.prod(x.shape[1:]), random, own))
        elif layer.kind != "norm":
            self._set(name, _prior_weights.filters(layer, fan_in, random, own))
        elif own:
            self.model.get_layer(name).moving_mean.assign(own["mean"])
            self.model.get_layer(name).moving_variance.assign(own["variance"])
        if layer.contrast:
            self._set(f"{name}_whitening", _prior_weights.whitener(fan_in, own))

    def _set(self, name: str, values: list[Array]) -> None:
        """A layer without a bias leaves it out."""
        for weight, value in zip(self.model.get_layer(name).weights, values, strict=False):
            weight.assign(value.astype(np.float32).reshape(weight.shape))


def _activate(layer: Layer, x: Tensor, name: str) -> Tensor:
    x = named_activation(layer.activation, name=f"{name}_{layer.activation}", dtype="float32")(x)
    return ops.relu(x - layer.threshold) if layer.threshold else x


def _over_root_mean_square(x: Tensor, axes: tuple[int, ...], floor: float) -> Tensor:
    return x * ops.rsqrt(ops.mean(ops.square(x), axes, keepdims=True) + floor)


def _flat(x: Tensor, name: str) -> Tensor:
    return keras.layers.Flatten(name=name, **_IMAGES)(x)
