"""One task: a pure description from which any of its batches can be computed."""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.seeds import derive_seed, generator
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset, Split
from keras_plastic.data.internal import SPLITS
from keras_plastic.streams._augment import augmented_rows, crop_and_flip, draw_moves
from keras_plastic.streams._pipeline import batch_dataset
from keras_plastic.streams._schedule import Schedule

_MOST_KEPT_BYTES = 2**26
_CHUNK_VALUES = 2**18


@dataclasses.dataclass(frozen=True, eq=False)
class Change:
    """How a task differs from its data set.

    Attributes:
        classes: The only classes that it has; None for all.
        relabel: From a split's name and its labels to the task's labels.
        transform: From a batch of stored inputs to the task's inputs.
        examples: By split, the only examples that it has, in place of all those of `classes`.
        labels_other_classes: Whether `relabel` means anything outside `classes`.
        schedule: Its own, in place of the stream's, with the same batch size.
        added: Those of `classes` that no earlier task has, if it also has earlier ones.
        scrambles: Whether `transform` leaves no image, so that augmentation must come before it.
    """

    classes: tuple[int, ...] | None = None
    relabel: Callable[[str, Array], Array] | None = None
    transform: Callable[[Array], Array] | None = None
    examples: dict[str, Array] = dataclasses.field(default_factory=dict)
    labels_other_classes: bool = True
    schedule: Schedule | None = None
    added: tuple[int, ...] | None = None
    scrambles: bool = False


