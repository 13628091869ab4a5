"""Adam as if it counted the steps of each weight, from when that was last reset."""

import collections
from typing import Any

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import last_rate, optimizer_slots
from keras_plastic.methods._reset import entries_of
from keras_plastic.units import Units


def counts_steps(optimizer: keras.Optimizer) -> bool:
    """Whether its updates are Adam's."""
    return type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)


def correct_last_step(adam: keras.Optimizer, ages: list[tuple[Units, Tensor]]) -> None:
    """Keras has one count, by which zeroed moments give steps of up to 6.5 times the rate.

    `ages` has each unit's steps since its reset, this one included. A weight between two units
    goes by the younger.
    """
    total = ops.cast(adam.iterations, "float32")
    weights, counts = {}, collections.defaultdict[int, list[Any]](list)
    for units, age in ages:
        count = ops.minimum(age, total)
        for slices in units._slices:
            weights[id(slices.variable)] = slices.variable
            counts[id(slices.variable)].append(entries_of(count, slices.owners, total))

    def size(count: Tensor) -> Tensor:
        return ops.sqrt(1 - ops.power(adam.beta_2, count)) / (1 - ops.power(adam.beta_1, count))

    for key, weight in weights.items():
        if not (slots := optimizer_slots(adam, weight)):  # it is frozen
            continue
        least, excess = total, ops.zeros(())
        for count in counts[key]:
            excess = ops.where(count < least, size(total) - size(count), excess)
            least = ops.minimum(least, count)
        first, *_, second = slots  # AMSGrad's maximum comes last
        weight.assign_add(last_rate(adam) * excess * first / (ops.sqrt(second) + adam.epsilon))
