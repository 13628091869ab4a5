"""How a run ends."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.diagnostics.internal import OverlappingMatrix

TRANSFER = ("average_accuracy", "forgetting", "backward_transfer", "forward_transfer")
"""The figures of `kp.diagnostics.transfer`. In an evaluation, a split's name comes before each."""

KEPT = ("accuracy_seen", "accuracy_masked", *TRANSFER)
"""All the figures of how much of earlier tasks is retained."""

METRICS = (
    "online_loss",
    "online_accuracy",
    "train_loss",
    "train_accuracy",
    "val_loss",
    "val_accuracy",
    "test_loss",
    "test_accuracy",
    "val_accuracy_all",
    "test_accuracy_all",
    "earlier_tasks_accuracy",
    *(f"{split}_{figure}" for split in ("train", "val", "test") for figure in KEPT),
    "val_earlier_tasks_accuracy",
    "val_loss_seen",
    "test_loss_seen",
    "sign_entropy",
    "dead_fraction",
    "dormant_fraction",
    "effective_rank",
    "rank_99",
    "weight_magnitude",
    "gradient_norm",
    "spectral_norm",
    "smallest_singular_value",
    "units_reset",
    "weights_reset",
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
        seconds: The time taken, with compiling and evaluating, and without building the model.
    """

    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    model: keras.Model
    plan: str
    seconds: float
    _overlapping: bool = dataclasses.field(default=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what `train(after=...)` carries on from, which holds compiled code."""
        return {key: value for key, value in vars(self).items() if key != "_final_state"}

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


def attach_final_state(result: Result, state: object) -> None:
    """Give a result what `train(after=...)` carries on from.

    That is no field, so that `dataclasses.asdict` and `replace` do not copy it.
    """
    vars(result)["_final_state"] = state


def final_state_of(result: Result) -> object:
    """Return what `attach_final_state` gave it; None for a copy."""
    return vars(result).get("_final_state")


def matrix_of(rows: list[dict[str, Any]], key: str) -> Array:
    """Stack the lists that `rows` have under `key` into a matrix.

    It has NaN where a task has no examples of its own, or had not been given yet.
    """
    matrix = np.full((len(rows), max(len(row[key]) for row in rows)), np.nan)
    for index, row in enumerate(rows):
        matrix[index, : len(row[key])] = np.array(row[key], float)
    return matrix


def task_rows(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the evaluation at each task's end, with "online_" figures for the whole task."""
    rows = []
    stretches = []  # (steps, evaluation) for each evaluation of the present task
    previous_step = 0
    for row in history:
        stretches.append((row["step"] - previous_step, row))
        previous_step = row["step"]
        if row["task_end"]:
            total = sum(steps for steps, _ in stretches)
            online = {
                key: sum(steps / total * evaluation[key] for steps, evaluation in stretches)
                for key in ("online_loss", "online_accuracy")
                if row[key] is not None
            }
            rows.append(row | online)
            stretches = []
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
        self.task = task
        self.step = step
        self.results: dict[int, Result] = {}

    def __str__(self) -> str:
        return (
            f"Training diverged: the loss or its gradient is not finite at step {self.step} of the "
            f"run, in task {self.task + 1}. Try a lower learning rate or a weaker penalty."
        )
