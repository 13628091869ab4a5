from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.layers._base import UnitActivation


@keras.saving.register_keras_serializable(package="keras_plastic")
class IntervalDropout(UnitActivation):
    """Activation by interval-wise dropout (AID): a ReLU that is sometimes its mirror image.

    In training, a positive input is kept with the probability `keep`, and a negative one with
    1 - `keep`. The rest become 0. So no unit can die. Otherwise the layer puts out the mean of
    that, which is a leaky ReLU.

    Args:
        keep: 1 gives a ReLU, and 0.5 a linear layer with dropout.
        seed: Of the random numbers.
        **kwargs: Those of any Keras layer.

    Example:

    >>> np.array(kp.layers.IntervalDropout(0.75)(np.array([[-4.0, 4.0]]))).tolist()
    [[-1.0, 3.0]]

    Reference: Park et al., "Activation by Interval-wise Dropout: A Simple Way to Prevent Neural
    Networks from Plasticity Loss".
    """

    def __init__(self, keep: float = 0.9, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.keep = checks.number("keep", keep, maximum=1)
        self.seed = None if seed is None else checks.integer("seed", seed, minimum=0)
        self.seed_generator = keras.random.SeedGenerator(self.seed)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        """Return the activations of `inputs`, which are random if `training`."""
        z = ops.cast(inputs, self.compute_dtype)
        if not training:
            return ops.where(z > 0, z * self.keep, z * (1 - self.keep))
        uniform = keras.random.uniform(ops.shape(z), dtype="float32", seed=self.seed_generator)
        return ops.where(ops.equal(uniform < self.keep, z > 0), z, ops.zeros_like(z))

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {**super().get_config(), "keep": self.keep, "seed": self.seed}
