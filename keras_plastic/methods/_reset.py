"""Writing the slices of weights that belong to one layer's units."""

from typing import Any

import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import optimizer_slots, weight_and_average
from keras_plastic._keras.parameters import Parameter
from keras_plastic.methods._context import Setup
from keras_plastic.units import Consumer, Slices, Units


def entries_of(per_unit: Tensor, owners: Array, otherwise: Any) -> Tensor:
    """Return each entry's value of `per_unit`, by its unit in `owners`; `otherwise` for none."""
    if np.array_equal(owners.ravel(), np.arange(per_unit.shape[0])):  # no gather is needed
        return ops.reshape(per_unit, owners.shape)
    return ops.where(owners >= 0, ops.take(per_unit, owners.clip(0).astype("int32")), otherwise)


def mean_magnitudes(parts: tuple[Slices, ...], count: int) -> Tensor:
    """Return the mean magnitude of each unit's weights. Each has equally many in each part."""
    total = 0
    entries_per_unit = 0
    for part in parts:
        sums = ops.abs(part.variable)
        broadcast_axes = [axis for axis, side in enumerate(part.owners.shape) if side == 1]
        if broadcast_axes:
            sums = ops.sum(sums, axis=broadcast_axes)
        sums = ops.reshape(sums, (-1,))
        owned = np.flatnonzero(part.owners >= 0)
        by_unit = owned[np.argsort(part.owners.ravel()[owned], kind="stable")].astype("int32")
        total += ops.sum(ops.reshape(ops.take(sums, by_unit), (count, -1)), axis=1)
        entries_per_unit += len(owned) // count * np.prod(part.variable.shape) // part.owners.size
    return total / float(entries_per_unit)


def rows_of(per_unit: Tensor, consumer: Consumer) -> Tensor:
    """Return each input row's value of `per_unit`, or 0 where none of the units feeds the row."""
    taken = ops.take(per_unit, consumer.owners.clip(0).astype("int32"))
    return taken * (consumer.owners >= 0).astype("float32")


class Reset:
    """Resets units of one layer, so that they do not affect the output until they have learned.

    They get fresh incoming weights, a zero bias, initial normalization entries and zero outgoing
    weights, in the optimizer's moving average too. With `zero_moments`, its other state for all of
    those becomes zero.
    """

    def __init__(self, units: Units, setup: Setup, zero_moments: bool) -> None:
        self._units = units
        self._optimizer = setup.optimizer
        self._zero_moments = zero_moments
        self._incoming = []
        for slices in units.incoming:
            parameter = Parameter(slices.variable, slices.layer)
            fresh = None if parameter.role == "bias" else setup.noise.initializer(parameter)
            self._incoming.append((slices, fresh))

    def __call__(self, chosen: Tensor) -> None:
        """Reset the units that are True in `chosen`."""
        for slices, fresh in self._incoming:
            self._replace(slices, chosen, fresh() if fresh else None)
        for slices in self._units.outgoing:
            self._replace(slices, chosen, None)

    def keep_constants(self, chosen: Tensor) -> None:
        """Move the constant that a batch norm puts out for a dead unit into the next bias."""
        if not self._units.exact:
            return
        for consumer in self._units.consumers:
            norm = consumer.normalization_before
            if norm is None:
                continue
            scale = norm.gamma if norm.scale else 1
            shift = norm.beta if norm.center else 0
            normalized_zero = -norm.moving_mean * ops.rsqrt(norm.moving_variance + norm.epsilon)
            constant = normalized_zero * scale + shift
            rows = rows_of(constant * ops.cast(chosen, constant.dtype), consumer)
            consumer.layer.bias.assign_add(through_kernel(rows, consumer))

    def _replace(self, slices: Slices, chosen: Tensor, value: Tensor | None) -> None:
        """Set the chosen units' entries to those of `value`, or to zero if that is None."""
        weight = slices.variable
        mask = entries_of(chosen, slices.owners, False)
        zero = ops.convert_to_tensor(np.zeros((), weight.dtype))
        for variable in weight_and_average(self._optimizer, weight):
            variable.assign(ops.where(mask, zero if value is None else value, variable.value))
        if self._zero_moments:
            for slot in optimizer_slots(self._optimizer, weight):
                slot.assign(ops.where(mask, zero, slot.value))


def through_kernel(rows: Tensor, consumer: Consumer) -> Tensor:
    """Return what a constant in each input row adds to each of the consumer's outputs."""
    kernel = consumer.layer.kernel
    by_position = ops.reshape(kernel, (-1, *kernel.shape[-2:]))
    return ops.einsum("r,sro->o", rows, by_position)
