import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def permuted_labels(
    data: Dataset,
    *,
    tasks: int = 10,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """Each task renumbers the classes of all splits by one random permutation.

    With the default of one epoch a task, learning is online. `kp.train(accuracy_matrix=True)`
    measures the accuracy on earlier tasks.

    Args:
        data: The data set.
        tasks: How many tasks there are.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> kp.streams.permuted_labels(kp.data.load(), tasks=100, batch_size=1).steps
    540000
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)

    def change(task: int) -> Change:
        order: Array = generator(schedule.seed, "classes", task).permutation(data.num_classes)
        return Change(relabel=lambda _, labels: order.astype(np.int32)[labels])

    return Stream("permuted_labels", data, schedule, change, tasks=checks.integer("tasks", tasks))
