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

    Attributes:
        values_at_once: In such a part, for one image.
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
        self.filters, self.kernel_size, self.use_bias = filters, kernel_size, use_bias
        self.strides, self.padding = strides, padding
        self.activation, self.threshold, self.cells = activation, threshold, cells

    def build(self, input_shape: Any) -> None:
        shape = self.kernel_size, self.kernel_size, input_shape[-1], self.filters
        self.kernel = self.add_weight(shape, "zeros", name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias")
        places = math.prod(input_shape[1:3]) / self.strides**2
        self.values_at_once = math.ceil(places * min(self.filters, _FILTERS_AT_ONCE))

    def call(self, inputs: Tensor) -> Tensor:
        parts = []
        for start in range(0, self.filters, _FILTERS_AT_ONCE):
            some = slice(start, start + _FILTERS_AT_ONCE)
            z = ops.conv(
                inputs, self.kernel[..., some], self.strides, self.padding, "channels_last"
            )
            parts.append(self._pooled(z, self.bias[some] if self.use_bias else 0.0))
        return ops.concatenate([part for half in zip(*parts, strict=True) for part in half], -1)

    def spelled_out(self, inputs: Tensor) -> Tensor:
        """The same of a symbolic input, in Keras's own layers and operations."""
        convolution = keras.layers.Conv2D(
            *(self.filters, self.kernel_size, self.strides, self.padding, "channels_last"),
            use_bias=self.use_bias,
            dtype="float32",
        )
        z = convolution(inputs)
        convolution.set_weights(self.get_weights())
        return ops.concatenate(self._pooled(z, 0.0), -1)

    def _pooled(self, z: Tensor, bias: Tensor) -> list[Tensor]:
        """The pooled map of each of the activation's outputs."""
        if self.threshold or self.use_bias:
            z = z + (bias - self.threshold)
        if self.activation == "fourier":
            return [grid_pooled(wave(z), self.cells) for wave in (ops.sin, ops.cos)]
        halves = [grid_pooled(z if self.activation == "linear" else ops.relu(z), self.cells)]
        if self.activation == "crelu":
            halves.append(grid_pooled(ops.relu(-2.0 * self.threshold - z), self.cells))
        return halves

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = self.filters * (1 + (self.activation in ("crelu", "fourier")))
        return input_shape[0], self.cells, self.cells, channels

    def get_config(self) -> dict[str, Any]:
        own = ["filters", "kernel_size", "strides", "padding", "use_bias"]
        own += ["activation", "threshold", "cells"]
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}


def grid_pooled(x: Tensor, cells: int) -> Tensor:
    """Weighted means about the centres of a square grid, over the rows and then the columns."""
    _, height, width, channels = x.shape
    rows = ops.matmul(_tents(cells, height), ops.reshape(x, (-1, height, width * channels)))
    both = ops.matmul(_tents(cells, width), ops.reshape(rows, (-1, width, channels)))
    return ops.reshape(both, (-1, cells, cells, channels))


def _tents(cells: int, side: int) -> Array:
    """A cell's weights fall linearly to 0 at its neighbours' centres, so a shift changes little."""
    distances = (np.arange(side) + 0.5) * cells / side - (np.arange(cells)[:, None] + 0.5)
    weights = np.maximum(0, 1 - abs(distances))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
