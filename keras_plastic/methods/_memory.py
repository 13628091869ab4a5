"""A memory of past examples, drawn from inside the compiled step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_plastic._base.hardware import memory_bytes
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.nests import leaves, map_leaves
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method

_COPIES = 4  # of a memory that may exist at once, as it is saved or handed on


class Records(NamedTuple):
    """Examples as a memory has them.

    Attributes:
        x, y: Their inputs and targets.
        weight: That of each example, nested if the step's weights are.
        outputs: The logits that they had, if those are stored.
        token_weights: For each output with a token's or a pixel's axes, the weight of each of
            those. It is None for any other output.
    """

    x: Any
    y: Any
    weight: Any
    outputs: Any
    token_weights: list[Any]


class _DrawnAhead(NamedTuple):
    """The next step's batches: a variable for each column, and whether they have been drawn."""

    columns: list[keras.Variable]
    is_ready: keras.Variable


def is_stored_example(name: str) -> bool:
    """Return whether the state of that name is a column of a memory."""
    return "/memory/columns/" in name or "/memory/token_columns/" in name


def is_token_weight(name: str) -> bool:
    """Return whether the state of that name holds weights of tokens, which start as ones."""
    return "/memory/token_columns/" in name or "/memory/tokens_ahead/" in name


def is_drawn_batch(name: str) -> bool:
    """Return whether the state of that name is a batch that a memory has drawn ahead."""
    return "/memory/ahead/" in name or "/memory/tokens_ahead/" in name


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
        batch_size: Of each batch that is drawn.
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
        self.batch_size = batch_size or leaves(x)[0].shape[0]
        self._storage = setup.storage
        self._target_count = max(1, len(leaves(y)))  # each may have weights of its own
        self._loss = setup.loss

        logits = setup.call(zeros(x, 2)) if outputs else None
        self._token_shapes = _token_shapes(setup)
        tokens = [
            None if shape is None else np.ones((1, *shape), "float32")
            for shape in self._token_shapes
        ]
        as_drawn = Records(x, y, np.zeros((1, self._target_count), "float32"), logits, tokens)
        as_stored = as_drawn
        if self._storage.spec is not None:
            as_stored = as_drawn._replace(x=self._storage.spec)
        self._structure = map_leaves(lambda _: 0, as_drawn)
        _refuse_if_too_large(as_stored, capacity)
        # The spare row takes the examples that do not enter.
        stored = leaves(zeros(as_stored._replace(token_weights=[]), capacity + 1))
        self._columns = [Method.state(column) for column in stored]
        rows = batches * self.batch_size
        blank = leaves(zeros(as_drawn, rows))
        self._specs = [keras.KerasTensor(column.shape, str(column.dtype)) for column in blank]
        self._ahead = _DrawnAhead(
            columns=[Method.state(_flat(column)) for column in blank[: len(stored)]],
            is_ready=Method.state(0, dtype="int"),
        )
        self.seen = Method.state(0, dtype="int")
        # These have names of their own, since a stored memory may lack them.
        self._token_columns = [Method.state(t.repeat(capacity + 1, 0)) for t in leaves(tokens)]
        self._tokens_ahead = [Method.state(_flat(t.repeat(rows, 0))) for t in leaves(tokens)]

    def batch(self, step: Step, nth: int = 0) -> Records:
        """Return the `nth` of the batches that were drawn for this step, with replacement.

        While the memory is empty, that is the step's own batch at no weight. Zeros in its place
        would enter a batch norm's statistics.
        """
        fallbacks = _as_columns(self._records(step), self._specs)
        records = self._packed(self._drawn_columns(fallbacks, nth))
        is_empty = ops.equal(self._ahead.is_ready, 0)
        weights = ops.unstack(ops.where(is_empty, 0.0, records.weight), axis=1)
        if keras.tree.is_nested(step.sample_weight):
            return records._replace(weight=keras.tree.pack_sequence_as(step.sample_weight, weights))
        return records._replace(weight=weights[0])

    def inputs(self, x: Any, nth: int = 0) -> Any:
        """Return the inputs of what `batch` will return, for a step whose own inputs are `x`."""
        fallbacks = _as_columns(x, self._specs[: len(leaves(x))])
        columns = iter(self._drawn_columns(fallbacks, nth))
        return map_leaves(lambda _: next(columns), self._structure.x)

    def _drawn_columns(self, fallbacks: list[Tensor], nth: int) -> list[Tensor]:
        """Return a drawn batch's first columns, or while the memory is empty their `fallbacks`."""
        size = self.batch_size
        is_empty = ops.equal(self._ahead.is_ready, 0)
        repeated_rows = ops.arange(size, dtype="int32") % ops.shape(fallbacks[0])[0]
        columns = []
        for drawn, fallback, spec in zip(self._all_ahead, fallbacks, self._specs, strict=False):
            fallback = _flat(fallback)
            if fallback.shape[0] != size:
                fallback = ops.take(fallback, repeated_rows, axis=0)
            column = ops.where(is_empty, fallback, drawn[nth * size : (nth + 1) * size])
            columns.append(ops.reshape(column, (size, *spec.shape[1:])))
        return columns

    def loss_on(self, replayed: Records, logits: Any) -> Tensor:
        """Return the mean training loss of what `batch` returned, given the logits on it."""
        if keras.tree.is_nested(replayed.weight):
            weights = [
                weight if tokens is None else along_rows(weight, tokens) * tokens
                for weight, tokens in zip(
                    leaves(replayed.weight), replayed.token_weights, strict=True
                )
            ]
            nested = keras.tree.pack_sequence_as(replayed.weight, weights)
            return ops.mean(self._loss(replayed.y, logits, nested))
        of_tokens = None
        if leaves(replayed.token_weights):
            of_tokens = keras.tree.pack_sequence_as(replayed.y, replayed.token_weights)
        return ops.mean(replayed.weight * self._loss(replayed.y, logits, of_tokens))

    def squared_error_to_stored(self, replayed: Records, logits: Any) -> Tensor:
        """Return the mean squared difference from the stored logits, summed over the outputs."""
        weight = ops.mean(ops.stack(leaves(replayed.weight)), axis=0)
        logits = leaves(logits)
        token_weights = replayed.token_weights
        if self._storage.has_gaps:
            token_weights = [ops.cast(replayed.y >= 0, "float32")]
        elif len(token_weights) != len(logits):  # the outputs are not those of the targets
            token_weights = [None] * len(logits)
        total = ops.zeros(())
        for now, stored, tokens in zip(
            logits, leaves(replayed.outputs), token_weights, strict=True
        ):
            errors = ops.square(now - stored)
            if tokens is not None:
                errors *= tokens[..., None]
            total += ops.mean(weight[:, None] * ops.reshape(errors, (weight.shape[0], -1)))
        return total

    def draw(self, uniform: Tensor | None = None) -> None:
        """Draw the next step's batches. `uniform` has a random number for each of their rows."""
        if uniform is None:
            uniform = self._noise.uniform((self._rows_per_step,))
        filled = ops.cast(ops.minimum(self.seen, self._capacity), "float32")
        rows = ops.cast(uniform * filled, "int32")
        drawn = self._packed([ops.take(column, rows, axis=0) for column in self._all_columns])
        x = self._storage.augmented(self._storage.scaled(drawn.x), self._noise)
        for variable, values in zip(self._all_ahead, leaves(drawn._replace(x=x)), strict=True):
            variable.assign(_flat(values))
        self._ahead.is_ready.assign(ops.minimum(self.seen, 1))

    def joined_with(self, new: ArrayDataset) -> ArrayDataset:
        """Return what it holds and then `new`, in NumPy, with a column of weights per target.

        If it has weights of tokens, `sample_weight` is a list of those columns and then of them.
        """
        count = min(int(self.seen.numpy()), self._capacity)
        held = self._packed([column.numpy()[:count] for column in self._all_columns])
        new_arrays = iter(leaves((new.x, new.y)))

        def extended(old: Array) -> Array:
            more = next(new_arrays).reshape(-1, *old.shape[1:]).astype(old.dtype)
            return np.concatenate([old, more])

        weight, token_weights = self._split_weights(new.sample_weight, len(new))
        weights = [
            np.concatenate([old, ops.convert_to_numpy(more)])
            for old, more in zip(
                leaves((held.weight, held.token_weights)),
                leaves((weight, token_weights)),
                strict=True,
            )
        ]
        x, y = map_leaves(extended, (held.x, held.y))
        return ArrayDataset(x, y, weights if len(weights) > 1 else weights[0])

    def hold(self, examples: ArrayDataset, groups: Array) -> Array:
        """Replace what it holds with the first examples of each group, in equal shares.

        `groups` has a number for each example. Returns the rows of those that it now holds.
        """
        order = np.argsort(groups, kind="stable")
        rank_in_group = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        rows = np.sort(order[np.argsort(rank_in_group, kind="stable")[: self._capacity]])
        chosen = examples[rows]
        arrays = leaves((chosen.x, chosen.y, chosen.sample_weight))
        for column, values in zip(self._all_columns, arrays, strict=True):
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
    def _all_columns(self) -> list[keras.Variable]:
        return [*self._columns, *self._token_columns]

    @property
    def _all_ahead(self) -> list[keras.Variable]:
        return [*self._ahead.columns, *self._tokens_ahead]

    @property
    def _rows_per_step(self) -> int:
        return int(self._ahead.columns[0].shape[0])

    def _packed(self, columns: list[Any]) -> Records:
        """Nest a flat list of columns as the model's inputs and targets are nested."""
        remaining = iter(columns)
        records: Records = map_leaves(lambda _: next(remaining), self._structure)
        return records

    def _records(self, step: Step) -> Records:
        """Return the step's batch, with a column of weights for each target."""
        count = ops.shape(leaves(step.x)[0])[0]
        weight, token_weights = self._split_weights(step.sample_weight, count)
        outputs = step.outputs if self._stores_outputs else None
        return Records(step.x, step.y, weight, outputs, token_weights)

    def _split_weights(self, sample_weight: Any, count: Any) -> tuple[Tensor, list[Any]]:
        """Return `Records.weight` with a column for each target, and `Records.token_weights`.

        An example with weights for its tokens has the weight 1, or 0 if all of those are.
        """
        given = leaves(sample_weight) or [ops.ones((count,))]
        given *= self._target_count // len(given)  # one weight may serve all the targets
        columns = []
        token_weights = []
        for weight, shape in zip(given, self._token_shapes, strict=True):
            weight = ops.cast(weight, "float32")
            of_tokens: Any = None if shape is None else ops.ones((count, *shape))
            if tuple(weight.shape[1:]) not in ((), (1,)):
                if shape is None or len(weight.shape) > len(shape) + 2:
                    raise ValueError(
                        "A replay memory takes one `sample_weight` for each example, or for each "
                        f"token of an output that has some. Received: the shape {weight.shape}"
                    )
                _check_shape(tuple(weight.shape[1:2]), shape[:1])
                if len(weight.shape) > len(of_tokens.shape):
                    weight = ops.squeeze(weight, axis=-1)
                of_tokens *= along_rows(weight, of_tokens)
                weight = ops.any(ops.not_equal(ops.reshape(weight, (count, -1)), 0), axis=1)
            columns.append(ops.reshape(ops.cast(weight, "float32"), (-1,)))
            token_weights.append(of_tokens)
        return ops.stack(columns, axis=1), token_weights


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
        columns = self._all_columns
        for column, new in zip(columns, _as_columns(batch, columns), strict=True):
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


