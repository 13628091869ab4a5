import itertools
from collections.abc import Sequence

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset
from keras_plastic.data.internal import require_classes
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def label_noise(
    data: Dataset,
    *,
    tasks: int = 10,
    initial_noise: float = 0.5,
    growing: bool | Sequence[float] = False,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """The share of wrong training labels falls linearly from `initial_noise` to none.

    That share is exact to one example, and a wrong label is always another class. Without
    `growing`, each task mends some of the wrong labels and keeps the rest as they were. Validation
    and test labels are clean.

    Args:
        data: The data set.
        tasks: How many tasks there are.
        initial_noise: In the first task; a single task keeps it.
        growing: Task t of T trains on only t / T of the examples, each task adding more. Or a
            list with each task's share of the examples.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> data = kp.data.load()
    >>> _, y = kp.streams.label_noise(data)[0].arrays()
    >>> float(np.mean(y != data.train.labels))
    0.5
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    count = checks.integer("tasks", tasks)
    initial_noise = checks.number("initial_noise", initial_noise, maximum=1)
    require_classes(data, "The stream label_noise")
    if data.num_classes < 2:
        raise ValueError(f"A wrong label needs a second class. The data has {data.class_names}.")
    size = len(data.train)
    if isinstance(growing, list | tuple):
        growing = _checked_shares(growing, count)
        sizes = [round(share * size) for share in growing]
    elif checks.flag("growing", growing):
        sizes = [size * (task + 1) // count for task in range(count)]
    else:
        sizes = [size] * count
    random = generator(schedule.seed, "label noise")
    arrival_order = random.permutation(size)
    # Labels go wrong in the order of this rank. It is fixed, so a task only mends labels.
    noise_rank = random.permutation(size)
    offsets = random.randint(1, data.num_classes, size, np.int32)
    wrong_labels = (data.train.labels + offsets) % data.num_classes

    def change(task: int) -> Change:
        arrived = max(1, sizes[task])
        present = np.sort(arrival_order[:arrived])
        noise = initial_noise * (1 - task / max(1, count - 1))
        by_rank = present[np.argsort(noise_rank[present])]
        is_wrong = np.zeros(size, bool)
        is_wrong[by_rank[: round(noise * arrived)]] = True

        def relabel(split: str, labels: Array) -> Array:
            return np.where(is_wrong, wrong_labels, labels) if split == "train" else labels

        return Change(relabel=relabel, examples={"train": present})

    settings = {"initial_noise": initial_noise, "growing": growing, "of": count}
    return Stream("label_noise", data, schedule, change, tasks=count, settings=settings)


def _checked_shares(shares: Sequence[float], tasks: int) -> list[float]:
    shares = [checks.number("growing", share, maximum=1) for share in shares]
    if len(shares) != tasks or any(after < before for before, after in itertools.pairwise(shares)):
        raise ValueError(
            f"`growing` must have a share for each of the {tasks} tasks, and they must not fall. "
            f"Received: growing={shares}"
        )
    return shares
