"""Batch normalization as one TensorFlow operation.

Keras writes it as a dozen, and without XLA each of them and of their gradients is a pass over the
whole feature map.
"""

from typing import Any

import keras
import tensorflow as tf

from keras_plastic._base._types import Tensor


def suits(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.BatchNormalization
        and (layer.scale and layer.center and layer.axis in (-1, 3))
        and not (layer.synchronized or getattr(layer, "renorm", False))
        and layer.compute_dtype == "float32"
    )


def normalize(layer: Any, inputs: Tensor, training: Any = None, mask: Any = None) -> Tensor:
    """What `layer.call` does."""
    learns = bool(training and layer.trainable)
    count = inputs.shape[:-1].num_elements() or 0
    if mask is not None or len(inputs.shape) != 4 or count < 2 or not learns:
        return type(layer).call(layer, inputs, training=training, mask=mask)
    outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=inputs, scale=layer.gamma, offset=layer.beta, mean=[], variance=[], epsilon=layer.epsilon
    )
    variance *= (count - 1) / count  # Keras keeps the biased one
    for moving, value in (layer.moving_mean, mean), (layer.moving_variance, variance):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return outputs
