import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic.layers._base import UnitActivation

_EPSILON = 1e-6


@keras.saving.register_keras_serializable(package="keras_plastic")
class SignedSqrt(UnitActivation):
    """The signed square root, with a finite slope at zero: `z / sqrt(|z| + 1e-6)`.

    After average pooling it evens out features whose spread grows with their mean.

    Example:

    >>> np.array(kp.layers.SignedSqrt()(np.array([[-4.0, 0.0, 9.0]]))).round(3).tolist()
    [[-2.0, 0.0, 3.0]]
    """

    def call(self, inputs: Tensor) -> Tensor:
        """Return the signed square roots of `inputs`."""
        z = at_least_float32(inputs)
        return ops.cast(z * ops.rsqrt(ops.abs(z) + _EPSILON), self.compute_dtype)
