"""What else holds or rules the weights, and must follow when a method writes them."""

import contextlib
from collections.abc import Iterator

import keras
from keras import ops

from keras_plastic._keras.internals import moving_averages


@contextlib.contextmanager
def writing(
    weights: list[keras.Variable], optimizer: keras.Optimizer | None, *, in_a_step: bool
) -> Iterator[None]:
    """Afterwards the weights meet their constraints, and the optimizer's average has moved too.

    `in_a_step` it moves as if the change had been part of the update. Otherwise it moves as far as
    the weights. An entry that the method has set in the average itself ends as the weight does.
    """
    pairs = moving_averages(optimizer) if optimizer is not None and optimizer.built else []
    before = [(ops.copy(weight.value), ops.copy(average.value)) for weight, average in pairs]
    yield
    for weight in weights:
        if weight.constraint is not None:
            weight.assign(weight.constraint(weight.value))
    for (weight, average), (old, old_average) in zip(pairs, before, strict=True):
        assert optimizer is not None
        moved = average + (1 - optimizer.ema_momentum * in_a_step) * (weight - old)
        moved = ops.where(ops.equal(average.value, old_average), moved, weight.value)
        average.assign(moved if weight.constraint is None else weight.constraint(moved))