def _token_shapes(setup: Setup) -> list[tuple[int, ...] | None]:
    """For each target, return its output's shape between the first axis and the last, or None."""
    x, y = setup.batch_spec
    none: list[tuple[int, ...] | None] = [None] * max(1, len(leaves(y)))
    declared = getattr(setup.model, "outputs", None)
    if not setup.storage.has_weights or (declared and all(len(o.shape) < 3 for o in declared)):
        return none
    if y is None or not any(len(target.shape) > 1 for target in leaves(y)):
        return none
    outputs = setup.call(zeros(x, 2))
    if isinstance(y, dict) and not isinstance(outputs, dict):  # Keras matches those by name
        outputs = dict(zip(getattr(setup.model, "output_names", y), leaves(outputs), strict=False))
    if len(leaves(outputs)) != len(none):
        return none
    return [tuple(output.shape[1:-1]) or None for output in leaves(outputs)]


def along_rows(weight: Tensor, like: Tensor) -> Tensor:
    """Return `weight` with axes of size 1 at its end, until it has as many as `like`."""
    for _ in range(len(like.shape) - len(weight.shape)):
        weight = weight[..., None]
    return weight


def _as_columns(batch: Any, columns: list[Any]) -> list[Tensor]:
    """Return the batch's part for each of `columns`, in that column's shape and type."""
    parts = []
    for column, new in zip(columns, leaves(batch), strict=True):
        shape = tuple(column.shape[1:])
        _check_shape(tuple(new.shape[1:]), shape)
        if "float" in str(new.dtype) and "float" not in column.dtype:
            raise ValueError(f"This replay memory holds {column.dtype}. Received: floats")
        new = ops.reshape(new, (ops.shape(new)[0], *shape))
        parts.append(ops.cast(new, column.dtype))
    return parts


