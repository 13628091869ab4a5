import math
from collections.abc import Sequence

from keras_plastic._base import _checks
from keras_plastic.data import Dataset
from keras_plastic.streams._class_order import checked_class_order
from keras_plastic.streams._schedule import Schedule
from keras_plastic.streams._stream import Stream
from keras_plastic.streams._task import Change


def class_incremental(
    data: Dataset,
    *,
    classes_per_task: int = 5,
    tasks: int | None = None,
    class_order: Sequence[int] | str = "shuffled",
    epochs_per_task: float | None = None,
    steps_per_task: int | None = None,
    batch_size: int = 256,
    augment: bool = False,
    seed: int = 0,
) -> Stream:
    """A growing pool: each task adds classes and keeps the earlier ones.

    Labels never change.

    Args:
        data: The data set.
        classes_per_task: How many classes each task adds; the last may add fewer.
        tasks: By default, until every class is in the pool. Further tasks train on all classes.
        class_order: "shuffled" (by `seed`), "sorted", or the class indices in their order.
        epochs_per_task: A task's length, in passes over its own examples. By default 1.
        steps_per_task: A task's length in batches, instead.
        batch_size: Examples in a batch.
        augment: Shift each training image by up to 4 pixels, and mirror half of them.
        seed: Fixes everything that is random about the tasks and their batches.

    Example:

    >>> stream = kp.streams.class_incremental(
    ...     kp.data.load(), classes_per_task=4, class_order="sorted", steps_per_task=100
    ... )
    >>> [len(task.classes) for task in stream], stream[0].classes
    ([4, 8, 10], (0, 1, 2, 3))
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    order, per_task = checked_class_order(data, class_order, classes_per_task, schedule.seed)
    count = math.ceil(len(order) / per_task) if tasks is None else _checks.integer("tasks", tasks)

    def change(task: int) -> Change:
        return Change(classes=tuple(sorted(order[: per_task * (task + 1)])))

    settings = {"classes_per_task": per_task, "class_order": order}
    return Stream("class_incremental", data, schedule, range(count), change, settings)
