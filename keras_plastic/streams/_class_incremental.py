from collections.abc import Sequence

from keras_plastic._base import checks
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._class_order import PerTask, arrivals
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def class_incremental(
    data: Dataset,
    *,
    classes_per_task: PerTask = 5,
    tasks: int | None = None,
    class_order: Sequence[int] | str = "shuffled",
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """A growing pool: each task adds classes and keeps the earlier ones.

    Labels never change. Other libraries' "class-incremental" is `split_classes`.

    Args:
        data: The data set.
        classes_per_task: How many classes each task adds; the last may add fewer. Or a list with a
            count for each task, or with a list of classes for each.
        tasks: By default, until every class is in the pool. Further tasks train on all classes.
        class_order: "shuffled" (by `seed`), "sorted", or the class indices in their order.
        epochs_per_task: A task's length, in passes over its own examples; or a list with one for
            each task. By default 1.
        steps_per_task: A task's length in batches, instead; or such a list.
        batch_size: Examples in a batch.
        augment: True shifts each training image by up to 4 pixels, and mirrors half of them. An
            integer does that with so many pixels. Your own is a Keras layer, or a function of
            (x, random): a batch as the model takes it, in NumPy, and the `RandomState` to draw
            from. It returns a batch of the same shape.
        seed: Fixes everything that is random about the tasks and their batches.

    Example:

    >>> stream = kp.streams.class_incremental(
    ...     kp.data.load(), classes_per_task=4, class_order="sorted", steps_per_task=100
    ... )
    >>> [len(task.classes) for task in stream], stream[0].classes
    ([4, 8, 10], (0, 1, 2, 3))
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    groups, settings = arrivals(data, class_order, classes_per_task, schedule.seed)
    count = len(groups) if tasks is None else checks.integer("tasks", tasks)

    def change(task: int) -> Change:
        pool = sorted(label for group in groups[: task + 1] for label in group)
        added = groups[task] if task < len(groups) else []
        return Change(classes=tuple(pool), added=tuple(added))

    return Stream("class_incremental", data, schedule, change, tasks=count, settings=settings)
