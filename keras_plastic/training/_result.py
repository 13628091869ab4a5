"""How a run ends."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_plastic._base._types import Array

METRICS = (
    *(
        f"{split}_{kind}"
        for split in ("online", "train", "val", "test")
        for kind in ("loss", "accuracy")
    ),
    *("val_accuracy_all", "test_accuracy_all", "earlier_tasks_accuracy"),
    *("sign_entropy", "dead_fraction", "dormant_fraction", "effective_rank", "rank_99"),
    *("weight_magnitude", "gradient_norm", "spectral_norm", "smallest_singular_value"),
    *("units_reset", "weights_reset"),
)
"""The keys of an evaluation that hold one measured number."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """What `train` measured.

    Attributes:
        history: A dict for every evaluation, with the keys "task" (its index), "step" (the total so
            far), "task_end", "online_loss" and "online_accuracy" (of the training batches since the
            last evaluation, each before its update), and "train_", "val_" and "test_" + "loss" and
            "accuracy" (on the task's examples; None for an empty split). "val_accuracy_all" and
            "test_accuracy_all" also count the classes that the task lacks. Losses omit penalties.
            With methods that reset, "units_reset" or "weights_reset" is their count so far.
        model: The trained model.
        plan: The execution plan that ran.
        seconds: The time taken, compilation and evaluation included.
    """

    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    model: keras.Model
    plan: str
    seconds: float

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """The evaluation at the end of each task, whose "online_" figures cover the whole task."""
        return task_rows(self.history)

    @property
    def accuracy_matrix(self) -> Array:
        """An array whose entry [i, j] is the accuracy on task j after task i."""
        if "task_accuracies" not in self.history[-1]:
            raise ValueError("It was not measured: pass `accuracy_matrix=True` to `train`.")
        return np.array([row["task_accuracies"] for row in self.tasks], float)


def task_rows(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows, parts, previous = [], [], 0
    for row in history:
        parts.append((row["step"] - previous, row))
        previous = row["step"]
        if row["task_end"]:
            total = sum(steps for steps, _ in parts)
            online = {
                key: sum(steps / total * part[key] for steps, part in parts)
                for key in ("online_loss", "online_accuracy")
            }
            rows.append(row | online)
            parts = []
    return rows


class DivergedError(FloatingPointError):
    """The loss became NaN or infinite.

    Attributes:
        task: The index of the task, from 0.
        step: The step of the run, from 1.
        results: From `train_seeds`, those of the seeds that did not diverge.
    """

    def __init__(self, task: int, step: int) -> None:
        super().__init__(task, step)
        self.task, self.step = task, step
        self.results: dict[int, Result] = {}

    def __str__(self) -> str:
        return (
            f"Training diverged: the loss or its gradient is not finite at step {self.step} of the "
            f"run, in task {self.task + 1}. Try a lower learning rate or a weaker penalty."
        )
