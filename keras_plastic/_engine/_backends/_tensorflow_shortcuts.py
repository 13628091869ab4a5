"""Faster forms of Adam, batch normalization and convolution, for TensorFlow on a CPU without XLA.

Each `suits_` function says whether the function after it can replace a method of that object.
"""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import adam_moments


def suits_adam(optimizer: Any) -> bool:
    plain = type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)
    return plain and not optimizer.amsgrad


def adam_update(optimizer: Any, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
    """Do what `optimizer.update_step` does, in one operation. Keras's takes ten passes."""
    if variable.dtype != tf.float32:
        type(optimizer).update_step(optimizer, gradient, variable, learning_rate)
        return
    step = tf.cast(optimizer.iterations + 1, "float32")
    m, v = adam_moments(optimizer, variable)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=m.value.handle,
        v=v.value.handle,
        beta1_power=optimizer.beta_1**step,
        beta2_power=optimizer.beta_2**step,
        lr=tf.cast(learning_rate, "float32"),
        beta1=optimizer.beta_1,
        beta2=optimizer.beta_2,
        epsilon=optimizer.epsilon,
        grad=tf.cast(gradient, "float32"),
    )


def suits_batch_norm(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.BatchNormalization
        and (layer.center and layer.axis in (-1, 3))
        and not (layer.synchronized or getattr(layer, "renorm", False))
        and layer.dtype_policy.name in ("float32", "mixed_bfloat16")
    )


_CHANNELS_AT_ONCE = {"float32": 8, "bfloat16": 16}
"""oneDNN's batch norm takes up to ten times as long unless the channels are a multiple of these."""


def batch_norm(layer: Any, inputs: Tensor, training: Any = None, mask: Any = None) -> Tensor:
    """Do what `layer.call` does, in one operation.

    Keras writes it as a dozen, and each of those and of their gradients is a pass over the whole
    feature map.
    """
    count = inputs.shape[:-1].num_elements()  # of each channel's values
    if mask is not None or len(inputs.shape) != 4 or count is None or count < 2:
        return type(layer).call(layer, inputs, training=training, mask=mask)
    channels = inputs.shape[-1]
    spare = -channels % _CHANNELS_AT_ONCE.get(inputs.dtype.name, 1)
    fused = functools.partial(
        tf.raw_ops.FusedBatchNormV3,
        x=_widened(inputs, spare),
        scale=_widened(layer.gamma if layer.scale else tf.ones(channels), spare),
        offset=_widened(layer.beta, spare),
        epsilon=layer.epsilon,
    )
    if not (training and layer.trainable):
        mean, variance = _widened(layer.moving_mean, spare), _widened(layer.moving_variance, spare)
        return _narrowed(fused(mean=mean, variance=variance, is_training=False).y, spare)
    outputs, mean, variance = (_narrowed(part, spare) for part in fused(mean=[], variance=[])[:3])
    variance *= (count - 1) / count  # Keras keeps the biased one
    for moving, value in (layer.moving_mean, mean), (layer.moving_variance, variance):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return outputs


def _widened(values: Tensor, spare: int) -> Tensor:
    """Return `values` with `spare` more channels of zeros. `tf.pad` is several times as slow."""
    if not spare:
        return values
    return tf.concat([values, tf.zeros((*values.shape[:-1], spare), values.dtype)], axis=-1)


def _narrowed(values: Tensor, spare: int) -> Tensor:
    """Undo `_widened`."""
    return tf.split(values, [values.shape[-1] - spare, spare], axis=-1)[0] if spare else values


_FILTERS_PER_PIXEL = 4  # with fewer, copying the patches costs more than it saves


def suits_convolution(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and (layer.groups, tuple(layer.dilation_rate)) == (1, (1, 1))
        and layer.data_format == "channels_last"
        and layer.compute_dtype in ("float32", "bfloat16")
        and math.prod(layer.kernel_size) > 1
    )


def convolve(layer: Any, x: Tensor, kernel: Tensor) -> Tensor:
    """Return what `layer.convolution_op` does, with a faster gradient on small maps.

    There, the kernel's gradient is one matrix product with the patches.
    """
    shape = layer.compute_output_shape(tuple(x.shape))
    if None in shape or not _has_slow_gradient(layer, x.shape[1:3], shape[1:3]):
        return type(layer).convolution_op(layer, x, kernel)
    layout = {"strides": [1, *layer.strides, 1], "padding": layer.padding.upper()}

    @tf.custom_gradient
    def convolution(x: Tensor, kernel: Tensor) -> Any:
        def backward(g: Tensor) -> tuple[Tensor, Tensor]:
            for_x = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=x.shape, filter=kernel, out_backprop=g, **layout
            )
            patches = _patches(layer, x, shape[1:3])
            rows = tf.reshape(g, (-1, layer.filters))
            return for_x, tf.reshape(tf.matmul(patches, rows, transpose_a=True), kernel.shape)

        return tf.nn.conv2d(x, kernel, **layout), backward

    return convolution(x, keras.ops.convert_to_tensor(kernel, x.dtype))


def _has_slow_gradient(layer: Any, inputs: tuple[int, int], outputs: tuple[int, int]) -> bool:
    """Return whether oneDNN is slow at the kernel's gradient, for maps of those sizes.

    On a map that is smaller than the kernel, it takes 100 times as long as the forward pass with
    AVX2. In bfloat16, with many filters on a small map, it takes up to four times as long.
    """
    if any(size < window for size, window in zip(inputs, layer.kernel_size, strict=True)):
        return True
    has_many_filters: bool = layer.filters >= _FILTERS_PER_PIXEL * math.prod(outputs)
    return layer.compute_dtype == "bfloat16" and has_many_filters


def _patches(layer: Any, x: Tensor, outputs: tuple[int, int]) -> Tensor:
    """Return the inputs of each output pixel as a row. A gather is ten times as fast as slices."""
    sides = zip(x.shape[1:3], outputs, layer.strides, layer.kernel_size, strict=True)
    paddings = [max(0, (out - 1) * stride + window - size) for size, out, stride, window in sides]
    x = tf.pad(
        x, [(0, 0), *((padding // 2, padding - padding // 2) for padding in paddings), (0, 0)]
    )
    pixels = np.arange(math.prod(x.shape[:3]), dtype="int32").reshape(x.shape[:3])
    windows = np.lib.stride_tricks.sliding_window_view(pixels, layer.kernel_size, (1, 2))
    windows = windows[:, :: layer.strides[0], :: layer.strides[1]]
    patches = tf.gather(tf.reshape(x, (-1, x.shape[3])), windows.ravel())
    return tf.reshape(patches, (math.prod(windows.shape[:3]), -1))
