import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic.layers._base import UnitActivation


@keras.saving.register_keras_serializable(package="keras_plastic")
class Sine(UnitActivation):
    """The activation `sin z`, computed in float32 under mixed precision.

    Example:

    >>> np.array(kp.layers.Sine()(np.array([[0.0, np.pi / 2]]))).tolist()
    [[0.0, 1.0]]
    """

    def call(self, inputs: Tensor) -> Tensor:
        """Return the sines of `inputs`."""
        return ops.cast(ops.sin(at_least_float32(inputs)), self.compute_dtype)
