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
from keras_plastic.diagnostics import transfer
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import DISJOINT, MEMORIZED, OVERLAPPING
from keras_plastic.training._result import matrix_of

_PREFIXES = {"train": "train", "validation": "val", "test": "test"}
_COMPARED = 32
Matrix = bool | Literal["seen"]


def check_matrix(value: object) -> None:
    if not (isinstance(value, bool | np.bool_) or (isinstance(value, str) and value == "seen")):
        raise ValueError(
            '`accuracy_matrix` must be True or False, or "seen". '
            f"Received: accuracy_matrix={checks.shown(value)}"
        )


class Scores(NamedTuple):
    """Of each example. `masked` is whether it is right among the classes of its own task."""

    losses: Array
    correct: Array
    masked: Array

    def of(self, rows: Array | slice) -> "Scores":
        return Scores(*(part[rows] for part in self))


class Measures:
    """The last of `streams` is being trained on, and the others came before it.

    `matrix` asks for the accuracy on every task. Disjoint tasks get it unasked, since one pass over
    a split has it.
    """

    def __init__(
        self, streams: Sequence[Stream], score: Callable[[Task, Split], Scores], *, matrix: Matrix
    ) -> None:
        self._streams, self._stream, self._score = streams, streams[-1], score
        self._asked, regression = bool(matrix), self._stream.data.regression
        self._whole_matrix = matrix != "seen"
        if matrix and regression:
            raise ValueError("Regression has no accuracy, so leave `accuracy_matrix` out.")
        self._free = all(stream.name in DISJOINT for stream in streams)

    def row(self, task: Task, history: list[dict[str, Any]], *, task_end: bool) -> dict[str, Any]:
        """`history` has the evaluations so far, those of the earlier streams too."""
        row: dict[str, Any] = {}
        classifies, passes = not task._data.regression, dict[str, Scores]()
        for split, prefix in _PREFIXES.items():
            whole = split != "train" and task._change.labels_other_classes and classifies
            scores = own = self._score(task, task._examples(split, all_classes=whole))
            if whole:
                passes[split], own = scores, scores.of(task._indices(split))
            row[f"{prefix}_loss"] = _mean(own.losses)
            row[f"{prefix}_accuracy"] = _mean(own.correct) if classifies else None
            if split != "train":
                row[f"{prefix}_accuracy_all"] = _mean(scores.correct) if whole else None
        if (self._free or (self._asked and task_end)) and np.isfinite(row["train_loss"]):
            ended = [earlier for earlier in history if earlier["task_end"]]
            for split in self._splits():
                columns = self._columns(task, split, passes.get(split), len(ended))
                row |= self._kept(split, columns, len(ended))
                if task_end and classifies:
                    row |= self._matrix_row(split, columns, ended)
        return row

    def _splits(self) -> list[str]:
        """Without a test split, or with random labels, the training split stands in for it."""
        data, held_out = self._stream.data, self._stream.name not in MEMORIZED
        main = ["test"] if len(data.test) and held_out else ["train"] * self._asked
        return main + ["validation"] * (len(data.validation) > 0 and held_out)

    def _columns(self, task: Task, split: str, whole: Scores | None, position: int) -> list[Scores]:
        """For each task, on the examples that are its own. Empty for one that is left out."""
        columns, count = [], sum(map(len, self._streams))
        wanted = count if self._whole_matrix else position + 2  # forward transfer needs the next
        for other in itertools.islice(itertools.chain(*self._streams), wanted):
            if other._data is task._data and whole and _plain(other) and _plain(task):
                columns.append(whole.of(other._new_indices(split)))
            else:
                examples = other._examples(split, all_classes=True)
                columns.append(self._score(other, examples._select(other._new_indices(split))))
        return columns + [Scores(*np.zeros((3, 0)))] * (count - len(columns))

    def _kept(self, split: str, columns: list[Scores], position: int) -> dict[str, Any]:
        prefix, seen = _PREFIXES[split], columns[: position + 1]
        if self._stream.data.regression:
            return {f"{prefix}_loss_seen": _mean(np.concatenate([one.losses for one in seen]))}
        row = {f"{prefix}_accuracy_seen": _mean(np.concatenate([one.correct for one in seen]))}
        if all(stream._groups is not None for stream in self._streams):
            row[f"{prefix}_accuracy_masked"] = _mean_of([_mean(one.masked) for one in seen])
        return row

    def _matrix_row(
        self, split: str, columns: list[Scores], ended: list[dict[str, Any]]
    ) -> dict[str, Any]:
        start, found = "val_" * (split == "validation"), [_mean(one.correct) for one in columns]
        row = {
            f"{start}earlier_tasks_accuracy": _mean_of(found[: len(ended)]),
            f"{start}task_accuracies": found,
        }
        rows = [*ended, row]
        if (
            self._shares_examples
            or _pooled(self._streams, ended)
            or any(f"{start}task_accuracies" not in r for r in rows)
        ):
            return row
        matrix = matrix_of(rows, f"{start}task_accuracies")[:, : len(rows)]
        summary = transfer(matrix, untrained=self._chances[: len(rows)])
        return row | {f"{_PREFIXES[split]}_{name}": value for name, value in summary.items()}

    @functools.cached_property
    def _shares_examples(self) -> bool:
        return _share_examples(self._streams)

    @functools.cached_property
    def _chances(self) -> list[float]:
        return [
            1 / (stream.num_classes if stream._masks is None else len(task.classes))
            for stream in self._streams
            for task in stream
        ]


def overlapping(streams: Sequence[Stream], history: list[dict[str, Any]]) -> bool:
    """Whether the columns of the matrix share examples."""
    return _pooled(streams, history) or _share_examples(streams)


def _pooled(streams: Sequence[Stream], history: list[dict[str, Any]]) -> bool:
    """Release 0.1.0 measured a growing pool as a whole, and has no accuracy on all seen."""
    return any(stream.name == "class_incremental" for stream in streams) and any(
        "task_accuracies" in row and not any(key.endswith("_seen") for key in row)
        for row in history
    )


def _share_examples(streams: Sequence[Stream]) -> bool:
    names = {stream.name for stream in streams}
    if names & OVERLAPPING:
        return True
    return (len(streams) > 1 or "from_datasets" in names) and _repeats(streams)


def _repeats(streams: Sequence[Stream]) -> bool:
    """Whether the held-out examples of two tasks begin alike."""
    starts = []
    for task in itertools.chain(*streams):
        split = "test" if len(task._data.test) else "validation"
        if len(first := task._new_indices(split)[:_COMPARED]):
            x, y = task._read(task._examples(split, all_classes=True), first)
            starts.append(hashlib.sha256(x.tobytes() + y.tobytes()).digest())
    return len(set(starts)) < len(starts)


def _plain(task: Task) -> bool:
    return not (task._change.transform or task._change.relabel)


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _mean_of(values: list[float | None]) -> float | None:
    return _mean(np.array([value for value in values if value is not None]))
