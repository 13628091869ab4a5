import math

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data import Dataset
from keras_plastic.data.internal import single_input_shape
from keras_plastic.streams._random_labels import random_labels
from keras_plastic.streams._schedule import Epochs, Steps, check_data
from keras_plastic.streams._stream import Stream


def separable_random_labels(
    data: Dataset,
    *,
    examples: int = 256,
    tasks: int = 10,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    seed: int = 0,
) -> Stream:
    """Random labels on so few examples that a linear model can fit any labelling of them.

    That holds when the inputs are linearly independent, which is checked. See `random_labels`.

    Args:
        data: The data set.
        examples: How many to train on; at most the number of values in one input.
        tasks: How many tasks there are.
        epochs_per_task, steps_per_task, batch_size, seed: As in `class_incremental`.

    Example:

    >>> len(kp.streams.separable_random_labels(kp.data.load())[0].arrays()[1])
    256
    """
    check_data(data)
    if checks.integer("examples", examples) > len(data.train):
        raise ValueError(
            f"{data.name} has only {len(data.train)} training examples. Received: {examples=}"
        )
    few = data.subset(examples, seed=seed)
    rank = math.prod(single_input_shape(data, "separable_random_labels"))
    if examples <= rank:  # otherwise that bound decides it
        x, _ = few.train.arrays()
        rank = int(np.linalg.matrix_rank(x.reshape(examples, -1).astype(float)))
    if rank < examples:
        raise ValueError(
            f"These inputs span at most {rank} dimensions, so not every labelling of them is "
            f"linearly separable. Received: {examples=}"
        )
    return random_labels(
        few,
        tasks=tasks,
        epochs_per_task=epochs_per_task,
        steps_per_task=steps_per_task,
        batch_size=batch_size,
        seed=seed,
    )
