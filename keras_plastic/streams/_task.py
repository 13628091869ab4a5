"""One task: a pure description from which any of its batches can be computed."""

import functools
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset, Split
from keras_plastic.data.internal import SPLITS
from keras_plastic.streams._change import Change
from keras_plastic.streams._pipeline import batch_dataset
from keras_plastic.streams._schedule import Schedule
from keras_plastic.streams._sequence import Blur, TrainingSequence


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
        blur: Blur | None = None,
    ) -> None:
        self.index = index
        self.batch_size = schedule.batch_size
        self._data = data
        self._schedule = schedule if change.schedule is None else change.schedule
        self._change = change
        self._blur = blur

    @property
    def classes(self) -> tuple[int, ...]:
        """The classes of the data set that the task draws examples from."""
        if self._change.classes is None:
            return tuple(range(self._data.num_classes))
        return self._change.classes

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
        examples = self._examples(checks.choice("split", split, SPLITS))
        total = self._sequence.length if split == "train" else len(examples)

        def read(start: int, stop: int) -> tuple[Array, Array]:
            if split == "train":
                return self._sequence.read(start, stop)
            return self._read(examples, slice(start, stop))

        sample = self._read(self._train, slice(1))
        return batch_dataset(read, total=total, batch_size=self.batch_size, sample=sample)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_with_cloudpickle(self)

    def __repr__(self) -> str:
        return f"<Task {self.index}: {self.steps} steps, {len(self.classes)} classes>"

    def _indices(self, name: str) -> Array:
        """Returns the positions of the task's examples in the data set's split `name`."""
        if name in self._change.examples:
            return self._change.examples[name]
        split: Split = getattr(self._data, name)
        if self._change.classes is None:
            return np.arange(len(split))
        return np.flatnonzero(np.isin(split.labels, self._change.classes))

    def _new_indices(self, name: str) -> Array:
        """Returns `_indices` without the classes that the task has from earlier ones."""
        if self._change.added is None:
            return self._indices(name)
        return np.flatnonzero(np.isin(getattr(self._data, name).labels, self._change.added))

    def _examples(self, name: str, *, all_classes: bool = False) -> Split:
        """Returns the task's part of the split `name`, or all of it, with the task's labels.

        Its inputs are still the data set's: `_read` gives the task's.
        """
        split: Split = getattr(self._data, name)
        if self._change.relabel is not None:
            split = Split(split._rows, self._change.relabel(name, split.labels), split._positions)
        return split if all_classes else split._select(self._indices(name))

    @functools.cached_property
    def _train(self) -> Split:
        return self._examples("train")

    @functools.cached_property
    def _sequence(self) -> TrainingSequence:
        return TrainingSequence(
            self._train,
            task=self.index,
            schedule=self._schedule,
            change=self._change,
            values_per_example=self._data._values,
            blur=self._blur,
        )

    def _read(self, examples: Split, positions: Array | slice) -> tuple[Array, Array]:
        """Returns the task's inputs, in their stored type and not augmented, and their labels."""
        return self._change.inputs(examples._read(positions)), examples.labels[positions].copy()

    def _block(self, step: int, count: int, *, plain: bool = False) -> tuple[Array, Array]:
        """Returns `count` batches from `step` on, stacked. If `plain`, they are not augmented.

        The inputs have their stored type, unless the user's augmentation has scaled them.
        """
        size = self.batch_size
        x, y = self._sequence.read(step * size, (step + count) * size, plain=plain)
        return x.reshape(count, size, *x.shape[1:]), y.reshape(count, size, *y.shape[1:])


def training_sequence(task: Task) -> TrainingSequence:
    """Returns the sequence of examples that `task` cuts its batches from."""
    return task._sequence


def reduce_with_cloudpickle(instance: object) -> tuple[Any, ...]:
    """Implements `__reduce__` for a stream or a task. `pickle` cannot store their functions."""
    import cloudpickle

    return _unpickle, (type(instance), cloudpickle.dumps(vars(instance)))


def _unpickle(kind: type, state: bytes) -> object:
    instance: object = object.__new__(kind)
    vars(instance).update(pickle.loads(state))
    return instance
