"""The `tf.data` pipeline. What is in a batch is decided in NumPy, so TensorFlow is optional."""

import math
from collections.abc import Callable
from typing import Any

from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.hardware import take_memory_on_demand
from keras_plastic._base.types import Array, Tensor

_VALUES_PER_READ = 2**20


def batch_dataset(
    read: Callable[[int, int], tuple[Array, Array]],
    total: int,
    batch_size: int,
    one: tuple[Array, Array],
) -> Any:
    """Batches of the examples `read(0, total)`, which are fetched many batches at a time.

    `one` is an example of their shapes and types.
    """
    take_memory_on_demand("tensorflow")  # another backend may do the training
    try:
        import tensorflow as tf
    except ImportError:
        raise ImportError("`dataset()` needs TensorFlow; `batches()` does not.") from None

    like = scaled(one[0]), one[1]
    parts = tf.nest.flatten(like)
    stride = batch_size * max(1, _VALUES_PER_READ // (batch_size * sum(p.size for p in parts[:-1])))

    def fetch(start: int) -> Any:
        x, y = read(int(start), min(int(start) + stride, total))
        return tf.nest.flatten((scaled(x), y))

    def load(start: Tensor) -> Any:
        loaded = tf.numpy_function(fetch, [start], [p.dtype for p in parts], stateful=False)
        shaped = [
            tf.ensure_shape(tensor, (None, *part.shape[1:]))
            for tensor, part in zip(loaded, parts, strict=True)
        ]
        return tf.nest.pack_sequence_as(like, shaped)

    return (
        tf.data.Dataset.range(0, total, stride)
        .map(tf.autograph.experimental.do_not_convert(load))
        .prefetch(2)
        .rebatch(batch_size, drop_remainder=total % batch_size == 0)
        .apply(tf.data.experimental.assert_cardinality(math.ceil(total / batch_size)))
    )
