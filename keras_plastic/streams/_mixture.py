"""All the tasks of a stream at once, for joint training."""

from collections.abc import Sequence

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.streams._task import Task, examples_of


class Mixture:
    """The examples of all the tasks' batches, interleaved at random.

    Each task's examples keep their order, and each is trained on exactly as often as in its task.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._sequences = [examples_of(task).sequence for task in tasks]
        self._batch_size = tasks[0].batch_size
        lengths = [sequence.length for sequence in self._sequences]
        owners = np.repeat(np.arange(len(tasks), dtype=np.int32), lengths)
        places = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
        # For each example of the mixture, its task, and its place in that task's sequence.
        self._owners = generator(self._sequences[0].seed, "mixture").permutation(owners)
        self._places = np.empty_like(places)
        self._places[np.argsort(self._owners, kind="stable")] = places

    def block(self, step: int, count: int, *, plain: bool = False) -> tuple[Array, Array]:
        """Returns `count` batches as a task does, with `step` counted over all the tasks."""
        rows = slice(step * self._batch_size, (step + count) * self._batch_size)
        owners = self._owners[rows]
        inputs, labels = [], []
        for owner in np.unique(owners).tolist():
            places = self._places[rows][owners == owner]  # they are consecutive
            x, y = self._sequences[owner].read(int(places[0]), int(places[-1]) + 1, plain=plain)
            inputs.append(x)
            labels.append(y)
        # They were read sorted by task, and the inverse of that sort mixes them again.
        order = np.argsort(np.argsort(owners, kind="stable")).reshape(count, self._batch_size)
        return np.concatenate(inputs)[order], np.concatenate(labels)[order]
