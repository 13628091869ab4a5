"""How long a task lasts, and how its batches are drawn."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data import Dataset
from keras_plastic.streams._augment import Augment, checked_augment

Epochs: TypeAlias = float | Sequence[float] | None
Steps: TypeAlias = int | Sequence[int] | None


def check_data(data: object) -> None:
    """Refuses anything but a `Dataset`."""
    if not isinstance(data, Dataset):
        raise TypeError(
            "`data` must come from `kp.data.load` or `kp.data.from_arrays`. "
            f"Received: data={checks.shown(data)}"
        )


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The settings that every stream builder takes.

    One of the two lengths is None. The other is a number, or a list with one for each task.
    """

    epochs_per_task: Epochs
    steps_per_task: Steps
    batch_size: int
    augment: Augment
    seed: int

    @classmethod
    def checked(
        cls,
        data: Dataset,
        epochs_per_task: Epochs,
        steps_per_task: Steps,
        batch_size: int,
        augment: Augment,
        seed: int,
    ) -> "Schedule":
        """Returns the schedule of a builder's arguments, or refuses them."""
        check_data(data)
        if steps_per_task is None:
            epochs = 1 if epochs_per_task is None else epochs_per_task
            epochs_per_task = _check_each(checks.number, "epochs_per_task", epochs, minimum=1e-6)
        elif epochs_per_task is None:
            steps_per_task = _check_each(checks.integer, "steps_per_task", steps_per_task)
        else:
            raise ValueError(
                "Give a task's length in epochs or in steps, not both. "
                f"Received: {epochs_per_task=}, {steps_per_task=}"
            )
        return cls(
            epochs_per_task=epochs_per_task,
            steps_per_task=steps_per_task,
            batch_size=checks.integer("batch_size", batch_size),
            seed=checks.integer("seed", seed, minimum=0),
            augment=checked_augment(augment, data),
        )

    def check_count(self, tasks: int) -> None:
        """Refuses a list of lengths that does not have one for each of `tasks` tasks."""
        for name in ("epochs_per_task", "steps_per_task"):
            lengths = getattr(self, name)
            if isinstance(lengths, list) and len(lengths) != tasks:
                raise ValueError(
                    f"`{name}` must have a length for each of the {tasks} tasks. "
                    f"Received: {name}={checks.shown(lengths)}"
                )

    def steps(self, task: int, examples: int) -> int:
        """Returns the number of steps of a task that has so many training examples."""
        if self.steps_per_task is not None:
            return int(_length_of(task, self.steps_per_task))
        assert self.epochs_per_task is not None
        drawn = max(1, round(_length_of(task, self.epochs_per_task) * examples))
        return math.ceil(drawn / self.batch_size)


def _length_of(task: int, lengths: float | Sequence[float]) -> float:
    return lengths[task] if isinstance(lengths, Sequence) else lengths


def _check_each(check: Callable[..., Any], name: str, value: Any, **bounds: float) -> Any:
    """Applies `check` to a number, or to each entry of a list or an array."""
    if isinstance(value, list | tuple | range) or np.ndim(value) > 0:
        return [check(f"{name}[{i}]", entry, **bounds) for i, entry in enumerate(value)]
    return check(name, value, **bounds)
