"""Deciding what type a column has, and reading its cells as values of that type."""

import functools
from collections.abc import Callable, Collection

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._cells import category_in, dates_in, is_gap, numbers_in
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._schema import MOST_CATEGORIES, Column, category_code
from keras_plastic.data._split_names import words
from keras_plastic.data._table import Table

_LARGEST = float(np.finfo(np.float32).max)
_FEWEST_TO_JUDGE = 20
"""With fewer rows, all may differ or rise by chance."""
_ID_WORDS = ("id", "uuid", "guid")
_ROW_NUMBER_HEADINGS = (["index"], ["unnamed", "0"])
GAP_CODES = (-999, -9999, -99999)
_WORDS_IN_A_SENTENCE = 4
Readings = list[dict[str, float]]
"""For each of a column's different cells, its value under each convention that can read it."""


def gap_code(numbers: Array) -> float | None:
    """Returns the usual code for "missing" that lies far below all other numbers, if one does."""
    lowest = np.nanmin(numbers)
    if lowest not in GAP_CODES:
        return None
    others = numbers[numbers > lowest]
    if not len(others):
        return None
    # It must be farther from the rest than those are from each other, unless none is negative.
    is_apart = others.min() >= 0 or others.min() - lowest > np.ptp(others)
    return float(lowest) if is_apart else None


class NotAFeatureError(Exception):
    """Says why a column is left out. `is_certain` is False if the user should be warned."""

    def __init__(self, reason: str, *, is_certain: bool) -> None:
        super().__init__(reason)
        self.is_certain = is_certain


