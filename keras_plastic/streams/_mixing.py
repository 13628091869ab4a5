"""Moving examples between tasks. Each is still trained on exactly as often."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.streams._task import Task


@dataclasses.dataclass(frozen=True)
class Blur:
    """Examples at the same distance before and after a boundary may change places.

    The chance is a half at the boundary, and falls to none over `share` / 2 of the shorter task.
    """

    share: float
    tasks: int
    task: Callable[[int], Task]

    def __call__(self, task: Task, start: int, x: Array, y: Array, plain: bool) -> None:
        """Put the neighbours' examples into a stretch of the task's own."""
        length, places = task.steps * task.batch_size, np.arange(start, start + len(x))
        for index, distances in ((task.index - 1, places), (task.index + 1, length - 1 - places)):
            if not 0 <= index < self.tasks or distances.min() >= self.share / 2 * length:
                continue
            other = self.task(index)
            other_length = other.steps * other.batch_size
            width = int(self.share / 2 * min(length, other_length))
            random = generator(task._schedule.seed, "blur", min(index, task.index))
            swapped = np.flatnonzero(
                2 * random.random(width) < 1 - np.arange(width) / max(1, width)
            )
            if (rows := np.isin(distances, swapped)).any():
                theirs = (
                    distances[rows] if index > task.index else other_length - 1 - distances[rows]
                )
                new_x, new_y = other._own_sequence(theirs.min(), theirs.max() + 1, plain)
                x[rows], y[rows] = new_x[theirs - theirs.min()], new_y[theirs - theirs.min()]


class Mixture:
    """The examples of all the tasks' batches, interleaved at random."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks, self._size = list(tasks), tasks[0].batch_size
        lengths = [task.steps * self._size for task in self._tasks]
        owners = np.repeat(np.arange(len(tasks), dtype=np.int32), lengths)
        places = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
        self._owners = generator(tasks[0]._schedule.seed, "mixture").permutation(owners)
        self._places = np.empty_like(places)  # within its own task, whose order is kept
        self._places[np.argsort(self._owners, kind="stable")] = places

    def _block(self, step: int, count: int, *, plain: bool = False) -> tuple[Array, Array]:
        """As a task's, with `step` counted over all of them."""
        rows = slice(step * self._size, (step + count) * self._size)
        owners, places, parts = self._owners[rows], self._places[rows], []
        for owner in np.unique(owners).tolist():
            first, last = places[owners == owner][[0, -1]].tolist()
            parts.append(self._tasks[owner]._sequence(first, last + 1, plain))
        back = np.argsort(np.argsort(owners, kind="stable")).reshape(count, self._size)
        x, y = (np.concatenate(part)[back] for part in zip(*parts, strict=True))
        return x, y
