import math

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset
from keras_plastic.data.internal import single_input_shape
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def permuted_pixels(
    data: Dataset,
    *,
    tasks: int = 10,
    blur: float = 0.0,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """Each task, the first too, moves the pixels of all splits by one random permutation.

    A pixel's channels stay together; inputs that are not images have all their values permuted.
    Augmentation comes before the permutation.

    Args:
        data: The data set.
        tasks: How many tasks there are.
        blur: As in `split_classes`.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> kp.streams.permuted_pixels(kp.data.load(), tasks=5, epochs_per_task=1, batch_size=1)[0]
    <Task 0: 5400 steps, 10 classes>
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    shape = single_input_shape(data, "permuted_pixels")
    pixels = math.prod(shape[:2] if len(shape) == 3 else shape)

    def change(task: int) -> Change:
        permutation = generator(schedule.seed, "pixels", task).permutation(pixels)
        # The new order of all the values, in which a pixel's channels stay side by side.
        order = np.arange(math.prod(shape)).reshape(pixels, -1)[permutation].ravel()

        def transform(x: Array) -> Array:
            return x.reshape(len(x), len(order)).take(order, axis=1).reshape(x.shape)

        return Change(transform=transform, scrambles=True)

    return Stream(
        "permuted_pixels",
        data,
        schedule,
        change,
        tasks=checks.integer("tasks", tasks),
        settings={"blur": blur},
        allows_regression=True,
        blur=blur,
    )
