"""Rows and labels as a user passes them, in the forms that an `Ensemble` takes."""

import difflib
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data.internal import (
    IDLE_ROWS,
    Row,
    Rows,
    Table,
    as_table,
    column_keys,
    heading_in,
    listed,
    rows_of,
    text_of,
)
from keras_plastic.online._ensemble import Ensemble
from keras_plastic.online._labels import MOST_CLASSES

_FEWEST_TO_MATCH = 30  # with fewer rows, a column may equal the labels by chance


def one_row(x: Any) -> Row:
    if isinstance(x, (dict, Mapping)):
        return tuple(x), x.values()
    if hasattr(x, "_asdict"):  # a named tuple, as from `itertuples`
        return one_row(x._asdict())
    if hasattr(x, "items") and not hasattr(x, "columns"):  # a row of a data frame
        return one_row(dict(x.items()))
    if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.ndim == 1):
        return tuple(range(len(x))), x.tolist() if isinstance(x, np.ndarray) else x
    raise TypeError(
        "`x` must be one row: a dict from column to cell, or a list of cells. For a table, use "
        f"`predict`, `partial_fit` or `progressive`. Received: x={checks.shown(x)}"
    )


def labelled_rows(ensemble: Ensemble, x: Any, y: Any) -> tuple[Rows, list[Any]]:
    """Reads all rows and labels, so that a mistake in one is found before any is learned."""
    table = as_table(x)
    several = not ensemble.has_classes and isinstance(y, list) and bool(y)
    if isinstance(y, str):
        left_out = [table.column(y, "column of labels")]
        labels = _column_of(x, table.headings[left_out[0]])
    elif several and all(isinstance(name, str) and name in table.headings for name in y):
        left_out = [table.headings.index(name) for name in y]
        labels = _by_row({name: _column_of(x, name) for name in y})
    else:
        labels = _label_list(y, has_classes=ensemble.has_classes)
        left_out = _copies_of_labels(x, table, y, labels)
    if len(labels) != len(table):
        raise ValueError(f"There are {len(table):,} rows but {len(labels):,} labels.")
    _check_column_types(ensemble, table)
    places = [place for place in range(len(table.headings)) if place not in left_out]
    with ensemble.lock:
        return rows_of(table, places, ensemble.coder.cells), parsed(ensemble, labels, table)


def parsed(ensemble: Ensemble, labels: Iterable[Any], table: Table) -> list[Any]:
    """Returns the label of each of the table's rows in its usual form, or None."""
    result: list[Any] = []
    first = None
    try:
        for label in labels:
            result.append(ensemble.labels.parse(label, ensemble.coder.cells, first))
            if first is None:
                first = result[-1]
    except (TypeError, ValueError) as error:
        raise type(error)(f"See {table.where(len(result))}. {error}") from None
    count = len(set(result[:IDLE_ROWS]) - {None}) if ensemble.has_classes else 0
    if count > MOST_CLASSES:
        raise ValueError(
            f"The labels of {table.name} have {count:,} classes, and the limit is "
            f"{MOST_CLASSES:,}. Are they IDs, or quantities for `kp.OnlineRegressor` (--task "
            "regress)?"
        )
    return result


def unlabelled_rows(ensemble: Ensemble, x: Any) -> Rows:
    """Reads all rows. With none of the learned columns, all would get the same answer."""
    if not ensemble.schedule.learned:
        raise ValueError("Nothing has been learned yet. Call `partial_fit` or `learn_one` first.")
    table = as_table(x)
    with ensemble.lock:
        known = [one.column for one in ensemble.coder.slots if one.part != "previous"]
        if known and len(table) and not table.has_keys and not set(known) & set(table.headings):
            raise ValueError(
                f"The table has the columns {listed(table.headings)}, and the learner knows only "
                f"{listed(list(dict.fromkeys(known)))}. An array's columns are called 0, 1 and so "
                "on."
            )
        return rows_of(table, range(len(table.headings)), ensemble.coder.cells)


def _check_column_types(ensemble: Ensemble, table: Table) -> None:
    """A column may come later. But one that is misspelt would not be left out, and might leak."""
    asked = ensemble.settings.reading.column_types
    named = {table.find(name) for name in asked}
    others = [heading for place, heading in enumerate(table.headings) if place not in named]
    for name in asked:
        if ensemble.schedule.learned or table.find(name) is not None:
            continue
        nearest = difflib.get_close_matches(name, others, n=1, cutoff=0.85)
        if nearest:
            raise ValueError(f"`column_types` names {name!r}. Did you mean {nearest[0]!r}?")


def _label_list(y: Any, *, has_classes: bool) -> list[Any]:
    if hasattr(y, "columns") and not has_classes:
        return _by_row({key: _values(y[key]) for key in column_keys(y)})
    if hasattr(y, "columns") or hasattr(y, "tolist"):
        y = _values(y)
    labels = checks.as_list("y", y)
    if has_classes and labels and isinstance(labels[0], list) and len(labels[0]) == 1:
        return [label for (label,) in labels]  # a matrix of one column
    return labels


def _copies_of_labels(x: Any, table: Table, y: Any, labels: list[Any]) -> list[int]:
    """Returns the columns of a frame that the labels were taken from, as with `frame.y`."""
    if not hasattr(x, "columns") or len(labels) != len(table):
        return []

    keys = column_keys(x)

    def holds(place: int, values: list[Any]) -> bool:
        column = x[keys[place]]
        if any(text_of(a) != text_of(b) for a, b in zip(_values(column[:1]), values, strict=False)):
            return False
        cells = _values(column)
        return all(a == b for a, b in zip(map(text_of, cells), map(text_of, values), strict=True))

    named = {key: _values(y[key]) for key in column_keys(y)} if hasattr(y, "columns") else {}
    if getattr(y, "name", None) is not None and not named:
        named = {y.name: labels}
    places = {table.find(heading_in(key)): values for key, values in named.items()}
    copies = [place for place in places if place is not None and holds(place, places[place])]
    varies = any(text_of(label) != text_of(labels[0]) for label in labels)
    if named or not varies or len(labels) < _FEWEST_TO_MATCH:
        return copies
    copies = [place for place in range(len(table.headings)) if holds(place, labels)]
    for place in copies:
        warnings.warn(f"The labels equal {table.title(place)}, so it is no input.", stacklevel=5)
    return copies


def _column_of(x: Any, heading: str) -> list[Any]:
    """Returns the cells under a heading, as the user's own objects."""
    if hasattr(x, "columns"):
        return _values(x[next(key for key in column_keys(x) if heading_in(key) == heading)])
    records = [x] if isinstance(x, Mapping) else x
    if not isinstance(records[0], Mapping):
        return [row[int(heading)] for row in records]
    key = next(key for record in records for key in record if heading_in(key) == heading)
    return [record.get(key) for record in records]


def _values(column: Any) -> list[Any]:
    """NumPy would make floats of pandas's whole numbers with gaps."""
    own = column if hasattr(column, "tolist") else np.asarray(column)
    return checks.as_list("y", own.tolist())


def _by_row(columns: dict[Any, list[Any]]) -> list[dict[Any, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
