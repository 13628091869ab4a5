"""One task: a pure description from which any of its batches can be computed."""

import dataclasses
import functools
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset, Split
from keras_plastic.data.internal import (
    SPLITS,
    part_of,
    stored_inputs,
    values_per_example,
    with_labels,
)
from keras_plastic.streams._change import Change
from keras_plastic.streams._pipeline import batch_dataset
from keras_plastic.streams._schedule import Schedule
from keras_plastic.streams._sequence import Blur, TrainingSequence


@dataclasses.dataclass(eq=False)
class TaskExamples:
    """A task's examples and batches in their stored type, which is how training reads them."""

    data: Dataset
    index: int
    batch_size: int
    schedule: Schedule
    change: Change
    blur: Blur | None

    def indices(self, name: str) -> Array:
        """Returns the positions of the task's examples in the data set's split `name`."""
        if name in self.change.examples:
            return self.change.examples[name]
        split: Split = getattr(self.data, name)
        if self.change.classes is None:
            return np.arange(len(split))
        return np.flatnonzero(np.isin(split.labels, self.change.classes))

    def new_indices(self, name: str) -> Array:
        """Returns `indices` without the classes that the task has from earlier ones."""
        if self.change.added is None:
            return self.indices(name)
        return np.flatnonzero(np.isin(getattr(self.data, name).labels, self.change.added))

    def split(self, name: str, *, all_classes: bool = False) -> Split:
        """Returns the task's part of the split `name`, or all of it, with the task's labels.

        Its inputs are still the data set's: `read` gives the task's.
        """
        split: Split = getattr(self.data, name)
        if self.change.relabel is not None:
            split = with_labels(split, self.change.relabel(name, split.labels))
        return split if all_classes else part_of(split, self.indices(name))

    @functools.cached_property
    def train(self) -> Split:
        return self.split("train")

    @functools.cached_property
    def sequence(self) -> TrainingSequence:
        return TrainingSequence(
            self.train,
            task=self.index,
            schedule=self.schedule,
            change=self.change,
            values_per_example=values_per_example(self.data),
            blur=self.blur,
        )

    def read(self, examples: Split, positions: Array | slice) -> tuple[Array, Array]:
        """Returns the task's inputs, in their stored type and not augmented, and their labels."""
        return self.change.inputs(stored_inputs(examples, positions)), examples.labels[
            positions
        ].copy()

    def block(self, step: int, count: int, *, plain: bool = False) -> tuple[Array, Array]:
        """Returns `count` batches from `step` on, stacked. If `plain`, they are not augmented.

        The inputs have their stored type, unless the user's augmentation has scaled them.
        """
        size = self.batch_size
        x, y = self.sequence.read(step * size, (step + count) * size, plain=plain)
        return x.reshape(count, size, *x.shape[1:]), y.reshape(count, size, *y.shape[1:])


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
        self._examples = TaskExamples(
            data=data,
            index=index,
            batch_size=schedule.batch_size,
            schedule=schedule if change.schedule is None else change.schedule,
            change=change,
            blur=blur,
        )

    @property
    def classes(self) -> tuple[int, ...]:
        """The classes of the data set that the task draws examples from."""
        if self._examples.change.classes is None:
            return tuple(range(self._examples.data.num_classes))
        return self._examples.change.classes

    @property
    def steps(self) -> int:
        """The number of training batches."""
        return self._examples.schedule.steps(self.index, len(self._examples.indices("train")))

    def arrays(self, split: str = "train") -> tuple[Any, Array]:
        """Return (x, y) of every example that the task has in a split, without augmentation.

        Args:
            split: "train", "validation" or "test".
        """
        examples = self._examples.split(checks.choice("split", split, SPLITS))
        x, y = self._examples.read(examples, slice(None))
        return scaled(x), y

    def batches(self) -> Iterator[tuple[Any, Array]]:
        """Yield the training batches as NumPy (x, y), exactly as `kp.train` sees them."""
        for step in range(self.steps):
            x, y = self._examples.block(step, 1)
            yield scaled(x[0]), y[0]

    def dataset(self, split: str = "train") -> Any:
        """Return a `tf.data.Dataset` of (x, y) batches.

        Args:
            split: For "train" one pass is the whole task, all its epochs, exactly as `kp.train`
                sees it. For "validation" and "test" it is every example once, in order.
        """
        examples = self._examples.split(checks.choice("split", split, SPLITS))
        total = self._examples.sequence.length if split == "train" else len(examples)

        def read(start: int, stop: int) -> tuple[Array, Array]:
            if split == "train":
                return self._examples.sequence.read(start, stop)
            return self._examples.read(examples, slice(start, stop))

        sample = self._examples.read(self._examples.train, slice(1))
        return batch_dataset(read, total=total, batch_size=self.batch_size, sample=sample)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_with_cloudpickle(self)

    def __repr__(self) -> str:
        return f"<Task {self.index}: {self.steps} steps, {len(self.classes)} classes>"


def examples_of(task: Task) -> TaskExamples:
    return task._examples


def reduce_with_cloudpickle(instance: object) -> tuple[Any, ...]:
    """Implements `__reduce__` for a stream or a task. `pickle` cannot store their functions."""
    import cloudpickle

    return _unpickle, (type(instance), cloudpickle.dumps(vars(instance)))


def _unpickle(kind: type, state: bytes) -> object:
    instance: object = object.__new__(kind)
    vars(instance).update(pickle.loads(state))
    return instance
