"""A memory of past examples, drawn from inside the compiled step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


class Records(NamedTuple):
    """Examples, their weights (nested if the step's are), and perhaps the logits that they had."""

    x: Any
    y: Any
    weight: Any
    outputs: Any


class _DrawnAhead(NamedTuple):
    """The next step's batches: a variable for each column, and whether they have been drawn."""

    columns: list[keras.Variable]
    is_ready: keras.Variable


def is_stored_example(name: str) -> bool:
    """Return whether the state of that name is a column of a memory."""
    return "/memory/columns/" in name


def is_drawn_batch(name: str) -> bool:
    """Return whether the state of that name is a batch that a memory has drawn ahead."""
    return "/memory/ahead/" in name


class Memory:
    """A store of examples, which scales and augments their inputs as they are drawn.

    It has a variable, or column, for each array of an example. A step's batches are drawn as the
    step before it ends. A step that read the memory before writing to it would make XLA copy all
    of it.

    Args:
        setup: That of the method.
        capacity: How many examples it holds.
        batch_size: Of each batch that is drawn. By default the step's.
        batches: How many are drawn for each step.
        outputs: Also store each example's logits.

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
        self._capacity = capacity
        self._noise = setup.noise
        self._stores_outputs = outputs
        self._batch_size = batch_size or leaves(x)[0].shape[0]
        self._storage = setup.storage
        self._target_count = max(1, len(leaves(y)))  # each may have weights of its own
        self._call = setup.call
        self._loss = setup.loss

        logits = setup.call(zeros(x, 2)) if outputs else None
        as_drawn = Records(x, y, np.zeros((1, self._target_count), "float32"), logits)
        as_stored = as_drawn
        if self._storage.spec is not None:
            as_stored = as_drawn._replace(x=self._storage.spec)
        self._structure = _map_leaves(lambda _: 0, as_drawn)
        # The spare row takes the examples that do not enter.
        self._columns = [Method.state(column) for column in leaves(zeros(as_stored, capacity + 1))]
        blank = leaves(zeros(as_drawn, batches * self._batch_size))
        self._specs = [keras.KerasTensor(column.shape, str(column.dtype)) for column in blank]
        self._ahead = _DrawnAhead(
            columns=[Method.state(_flat(column)) for column in blank],
            is_ready=Method.state(0, dtype="int"),
        )
        self.seen = Method.state(0, dtype="int")

    def batch(self, step: Step, nth: int = 0) -> Records:
        """Return the `nth` of the batches that were drawn for this step, with replacement.

        While the memory is empty, that is the step's own batch at no weight. Zeros in its place
        would enter a batch norm's statistics.
        """
        size = self._batch_size
        current = self._records(step)
        is_empty = ops.equal(self._ahead.is_ready, 0)
        repeated_rows = ops.arange(size, dtype="int32") % ops.shape(current.weight)[0]
        fallbacks = _as_columns(current, self._specs)
        columns = []
        for drawn, fallback, spec in zip(self._ahead.columns, fallbacks, self._specs, strict=True):
            fallback = _flat(fallback)
            if fallback.shape[0] != size:
                fallback = ops.take(fallback, repeated_rows, axis=0)
            column = ops.where(is_empty, fallback, drawn[nth * size : (nth + 1) * size])
            columns.append(ops.reshape(column, (size, *spec.shape[1:])))
        records = self._packed(columns)
        weights = ops.unstack(ops.where(is_empty, 0.0, records.weight), axis=1)
        if keras.tree.is_nested(step.sample_weight):
            return records._replace(weight=keras.tree.pack_sequence_as(step.sample_weight, weights))
        return records._replace(weight=weights[0])

    def loss_on(self, replayed: Records) -> Tensor:
        """Return the mean training loss of what `batch` returned."""
        logits = self._call(replayed.x, training=True)
        if keras.tree.is_nested(replayed.weight):
            return ops.mean(self._loss(replayed.y, logits, replayed.weight))
        return ops.mean(replayed.weight * self._loss(replayed.y, logits))

    def draw(self, uniform: Tensor | None = None) -> None:
        """Draw the next step's batches. `uniform` has a random number for each of their rows."""
        if uniform is None:
            uniform = self._noise.uniform((self._rows_per_step,))
        filled = ops.cast(ops.minimum(self.seen, self._capacity), "float32")
        rows = ops.cast(uniform * filled, "int32")
        drawn = self._packed([ops.take(column, rows, axis=0) for column in self._columns])
        x = self._storage.augmented(self._storage.scaled(drawn.x), self._noise)
        for variable, values in zip(self._ahead.columns, leaves(drawn._replace(x=x)), strict=True):
            variable.assign(_flat(values))
        self._ahead.is_ready.assign(ops.minimum(self.seen, 1))

    def joined_with(self, new: ArrayDataset) -> ArrayDataset:
        """Return what it holds and then `new`, in NumPy, with a column of weights per target."""
        count = min(int(self.seen.numpy()), self._capacity)
        held = self._packed([column.numpy()[:count] for column in self._columns])
        new_arrays = iter(leaves((new.x, new.y)))

        def extended(old: Array) -> Array:
            more = next(new_arrays).reshape(-1, *old.shape[1:]).astype(old.dtype)
            return np.concatenate([old, more])

        weights = np.ones((len(new), self._target_count), "float32")
        if new.sample_weight is not None:
            weights *= np.stack([w.reshape(len(new)) for w in leaves(new.sample_weight)], axis=1)
        x, y = _map_leaves(extended, (held.x, held.y))
        return ArrayDataset(x, y, np.concatenate([held.weight, weights]))

    def hold(self, examples: ArrayDataset, groups: Array) -> Array:
        """Replace what it holds with the first examples of each group, in equal shares.

        `groups` has a number for each example. Returns the rows of those that it now holds.
        """
        order = np.argsort(groups, kind="stable")
        rank_in_group = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        rows = np.sort(order[np.argsort(rank_in_group, kind="stable")[: self._capacity]])
        chosen = examples[rows]
        arrays = leaves((chosen.x, chosen.y, chosen.sample_weight))
        for column, values in zip(self._columns, arrays, strict=True):
            padded = np.zeros(column.shape, column.dtype)
            padded[: len(rows)] = values
            column.assign(padded)
        self.seen.assign(len(rows))
        return rows

    def change_logits(self, change: Callable[[Array], Array]) -> None:
        """Apply `change` to the stored and the drawn logits of a model with one output."""
        for logits in (self._columns[-1], self._ahead.columns[-1]):
            logits.assign(change(logits.numpy()))

    @property
    def _rows_per_step(self) -> int:
        return int(self._ahead.columns[0].shape[0])

    def _packed(self, columns: list[Any]) -> Records:
        """Nest a flat list of columns as the model's inputs and targets are nested."""
        remaining = iter(columns)
        records: Records = _map_leaves(lambda _: next(remaining), self._structure)
        return records

    def _records(self, step: Step) -> Records:
        """Return the step's batch, with a column of weights for each target."""
        weights = leaves(step.sample_weight)
        if not weights:
            weights = [ops.ones(ops.shape(leaves(step.x)[0])[:1])]
        if any(tuple(weight.shape[1:]) not in ((), (1,)) for weight in weights):
            raise ValueError("A replay memory takes one `sample_weight` for each example.")
        flat = [ops.reshape(ops.cast(weight, "float32"), (-1,)) for weight in weights]
        repeats = self._target_count // len(flat)  # one weight may serve all the targets
        outputs = step.outputs if self._stores_outputs else None
        return Records(step.x, step.y, ops.stack(flat * repeats, axis=1), outputs)


class Reservoir(Memory):
    """A memory that holds every example ever added with equal chance (Vitter's algorithm R)."""

    def add(self, step: Step) -> None:
        """Add the step's examples as if they came one by one, and then draw for the next step.

        Those of weight 0 are passed over.
        """
        batch = self._records(step)._replace(x=step.stored_x)
        count = ops.shape(batch.weight)[0]
        positions = ops.arange(count, dtype="int32")
        # One draw serves the next batches, and gives each example a slot and a chance to enter.
        random = self._noise.uniform((2 * count + self._rows_per_step,))
        for_slots = ops.reshape(random[self._rows_per_step :], (2, -1))

        if step.sample_weight is None:
            slots = self._slots(positions, for_slots)
            added = count
        else:
            has_weight = ops.cast(ops.any(ops.not_equal(batch.weight, 0), axis=1), "int32")
            slots = self._slots(ops.cumsum(has_weight) - has_weight, for_slots)
            slots = ops.where(has_weight > 0, slots, self._capacity)
            added = ops.sum(has_weight)
        self.seen.assign_add(ops.cast(added, self.seen.dtype))

        # All that aim at one slot write the last of them, so the order of the writes is no matter.
        last = ops.max(ops.where(ops.equal(slots[:, None], slots), positions, -1), axis=1)
        for column, new in zip(self._columns, _as_columns(batch, self._columns), strict=True):
            rows = ops.take(new, last, axis=0)
            column.assign(ops.scatter_update(column.value, slots[:, None], rows))
        self.draw(random[: self._rows_per_step])

    def _slots(self, earlier_in_batch: Tensor, random: Tensor) -> Tensor:
        """Return the row that each example goes to; the spare row if it does not enter."""
        earlier = self.seen + ops.cast(earlier_in_batch, self.seen.dtype)
        aims, chances = ops.unstack(random, 2)
        enters = chances < self._capacity / ops.cast(earlier + 1, "float32")
        slots = ops.where(enters, ops.cast(aims * self._capacity, "int32"), self._capacity)
        return ops.where(earlier < self._capacity, ops.cast(earlier, "int32"), slots)


def _as_columns(batch: Records, columns: list[Any]) -> list[Tensor]:
    """Return the batch's part for each of `columns`, in that column's shape and type."""
    parts = []
    for column, new in zip(columns, leaves(batch), strict=True):
        shape = tuple(column.shape[1:])
        received = tuple(new.shape[1:])
        if None not in received and received != shape:
            raise ValueError(
                f"A replay memory holds examples of one shape, {shape}. Received: {received}"
            )
        if "float" in str(new.dtype) and "float" not in column.dtype:
            raise ValueError(f"This replay memory holds {column.dtype}. Received: floats")
        new = ops.reshape(new, (ops.shape(new)[0], *shape))
        parts.append(ops.cast(new, column.dtype))
    return parts


def _flat(rows: Any) -> Any:
    """Return images as vectors, since XLA's CPU loops are slow over a short last axis."""
    if len(rows.shape) < 4:
        return rows
    shape = (-1, math.prod(rows.shape[1:]))
    return rows.reshape(shape) if isinstance(rows, np.ndarray) else ops.reshape(rows, shape)


def leaves(nested: Any) -> list[Any]:
    """Return the arrays of a nest as a flat list, without any None."""
    return [leaf for leaf in keras.tree.flatten(nested) if leaf is not None]


def _map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    flat = [None if leaf is None else function(leaf) for leaf in keras.tree.flatten(nested)]
    return keras.tree.pack_sequence_as(nested, flat)


def zeros(like: Any, count: int) -> Any:
    """Return `count` examples of zeros, in the shapes and types of the nested batch `like`."""

    def blank(spec: Any) -> Array:
        return np.zeros((count, *spec.shape[1:]), keras.backend.standardize_dtype(spec.dtype))

    return _map_leaves(blank, like)
