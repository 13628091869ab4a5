"""How a run ends."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.diagnostics.internal import OverlappingMatrix

TRANSFER = "average_accuracy", "forgetting", "backward_transfer", "forward_transfer"
KEPT = "accuracy_seen", "accuracy_masked", *TRANSFER
METRICS = (
    *(
        f"{split}_{kind}"
        for split in ("online", "train", "val", "test")
        for kind in ("loss", "accuracy")
    ),
    *("val_accuracy_all", "test_accuracy_all", "earlier_tasks_accuracy"),
    *(f"{split}_{kind}" for split in ("train", "val", "test") for kind in KEPT),
    *("val_earlier_tasks_accuracy", "val_loss_seen", "test_loss_seen"),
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
            For disjoint tasks, or with `accuracy_matrix`, "val_" and "test_" + "accuracy_seen"
            count all tasks so far, and the figures of `kp.diagnostics.transfer` are there too.
            Regression on `from_datasets` has "loss_seen" in their place.
        model: The trained model.
        plan: The execution plan that ran.
        seconds: The time taken, compilation and evaluation included.
    """

    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    model: keras.Model
    plan: str
    seconds: float
    _overlapping: bool = dataclasses.field(default=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Without what `train(after=...)` carries on from, which holds compiled code."""
        return {key: value for key, value in vars(self).items() if key != "_ending"}

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """The evaluation at the end of each task, whose "online_" figures cover the whole task."""
        return task_rows(self.history)

    @property
    def accuracy_matrix(self) -> Array:
        """An array whose entry [i, j] is the accuracy on task j after task i.

        Of a growing pool, task j stands for the classes that it added.
        """
        if any("task_accuracies" not in row for row in self.tasks):
            raise ValueError("It was not measured: pass `accuracy_matrix=True` to `train`.")
        matrix = matrix_of(self.tasks, "task_accuracies")
        return matrix.view(OverlappingMatrix) if self._overlapping else matrix


def matrix_of(rows: list[dict[str, Any]], key: str) -> Array:
    """NaN where a task has no examples of its own, or had not been given yet."""
    width = max(len(row[key]) for row in rows)
    return np.array([row[key] + [None] * (width - len(row[key])) for row in rows], float)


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
                if row[key] is not None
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
