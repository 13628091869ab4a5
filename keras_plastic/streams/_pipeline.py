"""The `tf.data` pipeline. What is in a batch is decided in NumPy, so TensorFlow is optional."""

import math
from collections.abc import Callable
from typing import Any

from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.hardware import take_memory_on_demand
from keras_plastic._base.types import Array, Tensor

_VALUES_PER_READ = 2**20
"""About so many input values are fetched from NumPy at once."""


def batch_dataset(
    read: Callable[[int, int], tuple[Array, Array]],
    *,
    total: int,
    batch_size: int,
    sample: tuple[Array, Array],
) -> Any:
    """Returns a `tf.data.Dataset` of scaled batches, which are fetched many at a time.

    Args:
        read: A function from (start, stop) to (x, y) of those examples.
        total: The number of examples.
        batch_size: Examples in a batch. The last may have fewer.
        sample: (x, y) of one example, for the shapes and types.
    """
    take_memory_on_demand("tensorflow")  # another backend may do the training
    try:
        import tensorflow as tf
    except ImportError:
        raise ImportError("`dataset()` needs TensorFlow; `batches()` does not.") from None

    sample_x, sample_y = sample
    structure = (scaled(sample_x), sample_y)
    parts = tf.nest.flatten(structure)
    values_per_batch = batch_size * sum(part.size for part in tf.nest.flatten(structure[0]))
    examples_per_read = batch_size * max(1, _VALUES_PER_READ // values_per_batch)

    def fetch(start: int) -> Any:
        x, y = read(int(start), min(int(start) + examples_per_read, total))
        return tf.nest.flatten((scaled(x), y))

    def load(start: Tensor) -> Any:
        loaded = tf.numpy_function(fetch, [start], [part.dtype for part in parts], stateful=False)
        shaped = [
            tf.ensure_shape(tensor, (None, *part.shape[1:]))
            for tensor, part in zip(loaded, parts, strict=True)
        ]
        return tf.nest.pack_sequence_as(structure, shaped)

    return (
        tf.data.Dataset.range(0, total, examples_per_read)
        .map(tf.autograph.experimental.do_not_convert(load))
        .prefetch(2)
        # If there is no remainder, dropping it only makes the batch size part of the shape.
        .rebatch(batch_size, drop_remainder=total % batch_size == 0)
        .apply(tf.data.experimental.assert_cardinality(math.ceil(total / batch_size)))
    )
