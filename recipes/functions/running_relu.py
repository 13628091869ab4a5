"""The leaderboard's control for running Fourier features: their normalization, before a ReLU."""

from typing import Any

import keras

import keras_plastic as kp

FREQUENCY = 1e-3  # so low that the sine is its argument


@keras.saving.register_keras_serializable(package="recipes")
class RunningReLU(keras.Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.features = kp.layers.RunningFourier(FREQUENCY, dtype=self.dtype_policy)

    def build(self, input_shape: Any) -> None:
        self.features.build(input_shape)

    def call(self, z: Any, training: bool | None = None) -> Any:
        sines = self.features(z, training=training)[..., : z.shape[-1]]
        return keras.ops.relu(sines / FREQUENCY)
