import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic.layers._base import FourierActivation


@keras.saving.register_keras_serializable(package="keras_plastic")
class DeepFourier(FourierActivation):
    """The activation of deep Fourier features, `[sin z, cos z]`. The last axis doubles.

    Wherever one of the two is flat the other is nearly linear, so no unit saturates. Give the
    layer before it half the usual width. Both are computed in float32 under mixed precision.

    Use it as a layer of its own: as `Dense(activation=...)`, Keras would not see the doubling.

    Example:

    >>> np.array(kp.layers.DeepFourier()(np.zeros((1, 2)))).tolist()
    [[0.0, 0.0, 1.0, 1.0]]

    Reference: Lewandowski, Schuurmans and Machado, "Plastic Learning with Deep Fourier Features".
    """

    def call(self, inputs: Tensor) -> Tensor:
        """Return the sines and the cosines of `inputs`."""
        return self._joined(list(self._sin_and_cos(at_least_float32(inputs))))
