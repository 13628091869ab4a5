"""Several labels for each example, from the lists and matrices in which users pass them.

A *label set* is a sorted tuple of different names, or of different whole numbers. It may be empty.
The label sets of many examples are a vector of objects.
"""

import itertools
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data._table import column_keys

MULTI_LABEL = "`multi_label=True` (--multi-label)"
"""The setting, for messages."""
USE_MULTI_LABEL = f"To give an example several labels, make a classifier with {MULTI_LABEL}."


def label_sets(rows: Iterable[Iterable[Any]]) -> Array:
    """Returns a vector of label sets. `np.array` would make a matrix of equally long ones."""
    return np.fromiter((tuple(sorted(set(row))) for row in rows), object)


def single_labels(rows: Iterable[Iterable[Any]]) -> set[Any]:
    """Returns every label that any example has."""
    return set(itertools.chain.from_iterable(rows))


def converted(rows: Collection[Iterable[Any]], convert: Callable[[Any], Any]) -> Array:
    """Returns the label sets with `convert` applied to each label. One that becomes "" is gone."""
    new = {label: convert(label) for label in single_labels(rows)}
    return label_sets((new[label] for label in row if new[label] != "") for row in rows)


def given_label_sets(y: Any, count: int, classes: Sequence[Any], split: str) -> Array:
    """Returns the label sets in anything that a user may pass as `y`.

    Args:
        y: The labels of each example, or an indicator matrix.
        count: The number of examples. If there is one, `y` may be just its labels.
        classes: Those known so far, which may tell lists of labels from rows of a matrix.
        split: A word for the labels in errors.
    """
    if hasattr(y, "columns"):
        rows = _rows_of_frame(y, split)
    elif count == 1 and _is_row_of_frame(y):
        rows = _rows_of_frame(y.to_frame().T, split)
    elif hasattr(y, "tocsr") or _is_matrix_of_numbers(y):
        rows = _rows_of_indicators(y, split)
    else:
        rows = _rows_of_sequence(y, count, classes, split)
    return _checked(rows, split)


def are_indicators(rows: Sequence[Sequence[Any]], classes: Sequence[Any]) -> bool | None:
    """Whether lists are the rows of an indicator matrix. None if they may as well be labels."""
    if len({len(row) for row in rows}) != 1 or not len(rows[0]):
        return False
    values = list(itertools.chain.from_iterable(rows))
    if not all(isinstance(value, numbers.Real | np.bool_) and value in (0, 1) for value in values):
        return False
    if isinstance(values[0], bool | np.bool_) or any(len(set(row)) < len(row) for row in rows):
        return True
    # Each row is one number, or it is 0 and 1. A matrix of more classes would be wider.
    if len(rows[0]) == 1 or any(str(known) not in ("0", "1") for known in classes):
        return False
    return None


def _is_matrix_of_numbers(y: Any) -> bool:
    shape = list(getattr(y, "shape", ()))  # a ragged tensor's has None
    return len(shape) == 2 and None not in shape and np.asarray(y).dtype.kind in "biuf"


def _is_row_of_frame(y: Any) -> bool:
    """Whether it is a Series whose index has several headings, as `frame.iloc[0]` is."""
    headings = getattr(y, "index", ()) if hasattr(y, "to_frame") else ()
    return len(headings) > 1 and all(isinstance(heading, str) for heading in headings)


def _rows_of_indicators(matrix: Any, split: str) -> list[list[Any]]:
    """Returns the columns in which each row has a 1. A sparse matrix is never made dense."""
    import scipy.sparse

    if not scipy.sparse.issparse(matrix):
        matrix = np.asarray(matrix)
        matrix = matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix
    ones = scipy.sparse.csr_array(matrix.reshape(-1, matrix.shape[-1]), copy=True)
    ones.sum_duplicates()
    ones.eliminate_zeros()
    is_bad = ones.data != 1
    if is_bad.any():
        example = np.searchsorted(ones.indptr, is_bad.argmax(), side="right") - 1
        raise ValueError(
            f"A matrix of {split} labels must hold only 0 and 1, with a column for each label. "
            f"Example {example} has {ones.data[is_bad.argmax()]}. If its rows list the labels "
            "themselves, pass them as lists."
        )
    columns = ones.indices.tolist()
    return [columns[start:end] for start, end in itertools.pairwise(ones.indptr.tolist())]


