import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Shape, Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic.layers._base import CappedFourierActivation

_EPSILON = 1e-5
_LEAST_SQUARE = 0.01  # the pull ends at this mean square, well clear of the epsilon
_VECTOR_FREQUENCY = 0.8
_IMAGE_FREQUENCY = 0.5
_LOWEST_AXIS = -9  # `build` checks the axes against the input's rank


@keras.saving.register_keras_serializable(package="keras_plastic")
class StableFourier(CappedFourierActivation):
    """Fourier features whose frequency cannot drift. The last axis doubles.

    `[sin u, cos u - exp(-ω² / 2)]` with `u = ω z / rms(z)`. The constant is the cosine's mean for
    normal z. The layer has no weights, and computes in float32 under mixed precision.

    Weights before a normalization grow without end, and then learn ever more slowly. So in training
    mode the gradient of z gains a part that shrinks z, of `pull` times its own size. For long runs,
    also give the layer before it `kernel_constraint=StableFourier.constraint(rank)`, as the zoo and
    `kp.convert` do. That layer needs half the usual width.

    Args:
        frequency: ω. A higher one memorizes faster and generalizes worse. By default 0.8, or for
            images and volumes 0.5.
        pull: It is divided by the root of the number of pixels or tokens. 0 leaves the exact
            gradient.
        axis: What the root mean square is taken over. By default the last axis, or for images and
            volumes all but the batch's.
        **kwargs: Those of any Keras layer.

    Example:

    >>> layer = kp.layers.StableFourier()
    >>> np.allclose(layer(np.array([[3.0, -4.0]])), layer(np.array([[300.0, -400.0]])), atol=1e-5)
    True
    """

    def __init__(
        self,
        frequency: float | None = None,
        *,
        pull: float = 0.02,
        axis: int | Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if frequency is not None:
            frequency = checks.number("frequency", frequency, minimum=1e-3)
        self.frequency = frequency
        self.pull = checks.number("pull", pull, maximum=1)
        if axis is not None:
            axes = axis if isinstance(axis, Sequence) else [axis]
            axis = tuple(checks.integer("axis", each, minimum=_LOWEST_AXIS) for each in axes)
        self.axis = axis

    def _axes(self, rank: int) -> list[int]:
        """Return the axes to normalize over, for an input of that rank."""
        if self.axis:
            return list(self.axis)
        return list(range(1, rank)) if _is_image(rank) else [-1]

    def _frequency(self, rank: int) -> float:
        if self.frequency is not None:
            return self.frequency
        return _IMAGE_FREQUENCY if _is_image(rank) else _VECTOR_FREQUENCY

    def build(self, input_shape: Shape) -> None:
        """Check that inputs of `input_shape` have more than one value to be normalized together."""
        rank = len(input_shape)
        if not all(0 < abs(axis) < rank for axis in self._axes(rank)):
            raise ValueError(
                "StableFourier needs axes that the input has, other than the batch's. "
                f"Received: axis={self._axes(rank)}, {input_shape=}"
            )
        if all(input_shape[axis] == 1 for axis in self._axes(rank)):
            raise ValueError(
                "StableFourier needs two units or more, since it would keep only the sign of one. "
                f"Received: {input_shape=}"
            )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        """Return the features of `inputs`, with the pull if `training`."""
        z = at_least_float32(inputs)
        mean = functools.partial(ops.mean, axis=self._axes(len(z.shape)), keepdims=True)
        if training and self.pull:
            z = _pulled(z, self.pull, mean)
        frequency = self._frequency(len(z.shape))
        u = z * (frequency * ops.rsqrt(mean(ops.square(z)) + _EPSILON))
        sin, cos = self._sin_and_cos(u)
        return self._joined([sin, cos - math.exp(-(frequency**2) / 2)])

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {
            **super().get_config(),
            "frequency": self.frequency,
            "pull": self.pull,
            "axis": self.axis,
        }


def _is_image(rank: int) -> bool:
    """Return whether a batch of that rank holds images or volumes, and not vectors or tokens."""
    return rank > 3


def _pulled(inputs: Tensor, pull: float, mean: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `inputs`, with a gradient that also points along them.

    That part is in proportion to the gradient, so it follows any loss scale, sample weight or mask.
    """

    @ops.custom_gradient
    def identity(z: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        def backward(*args: Tensor, upstream: Tensor | None = None) -> Tensor:
            gradient = args[0] if upstream is None else upstream  # PyTorch passes the keyword
            mean_square = mean(ops.square(z)) + _EPSILON
            excess = ops.relu(mean_square - _LEAST_SQUARE) / (mean_square + _LEAST_SQUARE)
            # Pixels and tokens share weights, on which pulls add up and gradients mostly cancel.
            positions = ops.cast(math.prod(ops.shape(z)[1:-1]), z.dtype)
            size = ops.sqrt(mean(ops.square(gradient)) / (mean_square * positions))
            return gradient + pull * excess * size * z

        return z, backward

    return identity(inputs)
