"""Rows and labels as a user passes them, in the forms that an `Ensemble` takes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data.internal import Row, Rows, Table, as_table, heading_in, rows_of
from keras_plastic.online._ensemble import Ensemble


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
        left_out = _copies_of_labels(x, table, y)
    if len(labels) != len(table):
        raise ValueError(f"There are {len(table):,} rows but {len(labels):,} labels.")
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
    return result


def _label_list(y: Any, *, has_classes: bool) -> list[Any]:
    if hasattr(y, "columns") and not has_classes:
        return _by_row({key: _values(y[key]) for key in _keys(y)})
    if hasattr(y, "columns") or hasattr(y, "tolist"):
        y = _values(y)
    labels = checks.as_list("y", y)
    if has_classes and labels and isinstance(labels[0], list) and len(labels[0]) == 1:
        return [label for (label,) in labels]  # a matrix of one column
    return labels


def _copies_of_labels(x: Any, table: Table, y: Any) -> list[int]:
    """Returns the columns that the labels were taken from, as in `progressive(frame, frame.y)`."""
    named = {key: y[key] for key in _keys(y)} if hasattr(y, "columns") else {}
    if getattr(y, "name", None) is not None and not named:
        named = {y.name: y}
    copies = []
    for key, column in named.items():
        heading = heading_in(key)
        if heading in table.headings and hasattr(x, "columns"):
            pairs = zip(_column_of(x, heading), _values(column), strict=False)
            if all(a is b or str(a) == str(b) for a, b in pairs):
                copies.append(table.headings.index(heading))
    return copies


def _column_of(x: Any, heading: str) -> list[Any]:
    """Returns the cells under a heading, as the user's own objects."""
    if hasattr(x, "columns"):
        return _values(x[next(key for key in _keys(x) if heading_in(key) == heading)])
    records = [x] if isinstance(x, Mapping) else x
    if not isinstance(records[0], Mapping):
        return [row[int(heading)] for row in records]
    key = next(key for record in records for key in record if heading_in(key) == heading)
    return [record.get(key) for record in records]


def _keys(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", None) or frame.columns)  # the first is PyArrow's


def _values(column: Any) -> list[Any]:
    return checks.as_list("y", np.asarray(column).tolist())


def _by_row(columns: dict[Any, list[Any]]) -> list[dict[Any, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