def _rows_of_frame(frame: Any, split: str) -> list[list[Any]]:
    """Its columns hold 0 and 1 under each label's name, or else the labels themselves."""
    headings = column_keys(frame)
    cells = np.asarray(frame)
    if cells.dtype == object and all(isinstance(cell, numbers.Real) for cell in cells.flat):
        cells = cells.astype(float)  # columns of several types, or of pandas's own
    if cells.dtype.kind in "biuf":
        return [[headings[column] for column in row] for row in _rows_of_indicators(cells, split)]
    if len(headings) == 1:
        return [_labels_of(cell, example, split) for example, cell in enumerate(cells[:, 0])]
    rows = [[cell for cell in row if not _is_gap(cell)] for row in cells.tolist()]
    if not all(isinstance(cell, str) for row in rows for cell in row) or (
        single_labels(rows) <= {"0", "1"}
    ):
        raise ValueError(
            f"A data frame of {split} labels must hold the numbers 0 and 1 without gaps, under "
            f"each label's name, or else only names. Its first row is {checks.shown(rows[0])}."
        )
    return rows


def _rows_of_sequence(y: Any, count: int, classes: Sequence[Any], split: str) -> list[list[Any]]:
    is_set = isinstance(y, set | frozenset)
    if isinstance(y, Mapping) or (count != 1 and (is_set or not _is_collection(y))):
        raise ValueError(
            f"The {split} labels must be a list of labels for each of the {count} examples. "
            f"Received: {checks.shown(y)}"
        )
    items = [y] if is_set or not _is_collection(y) else _as_list(y)
    if count == 1 and len(items) != 1 and not any(_is_collection(item) for item in items):
        items = [items]
    rows = [_labels_of(item, example, split) for example, item in enumerate(items)]

    has_order = all(
        _is_collection(item) and not isinstance(item, set | frozenset) for item in items
    )
    is_matrix = has_order and are_indicators(rows, classes)
    if is_matrix:
        return _rows_of_indicators(np.array(rows), split)
    were_checked = isinstance(y, np.ndarray) and all(isinstance(item, tuple) for item in items)
    if is_matrix is None and not were_checked:
        raise ValueError(
            f"In the {split} labels, {rows[0]} may be the labels 0 and 1, or a row of a matrix "
            "with a column for each label. Pass sets such as {0, 1} for the first, or a 2-D NumPy "
            "array for the second."
        )
    return rows


def _labels_of(item: Any, example: int, split: str) -> list[Any]:
    """Returns the labels of one example as a list. A bare name or number is one label."""
    if isinstance(item, list):
        return item
    if isinstance(item, Mapping) or _is_gap(item):
        raise ValueError(
            f"Example {example} of the {split} labels is {checks.shown(item)}. It must be a label "
            "or a list of them, which is empty if it has none."
        )
    if _is_collection(item):
        return _as_list(item)
    return [np.asarray(item).item() if hasattr(item, "shape") else item]


def _is_collection(value: Any) -> bool:
    return not isinstance(value, str | bytes) and np.iterable(value)


def _as_list(values: Any) -> list[Any]:
    if hasattr(values, "to_pylist"):  # PyArrow's
        return list(values.to_pylist())
    if hasattr(values, "to_list"):  # a Series, or a ragged tensor
        return list(values.to_list())
    return list(np.asarray(values).tolist() if hasattr(values, "shape") else values)


def _is_gap(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ == "NAType"


def _checked(rows: list[list[Any]], split: str) -> Array:
    """Returns the rows as label sets, which hold either Python's strings or its integers."""
    for example, row in enumerate(rows):
        for label in row:
            if not isinstance(label, str | int | bytes) and not _is_whole(label):
                raise ValueError(
                    f"Labels must be names or whole numbers. Example {example} has the label "
                    f"{checks.shown(label)}."
                )
    plain = {label: _plain(label) for label in single_labels(rows)}
    by_type = {type(label): label for label in plain.values() if label != ""}
    if len(by_type) > 1:
        raise ValueError(
            f"The {split} labels must be all names or all numbers. Found: {by_type[str]!r:.40} "
            f"and {by_type[int]}"
        )
    return converted(rows, plain.__getitem__)


def _is_whole(label: Any) -> bool:
    return isinstance(label, numbers.Real | np.bool_) and float(label).is_integer()


def _plain(label: Any) -> str | int:
    if isinstance(label, bytes):
        return label.decode()
    return str(label) if isinstance(label, str) else int(label)
