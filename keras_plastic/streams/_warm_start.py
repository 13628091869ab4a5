import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def warm_start(
    data: Dataset,
    *,
    share: float = 0.5,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """Two tasks: a random part of the training examples, and then all of them.

    A network that has fitted the part tends to end worse on held-out data than one that starts
    on the whole (Ash and Adams). `kp.methods.FreshNetwork()` is that control.

    Args:
        data: The data set.
        share: The share of the training examples in the first task.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> [task.steps for task in kp.streams.warm_start(kp.data.load(), batch_size=100)]
    [27, 54]
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    share = checks.number("share", share, maximum=1)
    size = len(data.train)
    count = round(share * size)
    if count == 0:
        raise ValueError(f"The first task has none of the {size} examples. Received: {share=}")
    part = np.sort(generator(schedule.seed, "warm start").permutation(size)[:count])

    def change(task: int) -> Change:
        return Change(examples={"train": part}) if task == 0 else Change()

    return Stream(
        "warm_start",
        data,
        schedule,
        change,
        tasks=2,
        settings={"share": share},
        allows_regression=True,
    )
