"""A deep prior as Keras layers, whose weights follow from a seed and calibration statistics."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.embedding import PRIOR_NAME, embeddings
from keras_plastic.layers import DeepFourier, SignedSqrt
from keras_plastic.layers.internal import PooledFilters, grid_pooled, named_activation
from keras_plastic.zoo._architecture import (
    RESIDUAL_WINDOW,
    ImageShape,
    LayerSpec,
    branches_of,
    refuse_if_too_large,
)
from keras_plastic.zoo._prior_weights import (
    calibration_sample,
    convolution_weights,
    fourier_weights,
    measure_statistics,
    whitening_weights,
)

_IMAGE_OPTIONS = {"data_format": "channels_last", "dtype": "float32"}
"""Given to layers, so that a prior is the same whatever Keras's global settings are."""
_POOLING_LAYERS = {"maxpool": keras.layers.MaxPool2D, "avgpool": keras.layers.AvgPool2D}
_CONTRAST_FLOOR = 0.1
"""Added to a whitened patch's mean square, so that the noise of a flat one is not blown up."""


class _WeightedLayer(NamedTuple):
    """What a Keras layer with weights stands for, and the symbolic tensor that it takes."""

    spec: LayerSpec
    inputs: Tensor


class PriorNetwork:
    """The Keras model of a deep prior, and the seed and statistics that its weights follow from.

    Until it has statistics, its whitened filters are plain and its norms do nothing.

    Attributes:
        model: The frozen model, from images to a flat embedding.
        seed: The seed of the weights.
        statistics: Arrays by "LAYER.STATISTIC", where LAYER is the name of a Keras layer.
    """

    def __init__(self, layers: Sequence[LayerSpec], input_shape: ImageShape, seed: int) -> None:
        refuse_if_too_large(layers, input_shape)
        self._weighted: dict[str, _WeightedLayer] = {}  # by name, earlier layers first
        inputs = keras.Input(input_shape, dtype="float32", name="image")
        maps = [self._add_branch(branch, inputs) for branch in branches_of(layers)]
        if len(maps) == 1:
            features = _flatten(maps[0], "embedding")
        else:
            flat = [_flatten(x, f"branch{number}") for number, x in enumerate(maps, 1)]
            features = keras.layers.Concatenate(name="embedding", dtype="float32")(flat)
        self.model = keras.Model(inputs, features, name=PRIOR_NAME)
        self.model.trainable = False
        self.assign(seed, {})

    def assign(self, seed: int, statistics: Mapping[str, Array]) -> None:
        """Sets the weights to those of a seed and of stored statistics."""
        self.seed = seed
        self.statistics = dict(statistics)
        for name in self._weighted:
            self._update_weights(name)

    def calibrate(self, images: Array) -> None:
        """Measures each layer's statistics, on the outputs of layers that have theirs already."""
        sample = calibration_sample(images)
        for name, (layer, inputs) in self._weighted.items():
            measured = measure_statistics(layer, self._evaluate(inputs, sample))
            if measured:
                for key, value in measured.items():
                    self.statistics[f"{name}.{key}"] = value
                self._update_weights(name)

    def _evaluate(self, x: Tensor, images: Array) -> Iterator[Array]:
        """Yields the values of the symbolic tensor `x` for `images`, in batches."""
        if x is self.model.input:
            yield images
        else:
            for batch in embeddings(keras.Model(self.model.input, x, name=PRIOR_NAME), images):
                yield batch.reshape(-1, *x.shape[1:])

    def _update_weights(self, name: str) -> None:
        """Gives the Keras layer `name` the weights of the present seed and statistics."""
        layer, inputs = self._weighted[name]
        random = generator(self.seed, "deep prior", name)
        prefix = f"{name}."
        statistics = {
            key.removeprefix(prefix): value
            for key, value in self.statistics.items()
            if key.startswith(prefix)
        }
        if layer.kind == "norm":
            if statistics:
                norm = self.model.get_layer(name)
                norm.moving_mean.assign(statistics["mean"])
                norm.moving_variance.assign(statistics["variance"])
        elif layer.kind == "fourier":
            fan_in = math.prod(inputs.shape[1:])
            self._set_weights(name, fourier_weights(layer, fan_in, random, statistics))
        else:
            fan_in = layer.patch_size(inputs.shape[-1])
            self._set_weights(name, convolution_weights(layer, fan_in, random, statistics))
            if layer.contrast:
                self._set_weights(f"{name}_whitening", whitening_weights(fan_in, statistics))

    def _set_weights(self, name: str, values: list[Array]) -> None:
        for weight, value in zip(self.model.get_layer(name).weights, values, strict=True):
            weight.assign(value.astype(np.float32).reshape(weight.shape))

    def _add_branch(self, layers: dict[int, LayerSpec], x: Tensor) -> Tensor:
        """Applies the layers of one branch, which are given by their numbers."""
        if LayerSpec("mirror") in layers.values():
            # The mirror images go along as a second half of the batch, until "mirror" joins them.
            x = ops.concatenate([x, ops.flip(x, axis=2)], axis=0)
        for number, layer in layers.items():
            name = f"{layer.kind}{number}"
            if _fuses_with_next(layers, number):
                x = self._add_pooled_convolution(layer, x, name, cells=layers[number + 1].window)
            elif not _fuses_with_next(layers, number - 1):
                x = self._add_layer(layer, x, name)
        return x

    def _add_layer(self, layer: LayerSpec, x: Tensor, name: str) -> Tensor:
        match layer.kind:
            case "conv":
                return _activate(layer, self._add_convolution(layer, x, name), name)
            case "residual":
                return self._add_residual(layer, x, name)
            case "norm":
                return self._add_norm(x, name)
            case "fourier":
                return self._add_fourier(layer, x, name)
            case "gridpool":
                return grid_pooled(x, layer.window)
            case "sqrt":
                return SignedSqrt(name=name, dtype="float32")(x)
            case "unit":
                return _divide_by_rms(x, axes=(1, 2, 3), floor=1e-12)
            case "mirror":
                originals, mirrored = ops.split(x, 2, axis=0)
                return ops.add(originals, mirrored) * 0.5
            case _:
                pooling = _POOLING_LAYERS[layer.kind]
                return pooling(layer.window, layer.stride, name=name, **_IMAGE_OPTIONS)(x)

    def _add_residual(self, layer: LayerSpec, x: Tensor, name: str) -> Tensor:
        inner = dataclasses.replace(layer, window=RESIDUAL_WINDOW, padding="same")
        hidden = _activate(layer, self._add_convolution(inner, x, f"{name}a"), f"{name}a")
        residual = self._add_convolution(inner, hidden, f"{name}b")
        if x.shape[-1] != layer.filters:
            x = self._add_convolution(layer, x, f"{name}_shortcut")  # a block's own window is 1
        total = keras.layers.Add(name=f"{name}_sum", dtype="float32")([x, residual])
        return _activate(layer, total, name)

    def _add_convolution(self, layer: LayerSpec, x: Tensor, name: str) -> Tensor:
        """Applies a convolution and its norm, up to the activation."""
        self._weighted[name] = _WeightedLayer(layer, x)
        if layer.contrast:
            layer, x = _normalize_contrast(layer, x, name)
        x = _conv2d(layer, filters=layer.filters, use_bias=layer.has_bias, name=name)(x)
        return self._add_norm(x, f"{name}_norm") if layer.norm else x

    def _add_pooled_convolution(self, layer: LayerSpec, x: Tensor, name: str, cells: int) -> Tensor:
        """Applies a convolution, its activation and a grid of `cells` a side, as one layer."""
        self._weighted[name] = _WeightedLayer(layer, x)
        if layer.contrast:
            layer, x = _normalize_contrast(layer, x, name)
        return PooledFilters(
            filters=layer.filters,
            kernel_size=layer.window,
            strides=layer.stride,
            padding=layer.padding,
            use_bias=layer.has_bias,
            activation=layer.activation,
            threshold=layer.threshold,
            cells=cells,
            name=name,
            dtype="float32",
        )(x)

    def _add_norm(self, x: Tensor, name: str) -> Tensor:
        self._weighted[name] = _WeightedLayer(LayerSpec("norm"), x)
        return keras.layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5, name=name, dtype="float32"
        )(x)

    def _add_fourier(self, layer: LayerSpec, x: Tensor, name: str) -> Tensor:
        self._weighted[name] = _WeightedLayer(layer, x)
        x = keras.layers.Reshape((1, 1, -1), name=f"{name}_flat", dtype="float32")(x)
        x = keras.layers.Dense(
            layer.filters, use_bias=False, kernel_initializer="zeros", name=name, dtype="float32"
        )(x)
        return DeepFourier(name=f"{name}_waves", dtype="float32")(x)


