import dataclasses

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._random_labels import random_labelling
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def recovery(
    data: Dataset,
    *,
    random_tasks: int = 10,
    memorized: int = 1280,
    true_epochs: float = 8,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """Tasks of random labels on a few examples, and then one of true labels on all of them.

    Read `train_accuracy` for the random tasks, which have no held-out examples. The last task's
    `test_accuracy` shows whether the worn network still generalizes.

    Args:
        data: The data set.
        random_tasks: How many there are. With 0 the last task runs alone, as the control.
        memorized: How many training examples they have, the same in each.
        true_epochs: The length of the last task.
        epochs_per_task, steps_per_task: The length of each of the others.
        batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> stream = kp.streams.recovery(kp.data.load(), random_tasks=2, memorized=512, true_epochs=1)
    >>> [task.steps for task in stream]
    [2, 2, 22]
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    count = checks.integer("random_tasks", random_tasks, minimum=0)
    memorized = checks.integer("memorized", memorized)
    if memorized > len(data.train):
        raise ValueError(
            f"The data has only {len(data.train)} training examples. Received: {memorized=}"
        )
    true_epochs = checks.number("true_epochs", true_epochs, minimum=1e-6)
    last_schedule = dataclasses.replace(schedule, epochs_per_task=true_epochs, steps_per_task=None)
    shuffled = generator(schedule.seed, "memorized").permutation(len(data.train))
    none = np.zeros(0, int)
    examples = {"train": np.sort(shuffled[:memorized]), "validation": none, "test": none}

    def change(task: int) -> Change:
        if task == count:
            return Change(schedule=last_schedule)
        relabel = random_labelling(data.num_classes, schedule.seed, task)
        return Change(relabel=relabel, examples=examples, labels_other_classes=False)

    settings = {"random_tasks": count, "memorized": memorized, "true_epochs": true_epochs}
    return Stream(
        "recovery",
        data,
        schedule,
        change,
        tasks=count + 1,
        settings=settings,
        scheduled_tasks=count,
    )
