"""A bfloat16 convolution with a faster gradient for TensorFlow on a CPU.

With many filters on a small map, oneDNN takes up to four times as long for the kernel's gradient
as for the forward pass. There it is one matrix product with the patches.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_plastic._base.types import Tensor

_FILTERS_PER_PIXEL = 4  # with fewer, copying the patches costs more than it saves


def suits(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and (layer.groups, tuple(layer.dilation_rate)) == (1, (1, 1))
        and (layer.data_format, layer.compute_dtype) == ("channels_last", "bfloat16")
        and math.prod(layer.kernel_size) > 1
    )


def convolve(layer: Any, x: Tensor, kernel: Tensor) -> Tensor:
    """What `layer.convolution_op` returns."""
    shape = layer.compute_output_shape(tuple(x.shape))
    if None in shape or layer.filters < _FILTERS_PER_PIXEL * math.prod(shape[1:3]):
        return type(layer).convolution_op(layer, x, kernel)
    layout = {"strides": [1, *layer.strides, 1], "padding": layer.padding.upper()}

    @tf.custom_gradient
    def convolution(x: Tensor, kernel: Tensor) -> Any:
        def backward(g: Tensor) -> tuple[Tensor, Tensor]:
            for_x = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=x.shape, filter=kernel, out_backprop=g, **layout
            )
            patches, rows = _patches(layer, x, shape[1:3]), tf.reshape(g, (-1, layer.filters))
            return for_x, tf.reshape(tf.matmul(patches, rows, transpose_a=True), kernel.shape)

        return tf.nn.conv2d(x, kernel, **layout), backward

    return convolution(x, keras.ops.convert_to_tensor(kernel, x.dtype))


def _patches(layer: Any, x: Tensor, outputs: tuple[int, int]) -> Tensor:
    """A row for each output pixel. Gathering them is ten times as fast as strided slices."""
    sides = zip(x.shape[1:3], outputs, layer.strides, layer.kernel_size, strict=True)
    lacks = [max(0, (out - 1) * stride + window - size) for size, out, stride, window in sides]
    x = tf.pad(x, [(0, 0), *((lack // 2, lack - lack // 2) for lack in lacks), (0, 0)])
    pixels = np.arange(math.prod(x.shape[:3]), dtype="int32").reshape(x.shape[:3])
    windows = np.lib.stride_tricks.sliding_window_view(pixels, layer.kernel_size, (1, 2))
    windows = windows[:, :: layer.strides[0], :: layer.strides[1]]
    patches = tf.gather(tf.reshape(x, (-1, x.shape[3])), windows.ravel())
    return tf.reshape(patches, (math.prod(windows.shape[:3]), -1))
