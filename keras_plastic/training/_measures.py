"""What is measured on a task, and on those before it, for any learner that can score examples."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data import Split
from keras_plastic.data.internal import part_of
from keras_plastic.diagnostics import transfer
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import DISJOINT, MEMORIZED, OVERLAPPING, design_of, examples_of
from keras_plastic.training._result import matrix_of

_PREFIXES = {"train": "train", "validation": "val", "test": "test"}
_COMPARED = 32  # held-out examples of each task, to tell whether two tasks share theirs
Matrix = bool | Literal["seen"]


def check_matrix(value: object) -> None:
    """Refuse what is no value for `accuracy_matrix`."""
    if not (isinstance(value, bool | np.bool_) or (isinstance(value, str) and value == "seen")):
        raise ValueError(
            '`accuracy_matrix` must be True or False, or "seen". '
            f"Received: accuracy_matrix={checks.shown(value)}"
        )


class Scores(NamedTuple):
    """The scores of some examples. Each part has an entry for each example."""

    losses: Array
    correct: Array
    masked: Array  # whether it is correct among the classes of its own task

    @classmethod
    def empty(cls) -> "Scores":
        return cls(np.zeros(0), np.zeros(0), np.zeros(0))

    def of(self, rows: Array | slice) -> "Scores":
        """Return those of some of the examples."""
        return Scores(*(part[rows] for part in self))


class Measures:
    """Computes the figures of an evaluation.

    Args:
        streams: The last is being trained on, and the others came before it.
        score: A function that scores some examples, as a task shows them.
        matrix: Whether to measure the accuracy on every task, as `train`'s `accuracy_matrix`.
            Disjoint tasks get that unasked, since one pass over a split has it.
    """

    def __init__(
        self, streams: Sequence[Stream], score: Callable[[Task, Split], Scores], *, matrix: Matrix
    ) -> None:
        self._streams = streams
        self._stream = streams[-1]
        self._score = score
        self._matrix_asked = bool(matrix)
        self._whole_matrix = matrix != "seen"
        if matrix and self._stream.data.regression:
            raise ValueError("Regression has no accuracy, so leave `accuracy_matrix` out.")
        self._disjoint = all(stream.name in DISJOINT for stream in streams)

    def row(self, task: Task, history: list[dict[str, Any]], *, task_end: bool) -> dict[str, Any]:
        """Measure. `history` has the evaluations so far, those of the earlier streams too."""
        row, whole_splits = self._on_present_task(task)
        wants_other_tasks = self._disjoint or (self._matrix_asked and task_end)
        if wants_other_tasks and np.isfinite(row["train_loss"]):
            ended = [earlier for earlier in history if earlier["task_end"]]
            for split in self._matrix_splits():
                by_task = self._scores_by_task(task, split, whole_splits.get(split), len(ended))
                row.update(self._on_seen_tasks(split, by_task[: len(ended) + 1]))
                if task_end and not examples_of(task).data.regression:
                    row.update(self._matrix_row(split, by_task, ended))
        return row

    def _on_present_task(self, task: Task) -> tuple[dict[str, Any], dict[str, Scores]]:
        """Return its figures, and the scores of each split that was scored on all classes."""
        row: dict[str, Any] = {}
        whole_splits: dict[str, Scores] = {}
        classifies = not examples_of(task).data.regression
        for split, prefix in _PREFIXES.items():
            all_classes = (
                split != "train" and examples_of(task).change.labels_other_classes and classifies
            )
            scores = self._score(task, examples_of(task).split(split, all_classes=all_classes))
            of_task = scores
            if all_classes:
                whole_splits[split] = scores
                of_task = scores.of(examples_of(task).indices(split))
            row[f"{prefix}_loss"] = _mean(of_task.losses)
            row[f"{prefix}_accuracy"] = _mean(of_task.correct) if classifies else None
            if split != "train":
                row[f"{prefix}_accuracy_all"] = _mean(scores.correct) if all_classes else None
        return row, whole_splits

    def _matrix_splits(self) -> list[str]:
        """Return the splits on which the other tasks are measured."""
        data = self._stream.data
        generalizes = self._stream.name not in MEMORIZED
        splits = []
        if generalizes and len(data.test):
            splits.append("test")
        elif self._matrix_asked:  # the training split stands in, as with random labels
            splits.append("train")
        if generalizes and len(data.validation):
            splits.append("validation")
        return splits

    def _scores_by_task(
        self, task: Task, split: str, whole_split: Scores | None, position: int
    ) -> list[Scores]:
        """Return each task's scores on the examples that it adds; empty for one that is left out.

        `task` is the present one, at `position`. `whole_split` has its scores on all classes, which
        serve for the tasks that show the same data unchanged.
        """
        count = sum(len(stream) for stream in self._streams)
        wanted = count if self._whole_matrix else position + 2  # forward transfer needs the next
        by_task = []
        for other in itertools.islice(itertools.chain(*self._streams), wanted):
            same_examples = (
                examples_of(other).data is examples_of(task).data
                and _unchanged(other)
                and _unchanged(task)
            )
            if whole_split is not None and same_examples:
                by_task.append(whole_split.of(examples_of(other).new_indices(split)))
            else:
                examples = examples_of(other).split(split, all_classes=True)
                by_task.append(
                    self._score(other, part_of(examples, examples_of(other).new_indices(split)))
                )
        return by_task + [Scores.empty() for _ in range(count - len(by_task))]

    def _on_seen_tasks(self, split: str, seen: list[Scores]) -> dict[str, Any]:
        """Return the figures over all the tasks so far."""
        prefix = _PREFIXES[split]
        if self._stream.data.regression:
            return {f"{prefix}_loss_seen": _mean(np.concatenate([task.losses for task in seen]))}
        row = {f"{prefix}_accuracy_seen": _mean(np.concatenate([task.correct for task in seen]))}
        if all(design_of(stream).groups is not None for stream in self._streams):
            row[f"{prefix}_accuracy_masked"] = _mean_of([_mean(task.masked) for task in seen])
        return row

    def _matrix_row(
        self, split: str, by_task: list[Scores], ended: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Return the accuracy on each task and, where they make sense, forgetting and transfer."""
        prefix = "val_" if split == "validation" else ""
        key = f"{prefix}task_accuracies"
        accuracies = [_mean(task.correct) for task in by_task]
        row = {
            f"{prefix}earlier_tasks_accuracy": _mean_of(accuracies[: len(ended)]),
            key: accuracies,
        }
        has_every_row = all(key in earlier for earlier in ended)
        if self._shares_examples or _pooled(self._streams, ended) or not has_every_row:
            return row
        rows = [*ended, row]
        matrix = matrix_of(rows, key)[:, : len(rows)]
        summary = transfer(matrix, untrained=self._chances[: len(rows)])
        return row | {f"{_PREFIXES[split]}_{name}": value for name, value in summary.items()}

    @functools.cached_property
    def _shares_examples(self) -> bool:
        return _share_examples(self._streams)

    @functools.cached_property
    def _chances(self) -> list[float]:
        """The accuracy of guessing, on each task."""
        return [
            1 / (stream.num_classes if design_of(stream).masks is None else len(task.classes))
            for stream in self._streams
            for task in stream
        ]


