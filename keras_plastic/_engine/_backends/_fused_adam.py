"""Adam's update as one TensorFlow operation. Without XLA, Keras's is ten passes over a weight."""

from typing import Any

import keras
import tensorflow as tf

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import adam_moments


def suits(optimizer: Any) -> bool:
    plain = type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)
    return plain and not optimizer.amsgrad


def update(optimizer: Any, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
    """What `optimizer.update_step` does."""
    if variable.dtype != tf.float32:
        type(optimizer).update_step(optimizer, gradient, variable, learning_rate)
        return
    step, (m, v) = tf.cast(optimizer.iterations + 1, "float32"), adam_moments(optimizer, variable)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=m.value.handle,
        v=v.value.handle,
        beta1_power=optimizer.beta_1**step,
        beta2_power=optimizer.beta_2**step,
        lr=tf.cast(learning_rate, "float32"),
        beta1=optimizer.beta_1,
        beta2=optimizer.beta_2,
        epsilon=optimizer.epsilon,
        grad=tf.cast(gradient, "float32"),
    )
