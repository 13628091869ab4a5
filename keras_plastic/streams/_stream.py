"""A sequence of tasks."""

import copy
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset
from keras_plastic.streams._mixing import Blur
from keras_plastic.streams._schedule import Schedule
from keras_plastic.streams._task import Change, Task, pickled

DISJOINT = {"split_classes", "from_datasets"}
"""The names of streams whose tasks each take their own examples, and change none."""
OVERLAPPING = {"label_noise", "warm_start"}
"""Those whose tasks are all tested on the same examples."""
DOMAINS = {"permuted_pixels", "rotated_images"}
"""Those whose tasks change the inputs, so that one model can be right on all of them."""
_FOR_REGRESSION = {
    *("stationary", "from_datasets", "warm_start", "permuted_pixels", "rotated_images"),
    "slowly_changing_regression",
}


class Stream(Sequence[Task]):
    """Tasks on one data set, made on demand: a stream's memory does not grow with its length.

    Get one from a builder such as `class_incremental`: the constructor is private. It is a sequence
    of `Task`s, and a slice is a stream of the same tasks.

    Attributes:
        name: The builder's name; "random_labels" also for the separable ones.
        data: The data set.
        num_classes: How many outputs a model needs.
    """

    def __init__(
        self,
        name: str,
        data: Dataset,
        schedule: Schedule,
        tasks: range,
        change: Callable[[int], Change],
        settings: dict[str, Any] | None = None,
        num_classes: int | None = None,
        *,
        groups: Array | None = None,
    ) -> None:
        """`groups` has the task of each class, if no two tasks share one."""
        if name not in _FOR_REGRESSION:
            data._require_classes(f"The stream {name}")
        schedule.check_count(len(tasks) - (name == "recovery"))  # its last has a length apart
        self.name, self.data, self._given_data = name, data, data
        self._schedule, self._tasks, self._change = schedule, tasks, change
        self._settings, self._groups, self._count = settings or {}, groups, len(tasks)
        self.num_classes = num_classes or data.num_classes or int(data.train.labels.shape[1])
        self._blur = checks.number("blur", self._settings.get("blur", 0), maximum=1)

    @property
    def batch_size(self) -> int:
        """Examples in a training batch."""
        return self._schedule.batch_size

    @property
    def steps(self) -> int:
        """The training steps of all tasks together."""
        return sum(task.steps for task in self)

    def __len__(self) -> int:
        return len(self._tasks)

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> "Stream": ...
    def __getitem__(self, index: int | slice) -> "Task | Stream":
        if isinstance(index, slice):
            part = copy.copy(self)
            part._tasks = self._tasks[index]
            return part
        if not isinstance(index, numbers.Integral):
            raise TypeError(f"A stream is indexed by task number. Received: {checks.shown(index)}")
        if not -len(self) <= index < len(self):
            raise IndexError(f"The stream has {len(self)} tasks. Received: index={index}")
        return self._task(self._tasks[index])

    def __copy__(self) -> "Stream":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(self)

    def _on(self, data: Dataset) -> "Stream":
        """The same tasks, of the same examples in another type."""
        twin = copy.copy(self)
        twin.data = data
        return twin

    def _task(self, number: int) -> Task:
        blur = Blur(self._blur, self._count, functools.cache(self._task)) if self._blur else None
        return Task(self.data, number, self._schedule, self._change(number), blur)

    @property
    def _masks(self) -> Array | None:
        """The `groups` to which training masks the outputs, if it does."""
        return self._groups if self._settings.get("task_incremental") else None

    def __repr__(self) -> str:
        return f"<Stream {self.name} on {self.data.name}: {len(self)} tasks>"

    def _description(self) -> dict[str, Any]:
        """Everything but the data that decides its batches."""
        tasks = [self._tasks.start, self._tasks.stop, self._tasks.step]
        return {"name": self.name, "tasks": tasks, **vars(self._schedule), **self._settings}


def joint_groups(streams: Sequence[Stream]) -> Array | None:
    """The task of each class, if the last stream has `groups` and the others came before it."""
    if (last := streams[-1]._groups) is None:
        return None
    groups = np.full(max(stream.num_classes for stream in streams), -1, np.int32)
    groups[: len(last)] = last
    for stream in streams:
        for task in stream._tasks if stream._groups is not None else ():
            groups[np.flatnonzero(stream._groups == task)] = groups.max() + 1
    return groups
