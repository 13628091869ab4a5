"""How long a task lasts, and how its batches are drawn."""

import dataclasses
import math

from keras_plastic._base import _checks
from keras_plastic.data import Dataset


def check_data(data: object) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(
            "`data` must come from `kp.data.load` or `kp.data.from_arrays`. "
            f"Received: data={_checks.shown(data)}"
        )


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The settings that every stream builder takes."""

    epochs_per_task: float | None
    steps_per_task: int | None
    batch_size: int
    augment: bool
    seed: int

    @classmethod
    def checked(
        cls,
        data: Dataset,
        epochs_per_task: float | None,
        steps_per_task: int | None,
        batch_size: int,
        augment: bool,
        seed: int,
    ) -> "Schedule":
        check_data(data)
        if steps_per_task is None:
            epochs = 1 if epochs_per_task is None else epochs_per_task
            epochs_per_task = _checks.number("epochs_per_task", epochs, minimum=1e-6)
        elif epochs_per_task is None:
            steps_per_task = _checks.integer("steps_per_task", steps_per_task)
        else:
            raise ValueError(
                "Give a task's length in epochs or in steps, not both. "
                f"Received: {epochs_per_task=}, {steps_per_task=}"
            )
        augment = _checks.flag("augment", augment)
        if augment and len(data.input_shape) != 3:
            raise ValueError(
                "`augment=True` needs images of (height, width, channels). "
                f"The data has the shape {data.input_shape}."
            )
        batch_size = _checks.integer("batch_size", batch_size)
        seed = _checks.integer("seed", seed, minimum=0)
        return cls(epochs_per_task, steps_per_task, batch_size, augment, seed)

    def steps(self, examples: int) -> int:
        """The steps of a task with that many training examples."""
        if self.steps_per_task is not None:
            return self.steps_per_task
        assert self.epochs_per_task is not None
        return math.ceil(max(1, round(self.epochs_per_task * examples)) / self.batch_size)
