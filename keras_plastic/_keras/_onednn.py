"""A fault in oneDNN, the library behind TensorFlow's fast CPU convolutions."""

import os
from collections.abc import Sequence

import keras


def onednn_miscomputes(kernel_size: Sequence[int], strides: Sequence[int], channels: int) -> bool:
    """Whether oneDNN may give a convolution a wrong kernel gradient, or crash on it.

    It does so for a strided 1×1 convolution with fewer input channels than a vector register
    holds: 8 with AVX2, 16 with AVX-512. See https://github.com/uxlfoundation/oneDNN/issues/6035
    """
    return max(kernel_size) == 1 and max(strides) > 1 and channels < 16


def meets_onednn_fault(layers: list[keras.Layer]) -> bool:
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and any(
        isinstance(layer, keras.layers.Conv1D | keras.layers.Conv2D | keras.layers.Conv3D)
        and onednn_miscomputes(layer.kernel_size, layer.strides, layer.kernel.shape[-2])
        for layer in layers
    )
