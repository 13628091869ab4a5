from typing import Any

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._keras.models import at_least_float32


@keras.saving.register_keras_serializable(package="keras_plastic")
class LinearizedLayerNormalization(keras.layers.LayerNormalization):
    """Layer normalization with no gradient through the standard deviation.

    `γ (x - mean x) / stop_gradient(sqrt(var x + ε)) + β`. The outputs are those of
    `keras.layers.LayerNormalization`; to the backward pass the layer is linear.

    Args:
        *args, **kwargs: Those of `keras.layers.LayerNormalization`, except for `rms_scaling`.

    Example:

    >>> layer = kp.layers.LinearizedLayerNormalization(epsilon=1e-12)
    >>> np.array(layer(np.array([[1.0, 5.0]]))).round(3).tolist()
    [[-1.0, 1.0]]

    Reference: appendix D.8.2 of "Plastic Learning with Deep Fourier Features".
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("rms_scaling"):
            raise ValueError("This layer always centres its input. Received: rms_scaling=True")
        super().__init__(*args, **kwargs)

    def call(self, inputs: Tensor) -> Tensor:
        """Normalize `inputs`."""
        x = at_least_float32(inputs)
        signed_axes = [self.axis] if isinstance(self.axis, int) else self.axis
        axes = [axis % len(x.shape) for axis in signed_axes]
        centred = x - ops.mean(x, axis=axes, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=axes, keepdims=True)
        outputs = centred * ops.stop_gradient(ops.rsqrt(variance + self.epsilon))
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        if self.scale:
            outputs *= ops.reshape(ops.cast(self.gamma, x.dtype), shape)
        if self.center:
            outputs += ops.reshape(ops.cast(self.beta, x.dtype), shape)
        return ops.cast(outputs, self.compute_dtype)
