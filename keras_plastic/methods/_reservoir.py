"""A memory of past examples, kept and drawn from inside the compiled step."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_plastic._base._types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


class Records(NamedTuple):
    """Examples, their weights (nested if the step's are), and perhaps the logits that they had."""

    x: Any
    y: Any
    weight: Any
    outputs: Any


class Reservoir:
    """Holds every example that was ever added with equal chance (Vitter's algorithm R).

    Attributes:
        seen: A variable that counts them.
    """

    def __init__(
        self, setup: Setup, capacity: int, batch_size: int | None, *, outputs: bool = False
    ) -> None:
        x, y = setup.batch_spec
        if any(spec.dtype == "string" for spec in _leaves((x, y))):
            raise ValueError("A replay memory holds numbers, not text. Tokenize before the model.")
        self._capacity, self._noise, self._outputs = capacity, setup.noise, outputs
        self._batch_size = batch_size or _leaves(x)[0].shape[0]
        logits = setup.call(_zeros(x, 2)) if outputs else None
        self._targets = max(1, len(_leaves(y)))  # each may have weights of its own
        empty = _zeros(Records(x, y, np.zeros((1, self._targets), "float32"), logits), capacity)
        self._columns = [Method.state(column) for column in _leaves(empty)]
        self.seen = Method.state(0, dtype="int")

    def draw(self, step: Step) -> Records:
        """A batch, drawn with replacement. While there is none, the step's own at no weight.

        Zeros in its place would enter a batch norm's statistics.
        """
        batch, empty = self._records(step), ops.equal(self.seen, 0)
        size = ops.minimum(self.seen, self._capacity)
        random = self._noise.uniform((self._batch_size,))
        rows, own = _below(size, random), _below(ops.shape(batch.weight)[0], random)
        drawn = iter(
            ops.where(empty, ops.take(new, own, axis=0), ops.take(column, rows, axis=0))
            for column, new in self._paired(batch)
        )
        records: Records = _each(lambda _: next(drawn), batch)
        weights = ops.unstack(ops.where(empty, 0.0, records.weight), axis=1)
        if keras.tree.is_nested(step.sample_weight):
            return records._replace(weight=keras.tree.pack_sequence_as(step.sample_weight, weights))
        return records._replace(weight=weights[0])

    def add(self, step: Step) -> None:
        """As if its examples came one after another."""
        batch = self._records(step)
        count = ops.shape(batch.weight)[0]
        places = ops.arange(count, dtype="int32")
        earlier = self.seen + ops.cast(places, self.seen.dtype)
        has_room, random = earlier < self._capacity, self._noise.uniform((count, 2))
        slots = ops.where(
            has_room, ops.cast(earlier, "int32"), _below(self._capacity, random[:, 0])
        )
        chance = self._capacity / ops.cast(earlier + 1, "float32")
        enters = ops.logical_or(has_room, random[:, 1] < chance)
        # All that aim at one slot write the same, so the order of the writes does not matter.
        rivals = ops.logical_and(ops.equal(slots[:, None], slots), enters)
        winners = ops.max(ops.where(rivals, places, -1), axis=1)
        for column, new in self._paired(batch):
            taken = ops.reshape(winners >= 0, (-1, *[1] * (column.ndim - 1)))
            entering = ops.take(new, ops.maximum(winners, 0), axis=0)
            rows = ops.where(taken, entering, ops.take(column, slots, axis=0))
            column.assign(ops.scatter_update(column.value, slots[:, None], rows))
        self.seen.assign_add(ops.cast(count, self.seen.dtype))

    def _records(self, step: Step) -> Records:
        weights = _leaves(step.sample_weight) or [ops.ones(ops.shape(_leaves(step.x)[0])[:1])]
        if any(tuple(weight.shape[1:]) not in ((), (1,)) for weight in weights):
            raise ValueError("A replay memory takes one `sample_weight` for each example.")
        flat = [ops.reshape(ops.cast(weight, "float32"), (-1,)) for weight in weights]
        weight = ops.stack(flat * (self._targets // len(flat)), axis=1)
        return Records(step.x, step.y, weight, step.outputs if self._outputs else None)

    def _paired(self, batch: Records) -> list[tuple[keras.Variable, Tensor]]:
        """Each column with the batch's part for it, in its shape and type."""
        pairs = []
        for column, new in zip(self._columns, _leaves(batch), strict=True):
            shape, own = tuple(column.shape[1:]), tuple(new.shape[1:])
            if None not in own and own != shape:
                raise ValueError(
                    f"A replay memory holds examples of one shape, {shape}. Received: {own}"
                )
            new = ops.reshape(new, (ops.shape(new)[0], *shape))
            pairs.append((column, ops.cast(new, column.dtype)))
        return pairs


def _below(limit: Tensor, uniform: Tensor) -> Tensor:
    return ops.cast(uniform * ops.cast(limit, "float32"), "int32")


def _leaves(nested: Any) -> list[Any]:
    return [leaf for leaf in keras.tree.flatten(nested) if leaf is not None]


def _each(function: Any, nested: Any) -> Any:
    flat = [None if leaf is None else function(leaf) for leaf in keras.tree.flatten(nested)]
    return keras.tree.pack_sequence_as(nested, flat)


def _zeros(like: Any, count: int) -> Any:
    dtype = keras.backend.standardize_dtype
    return _each(lambda one: np.zeros((count, *one.shape[1:]), dtype(one.dtype)), like)
