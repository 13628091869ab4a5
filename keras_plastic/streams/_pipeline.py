"""The `tf.data` pipelines. What is in a batch is decided in NumPy, so TensorFlow is optional."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_plastic._examples import scaled
from keras_plastic._types import Array, Tensor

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


@contextlib.contextmanager
def prefetched(
    blocks: Iterable[tuple[Array, Array]], dtype: np.dtype[np.generic]
) -> Iterator[Iterator[tuple[Tensor, Tensor]]]:
    """An iterator over blocks of (inputs of `dtype`, labels) that works ahead of the training.

    On TensorFlow it is one `tf.data` pipeline. JAX returns from a call before it has finished, so
    there the blocks are simply made while the last ones are being trained on.
    """
    if keras.backend.backend() != "tensorflow":
        yield iter(blocks)
        return
    import tensorflow as tf

    closed = threading.Event()
    failures: list[Exception] = []

    def produce() -> Iterator[tuple[Array, Array]]:
        try:
            for block in blocks:
                if closed.is_set():
                    return
                yield block
        except Exception as error:  # tf.data would bury it in an error of its own
            failures.append(error)

    def consume() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            try:
                yield next(iterator)
            except StopIteration:
                if failures:
                    raise failures[0] from None
                return

    signature = tf.TensorSpec(None, dtype), tf.TensorSpec(None, tf.int32)
    dataset = tf.data.Dataset.from_generator(produce, output_signature=signature).prefetch(2)
    # There is nothing to tune, and closing the iterator would wait for the tuner's thread to wake.
    options = tf.data.Options()
    options.autotune.enabled = False
    iterator = iter(dataset.with_options(options))
    try:
        yield consume()
    finally:
        closed.set()
        for _ in iterator:  # lets the pipeline's thread leave Python before it is destroyed
            pass
