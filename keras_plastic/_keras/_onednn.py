"""A fault in oneDNN, the library behind TensorFlow's fast CPU convolutions."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import keras

from keras_plastic._base._types import Tensor
from keras_plastic._keras._internals import all_layers, shadowed

_CONVOLUTIONS = keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D


def onednn_miscomputes(kernel_size: Sequence[int], strides: Sequence[int], channels: int) -> bool:
    """Whether oneDNN may give a convolution a wrong kernel gradient, or crash on it.

    It does so for a strided 1×1 convolution with fewer input channels than a vector register
    holds: 8 with AVX2, 16 with AVX-512. See https://github.com/uxlfoundation/oneDNN/issues/6035
    """
    return max(kernel_size) == 1 and max(strides) > 1 and channels < 16


@contextlib.contextmanager
def avoiding_onednn_fault(model: keras.Model) -> Iterator[None]:
    """For a while, those convolutions subsample first, and then need no stride."""
    with contextlib.ExitStack() as undo:
        for layer in all_layers(model):
            if _is_at_risk(layer):
                subsampled = functools.partial(_subsampled, layer)
                undo.enter_context(shadowed(layer, "convolution_op", subsampled))
        yield


def _is_at_risk(layer: keras.Layer) -> bool:
    return (
        keras.backend.backend() == "tensorflow"
        and isinstance(layer, _CONVOLUTIONS)
        and layer.built
        and type(layer).convolution_op is keras.layers.Conv2D.convolution_op
        and onednn_miscomputes(layer.kernel_size, layer.strides, layer.kernel.shape[-2])
    )


def _subsampled(layer: keras.Layer, x: Tensor, kernel: Tensor) -> Tensor:
    """A window of one pixel is never padded, so this is the layer's own convolution."""
    steps = [slice(None, None, stride) for stride in layer.strides]
    before = [slice(None)] * (1 if layer.data_format == "channels_last" else 2)
    return keras.ops.conv(x[(*before, *steps)], kernel, data_format=layer.data_format)
