import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.data import from_arrays
from keras_plastic.data.internal import SPLITS
from keras_plastic.streams._schedule import Schedule, Steps
from keras_plastic.streams._stream import Stream
from keras_plastic.streams._task import Change

_ROWS = {"train": 1024, "validation": 256, "test": 256}
_THRESHOLD = 0.7  # the share of its inputs that must agree with a unit's weights


def slowly_changing_regression(
    *,
    tasks: int = 100,
    bits: int = 20,
    held_bits: int = 15,
    teacher_units: int = 100,
    steps_per_task: Steps = 10000,
    batch_size: int = 1,
    seed: int = 0,
) -> Stream:
    """Predict a fixed random network's output from bits, of which most change only rarely.

    The first `held_bits` stay as they are throughout a task, and one of them flips between tasks.
    The others are random. The teacher has threshold units and weights of ±1. It takes no data set,
    and its held-out examples are other draws from the same few patterns. Read `online_loss`.

    Args:
        tasks: How many tasks there are.
        bits: The size of the input.
        held_bits: How many of them change slowly.
        teacher_units: The teacher's width.
        steps_per_task, batch_size, seed: As in `class_incremental`.

    Example:

    >>> first, second = (task.arrays()[0] for task in kp.streams.slowly_changing_regression()[:2])
    >>> int((first != second)[0].sum())
    1

    Reference: Dohare et al., "Loss of plasticity in deep continual learning".
    """
    count, bits = checks.integer("tasks", tasks), checks.integer("bits", bits)
    if (held := checks.integer("held_bits", held_bits)) > bits:
        raise ValueError(f"Only {bits} bits can be held. Received: {held_bits=}")
    units = checks.integer("teacher_units", teacher_units)
    random = generator(checks.integer("seed", seed, minimum=0), "slowly changing regression")
    inner, outer = (random.choice([-1.0, 1.0], shape) for shape in ((bits + 1, units), units + 1))
    thresholds = _THRESHOLD * (bits + 1) - (inner < 0).sum(axis=0)
    x = {split: random.randint(0, 2, (_ROWS[split], bits)).astype("float32") for split in SPLITS}
    flips = np.eye(held, dtype=int)[random.randint(0, held, count)]
    slow = (x["train"][0, :held] + flips.cumsum(axis=0)) % 2

    def taught(inputs: Array) -> Array:
        targets: Array = (inputs @ inner[:-1] + inner[-1] > thresholds) @ outer[:-1] + outer[-1]
        return targets[:, None]

    train, validation, test = ((x[split], taught(x[split])) for split in SPLITS)
    data = from_arrays(*train, validation=validation, test=test, regression=True, name="bits")
    schedule = Schedule.checked(data, None, steps_per_task, batch_size, False, seed)

    def change(task: int) -> Change:
        def transform(inputs: Array) -> Array:
            return np.hstack([np.tile(slow[task], (len(inputs), 1)), inputs[:, held:]], dtype="f")

        return Change(transform=transform, relabel=lambda split, _: taught(transform(x[split])))

    settings = {"bits": bits, "held_bits": held, "teacher_units": units}
    return Stream("slowly_changing_regression", data, schedule, range(count), change, settings)
