import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Shape, Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic.layers._base import CappedFourierActivation

_EPSILON = 1e-5
_FEWEST_BATCHES = 10  # that the statistics are averaged over


@keras.saving.register_keras_serializable(package="keras_plastic")
class RunningFourier(CappedFourierActivation):
    """Fourier features whose phase and frequency follow the data. The last axis doubles.

    `[sin u, cos u - exp(-ω² / 2)]` with `u = ω (z - m) / s`. Here m is each unit's running mean,
    and s² the running variance, averaged over the units. So a shift of the inputs is soon undone,
    and growing weights do not raise the frequency. It computes in float32 under mixed precision.

    The statistics are updated in training mode, unless the layer is frozen. Both modes use them,
    so any batch size works, down to 1. As in batch renormalization, the gradient leaves out what
    would only shift or scale the whole batch, since the statistics would undo that.

    For long runs, also give the layer before it `RunningFourier.constraint(rank)` as its
    `kernel_constraint`, as the zoo and `kp.convert` do. That layer needs half the usual width.

    Args:
        frequency: ω. A higher one memorizes faster and generalizes worse.
        window: About how many recent examples the statistics are from. With large batches they are
            from the last ten.
        **kwargs: Those of any Keras layer.

    Example:

    >>> z = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
    >>> plain, moved = kp.layers.RunningFourier(), kp.layers.RunningFourier()
    >>> for _ in range(200):
    ...     features = plain(z, training=True), moved(10 * z + 50, training=True)
    >>> np.allclose(*features, atol=1e-3)
    True
    """

    moving_mean_initializer = "zeros"
    moving_variance_initializer = "ones"
    batches_initializer = "zeros"

    def __init__(self, frequency: float = 0.8, *, window: int = 100, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.frequency = checks.number("frequency", frequency, minimum=1e-3)
        self.window = checks.integer("window", window, minimum=_FEWEST_BATCHES)

    def build(self, input_shape: Shape) -> None:
        """Make the statistics for inputs of `input_shape`."""
        if len(input_shape) < 2 or input_shape[-1] is None:
            raise ValueError(
                f"RunningFourier needs a batch, and its number of units. Received: {input_shape=}"
            )

        def statistic(name: str, shape: Shape) -> keras.Variable:
            return self.add_weight(
                name=name,
                shape=shape,
                initializer=getattr(self, f"{name}_initializer"),
                trainable=False,
                autocast=False,
                aggregation="mean",
            )

        self.moving_mean = statistic("moving_mean", input_shape[-1:])
        self.moving_variance = statistic("moving_variance", ())
        self.batches = statistic("batches", ())  # counted until the window is full

    @property
    def running_statistics(self) -> list[keras.Variable]:
        """What follows the data, and so starts anew with the weights."""
        return list(self.weights)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        """Return the features of `inputs`. If `training`, first update the statistics."""
        z = at_least_float32(inputs)
        mean, variance = self.moving_mean + 0, self.moving_variance + 0  # as they are now
        if training and self.trainable:
            unit_means = _averager(z, mask)
            examples = ops.cast(ops.shape(z)[0], z.dtype)
            mean, variance = self._updated(ops.stop_gradient(z) - mean, unit_means, examples)
            centred = z - mean
            if z.shape[0] != 1:
                centred = _as_if_batch_normalized(centred, unit_means, share=1 - 1 / examples)
        else:
            centred = z - mean
        sin, cos = self._sin_and_cos(centred * (self.frequency * ops.rsqrt(variance + _EPSILON)))
        return self._joined([sin, cos - math.exp(-(self.frequency**2) / 2)])

    def _updated(
        self, deviations: Tensor, unit_means: Callable[[Tensor], Tensor], examples: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Move the statistics towards a batch with those deviations from the mean; return them."""
        batches = ops.minimum(self.batches + 1, self.window)
        rate = ops.maximum(ops.minimum(examples / self.window, 1 / _FEWEST_BATCHES), 1 / batches)
        square = ops.mean(unit_means(ops.square(deviations)))
        mean = self.moving_mean + rate * unit_means(deviations)
        # A batch with no deviation at all, such as a first row of zeros, says nothing of the scale.
        variance = self.moving_variance + ops.where(square > 0, rate, 0) * (
            square - self.moving_variance
        )
        self.batches.assign(batches)
        self.moving_mean.assign(mean)
        self.moving_variance.assign(variance)
        return mean, variance

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {**super().get_config(), "frequency": self.frequency, "window": self.window}


def _averager(z: Tensor, mask: Tensor | None) -> Callable[[Tensor], Tensor]:
    """Return a function that gives each unit's mean over the examples and unmasked positions."""
    axes = list(range(len(z.shape) - 1))
    if mask is None:
        return lambda values: ops.mean(values, axis=axes)
    weights = ops.cast(mask, z.dtype)[..., None]
    return lambda values: ops.sum(values * weights, axis=axes) / ops.maximum(ops.sum(weights), 1)


def _as_if_batch_normalized(
    centred: Tensor, unit_means: Callable[[Tensor], Tensor], share: Tensor
) -> Tensor:
    """Return `centred`, with that share of the gradient that the batch's own statistics add."""

    def zero_with_gradient_of(value: Tensor) -> Tensor:
        return value - ops.stop_gradient(value)

    centred = centred - share * zero_with_gradient_of(unit_means(centred))
    log_spread = ops.log(ops.mean(unit_means(ops.square(centred))) + _EPSILON) / 2
    return centred * (1 - share * zero_with_gradient_of(log_spread))
