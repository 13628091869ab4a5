"""A deep prior as Keras layers, whose weights follow from a seed and calibration statistics."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np

from keras_plastic._base._random import generator
from keras_plastic._base._types import Array, Tensor
from keras_plastic._keras._embedding import embeddings
from keras_plastic.layers import SignedSqrt
from keras_plastic.layers._lookup import named_activation
from keras_plastic.zoo import _calibration
from keras_plastic.zoo._architecture import POOLS, ImageShape, Layer, refuse_if_too_large

_IMAGES = {"data_format": "channels_last", "dtype": "float32"}


class PriorNetwork:
    """Until it has statistics, its whitened filters are plain and its norms do nothing.

    Attributes:
        model: Frozen.
        statistics: For the name of each calibrated Keras layer, "NAME.mean", and "NAME.whitening"
            or "NAME.variance".
    """

    def __init__(self, layers: Sequence[Layer], input_shape: ImageShape, seed: int) -> None:
        refuse_if_too_large(layers, input_shape)
        self._convolutions: dict[str, Layer] = {}
        self._calibrated: list[str] = []
        x = inputs = keras.Input(input_shape, dtype="float32", name="image")
        for number, layer in enumerate(layers, 1):
            x = self._add(layer, x, f"{layer.kind}{number}")
        features = keras.layers.Flatten(name="embedding", **_IMAGES)(x)
        self.model = keras.Model(inputs, features, name="deep_prior")
        self.model.trainable = False
        self.assign(seed, {})

    def _add(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        if layer.kind in POOLS:
            pool = keras.layers.MaxPool2D if layer.kind == "maxpool" else keras.layers.AvgPool2D
            return pool(layer.window, layer.stride, name=name, **_IMAGES)(x)
        if layer.kind == "sqrt":
            return SignedSqrt(name=name, dtype="float32")(x)
        if layer.kind == "norm":
            return self._norm(x, name)
        if layer.kind == "conv":
            return _activate(layer, self._convolve(layer, x, name), name)
        inner = dataclasses.replace(layer, window=3, padding="same")
        hidden = _activate(layer, self._convolve(inner, x, f"{name}a"), f"{name}a")
        branch = self._convolve(inner, hidden, f"{name}b")
        if x.shape[-1] != layer.filters:
            x = self._convolve(layer, x, f"{name}_shortcut")
        total = keras.layers.Add(name=f"{name}_sum", dtype="float32")([x, branch])
        return _activate(layer, total, name)

    def _convolve(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        self._convolutions[name] = layer
        self._calibrated += [name] * (layer.shaping == "whitened")
        x = keras.layers.Conv2D(
            *(layer.filters, layer.window, layer.stride, layer.padding),
            use_bias=layer.has_bias,
            kernel_initializer="zeros",
            name=name,
            **_IMAGES,
        )(x)
        return self._norm(x, f"{name}_norm") if layer.norm else x

    def _norm(self, x: Tensor, name: str) -> Tensor:
        self._calibrated.append(name)
        norm = keras.layers.BatchNormalization(-1, 0.9, 1e-5, name=name, dtype="float32")
        return norm(x)

    def assign(self, seed: int, statistics: Mapping[str, Array]) -> None:
        """Set the weights to those of a seed and of stored statistics."""
        self.seed, self.statistics = seed, dict(statistics)
        for name in {*self._convolutions, *self._calibrated}:
            self._refresh(name)

    def calibrate(self, images: Array) -> None:
        """Measure each statistic, on the outputs of layers that have theirs already."""
        sample = _calibration.sample_of(images)
        for name in self._calibrated:
            inputs = self._inputs_of(name, sample)
            if layer := self._convolutions.get(name):
                found = _calibration.whitening(inputs, layer.window, layer.padding == "same")
            else:
                found = _calibration.channel_moments(inputs)
            self.statistics |= {f"{name}.{key}": value for key, value in found.items()}
            self._refresh(name)

    def _inputs_of(self, name: str, images: Array) -> Iterator[Array]:
        tensor = self.model.get_layer(name).input
        if tensor is self.model.input:
            return iter([images])
        batches = embeddings(keras.Model(self.model.input, tensor), images)
        return (batch.reshape(-1, *tensor.shape[1:]) for batch in batches)

    def _refresh(self, name: str) -> None:
        target, mean = self.model.get_layer(name), self.statistics.get(f"{name}.mean")
        if not (layer := self._convolutions.get(name)):
            if mean is not None:
                target.moving_mean.assign(mean)
                target.moving_variance.assign(self.statistics[f"{name}.variance"])
            return
        random, fan_in = (
            generator(self.seed, "deep prior", name),
            math.prod(target.kernel.shape[:3]),
        )
        filters = random.normal(0, math.sqrt(2 / fan_in), (fan_in, layer.filters))
        bias = random.normal(0, layer.bias, layer.filters)
        if layer.shaping == "centred":
            filters -= filters.mean(axis=0)
        elif mean is not None:
            filters = self.statistics[f"{name}.whitening"] @ filters
            bias -= mean @ filters
        weights = [filters.reshape(target.kernel.shape), bias][: 1 + layer.has_bias]
        target.set_weights([weight.astype(np.float32) for weight in weights])


def _activate(layer: Layer, x: Tensor, name: str) -> Tensor:
    return named_activation(layer.activation, name=f"{name}_{layer.activation}", dtype="float32")(x)
