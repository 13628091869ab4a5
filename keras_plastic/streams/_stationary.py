from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Epochs, Schedule, Steps
from keras_plastic.streams._stream import Stream


def stationary(
    data: Dataset,
    *,
    epochs_per_task: Epochs = None,
    steps_per_task: Steps = None,
    batch_size: int = 256,
    augment: Augment = False,
    seed: int = 0,
) -> Stream:
    """One task: ordinary training.

    Args:
        data: The data set.
        epochs_per_task, steps_per_task, batch_size, augment, seed: As in `class_incremental`.

    Example:

    >>> kp.streams.stationary(kp.data.load(), epochs_per_task=10, batch_size=100).steps
    540
    """
    schedule = Schedule.checked(data, epochs_per_task, steps_per_task, batch_size, augment, seed)
    return Stream("stationary", data, schedule, lambda _: Change(), tasks=1, allows_regression=True)
