"""The wide layer of a deep prior."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Shape, Tensor

_FILTERS_AT_ONCE = 128


@keras.saving.register_keras_serializable(package="keras_plastic")
class PooledFilters(keras.Layer):
    """A convolution, its activation and `grid_pooled`, for a few filters at a time.

    The feature map of all filters never exists, and the parts fit a processor's cache.

    Args:
        filters, kernel_size, strides, padding, use_bias: Those of the convolution.
        activation: "linear", "relu", "crelu" or "fourier". The last two double the channels.
        threshold: What is taken off a filter's response before the activation.
        cells: The side of the grid that each map is pooled to.

    Attributes:
        values_at_once: How many values such a part has, for one image.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        strides: int,
        padding: str,
        *,
        use_bias: bool,
        activation: str,
        threshold: float,
        cells: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = kernel_size
        self.strides = strides
        self.padding = padding
        self.use_bias = use_bias
        self.activation = activation
        self.threshold = threshold
        self.cells = cells

    def build(self, input_shape: Any) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, "zeros", name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias")
        positions = math.prod(input_shape[1:3]) / self.strides**2
        self.values_at_once = math.ceil(positions * min(self.filters, _FILTERS_AT_ONCE))

    def call(self, inputs: Tensor) -> Tensor:
        parts = []
        for start in range(0, self.filters, _FILTERS_AT_ONCE):
            filters = slice(start, start + _FILTERS_AT_ONCE)
            z = ops.conv(
                inputs,
                self.kernel[..., filters],
                strides=self.strides,
                padding=self.padding,
                data_format="channels_last",
            )
            parts.append(self._pooled(z, bias=self.bias[filters] if self.use_bias else 0.0))
        # As from one activation layer: every filter's first output, and then every second one.
        halves = zip(*parts, strict=True)
        return ops.concatenate([part for half in halves for part in half], axis=-1)

    def spelled_out(self, inputs: Tensor) -> Tensor:
        """Compute the same from a symbolic input, using only Keras's own layers and operations."""
        convolution = keras.layers.Conv2D(
            filters=self.filters,
            kernel_size=self.kernel_size,
            strides=self.strides,
            padding=self.padding,
            data_format="channels_last",
            use_bias=self.use_bias,
            dtype="float32",
        )
        z = convolution(inputs)
        convolution.set_weights(self.get_weights())
        return ops.concatenate(self._pooled(z, bias=0.0), axis=-1)

    def _pooled(self, z: Tensor, bias: Tensor) -> list[Tensor]:
        """Activate the responses `z`, and return a pooled map for each output of the activation."""
        if self.threshold or self.use_bias:
            z = z + (bias - self.threshold)
        if self.activation == "linear":
            return [grid_pooled(z, self.cells)]
        if self.activation == "fourier":
            return [grid_pooled(ops.sin(z), self.cells), grid_pooled(ops.cos(z), self.cells)]
        positive = grid_pooled(ops.relu(z), self.cells)
        if self.activation != "crelu":
            return [positive]
        # This is relu(-response - threshold), since z has had the threshold taken off.
        negative = grid_pooled(ops.relu(-2.0 * self.threshold - z), self.cells)
        return [positive, negative]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = 2 * self.filters if self.activation in ("crelu", "fourier") else self.filters
        return input_shape[0], self.cells, self.cells, channels

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "use_bias": self.use_bias,
            "activation": self.activation,
            "threshold": self.threshold,
            "cells": self.cells,
        }


def grid_pooled(x: Tensor, cells: int) -> Tensor:
    """Pool images to a square grid, by weighted means about the centres of its cells."""
    _, height, width, channels = x.shape
    rows = ops.matmul(_tent_weights(cells, height), ops.reshape(x, (-1, height, width * channels)))
    both = ops.matmul(_tent_weights(cells, width), ops.reshape(rows, (-1, width, channels)))
    return ops.reshape(both, (-1, cells, cells, channels))


def _tent_weights(cells: int, side: int) -> Array:
    """Return the (cells, side) matrix that pools one axis.

    A cell's weights fall linearly to 0 at its neighbours' centres, so a shift changes little.
    """
    distances = (np.arange(side) + 0.5) * cells / side - (np.arange(cells)[:, None] + 0.5)
    weights = np.maximum(0, 1 - abs(distances))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
