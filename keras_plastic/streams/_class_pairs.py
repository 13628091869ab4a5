import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def class_pairs(
    data: Dataset,
    *,
    tasks: int = 100,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """Each task tells two random classes apart, as labels 0 and 1: Continual ImageNet, on any data.

    The model needs two outputs, and the protocol zeroes them between tasks: pass
    `methods=[kp.methods.ZeroHead()]`.

    Args:
        data: The data set.
        tasks: How many tasks there are.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> kp.streams.class_pairs(kp.data.load(), tasks=2000).num_classes
    2
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    present = np.unique(data.train.labels)
    if len(present) < 2:
        raise ValueError(f"A pair needs two classes. {data.name} has {len(present)} to train on.")

    def change(task: int) -> Change:
        first, second = generator(schedule.seed, "pair", task).permutation(present)[:2].tolist()
        return Change(
            classes=(first, second),
            relabel=lambda _, labels: (labels == second).astype(np.int32),
            labels_other_classes=False,
        )

    count = checks.integer("tasks", tasks)
    return Stream("class_pairs", data, schedule, change, tasks=count, num_classes=2)
