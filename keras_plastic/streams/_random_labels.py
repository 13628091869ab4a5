import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._random import generator
from keras_plastic._base._types import Array
from keras_plastic.data import Dataset
from keras_plastic.streams._schedule import Schedule
from keras_plastic.streams._stream import Stream
from keras_plastic.streams._task import Change

MEMORIZED = {"random_labels"}
"""The names of streams on which held-out data says nothing."""


def random_labels(
    data: Dataset,
    *,
    tasks: int = 10,
    epochs_per_task: float | None = None,
    steps_per_task: int | None = None,
    batch_size: int = 256,
    augment: bool = False,
    seed: int = 0,
) -> Stream:
    """Each task draws a uniformly random label for every example, which must be memorized.

    It measures trainability, so read `train_accuracy`: validation and test accuracy are at chance.

    Args:
        data: The data set.
        tasks: How many tasks there are.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> kp.streams.random_labels(kp.data.load().subset(2560), tasks=30, epochs_per_task=40).steps
    12000
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)

    def change(task: int) -> Change:
        def relabel(split: str, labels: Array) -> Array:
            random = generator(schedule.seed, "labels", task, split)
            return random.randint(0, data.num_classes, len(labels), np.int32)

        return Change(relabel=relabel)

    return Stream("random_labels", data, schedule, range(_checks.integer("tasks", tasks)), change)
