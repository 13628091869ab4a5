import math
from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic.layers._base import CappedFourierActivation

_SPREAD = 0.6  # about that of a ReLU's outputs


@keras.saving.register_keras_serializable(package="keras_plastic")
class BalancedFourier(CappedFourierActivation):
    """Stable Fourier features for after `BatchNormalization(scale=False)`. The last axis doubles.

    `[a sin ωz, b (cos ωz - exp(-ω² / 2))]`. For standard normal z, both have a mean of 0, and a and
    b give both a standard deviation of 0.6. Unscaled, the cosine would be a third of the sine, and
    the layer nearly linear. It has no weights, and computes in float32 under mixed precision.

    A batch norm without a scale holds each channel's frequency at ω, so the layer needs no
    normalization of its own. For long runs, also give the convolution
    `kernel_constraint=BalancedFourier.constraint(rank)`. The zoo's ResNets do all that for
    `activation="running_fourier"` and `"stable_fourier"`.

    Args:
        frequency: ω. A higher one memorizes faster and generalizes worse.
        **kwargs: Those of any Keras layer.

    Example:

    >>> z = np.random.default_rng(0).normal(size=(100_000, 1))
    >>> np.std(np.array(kp.layers.BalancedFourier()(z), float), axis=0).round(1).tolist()
    [0.6, 0.6]
    """

    def __init__(self, frequency: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.frequency = checks.number("frequency", frequency, minimum=0.05)

    def call(self, inputs: Tensor) -> Tensor:
        """Return the features of `inputs`."""
        square = self.frequency**2
        sin_deviation = math.sqrt((1 - math.exp(-2 * square)) / 2)
        cos_deviation = (1 - math.exp(-square)) / math.sqrt(2)
        sin, cos = self._sin_and_cos(at_least_float32(inputs) * self.frequency)
        parts = [
            sin * (_SPREAD / sin_deviation),
            (cos - math.exp(-square / 2)) * (_SPREAD / cos_deviation),
        ]
        return self._joined(parts)

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {**super().get_config(), "frequency": self.frequency}
