"""A learner's way through the tables of a file or a pipe, as `keras-plastic stream` takes it."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_plastic._base.text import csv_text
from keras_plastic.data.internal import (
    ReadOptions,
    Rows,
    Table,
    class_for,
    heading_key,
    is_missing,
    label_columns,
    labels_in,
    numbers_in,
    refuse_short_lines,
    rows_of,
    unclear_labels,
    up_to_an_error,
)
from keras_plastic.online._answers import Answer
from keras_plastic.online._classifier import likeliest
from keras_plastic.online._errors_over_time import ErrorsOverTime
from keras_plastic.online._inputs import parsed
from keras_plastic.online._learner import OnlineLearner, ensemble_of
from keras_plastic.online._regressor import with_intervals
from keras_plastic.online._step import PREDICTION
from keras_plastic.online._walk import Walk

_HEADINGS_OF_CLASSES = ("class", "classname", "category", "species")
_FEWEST_TO_JUDGE = 50


def label_headings(table: Table, wanted: Any) -> list[str]:
    """Returns the headings of the labels: the `wanted` ones, or the one that says so."""
    places = label_columns(table, wanted, ())
    if not places:
        raise unclear_labels(table, list(range(len(table.headings))))
    return [table.headings[place] for place in places]


def has_classes(table: Table, headings: list[str]) -> bool:
    """Returns whether those columns hold classes, and not quantities. If in doubt, it raises."""
    if len(headings) > 1:
        return False
    cells, _ = table.columns[table.column(headings[0], "label_column")].distinct()
    filled = [cell for cell in cells if not is_missing(cell)]
    readings = [numbers_in(cell) for cell in filled]
    numbers = [min(values.values(), key=abs) for values in readings if values]
    if (filled and len(numbers) <= len(filled) / 2) or heading_key(
        headings[0]
    ) in _HEADINGS_OF_CLASSES:
        return True
    if any(number % 1 for number in numbers):
        return False
    are_flags = all(cell.strip().casefold() in ("true", "false") for cell in filled)
    if filled and (are_flags or (len(set(numbers)) == 2 and len(table) >= _FEWEST_TO_JUDGE)):
        return True
    raise ValueError(
        f"Cannot tell whether {headings[0]!r} of {table.name} holds classes or quantities. Pass "
        "--task classify or --task regress."
    )


class TableRun:
    """Predicts and learns the rows of tables, and keeps the score.

    Args:
        learner: It takes the tables' labels as classes or as numbers, by its kind.
        labels: The headings of their columns. A table may lack them.
        columns: Those of the inputs. By default all the others.
        delay: As for `progressive`.

    Attributes:
        rows: How many there have been.
        errors: For each heading of the labels.
    """

    def __init__(
        self, learner: OnlineLearner, labels: list[str], columns: list[str] | None, delay: int
    ) -> None:
        self._ensemble = ensemble_of(learner)
        self._has_classes = self._ensemble.has_classes
        self._labels = labels
        self._columns = columns
        self._walk = Walk(self._ensemble, delay)
        self._missing_names = {""}
        self.rows = 0
        self.errors = {
            name: ErrorsOverTime(has_classes=self._has_classes, delay=delay) for name in labels
        }
        typed = [name for name in labels if self._ensemble.coder.cells.kind(name)]
        if typed:
            raise ValueError(f"The column {typed[0]!r} has the labels, and takes no --column-type.")
        both = [name for name in columns or () if heading_key(name) in map(heading_key, labels)]
        if both:
            raise ValueError(f"The column {both[0]!r} cannot be an input, and the labels too.")

    def headings(self) -> list[str]:
        """Returns those of the records that `take` yields."""
        if self._has_classes:
            return ["line", "label", "prediction", "probability"]
        parts = ["label", "prediction", "low", "high"]
        if len(self._labels) == 1:
            return ["line", *parts]
        return ["line", *(csv_text(f"{name} {part}") for name in self._labels for part in parts)]

    def take(self, table: Table, *, is_piped: bool) -> Iterator[list[Sequence[Any]]]:
        """Yields a record for each row, some at a time. None stands for an empty cell.

        After a bad cell nothing of a file is learned, and of a pipe all the rows before it.
        """

        def read(places: range) -> tuple[Table, Rows, list[Any]]:
            return self._read(table.take(np.isin(np.arange(len(table)), places)))

        parts = up_to_an_error(range(len(table)), read) if is_piped else [self._read(table)]
        for part in parts:
            yield from self._records(*part)

    def _read(self, table: Table) -> tuple[Table, Rows, list[Any]]:
        label_places = [table.find(name) for name in self._labels]
        places = self._input_places(table, label_places)
        if table.delimiter and len(table.headings) - 1 not in label_places:
            refuse_short_lines(table, len(table.headings) - 1)
        rows = rows_of(table, places, self._ensemble.coder.cells)
        return table, rows, self._read_labels(table, label_places)

    def _records(
        self, table: Table, rows: Rows, labels: list[Any]
    ) -> Iterator[list[Sequence[Any]]]:
        start = 0
        for answers in self._walk.take(rows, labels):
            part = slice(start, start + len(answers))
            scored = self._with_classes if self._has_classes else self._with_numbers
            columns = scored(labels[part], answers)
            start += len(answers)
            self.rows += len(answers)
            yield list(zip(table.lines[part].tolist(), *columns, strict=True))

    @property
    def held(self) -> int:
        """How many of them wait for their `delay` to pass."""
        return self._walk.held

    def finish(self) -> None:
        self._walk.finish()

    def _input_places(self, table: Table, label_places: list[int | None]) -> list[int]:
        if self._columns is None:
            others = [place for place in range(len(table.headings)) if place not in label_places]
            # `column` refuses a heading that two columns have.
            return [table.column(table.headings[p], "column") for p in others if table.headings[p]]
        if table.has_keys:  # a key may be left out
            return [place for place in map(table.find, self._columns) if place is not None]
        return [table.column(name, "column") for name in self._columns]

    def _read_labels(self, table: Table, places: list[int | None]) -> list[Any]:
        ensemble = self._ensemble
        if None in places and not table.has_keys and not self.rows:
            absent = self._labels[places.index(None)]
            warnings.warn(f"{table.name} has no column {absent!r} to learn from.", stacklevel=2)
        if all(place is None for place in places):
            return [None] * len(table)
        if self._has_classes:
            (place,) = (place for place in places if place is not None)
            names = labels_in(table, place, ReadOptions()).tolist()
            known = ensemble.labels.names
            classes = {name: class_for(name, known) for name in set(names) if not is_missing(name)}
            for name in sorted(set(names) - set(classes) - self._missing_names):
                self._missing_names.add(name)
                warnings.warn(f"The label {name!r} is read as a missing one.", stacklevel=2)
            return parsed(ensemble, map(classes.get, names), table)
        found = {name: p for name, p in zip(self._labels, places, strict=True) if p is not None}
        cells = (cells for _, cells in rows_of(table, [*found.values()], ensemble.coder.cells))
        if len(self._labels) == 1:
            return parsed(ensemble, (cell for (cell,) in cells), table)
        return parsed(ensemble, (dict(zip(found, row, strict=True)) for row in cells), table)

    def _with_classes(self, labels: list[Any], answers: list[Answer]) -> list[list[Any]]:
        predictions = likeliest(answers)
        self.errors[self._labels[0]].add(labels, predictions)
        shown = {name: _class_cell(name) for name in {*labels, *predictions}}
        return [
            [shown[label] for label in labels],
            [shown[prediction] for prediction in predictions],
            [_probability(answer) for answer in answers],
        ]

    def _with_numbers(self, labels: list[Any], answers: list[Answer]) -> list[list[Any]]:
        bounds = with_intervals(answers)
        outputs = self._ensemble.labels.names[: bounds.shape[2]]
        columns = []
        for name in self._labels:
            key = name if len(self._labels) > 1 else 0
            values = [label.get(key) if isinstance(label, dict) else label for label in labels]
            true = np.array(values, float)
            low, predicted, high = np.full((3, len(answers)), np.nan)
            if key in outputs:
                low, predicted, high = bounds[:, :, outputs.index(key)]
            self.errors[name].add(true.tolist(), predicted.tolist(), (low <= true) & (true <= high))
            for part in (true, predicted, low, high):
                columns.append([None if math.isnan(value) else value for value in part.tolist()])
        return columns


def _probability(answer: Answer) -> float | None:
    return round(max(answer.rows[PREDICTION].tolist()), 4) if answer.names else None


def _class_cell(name: Any) -> Any:
    is_text = isinstance(name, str) and not name.removeprefix("-").isdecimal()
    return csv_text(name) if is_text else name