def _fuses_with_next(layers: dict[int, LayerSpec], number: int) -> bool:
    """Returns whether layer `number` is a convolution that is one layer with the grid after it.

    Its full feature map is then never written out.
    """
    if number not in layers or number + 1 not in layers:
        return False
    layer = layers[number]
    following = layers[number + 1]
    return layer.kind == "conv" and not layer.norm and following.kind == "gridpool"


def _conv2d(layer: LayerSpec, *, filters: int, use_bias: bool, name: str) -> keras.Layer:
    """Returns a convolution with the window of `layer`. Its weights are set later."""
    return keras.layers.Conv2D(
        filters,
        kernel_size=layer.window,
        strides=layer.stride,
        padding=layer.padding,
        use_bias=use_bias,
        kernel_initializer="zeros",
        name=name,
        **_IMAGE_OPTIONS,
    )


def _normalize_contrast(layer: LayerSpec, x: Tensor, name: str) -> tuple[LayerSpec, Tensor]:
    """Whitens each patch of `x`, and divides it by its root mean square.

    Returns:
        The 1×1 convolution that is left of `layer`, and its input: a map with a patch per pixel.
    """
    size = layer.patch_size(x.shape[-1])
    patches = _conv2d(layer, filters=size, use_bias=True, name=f"{name}_whitening")(x)
    pointwise = dataclasses.replace(layer, window=1, stride=1, padding="valid")
    return pointwise, _divide_by_rms(patches, axes=(3,), floor=_CONTRAST_FLOOR)


def _activate(layer: LayerSpec, x: Tensor, name: str) -> Tensor:
    x = named_activation(layer.activation, name=f"{name}_{layer.activation}", dtype="float32")(x)
    return ops.relu(x - layer.threshold) if layer.threshold else x


def _divide_by_rms(x: Tensor, *, axes: tuple[int, ...], floor: float) -> Tensor:
    return x * ops.rsqrt(ops.mean(ops.square(x), axes, keepdims=True) + floor)


def _flatten(x: Tensor, name: str) -> Tensor:
    return keras.layers.Flatten(name=name, **_IMAGE_OPTIONS)(x)
