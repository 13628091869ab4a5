import math
from collections.abc import Sequence

from keras_plastic.data import Dataset
from keras_plastic.streams._class_order import checked_class_order
from keras_plastic.streams._schedule import Schedule
from keras_plastic.streams._stream import Stream
from keras_plastic.streams._task import Change


def split_classes(
    data: Dataset,
    *,
    classes_per_task: int = 2,
    class_order: Sequence[int] | str = "shuffled",
    epochs_per_task: float | None = None,
    steps_per_task: int | None = None,
    batch_size: int = 256,
    augment: bool = False,
    seed: int = 0,
) -> Stream:
    """Disjoint sets of classes, one per task.

    Labels never change.

    Args:
        data: The data set.
        classes_per_task: How many classes each task has; the last may have fewer.
        class_order: "shuffled" (by `seed`), "sorted", or the class indices in their order.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> [task.classes for task in kp.streams.split_classes(kp.data.load(), class_order="sorted")]
    [(0, 1), (2, 3), (4, 5), (6, 7), (8, 9)]
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    order, per_task = checked_class_order(data, class_order, classes_per_task, schedule.seed)

    def change(task: int) -> Change:
        return Change(classes=tuple(sorted(order[per_task * task : per_task * (task + 1)])))

    tasks = range(math.ceil(len(order) / per_task))
    settings = {"classes_per_task": per_task, "class_order": order}
    return Stream("split_classes", data, schedule, tasks, change, settings)