def _check_shape(received: tuple[int | None, ...], shape: tuple[int, ...]) -> None:
    if None not in received and received != shape:
        raise ValueError(
            f"A replay memory holds examples of one shape, {shape}. Received: {received}"
        )


def _flat(rows: Any) -> Any:
    """Return images as vectors, since XLA's CPU loops are slow over a short last axis."""
    if len(rows.shape) < 4:
        return rows
    shape = (-1, math.prod(rows.shape[1:]))
    return rows.reshape(shape) if isinstance(rows, np.ndarray) else ops.reshape(rows, shape)


def _refuse_if_too_large(example: Records, capacity: int) -> None:
    """Compiled code needs a memory at its full size from the start, so that must fit."""
    example_bytes = sum(column.nbytes for column in leaves(zeros(example, 1)))
    available = memory_bytes()
    if _COPIES * capacity * example_bytes > available:
        most = int(available / _COPIES / example_bytes)
        raise ValueError(
            f"A memory of {capacity:,} examples takes {capacity * example_bytes / 1e9:,.1f} GB "
            f"from the start, and up to {_COPIES} times that while it is saved. This machine has "
            f"{available / 1e9:,.1f} GB, so `capacity` can be at most {most:,}."
        )


def zeros(like: Any, count: int) -> Any:
    """Return `count` examples of zeros, in the shapes and types of the nested batch `like`."""

    def blank(spec: Any) -> Array:
        return np.zeros((count, *spec.shape[1:]), keras.backend.standardize_dtype(spec.dtype))

    return map_leaves(blank, like)