class Task:
    """A stationary stretch of training.

    Get one by indexing a `Stream`: the constructor is private.

    Each epoch is a fresh shuffle of the task's examples. Batches are cut from one epoch after
    another, so every batch is full: the last is completed from the following shuffle.

    Attributes:
        index: Its place in the stream, from 0.
        batch_size: Examples in a training batch.
    """

    def __init__(
        self,
        data: Dataset,
        index: int,
        schedule: Schedule,
        change: Change,
        blur: "Callable[[Task, int, Array, Array, bool], None] | None" = None,
    ) -> None:
        self.index, self.batch_size = index, schedule.batch_size
        self._data, self._schedule, self._change = data, change.schedule or schedule, change
        self._last_epoch: tuple[int, Array] = (-1, np.zeros(0))
        self._last_chunk: tuple[int, Array] = (-1, np.zeros(0))
        self._blur = blur

    @property
    def classes(self) -> tuple[int, ...]:
        """The classes of the data set that the task draws examples from."""
        return self._change.classes or tuple(range(self._data.num_classes))

    @property
    def steps(self) -> int:
        """The number of training batches."""
        return self._schedule.steps(self.index, len(self._indices("train")))

    def arrays(self, split: str = "train") -> tuple[Any, Array]:
        """Return (x, y) of every example that the task has in a split, without augmentation.

        Args:
            split: "train", "validation" or "test".
        """
        examples = self._examples(checks.choice("split", split, SPLITS))
        x, y = self._read(examples, slice(None))
        return scaled(x), y

    def batches(self) -> Iterator[tuple[Any, Array]]:
        """Yield the training batches as NumPy (x, y), exactly as `kp.train` sees them."""
        for step in range(self.steps):
            x, y = self._block(step, 1)
            yield scaled(x[0]), y[0]

    def dataset(self, split: str = "train") -> Any:
        """Return a `tf.data.Dataset` of (x, y) batches.

        Args:
            split: For "train" one pass is the whole task, all its epochs, exactly as `kp.train`
                sees it. For "validation" and "test" it is every example once, in order.
        """
        size = self.batch_size
        examples = self._examples(checks.choice("split", split, SPLITS))
        total = self.steps * size if split == "train" else len(examples)

        def read(start: int, stop: int) -> tuple[Array, Array]:
            if split == "train":
                return self._sequence(start, stop)
            return self._read(examples, slice(start, stop))

        return batch_dataset(read, total, size, self._read(self._train, slice(1)))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(self)

    def __repr__(self) -> str:
        return f"<Task {self.index}: {self.steps} steps, {len(self.classes)} classes>"

    def _indices(self, name: str) -> Array:
        if name in self._change.examples:
            return self._change.examples[name]
        split: Split = getattr(self._data, name)
        if self._change.classes is None:
            return np.arange(len(split))
        return np.flatnonzero(np.isin(split.labels, self._change.classes))

    def _new_indices(self, name: str) -> Array:
        """Without the classes that it has from earlier tasks."""
        if self._change.added is None:
            return self._indices(name)
        return np.flatnonzero(np.isin(getattr(self._data, name).labels, self._change.added))

    def _examples(self, name: str, *, all_classes: bool = False) -> Split:
        """With the task's labels. `_read` gives the task's inputs."""
        split: Split = getattr(self._data, name)
        if relabel := self._change.relabel:
            split = Split(split._rows, relabel(name, split.labels), split._positions)
        return split if all_classes else split._select(self._indices(name))

    @functools.cached_property
    def _train(self) -> Split:
        return self._examples("train")

    def _read(
        self, examples: Split, positions: Array | slice, moves: Array | None = None
    ) -> tuple[Array, Array]:
        """(inputs in their stored type, labels), augmented by `moves`."""
        x = examples._read(positions)
        x = self._augmented(x, lambda x: x if moves is None else crop_and_flip(x, moves))
        return x, examples.labels[positions].copy()

    def _augmented(self, x: Array, augment: Callable[[Array], Array]) -> Array:
        """And transformed."""
        if (transform := self._change.transform) is None:
            return augment(x)
        return transform(augment(x)) if self._change.scrambles else augment(transform(x))

    def _block(self, step: int, count: int, *, plain: bool = False) -> tuple[Array, Array]:
        """`count` batches from `step` on, stacked. If `plain`, they are not augmented.

        The inputs have their stored type, unless the user's augmentation has scaled them.
        """
        size = self.batch_size
        x, y = self._sequence(step * size, (step + count) * size, plain)
        return x.reshape(count, size, *x.shape[1:]), y.reshape(count, size, *y.shape[1:])

    def _sequence(self, start: int, stop: int, plain: bool = False) -> tuple[Array, Array]:
        """A stretch of the examples that it trains on, which may include a neighbour's."""
        x, y = self._own_sequence(start, stop, plain)
        if self._blur:
            self._blur(self, start, x, y, plain)
        return x, y

    def _own_sequence(self, start: int, stop: int, plain: bool) -> tuple[Array, Array]:
        """A stretch of the endless sequence of epochs."""
        draws, augment = self._draws(start, stop), False if plain else self._schedule.augment
        if callable(augment):
            size = self.batch_size * max(1, _CHUNK_VALUES // (self.batch_size * self._data._values))
            return _stretch(self._chunk, size, start, stop), self._train.labels[draws[:, 0]]
        if self._transformed is not None:
            return self._transformed[draws[:, 0]], self._train.labels[draws[:, 0]]
        return self._read(self._train, draws[:, 0], draws[:, 1:] if augment else None)

    def _draws(self, start: int, stop: int) -> Array:
        return _stretch(lambda epoch, _: self._epoch(epoch), len(self._train), start, stop)

    def _chunk(self, number: int, size: int) -> Array:
        """The user's augmentation gets fixed stretches, so that no batch depends on the block."""
        if self._last_chunk[0] != number:
            seed = derive_seed(self._schedule.seed, "augment", self.index, number)
            x = self._train._read(self._draws(number * size, (number + 1) * size)[:, 0])
            augment = functools.partial(augmented_rows, self._schedule.augment, seed=seed)
            self._last_chunk = number, self._augmented(x, augment)
        return self._last_chunk[1]

    @functools.cached_property
    def _transformed(self) -> Array | None:
        """All the training inputs, if transforming them once saves work and they are small."""
        train = self._train
        repeats = self.steps * self.batch_size >= 2 * len(train)
        small = len(train) * train._read(slice(1)).nbytes <= _MOST_KEPT_BYTES
        if self._change.transform and repeats and small and not self._schedule.augment:
            return self._read(train, slice(None))[0]
        return None

    def _epoch(self, epoch: int) -> Array:
        """A row for each example of an epoch: its position, and how to augment it."""
        number, draws = self._last_epoch
        if number != epoch:
            random = generator(self._schedule.seed, "epoch", self.index, epoch)
            draws = random.permutation(len(self._train))[:, None]
            if self._schedule.augment is True:
                draws = np.column_stack([draws, draw_moves(random, len(draws))])
            self._last_epoch = epoch, draws
        return draws


def pickled(thing: object) -> tuple[Any, ...]:
    """For `__reduce__`. Streams and tasks hold local functions, which `pickle` cannot store."""
    import cloudpickle

    return _unpickled, (type(thing), cloudpickle.dumps(vars(thing)))


def _unpickled(kind: type, state: bytes) -> object:
    thing: object = object.__new__(kind)
    vars(thing).update(pickle.loads(state))
    return thing


def _stretch(piece: Callable[[int, int], Array], size: int, start: int, stop: int) -> Array:
    """The rows from `start` to `stop` of the pieces `piece(number, size)`, laid end to end."""
    return np.concatenate(
        [
            piece(number, size)[max(start - number * size, 0) : stop - number * size]
            for number in range(start // size, (stop - 1) // size + 1)
        ]
    )
