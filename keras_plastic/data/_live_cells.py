"""Reading cells one at a time, for a stream whose later rows are not known.

A column has no fixed type here. Each cell is a number, a date, a time, a category or a gap, by the
rules of `_cells`. So "ERR" among numbers is a category of that column.
"""

import datetime
import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data._cells import category_in, heading_key, is_gap, time_in
from keras_plastic.data._column_types import DATES, NUMBERS, Notation
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._schema import DATE_PARTS, part_of_dates
from keras_plastic.data._table import text_of, unambiguous_text

_LARGEST = sys.float_info.max  # an integer may be larger still
_TIME_PARTS = ("sin day", "cos day")
_NOTATION_NAMES = {NUMBERS: "decimal", DATES: "date_order"}
_MOST_COLUMNS = 8192  # whose conventions are remembered
_EITHER = "either"
_HOLDS_SEVERAL = (list, tuple, set, dict, np.ndarray)


class Reading(NamedTuple):
    """What a cell holds: some named numbers, or a category. A gap has neither."""

    numbers: tuple[tuple[str, float], ...] = ()
    category: str = ""

    def __repr__(self) -> str:
        return repr(self.category) if self.category else f"a cell with {dict(self.numbers)}"


GAP = Reading()


class CellReader:
    """Reads cells, and remembers how each column writes its numbers and dates.

    Attributes:
        options: Of these, `column_types`, `decimal` and `date_order` count.
        conventions: For "decimal" and "date_order", what each column has shown.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.conventions: dict[str, dict[str, str]] = {"decimal": {}, "date_order": {}}
        self._kinds = {heading_key(name): kind for name, kind in options.column_types.items()}

    def kind(self, column: str) -> str | None:
        """Returns the type that the user has asked for, if any."""
        return self._kinds.get(heading_key(column)) if self._kinds else None

    def convention(self, column: str, notation: Notation) -> str | None:
        """Returns the decimal mark or the order of dates, if the option or the column has one."""
        name = _NOTATION_NAMES[notation]
        known = getattr(self.options, name) or self.conventions[name].get(column)
        return None if known == _EITHER else known

    def note_convention(self, column: str, notation: Notation, convention: str | None) -> None:
        """Takes what a whole table shows. None says that not even the point can be assumed."""
        if not self.convention(column, notation):
            shown = self.conventions[_NOTATION_NAMES[notation]]
            shown[column] = convention or _EITHER
            if len(shown) > _MOST_COLUMNS:
                del shown[next(iter(shown))]

    def read(self, column: str, cell: Any) -> Reading:
        """Returns what a Python value holds. Text is read as it is in a file."""
        kind = self.kind(column)
        if kind == "ignore":
            return GAP
        if isinstance(cell, Reading):
            return cell
        if isinstance(cell, _HOLDS_SEVERAL):
            raise TypeError(
                f"The column {column!r} holds several values: {checks.shown(cell)}. Give each a "
                f"column of its own, or pass {option('column_types', {column: 'ignore'})}."
            )
        if kind == "category":
            return Reading(category=category_in(text_of(cell)))
        if isinstance(cell, datetime.timedelta | np.timedelta64):
            cell = np.timedelta64(cell) / np.timedelta64(1, "s")
        if isinstance(cell, int | float | np.number | np.bool_) and kind != "date":
            return _number(cell if isinstance(cell, int) else float(cell))
        return self._read_text(column, unambiguous_text(cell), kind)

    def _read_text(self, column: str, text: str, kind: str | None) -> Reading:
        if is_gap(text):
            return GAP
        number = None if kind == "date" else self._parsed(column, text, NUMBERS)
        if number is not None:
            return _number(number)
        if kind != "number":
            days = self._parsed(column, text, DATES)
            if days is not None:
                return _moment(days, DATE_PARTS)
            time = time_in(text)
            if time is not None:
                return _moment(time, _TIME_PARTS)
        if kind:
            example = (DATES if kind == "date" else NUMBERS).example
            raise ValueError(
                f"The column {column!r} has {text!r:.40}, which must be {example}, or be empty."
            )
        return Reading(category=category_in(text))

    def _parsed(self, column: str, text: str, notation: Notation) -> float | None:
        """Returns the text's only value in that notation, or the one by the column's convention."""
        values = _readings(text, notation)
        if not values:
            return None
        if len(values) == 1:
            self.note_convention(column, notation, next(iter(values)))
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        convention = self.convention(column, notation)
        is_in_doubt = column in self.conventions["decimal"] or "," in text
        if convention is None and notation is NUMBERS and not is_in_doubt:
            convention = "."
        if convention is None:
            raise ValueError(
                f"The column {column!r} has {text!r:.40}, which can be read in two ways. "
                f"{notation.how_to_choose}"
            )
        return values[convention]


@functools.lru_cache(4096)
def _readings(text: str, notation: Notation) -> dict[str, float]:
    return notation.parse(text)


def _number(value: float) -> Reading:
    if value != value:
        return GAP
    return Reading((("value", float(max(-_LARGEST, min(value, _LARGEST)))),))


def _moment(days: float, parts: tuple[str, ...]) -> Reading:
    return Reading(tuple((part, part_of_dates(days, part, math)) for part in parts))
