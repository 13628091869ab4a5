"""A memory of past examples, drawn from inside the compiled step."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import Examples
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


class Records(NamedTuple):
    """Examples, their weights (nested if the step's are), and perhaps the logits that they had."""

    x: Any
    y: Any
    weight: Any
    outputs: Any


class Memory:
    """Holds inputs in their stored type, and scales and augments them as they are drawn.

    A step's `batches` are drawn as the step before it ends. A step that read the memory before
    writing to it would make XLA copy all of it.

    Attributes:
        seen: A variable that counts the examples that it was given.
    """

    def __init__(
        self,
        setup: Setup,
        capacity: int,
        batch_size: int | None,
        *,
        batches: int = 1,
        outputs: bool = False,
    ) -> None:
        x, y = setup.batch_spec
        if any(spec.dtype == "string" for spec in leaves((x, y))):
            raise ValueError("A replay memory holds numbers, not text. Tokenize before the model.")
        self._capacity, self._noise, self._outputs = capacity, setup.noise, outputs
        self._size, self._storage = batch_size or leaves(x)[0].shape[0], setup._storage
        self._targets = max(1, len(leaves(y)))  # each may have weights of its own
        self._call, self._loss = setup.call, setup.loss
        logits = setup.call(zeros(x, 2)) if outputs else None
        one = Records(x, y, np.zeros((1, self._targets), "float32"), logits)
        self._like = _each(lambda _: 0, one)
        stored = one if self._storage.spec is None else one._replace(x=self._storage.spec)
        # The spare row takes the examples that do not enter.
        self._columns = [Method.state(column) for column in leaves(zeros(stored, capacity + 1))]
        blank = leaves(zeros(one, batches * self._size))
        self._specs = [keras.KerasTensor(column.shape, str(column.dtype)) for column in blank]
        drawn = [Method.state(_flat(column)) for column in blank]
        self._ahead = drawn, Method.state(0, dtype="int")  # and whether they have been drawn
        self.seen = Method.state(0, dtype="int")

    def batch(self, step: Step, nth: int = 0) -> Records:
        """Drawn with replacement. While there is none, the step's own at no weight.

        Zeros in its place would enter a batch norm's statistics.
        """
        batch, (drawn, ready) = self._records(step), self._ahead
        rows, empty = slice(nth * self._size, (nth + 1) * self._size), ops.equal(ready, 0)
        own = ops.arange(self._size, dtype="int32") % ops.shape(batch.weight)[0]
        parts = [column[rows] for column in drawn]
        for i, new in enumerate(map(_flat, _fitted(batch, self._specs))):
            new = new if new.shape[0] == self._size else ops.take(new, own, axis=0)
            parts[i] = ops.where(empty, new, parts[i])
        shapes = ((self._size, *spec.shape[1:]) for spec in self._specs)
        records = self._packed(list(map(ops.reshape, parts, shapes)))
        weights = ops.unstack(ops.where(empty, 0.0, records.weight), axis=1)
        if keras.tree.is_nested(step.sample_weight):
            return records._replace(weight=keras.tree.pack_sequence_as(step.sample_weight, weights))
        return records._replace(weight=weights[0])

    def loss_on(self, old: Records) -> Tensor:
        """The mean training loss of a `batch`."""
        logits = self._call(old.x, training=True)
        if keras.tree.is_nested(old.weight):
            return ops.mean(self._loss(old.y, logits, old.weight))
        return ops.mean(old.weight * self._loss(old.y, logits))

    def draw(self, uniform: Tensor | None = None) -> None:
        """Draw the next step's batches."""
        drawn, ready = self._ahead
        uniform = self._noise.uniform(drawn[0].shape[:1]) if uniform is None else uniform
        filled = ops.cast(ops.minimum(self.seen, self._capacity), "float32")
        rows = ops.cast(uniform * filled, "int32")
        found = self._packed([ops.take(column, rows, axis=0) for column in self._columns])
        x = self._storage.augmented(self._storage.scaled(found.x), self._noise)
        for ahead, new in zip(drawn, leaves(found._replace(x=x)), strict=True):
            ahead.assign(_flat(new))
        ready.assign(ops.minimum(self.seen, 1))

    def joined_with(self, new: Examples) -> Examples:
        """In NumPy, what it holds and then `new`. The weights have a column for each target."""
        count = min(int(self.seen.numpy()), self._capacity)
        held = self._packed([column.numpy()[:count] for column in self._columns])
        more = iter(leaves((new.x, new.y)))

        def joined(old: Array) -> Array:
            return np.concatenate([old, next(more).reshape(-1, *old.shape[1:]).astype(old.dtype)])

        weights = np.ones((len(new), self._targets), "float32")
        if new.sample_weight is not None:
            weights *= np.stack([w.reshape(len(new)) for w in leaves(new.sample_weight)], axis=1)
        x, y = _each(joined, (held.x, held.y))
        return Examples(x, y, np.concatenate([held.weight, weights]))

    def hold(self, examples: Examples, groups: Array) -> Array:
        """Replace what it holds with the first of each group, evenly. Returns their rows."""
        order = np.argsort(groups, kind="stable")
        ranks = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        rows = np.sort(order[np.argsort(ranks, kind="stable")[: self._capacity]])
        kept = examples[rows]
        parts = leaves((kept.x, kept.y, kept.sample_weight))
        for column, values in zip(self._columns, parts, strict=True):
            whole = np.zeros(column.shape, column.dtype)
            whole[: len(rows)] = values
            column.assign(whole)
        self.seen.assign(len(rows))
        return rows

    def _packed(self, columns: list[Any]) -> Records:
        parts = iter(columns)
        records: Records = _each(lambda _: next(parts), self._like)
        return records

    def _records(self, step: Step) -> Records:
        weights = leaves(step.sample_weight) or [ops.ones(ops.shape(leaves(step.x)[0])[:1])]
        if any(tuple(weight.shape[1:]) not in ((), (1,)) for weight in weights):
            raise ValueError("A replay memory takes one `sample_weight` for each example.")
        flat = [ops.reshape(ops.cast(weight, "float32"), (-1,)) for weight in weights]
        weight = ops.stack(flat * (self._targets // len(flat)), axis=1)
        return Records(step.x, step.y, weight, step.outputs if self._outputs else None)


class Reservoir(Memory):
    """Holds every example that was ever added with equal chance (Vitter's algorithm R)."""

    def add(self, step: Step) -> None:
        """As if its examples came one after another. Then draw for the next step.

        Those of weight 0 are passed over.
        """
        batch = self._records(step)._replace(x=step._stored_x)
        count, wanted = ops.shape(batch.weight)[0], self._ahead[0][0].shape[0]
        random = self._noise.uniform((2 * count + wanted,))
        places = ops.arange(count, dtype="int32")
        counts, before, added = None, places, count
        if step.sample_weight is not None:
            counts = ops.cast(ops.any(ops.not_equal(batch.weight, 0), axis=1), "int32")
            before, added = ops.cumsum(counts) - counts, ops.sum(counts)
        earlier = self.seen + ops.cast(before, self.seen.dtype)
        aims, chances = ops.unstack(ops.reshape(random[wanted:], (2, -1)), 2)
        enters = chances < self._capacity / ops.cast(earlier + 1, "float32")
        slots = ops.where(enters, ops.cast(aims * self._capacity, "int32"), self._capacity)
        slots = ops.where(earlier < self._capacity, ops.cast(earlier, "int32"), slots)
        if counts is not None:
            slots = ops.where(counts > 0, slots, self._capacity)
        # All that aim at one slot write the last of them, so the order of the writes is no matter.
        last = ops.max(ops.where(ops.equal(slots[:, None], slots), places, -1), axis=1)
        self.seen.assign_add(ops.cast(added, self.seen.dtype))
        for column, new in zip(self._columns, _fitted(batch, self._columns), strict=True):
            column.assign(
                ops.scatter_update(column.value, slots[:, None], ops.take(new, last, axis=0))
            )
        self.draw(random[:wanted])


def _fitted(batch: Records, columns: list[Any]) -> list[Tensor]:
    """The batch's part for each column, in its shape and type."""
    parts = []
    for column, new in zip(columns, leaves(batch), strict=True):
        shape, own = tuple(column.shape[1:]), tuple(new.shape[1:])
        if None not in own and own != shape:
            raise ValueError(
                f"A replay memory holds examples of one shape, {shape}. Received: {own}"
            )
        if "float" in str(new.dtype) and "float" not in column.dtype:
            raise ValueError(f"This replay memory holds {column.dtype}. Received: floats")
        new = ops.reshape(new, (ops.shape(new)[0], *shape))
        parts.append(ops.cast(new, column.dtype))
    return parts


def _flat(rows: Any) -> Any:
    """Images as vectors. XLA's CPU loops are slow over a short last axis."""
    if len(rows.shape) < 4:
        return rows
    shape = -1, math.prod(rows.shape[1:])
    return rows.reshape(shape) if isinstance(rows, np.ndarray) else ops.reshape(rows, shape)


def leaves(nested: Any) -> list[Any]:
    return [leaf for leaf in keras.tree.flatten(nested) if leaf is not None]


def _each(function: Any, nested: Any) -> Any:
    flat = [None if leaf is None else function(leaf) for leaf in keras.tree.flatten(nested)]
    return keras.tree.pack_sequence_as(nested, flat)


def zeros(like: Any, count: int) -> Any:
    dtype = keras.backend.standardize_dtype
    return _each(lambda one: np.zeros((count, *one.shape[1:]), dtype(one.dtype)), like)
