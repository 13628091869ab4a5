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
    if not isinstance(data, Dataset):
        raise TypeError(
            "`data` must come from `kp.data.load` or `kp.data.from_arrays`. "
            f"Received: data={checks.shown(data)}"
        )


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The settings that every stream builder takes. A length may be a list, by task."""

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
        check_data(data)
        if steps_per_task is None:
            epochs = 1 if epochs_per_task is None else epochs_per_task
            epochs_per_task = _each(checks.number, "epochs_per_task", epochs, minimum=1e-6)
        elif epochs_per_task is None:
            steps_per_task = _each(checks.integer, "steps_per_task", steps_per_task)
        else:
            raise ValueError(
                "Give a task's length in epochs or in steps, not both. "
                f"Received: {epochs_per_task=}, {steps_per_task=}"
            )
        batch_size = checks.integer("batch_size", batch_size)
        seed = checks.integer("seed", seed, minimum=0)
        return cls(
            epochs_per_task, steps_per_task, batch_size, checked_augment(augment, data), seed
        )

    def check_count(self, tasks: int) -> None:
        for name in ("epochs_per_task", "steps_per_task"):
            if isinstance(lengths := getattr(self, name), list) and len(lengths) != tasks:
                raise ValueError(
                    f"`{name}` must have a length for each of the {tasks} tasks. "
                    f"Received: {name}={checks.shown(lengths)}"
                )

    def steps(self, task: int, examples: int) -> int:
        """The steps of a task with that many training examples."""
        given = self.steps_per_task or self.epochs_per_task
        assert given is not None
        length = given[task] if isinstance(given, Sequence) else given
        if self.steps_per_task:
            return int(length)
        return math.ceil(max(1, round(length * examples)) / self.batch_size)


def _each(check: Callable[..., Any], name: str, value: Any, **bounds: float) -> Any:
    if not isinstance(value, list | tuple | range) and np.ndim(value) == 0:
        return check(name, value, **bounds)
    return [check(f"{name}[{i}]", one, **bounds) for i, one in enumerate(value)]
