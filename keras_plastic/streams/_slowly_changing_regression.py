import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.data import from_arrays
from keras_plastic.data.internal import SPLITS
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Schedule, Steps
from keras_plastic.streams._stream import Stream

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
    count = checks.integer("tasks", tasks)
    bits = checks.integer("bits", bits)
    held_bits = checks.integer("held_bits", held_bits)
    if held_bits > bits:
        raise ValueError(f"Only {bits} bits can be held. Received: {held_bits=}")
    teacher_units = checks.integer("teacher_units", teacher_units)
    random = generator(checks.integer("seed", seed, minimum=0), "slowly changing regression")
    teacher = _ThresholdNetwork(random, bits=bits, units=teacher_units)
    x = {split: random.randint(0, 2, (_ROWS[split], bits)).astype("float32") for split in SPLITS}
    # A row for each task: the bit that flips before it, as one-hot, and the held bits after that.
    flips = np.eye(held_bits, dtype=int)[random.randint(0, held_bits, count)]
    held = (x["train"][0, :held_bits] + flips.cumsum(axis=0)) % 2

    data = from_arrays(
        x["train"],
        teacher.targets(x["train"]),
        validation=(x["validation"], teacher.targets(x["validation"])),
        test=(x["test"], teacher.targets(x["test"])),
        regression=True,
        name="bits",
    )
    schedule = Schedule.checked(
        data,
        epochs_per_task=None,
        steps_per_task=steps_per_task,
        batch_size=batch_size,
        augment=False,
        seed=seed,
    )

    def change(task: int) -> Change:
        def transform(inputs: Array) -> Array:
            changed = inputs.astype("float32")
            changed[:, :held_bits] = held[task]
            return changed

        def relabel(split: str, labels: Array) -> Array:
            return teacher.targets(transform(x[split]))

        return Change(transform=transform, relabel=relabel)

    settings = {"bits": bits, "held_bits": held_bits, "teacher_units": teacher_units}
    return Stream(
        "slowly_changing_regression",
        data,
        schedule,
        change,
        tasks=count,
        settings=settings,
        allows_regression=True,
    )


class _ThresholdNetwork:
    """A random network with one layer of threshold units. Each weight matrix ends in its bias."""

    def __init__(self, random: np.random.RandomState, *, bits: int, units: int) -> None:
        self._hidden = random.choice([-1.0, 1.0], (bits + 1, units))
        self._output = random.choice([-1.0, 1.0], units + 1)
        self._thresholds = _THRESHOLD * (bits + 1) - (self._hidden < 0).sum(axis=0)

    def targets(self, inputs: Array) -> Array:
        """Returns the network's outputs, as a column."""
        active = inputs @ self._hidden[:-1] + self._hidden[-1] > self._thresholds
        outputs: Array = active @ self._output[:-1] + self._output[-1]
        return outputs[:, None]
