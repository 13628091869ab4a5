"""Batch normalization as one TensorFlow operation.

Keras writes it as a dozen, and without XLA each of them and of their gradients is a pass over the
whole feature map.
"""

import functools
from typing import Any

import keras
import tensorflow as tf

from keras_plastic._base.types import Tensor


def suits(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.BatchNormalization
        and (layer.scale and layer.center and layer.axis in (-1, 3))
        and not (layer.synchronized or getattr(layer, "renorm", False))
        and layer.dtype_policy.name in ("float32", "mixed_bfloat16")
    )


def normalize(layer: Any, inputs: Tensor, training: Any = None, mask: Any = None) -> Tensor:
    """What `layer.call` does."""
    count = inputs.shape[:-1].num_elements() or 0
    if mask is not None or len(inputs.shape) != 4 or count < 2:
        return type(layer).call(layer, inputs, training=training, mask=mask)
    fused = functools.partial(
        tf.raw_ops.FusedBatchNormV3,
        x=inputs,
        scale=layer.gamma,
        offset=layer.beta,
        epsilon=layer.epsilon,
    )
    if not (training and layer.trainable):
        return fused(mean=layer.moving_mean, variance=layer.moving_variance, is_training=False).y
    outputs, mean, variance, *_ = fused(mean=[], variance=[])
    variance *= (count - 1) / count  # Keras keeps the biased one
    for moving, value in (layer.moving_mean, mean), (layer.moving_variance, variance):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return outputs
