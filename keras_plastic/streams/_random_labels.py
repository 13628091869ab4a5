from collections.abc import Callable

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def random_labels(
    data: Dataset,
    *,
    tasks: int = 10,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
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
        return Change(relabel=random_labelling(data.num_classes, schedule.seed, task))

    return Stream("random_labels", data, schedule, change, tasks=checks.integer("tasks", tasks))


def random_labelling(classes: int, seed: int, task: int) -> Callable[[str, Array], Array]:
    """Returns a `Change.relabel` that draws a task's labels uniformly from `classes` classes."""

    def relabel(split: str, labels: Array) -> Array:
        return generator(seed, "labels", task, split).randint(0, classes, len(labels), np.int32)

    return relabel