class ColumnReader:
    """Reads some columns of one table, which share a decimal mark.

    Attributes:
        categories: The name of each code that `read` has returned.
    """

    def __init__(
        self, table: Table, places: Collection[int], options: ReadOptions, decimal: str | None
    ) -> None:
        """`decimal` is the mark of the tables that were learned, for cells that do not show one."""
        self._table = table
        self._places = places
        self._options = options
        self._learned_decimal = decimal
        self._plain = {place: table.columns[place].plain_numbers() for place in places}
        self._parsed: dict[tuple[int, object], Readings] = {}
        self.categories: dict[float, str] = {}

    # Deciding.

    def decide(self, place: int, *, may_leave_out: bool, numbers_only: bool) -> Column:
        """Returns the column with its type, or raises a `NotAFeatureError`.

        Args:
            place: In the table.
            may_leave_out: False if the user has named it as an input.
            numbers_only: Whether the model takes nothing else.
        """
        name = self._table.headings[place]
        kind = self._asked_kinds.get(place)
        if kind is None:
            kind = self._kind_of_cells(place)
            if may_leave_out and kind != "empty":
                kind = self._kind_unless_an_id(place, kind)
        if numbers_only and kind != "empty":
            kind = "number"
        if kind == "number" and not numbers_only:
            numbers = self._numbers(place)
            return Column(name, kind, None if np.isnan(numbers).all() else gap_code(numbers))
        if kind == "date":
            orders = _conventions_shown(self._readings(place, dates_in))
            order = self._options.date_order or (orders.pop() if len(orders) == 1 else None)
            return Column(name, kind, date_order=order)
        return Column(name, kind)

    @functools.cached_property
    def _asked_kinds(self) -> dict[int | None, str]:
        return {self._table.find(name): kind for name, kind in self._options.column_types.items()}

    def _kind_of_cells(self, place: int) -> str:
        """A column has the type of most of its cells.

        So a slip in one is an error, and no category.
        """
        plain = self._plain[place]
        if plain is not None:
            return "empty" if np.isnan(plain).all() else "number"
        cells, rows = self._table.columns[place].distinct
        counts = np.bincount(rows, minlength=len(cells)) * [not is_gap(cell) for cell in cells]
        if not counts.any():
            return "empty"
        for kind, parse in (("number", numbers_in), ("date", dates_in)):
            parses = [bool(readings) for readings in self._readings(place, parse)]
            if counts[parses].sum() >= counts.sum() / 2:
                return kind
        return "category"

    def _kind_unless_an_id(self, place: int, kind: str) -> str:
        """An ID says nothing of a new row, and in a sorted file it would decide every answer."""
        heading = words(self._table.headings[place])
        if heading in _ROW_NUMBER_HEADINGS:
            raise NotAFeatureError("it numbers the rows", is_certain=True)
        is_headed_id = bool(heading) and (heading[-1] in _ID_WORDS or heading[0] in _ID_WORDS)
        if kind == "number" and not is_headed_id:
            self._refuse_rising_numbers(place)
        if kind != "category" and not is_headed_id:
            return kind

        cells, rows = self._table.columns[place].distinct
        names = [category_in(cell) for cell in cells]
        filled = int(np.array([bool(name) for name in names])[rows].sum())
        different = set(names) - {""}
        mostly_differ = len(different) > filled / 2
        if is_headed_id and (mostly_differ or len(different) > MOST_CATEGORIES):
            raise NotAFeatureError("it is an ID", is_certain=True)
        if len(different) > MOST_CATEGORIES or (mostly_differ and filled >= _FEWEST_TO_JUDGE):
            reason = f"it has {len(different):,} different texts in {filled:,} rows"
            raise NotAFeatureError(reason, is_certain=False)
        length = np.mean([len(name.split()) for name in different])
        if heading == ["text"] or (mostly_differ and length >= _WORDS_IN_A_SENTENCE):
            raise NotAFeatureError("it holds free text", is_certain=False)
        return "category"  # an ID that many rows share, such as a shop's, is one too

    def _refuse_rising_numbers(self, place: int) -> None:
        numbers = self._numbers(place)
        steps = np.diff(numbers)
        if len(numbers) < _FEWEST_TO_JUDGE or not (steps > 0).all() or (numbers % 1).any():
            return
        if (steps == 1).all():
            raise NotAFeatureError("it only counts the rows", is_certain=False)
        name = self._table.headings[place]
        raise ValueError(
            f"The column {name!r} of {self._table.name} holds whole numbers that rise from row to "
            f"row, as IDs do. To leave it out, pass {option('column_types', {name: 'ignore'})}; "
            f"to learn from it, {option('column_types', {name: 'number'})}."
        )

    # Reading.

    def read(self, place: int, column: Column) -> Array:
        """Returns the column's values, with NaN for gaps."""
        if column.kind == "category":
            return self._category_codes(place)
        if column.kind == "date":
            return self._days(place, column)
        if column.kind == "empty":
            return np.full(len(self._table), np.nan)
        numbers = self._numbers(place)
        if column.gap_code is None:
            return numbers
        return np.where(numbers == column.gap_code, np.nan, numbers)

    def _category_codes(self, place: int) -> Array:
        cells, rows = self._table.columns[place].distinct
        codes = np.full(len(cells), np.nan)
        for number, name in enumerate(category_in(cell) for cell in cells):
            if name:
                codes[number] = category_code(name)
                self.categories[category_code(name)] = name
        values: Array = codes[rows]
        return values

    def _days(self, place: int, column: Column) -> Array:
        readings = self._readings(place, dates_in)
        shown = _conventions_shown(readings)
        order = self._options.date_order or (shown.pop() if len(shown) == 1 else column.date_order)
        choice = f"Pass {option('date_order', 'dmy')} if the day comes first, or 'mdy'."
        return self._values(place, readings, order, "a date such as 2024-05-17", choice)

    def _numbers(self, place: int) -> Array:
        plain = self._plain[place]
        if plain is not None:
            self._refuse_too_large(place, plain)
            is_certain = not self._table.columns[place].is_text or self.decimal == "."
            if is_certain or not self._cells_with_two_readings(place):
                return plain
        readings = self._readings(place, numbers_in)
        # 1,200 is never taken for granted. Only a file that shows its mark decides.
        mark = self.decimal if plain is not None else self._decimal_beyond_doubt
        choice = f"Pass {option('decimal', ',')} if its decimal mark is the comma, or '.'."
        numbers = self._values(place, readings, mark, "a number such as -1234.5", choice)
        self._refuse_too_large(place, numbers)
        return numbers

    def _refuse_too_large(self, place: int, numbers: Array) -> None:
        too_large = abs(numbers) > _LARGEST
        if too_large.any():
            raise self._bad_cell(place, int(too_large.argmax()), "is too large.")

    def _cells_with_two_readings(self, place: int) -> bool:
        readings = self._readings(place, numbers_in)
        return any(len(set(values.values())) > 1 for values in readings)

    @functools.cached_property
    def decimal(self) -> str | None:
        """The mark by which a cell such as 1.200 is read, or None if that cannot be told."""
        has_other_forms = any(
            self._plain[place] is None and self._kind_of_cells(place) == "number"
            for place in self._places
        )
        # Semicolons are what Excel writes where the comma is the decimal mark.
        if not has_other_forms and self._table.delimiter != ";":
            return self._options.decimal or "."
        if self._decimal_beyond_doubt or self._marks_shown or self._table.delimiter == ";":
            return self._decimal_beyond_doubt
        return "."

    @functools.cached_property
    def _decimal_beyond_doubt(self) -> str | None:
        if self._options.decimal:
            return self._options.decimal
        if not self._marks_shown:
            return self._learned_decimal
        return next(iter(self._marks_shown)) if len(self._marks_shown) == 1 else None

    @functools.cached_property
    def _marks_shown(self) -> set[str]:
        """The decimal marks of the cells that can be read in only one way."""
        marks = set()
        for place in self._places:
            plain = self._plain[place]
            if plain is not None and self._table.columns[place].is_text:
                plain = plain[np.isfinite(plain)]
                # More than three decimals show the point at once, without parsing every cell.
                if (abs(np.round(plain, 3) - plain) > 1e-9 * abs(plain)).any():
                    marks.add(".")
                elif (plain % 1 > 0).any():
                    marks |= _conventions_shown(self._readings(place, numbers_in))
            elif plain is None and self._kind_of_cells(place) == "number":
                marks |= _conventions_shown(self._readings(place, numbers_in))
        return marks

    def _readings(self, place: int, parse: Callable[[str], dict[str, float]]) -> Readings:
        if (place, parse) not in self._parsed:
            cells, _ = self._table.columns[place].distinct
            self._parsed[place, parse] = [parse(cell) for cell in cells]
        return self._parsed[place, parse]

    def _values(
        self, place: int, readings: Readings, convention: str | None, example: str, choice: str
    ) -> Array:
        """Takes a cell's only reading, or that of the `convention` if it has two that differ."""
        cells, rows = self._table.columns[place].distinct
        values = np.full(len(cells), np.nan)
        for number, (cell, possible) in enumerate(zip(cells, readings, strict=True)):
            if len(set(possible.values())) == 1:
                values[number] = next(iter(possible.values()))
            elif possible and convention:
                values[number] = possible[convention]
            elif not is_gap(cell):
                row = int(np.argmax(rows == number))
                if possible:
                    raise self._bad_cell(place, row, f"can be read in two ways. {choice}")
                name = self._table.headings[place]
                remedy = option("column_types", {name: "category"})
                raise self._bad_cell(
                    place,
                    row,
                    f"must be {example}, or be empty. If the column holds categories, say so when "
                    f"it is first learned: {remedy}.",
                )
        every: Array = values[rows]
        return every

    def _bad_cell(self, place: int, row: int, problem: str) -> ValueError:
        where = self._table.place(row)
        return ValueError(
            f"{where[0].upper()}{where[1:]} has {self._table.columns[place][row]!r:.40} in "
            f"{self._table.title(place)}, which {problem}"
        )


def _conventions_shown(readings: Readings) -> set[str]:
    return {next(iter(possible)) for possible in readings if len(possible) == 1}
