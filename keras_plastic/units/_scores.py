"""Statistics per unit."""

from keras import ops

from keras_plastic._base.types import Tensor


def channel_mean(values: Tensor) -> Tensor:
    """The mean over the batch and over space."""
    return ops.mean(values, axis=list(range(len(values.shape) - 1)))


def unit_mean(per_output: Tensor, count: int) -> Tensor:
    """From a value per output to one per unit."""
    return ops.mean(ops.reshape(per_output, (-1, count)), axis=0)


def relative_scores(activity: Tensor) -> Tensor:
    """Each unit's activity over the layer's mean. 0 if all are silent."""
    return activity / ops.maximum(ops.mean(activity), 1e-30)


def dormancy_scores(activations: Tensor, count: int) -> Tensor:
    """By each unit's mean |h|."""
    return relative_scores(unit_mean(channel_mean(ops.abs(activations)), count))
