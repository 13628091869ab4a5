from collections.abc import Sequence

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._class_order import PerTask, arrivals
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def split_classes(
    data: Dataset,
    *,
    classes_per_task: PerTask = 2,
    class_order: Sequence[int] | str = "shuffled",
    task_incremental: bool = False,
    blur: float = 0.0,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """Disjoint sets of classes, one per task: what other libraries call "class-incremental".

    Labels never change.

    Args:
        data: The data set.
        classes_per_task: How many classes each task has; the last may have fewer. Or a list with
            a count for each task, such as [50, 10, 10], or with a list of classes for each.
        class_order: "shuffled" (by `seed`), "sorted", or the class indices in their order.
        task_incremental: Each example's task is known, so in training and evaluation the outputs
            are masked to its classes.
        blur: The share of a task's steps, half at either end, in which it fades into its neighbour.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> [task.classes for task in kp.streams.split_classes(kp.data.load(), class_order="sorted")]
    [(0, 1), (2, 3), (4, 5), (6, 7), (8, 9)]
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    groups, settings = arrivals(data, class_order, classes_per_task, schedule.seed)
    task_incremental = checks.flag("task_incremental", task_incremental)
    task_of_class = np.full(data.num_classes, -1, np.int32)
    for task, group in enumerate(groups):
        task_of_class[group] = task

    def change(task: int) -> Change:
        return Change(classes=tuple(sorted(groups[task])))

    return Stream(
        "split_classes",
        data,
        schedule,
        change,
        tasks=len(groups),
        settings={**settings, "task_incremental": task_incremental, "blur": blur},
        blur=blur,
        groups=task_of_class,
        masks_outputs=task_incremental,
    )
