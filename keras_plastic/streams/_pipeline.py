"""The `tf.data` pipeline. What is in a batch is decided in NumPy, so TensorFlow is optional."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plastic._base._examples import scaled
from keras_plastic._base._types import Array, Tensor

_VALUES_PER_READ = 2**20


def batch_dataset(
    read: Callable[[int, int], tuple[Array, Array]],
    total: int,
    batch_size: int,
    input_shape: tuple[int, ...],
) -> Any:
    """Batches of the examples `read(0, total)`, which are fetched many batches at a time."""
    try:
        import tensorflow as tf
    except ImportError:
        raise ImportError("`dataset()` needs TensorFlow; `batches()` does not.") from None

    stride = batch_size * max(1, _VALUES_PER_READ // (batch_size * math.prod(input_shape)))
    dtype = scaled(read(0, 1)[0]).dtype if total else np.float32

    def fetch(start: int) -> tuple[Array, Array]:
        x, y = read(int(start), min(int(start) + stride, total))
        return scaled(x), y

    def load(start: Tensor) -> tuple[Tensor, Tensor]:
        x, y = tf.numpy_function(fetch, [start], [dtype, tf.int32], stateful=False)
        return tf.ensure_shape(x, (None, *input_shape)), tf.ensure_shape(y, (None,))

    return (
        tf.data.Dataset.range(0, total, stride)
        .map(tf.autograph.experimental.do_not_convert(load))
        .prefetch(2)
        .rebatch(batch_size, drop_remainder=total % batch_size == 0)
        .apply(tf.data.experimental.assert_cardinality(math.ceil(total / batch_size)))
    )
