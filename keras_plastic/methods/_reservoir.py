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

    A step's `batches` are drawn as the step before it ends. A step that read the memory before
    writing to it would make XLA copy all of it.

    Attributes:
        seen: A variable that counts the examples.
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
        if any(spec.dtype == "string" for spec in _leaves((x, y))):
            raise ValueError("A replay memory holds numbers, not text. Tokenize before the model.")
        self._capacity, self._noise, self._outputs = capacity, setup.noise, outputs
        self._size = batch_size or _leaves(x)[0].shape[0]
        self._targets = max(1, len(_leaves(y)))  # each may have weights of its own
        logits = setup.call(_zeros(x, 2)) if outputs else None
        one = Records(x, y, np.zeros((1, self._targets), "float32"), logits)
        # The spare row takes the examples that do not enter.
        self._columns = [Method.state(column) for column in _leaves(_zeros(one, capacity + 1))]
        drawn = [Method.state(column) for column in _leaves(_zeros(one, batches * self._size))]
        self._ahead = drawn, Method.state(0, dtype="int")  # and whether they have been drawn
        self.seen = Method.state(0, dtype="int")

    def batch(self, step: Step, nth: int = 0) -> Records:
        """Drawn with replacement. While there is none, the step's own at no weight.

        Zeros in its place would enter a batch norm's statistics.
        """
        batch, (drawn, ready) = self._records(step), self._ahead
        rows, empty = slice(nth * self._size, (nth + 1) * self._size), ops.equal(ready, 0)
        own = ops.arange(self._size, dtype="int32") % ops.shape(batch.weight)[0]
        parts = iter(
            ops.where(empty, ops.take(new, own, axis=0), column[rows])
            for column, new in zip(drawn, self._fitted(batch), strict=True)
        )
        records: Records = _each(lambda _: next(parts), batch)
        weights = ops.unstack(ops.where(empty, 0.0, records.weight), axis=1)
        if keras.tree.is_nested(step.sample_weight):
            return records._replace(weight=keras.tree.pack_sequence_as(step.sample_weight, weights))
        return records._replace(weight=weights[0])

    def add(self, step: Step) -> None:
        """As if its examples came one after another. Then draw for the next step."""
        batch, (drawn, ready) = self._records(step), self._ahead
        count, wanted = ops.shape(batch.weight)[0], drawn[0].shape[0]
        random = self._noise.uniform((2 * count + wanted,))
        places = ops.arange(count, dtype="int32")
        earlier = self.seen + ops.cast(places, self.seen.dtype)
        aims, chances = ops.unstack(ops.reshape(random[wanted:], (2, -1)), 2)
        enters = chances < self._capacity / ops.cast(earlier + 1, "float32")
        slots = ops.where(enters, ops.cast(aims * self._capacity, "int32"), self._capacity)
        slots = ops.where(earlier < self._capacity, ops.cast(earlier, "int32"), slots)
        # All that aim at one slot write the last of them, so the order of the writes is no matter.
        last = ops.max(ops.where(ops.equal(slots[:, None], slots), places, -1), axis=1)
        self.seen.assign_add(ops.cast(count, self.seen.dtype))
        filled = ops.cast(ops.minimum(self.seen, self._capacity), "float32")
        rows = ops.cast(random[:wanted] * filled, "int32")
        for column, ahead, new in zip(self._columns, drawn, self._fitted(batch), strict=True):
            column.assign(
                ops.scatter_update(column.value, slots[:, None], ops.take(new, last, axis=0))
            )
            ahead.assign(ops.take(column, rows, axis=0))
        ready.assign(ops.ones_like(ready.value))

    def _records(self, step: Step) -> Records:
        weights = _leaves(step.sample_weight) or [ops.ones(ops.shape(_leaves(step.x)[0])[:1])]
        if any(tuple(weight.shape[1:]) not in ((), (1,)) for weight in weights):
            raise ValueError("A replay memory takes one `sample_weight` for each example.")
        flat = [ops.reshape(ops.cast(weight, "float32"), (-1,)) for weight in weights]
        weight = ops.stack(flat * (self._targets // len(flat)), axis=1)
        return Records(step.x, step.y, weight, step.outputs if self._outputs else None)

    def _fitted(self, batch: Records) -> list[Tensor]:
        """The batch's part for each column, in its shape and type."""
        parts = []
        for column, new in zip(self._columns, _leaves(batch), strict=True):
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


def _leaves(nested: Any) -> list[Any]:
    return [leaf for leaf in keras.tree.flatten(nested) if leaf is not None]


def _each(function: Any, nested: Any) -> Any:
    flat = [None if leaf is None else function(leaf) for leaf in keras.tree.flatten(nested)]
    return keras.tree.pack_sequence_as(nested, flat)


def _zeros(like: Any, count: int) -> Any:
    dtype = keras.backend.standardize_dtype
    return _each(lambda one: np.zeros((count, *one.shape[1:]), dtype(one.dtype)), like)
