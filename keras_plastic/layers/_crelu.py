import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.layers._base import UnitActivation


@keras.saving.register_keras_serializable(package="keras_plastic")
class CReLU(UnitActivation):
    """The concatenated ReLU, `[relu(z), relu(-z)]`. The last axis doubles.

    Example:

    >>> np.array(kp.layers.CReLU()(np.array([[1.0, -2.0]]))).tolist()
    [[1.0, 0.0, 0.0, 2.0]]
    """

    _outputs_per_unit = 2

    def call(self, inputs: Tensor) -> Tensor:
        """Return the positive and the negative parts of `inputs`."""
        z = ops.cast(inputs, self.compute_dtype)
        return ops.relu(ops.concatenate([z, -z], axis=-1))
