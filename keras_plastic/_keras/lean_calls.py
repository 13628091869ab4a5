"""Three of Keras's layers in fewer or faster operations, for a graph of TensorFlow on a CPU.

A short text's products take 2 ms, so the hundreds of small operations around them count.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers, shadowed


@contextlib.contextmanager
def with_lean_calls(model: keras.Model) -> Iterator[None]:
    """Replace the `call` of those layers for the block. They compute the same."""
    with contextlib.ExitStack() as undo:
        for layer in all_layers(model):
            call = _lean_call_for(layer)
            if call:
                undo.enter_context(shadowed(layer, "call", functools.partial(call, layer)))
        yield


def _lean_call_for(layer: keras.Layer) -> Callable[..., Tensor] | None:
    if layer.dtype_policy.name != "float32":  # it is quantized, or of mixed precision
        return None
    if type(layer) is keras.layers.Dense:
        return _dense
    if type(layer) is keras.layers.Embedding:
        return _embedding
    if type(layer) is keras.layers.Activation and layer.activation is keras.activations.gelu:
        return _gelu
    return None


def _dense(layer: keras.layers.Dense, inputs: Tensor, **_: Any) -> Tensor:
    """Keras's `tensordot` works out its shapes anew at each call, in eight operations."""
    import tensorflow as tf

    axes = "abcdefgh"[: len(inputs.shape) - 1]  # with "...", einsum takes twice as long
    x = tf.einsum(f"{axes}i,io->{axes}o", inputs, tf.convert_to_tensor(layer.kernel))
    return layer.activation(x if layer.bias is None else x + layer.bias)


def _embedding(layer: keras.layers.Embedding, inputs: Tensor) -> Tensor:
    """Keras's also allows for negative ids, which no tokenizer gives."""
    import tensorflow as tf

    return tf.gather(tf.convert_to_tensor(layer.embeddings), inputs)


def _gelu(layer: keras.layers.Activation, inputs: Tensor) -> Tensor:
    """TensorFlow's own takes `erfc`, which is several times slower than `erf`."""
    import tensorflow as tf

    return (tf.math.erf(inputs * math.sqrt(0.5)) + 1.0) * 0.5 * inputs
