"""Giving hidden units a new start."""

from typing import Any

import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import and_its_average, optimizer_slots
from keras_plastic._keras.models import listing
from keras_plastic._keras.parameters import Parameter
from keras_plastic.methods._context import Setup
from keras_plastic.units import Consumer, Slices, Units
from keras_plastic.units.internal import percent, share_of


def resettable_units(setup: Setup, method: object) -> list[Units]:
    """Refuses a model that has none, since the method would silently do nothing."""
    name, whole = type(method).__name__, setup.units
    found = whole.reachable
    if not found:
        reasons = str(whole) if whole.skipped or whole.layers else "It has no hidden layer."
        raise ValueError(f"{name} finds no units to reset in the model.\n{reasons}")
    setup._reset.extend(found)
    share = share_of(setup.model, [s.variable for u in found for s in u._slices])
    if share < 1 or len(found) < len(whole.layers):
        left = f", but not in {listing(whole.skipped)}" * bool(whole.skipped)
        setup.notes.append(
            f"{name} resets {len(found)} of {len(whole.layers)} hidden activations, with "
            f"{percent(share)} of the kernels' weights{left}. "
            "`print(kp.units.unit_map(model))` says why."
        )
    return found


def entries_of(per_unit: Tensor, owners: Array, otherwise: Any) -> Tensor:
    """From a value per unit to one per entry of `owners`."""
    if np.array_equal(owners.ravel(), np.arange(per_unit.shape[0])):
        return ops.reshape(per_unit, owners.shape)
    return ops.where(owners >= 0, ops.take(per_unit, owners.clip(0).astype("int32")), otherwise)


def mean_magnitudes(parts: tuple[Slices, ...], count: int) -> Tensor:
    """Of each unit's weights. Every unit has equally many in each part."""
    total, entries = 0, 0
    for part in parts:
        shared = [axis for axis, side in enumerate(part.owners.shape) if side == 1]
        sums = ops.abs(part.variable)
        sums = ops.reshape(ops.sum(sums, axis=shared) if shared else sums, (-1,))
        own = np.flatnonzero(part.owners >= 0)
        by_unit = own[np.argsort(part.owners.ravel()[own], kind="stable")].astype("int32")
        total += ops.sum(ops.reshape(ops.take(sums, by_unit), (count, -1)), axis=1)
        entries += len(own) // count * np.prod(part.variable.shape) // part.owners.size
    return total / float(entries)


def rows_of(per_unit: Tensor, consumer: Consumer) -> Tensor:
    """From a float per unit to one per input row of the consumer; 0 where the row is another's."""
    taken = ops.take(per_unit, consumer.owners.clip(0).astype("int32"))
    return taken * (consumer.owners >= 0).astype("float32")


class Reset:
    """Resets units of one layer, so that they do not affect the output until they have learned.

    They get fresh incoming weights, a zero bias, initial normalization entries and zero outgoing
    weights, in the optimizer's moving average too. With `zero_moments`, its other state for all of
    those becomes zero.
    """

    def __init__(self, units: Units, setup: Setup, zero_moments: bool) -> None:
        self._units, self._optimizer, self._zero_moments = units, setup.optimizer, zero_moments
        self._incoming = []
        for slices in units.incoming:
            parameter = Parameter(slices.variable, slices.layer)
            fresh = None if parameter.role == "bias" else setup.noise.initializer(parameter)
            self._incoming.append((slices, fresh))

    def __call__(self, chosen: Tensor) -> None:
        """`chosen` has a bool for each unit."""
        for slices, fresh in self._incoming:
            self._replace(slices, chosen, fresh() if fresh else None)
        for slices in self._units.outgoing:
            self._replace(slices, chosen, None)

    def keep_constants(self, chosen: Tensor) -> None:
        """A batch norm after a dead unit puts out a constant. Move that into the next bias."""
        for consumer in self._units.consumers if self._units.exact else ():
            if (norm := consumer._behind) is not None:
                constant = -norm.moving_mean * ops.rsqrt(norm.moving_variance + norm.epsilon)
                constant = constant * (norm.gamma if norm.scale else 1) + (
                    norm.beta if norm.center else 0
                )
                rows = rows_of(constant * ops.cast(chosen, constant.dtype), consumer)
                consumer.layer.bias.assign_add(ops.einsum("r,sro->o", rows, by_row(consumer)))

    def _replace(self, slices: Slices, chosen: Tensor, value: Tensor | None) -> None:
        weight, where = slices.variable, entries_of(chosen, slices.owners, False)
        zero = ops.convert_to_tensor(np.zeros((), weight.dtype))
        for variable in and_its_average(self._optimizer, weight):
            variable.assign(ops.where(where, zero if value is None else value, variable.value))
        for slot in optimizer_slots(self._optimizer, weight) if self._zero_moments else ():
            slot.assign(ops.where(where, zero, slot.value))


def by_row(consumer: Consumer) -> Tensor:
    """The kernel as (positions, input rows, outputs)."""
    kernel = consumer.layer.kernel
    return ops.reshape(kernel, (-1, *kernel.shape[-2:]))
