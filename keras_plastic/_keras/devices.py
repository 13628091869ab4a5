"""Working around a device: a GPU's reduced precision, and a fault in oneDNN on CPUs."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers, shadowed

_CONVOLUTIONS = (keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)
_FLOATS_IN_WIDEST_REGISTER = 16


def has_accelerator() -> bool:
    """Return whether the backend has a GPU, or on JAX any device other than the CPU."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return bool(tf.config.get_visible_devices("GPU"))
    return False


class _WithoutTensorFloat32:
    """Turns TensorFlow's one switch off for as long as any thread is inside."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._was_enabled = False

    def __enter__(self) -> None:
        import tensorflow as tf

        with self._lock:
            if not self._inside:
                self._was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
                tf.config.experimental.enable_tensor_float_32_execution(False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        import tensorflow as tf

        with self._lock:
            self._inside -= 1
            if not self._inside:
                tf.config.experimental.enable_tensor_float_32_execution(self._was_enabled)


_without_tensor_float_32 = _WithoutTensorFloat32()


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """Make float32 products keep all their bits in the block, where a GPU would keep only 10."""
    if keras.backend.backend() == "jax":
        import jax

        highest: contextlib.AbstractContextManager[Any] = jax.default_matmul_precision("highest")
        return highest
    return _without_tensor_float_32


@contextlib.contextmanager
def in_float64() -> Iterator[Any]:
    """Yield the backend's own `array`, `eye`, `transpose`, `sum`, `cholesky` and `solve_lower`.

    `keras.ops` rounds float64 to float32 on JAX, and a GPU's float32 products keep only 10 bits.
    `cholesky` gives NaN where it fails. If the device runs out of memory, the block is left.
    """
    if keras.backend.backend() == "jax":
        import jax
        from jax import numpy as jnp

        with jax.enable_x64(True), contextlib.suppress(jax.errors.JaxRuntimeError):
            yield SimpleNamespace(
                array=lambda values: jnp.asarray(values).astype("float64"),
                eye=jnp.eye,
                transpose=jnp.transpose,
                sum=jnp.sum,
                cholesky=lambda lower: jax.lax.linalg.cholesky(lower, symmetrize_input=False),
                solve_lower=lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True),
            )
    else:
        import tensorflow as tf

        with contextlib.suppress(tf.errors.ResourceExhaustedError, tf.errors.InternalError):
            yield SimpleNamespace(
                array=lambda values: tf.cast(tf.constant(values), "float64"),
                eye=lambda size: tf.eye(size, dtype="float64"),
                transpose=tf.transpose,
                sum=tf.reduce_sum,
                cholesky=tf.linalg.cholesky,
                solve_lower=tf.linalg.triangular_solve,
            )


def onednn_miscomputes(kernel_size: Sequence[int], strides: Sequence[int], channels: int) -> bool:
    """Return whether oneDNN may give a convolution a wrong kernel gradient, or crash on it.

    It does so for a strided 1×1 convolution with fewer input channels than a vector register
    holds: 8 with AVX2, 16 with AVX-512. See https://github.com/uxlfoundation/oneDNN/issues/6035
    """
    return max(kernel_size) == 1 and max(strides) > 1 and channels < _FLOATS_IN_WIDEST_REGISTER


@contextlib.contextmanager
def avoiding_onednn_fault(model: keras.Model) -> Iterator[None]:
    """Make the convolutions that oneDNN miscomputes subsample first, and so need no stride."""
    with contextlib.ExitStack() as undo:
        for layer in all_layers(model):
            if _is_at_risk(layer):
                convolve = functools.partial(_subsample_and_convolve, layer)
                undo.enter_context(shadowed(layer, "convolution_op", convolve))
        yield


def _is_at_risk(layer: keras.Layer) -> bool:
    """Return whether the layer runs Keras's own convolution on TensorFlow, in a faulty shape."""
    return (
        keras.backend.backend() == "tensorflow"
        and isinstance(layer, _CONVOLUTIONS)
        and layer.built
        and type(layer).convolution_op is keras.layers.Conv2D.convolution_op
        and onednn_miscomputes(layer.kernel_size, layer.strides, layer.kernel.shape[-2])
    )


def _subsample_and_convolve(layer: keras.Layer, x: Tensor, kernel: Tensor) -> Tensor:
    """Compute the layer's strided 1×1 convolution. A window of one pixel is never padded."""
    everything = slice(None)
    strided = [slice(None, None, stride) for stride in layer.strides]
    if layer.data_format == "channels_last":
        x = x[(everything, *strided)]
    else:
        x = x[(everything, everything, *strided)]
    return keras.ops.conv(x, kernel, data_format=layer.data_format)
