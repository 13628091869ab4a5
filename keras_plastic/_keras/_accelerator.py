"""Whether there is a GPU or TPU, and precise arithmetic on it."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import keras


def has_accelerator() -> bool:
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return bool(tf.config.get_visible_devices("GPU"))
    return False


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Float32 products keep all their bits, where a GPU would otherwise keep 10."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    import tensorflow as tf

    usual = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(usual)


@contextlib.contextmanager
def in_float64() -> Iterator[Any]:
    """The backend's own `array`, `eye`, `transpose`, `sum`, `cholesky` and `solve_lower`.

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
