"""Giving hidden units a new start."""

import keras
import numpy as np
from keras import ops

from keras_plastic._base._types import Tensor
from keras_plastic._keras._internals import optimizer_slots
from keras_plastic._keras._parameters import Parameter
from keras_plastic.methods._context import Setup
from keras_plastic.units import Consumer, Units


def resettable_units(setup: Setup, method: object) -> list[Units]:
    """Refuses a model that has none, since the method would silently do nothing."""
    if not setup.units.resettable:
        reasons = str(setup.units) or "It has no hidden layer."
        raise ValueError(
            f"{type(method).__name__} finds no units to reset in the model.\n{reasons}"
        )
    if skipped := setup.units.skipped:
        setup.notes.append(
            f"{type(method).__name__} resets units in {len(setup.units.resettable)} layers, but "
            f"not in {', '.join(skipped)}. `print(kp.units.unit_map(model))` says why."
        )
    return setup.units.resettable


def rows_of(per_unit: Tensor, consumer: Consumer) -> Tensor:
    """From a float per unit to one per input row of the consumer; 0 where the row is another's."""
    taken = ops.take(per_unit, consumer.owners.clip(0).astype("int32"))
    return taken * (consumer.owners >= 0).astype("float32")


class Reset:
    """Resets units of one layer, so that they do not affect the output until they have learned.

    They get fresh incoming weights, a zero bias, initial normalization entries and zero outgoing
    weights. With `zero_moments`, the optimizer's state for all of those becomes zero.
    """

    def __init__(self, units: Units, setup: Setup, zero_moments: bool) -> None:
        self._units, self._optimizer, self._zero_moments = units, setup.optimizer, zero_moments
        self._incoming = []
        for layer in (units.source, *units.normalizations):
            assert layer is not None
            for weight in layer.weights:
                is_bias = Parameter(weight, layer).role == "bias"
                fresh = None if is_bias else setup.noise.initializer(Parameter(weight, layer))
                self._incoming.append((weight, fresh))

    def __call__(self, chosen: Tensor) -> None:
        """`chosen` has a bool for each unit."""
        for weight, fresh in self._incoming:
            self._replace(weight, chosen, fresh() if fresh else None)
        for consumer in self._units.consumers:
            rows = rows_of(ops.cast(chosen, "float32"), consumer) > 0
            self._replace(consumer.layer.kernel, ops.expand_dims(rows, -1), None)

    def _replace(self, weight: keras.Variable, where: Tensor, value: Tensor | None) -> None:
        zero = ops.convert_to_tensor(np.zeros((), weight.dtype))
        weight.assign(ops.where(where, zero if value is None else value, weight.value))
        for slot in optimizer_slots(self._optimizer, weight) if self._zero_moments else ():
            slot.assign(ops.where(where, zero, slot.value))