def overlapping(streams: Sequence[Stream], history: list[dict[str, Any]]) -> bool:
    """Return whether the columns of the accuracy matrix share examples."""
    if not any("task_accuracies" in row for row in history):  # then there is no matrix
        return False
    return _pooled(streams, history) or _share_examples(streams)


def _pooled(streams: Sequence[Stream], history: list[dict[str, Any]]) -> bool:
    """Return whether the history measured a growing pool as a whole, and not by added classes.

    The runs that release 0.1.0 stored did. They are known by having no accuracy on all seen.
    """
    return any(stream.name == "class_incremental" for stream in streams) and any(
        "task_accuracies" in row and not any(key.endswith("_seen") for key in row)
        for row in history
    )


def _share_examples(streams: Sequence[Stream]) -> bool:
    """Return whether any two of the streams' tasks are tested on the same examples."""
    names = {stream.name for stream in streams}
    if names & OVERLAPPING:
        return True
    return (len(streams) > 1 or "from_datasets" in names) and _repeats(streams)


def _repeats(streams: Sequence[Stream]) -> bool:
    """Return whether the held-out examples of two tasks begin alike."""
    starts = []
    for task in itertools.chain(*streams):
        split = "test" if len(examples_of(task).data.test) else "validation"
        first = examples_of(task).new_indices(split)[:_COMPARED]
        if len(first):
            x, y = examples_of(task).read(examples_of(task).split(split, all_classes=True), first)
            starts.append(hashlib.sha256(x.tobytes() + y.tobytes()).digest())
    return len(set(starts)) < len(starts)


def _unchanged(task: Task) -> bool:
    """Return whether the task shows its data's inputs and labels as they are."""
    return not (examples_of(task).change.transform or examples_of(task).change.relabel)


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _mean_of(values: list[float | None]) -> float | None:
    """Return the mean of those that are not None."""
    return _mean(np.array([value for value in values if value is not None]))
