"""Deciding what type a column has, and reading its cells as values of that type."""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from keras_plastic._base.text import capitalized
from keras_plastic._base.types import Array
from keras_plastic.data._cells import category_in, dates_in, is_gap, numbers_in
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._schema import MOST_CATEGORIES, Column, category_code
from keras_plastic.data._split_names import words
from keras_plastic.data._table import Cells, Table

GAP_CODES = (-999, -9999, -99999)
_LARGEST = float(np.finfo(np.float32).max)
_FEWEST_TO_JUDGE = 20
"""With fewer rows, all may differ or rise by chance."""
_SAMPLE = 5000
"""So many rows decide a column's type."""
_ID_WORDS = ("id", "uuid", "guid")
_WEAK_ID_ENDINGS = ("id", "no", "nr", "number", "key", "sku", "code", "ref", "row")
"""These end measurements too, as in "humid" and "phone number", so the cells must agree."""
_ROW_NUMBER_HEADINGS = (["index"], ["unnamed", "0"])
_WORDS_IN_A_SENTENCE = 4
_MOST_STEPS_OF_A_SCALE = 7


class Notation(NamedTuple):
    """A kind of value that two conventions write differently, such as 1.200 or 01/02/2024."""

    parse: Callable[[str], dict[str, float]]
    conventions: tuple[str, str]
    example: str
    how_to_choose: str


NUMBERS = Notation(
    numbers_in,
    (".", ","),
    "a number such as -1234.5",
    f"Pass {option('decimal', ',')} if its decimal mark is the comma, or '.'.",
)
DATES = Notation(
    dates_in,
    ("dmy", "mdy"),
    "a date such as 2024-05-17",
    f"Pass {option('date_order', 'dmy')} if the day comes first, or 'mdy'.",
)


def gap_code(numbers: Array) -> float | None:
    """Returns the usual code for "missing" that lies far below all other numbers, if one does."""
    lowest = np.fmin.reduce(numbers)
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
        decimal: The mark that the option or the table's numbers have shown, if that was needed.
    """

    def __init__(
        self,
        table: Table,
        places: Collection[int],
        options: ReadOptions,
        learned_decimal: str | None,
        *,
        numbers_only: bool,
    ) -> None:
        """`numbers_only` says that the model takes neither categories nor dates."""
        self._table = table
        self._places = places
        self._options = options
        self._learned_decimal = learned_decimal
        self._numbers_only = numbers_only
        self._last_numbers: tuple[int, Array] | None = None
        self.categories: dict[float, str] = {}
        self.decimal = options.decimal

    # Deciding.

    def decide(self, place: int, *, may_leave_out: bool) -> Column:
        """Returns the column with its type, or if it `may_leave_out`, raises `NotAFeatureError`."""
        name, cells = self._table.headings[place], self._table.columns[place]
        kind = self._asked_kinds.get(place)
        if kind is None:
            kind = _kind_of(cells)
            if may_leave_out and kind != "empty":
                kind = self._kind_unless_an_id(place, kind)
        if self._numbers_only and kind != "empty":
            return Column(name, "number")
        if kind == "number":
            return Column(name, kind, gap_code(self._numbers(place)))
        if kind == "date" and cells.plain_days() is None:
            return Column(name, kind, date_order=self._date_order(_readings(cells, DATES)))
        return Column(name, kind)

    def _date_order(self, readings: "_Readings") -> str | None:
        shown = _conventions_shown(readings, DATES)
        return self._options.date_order or (shown.pop() if len(shown) == 1 else None)

    def conventions(self, place: int) -> dict[Notation, str | None]:
        """Returns how a column of text writes its numbers or dates. None is for either way."""
        cells = self._table.columns[place]
        kind = _kind_of(cells)
        if kind == "number":
            return {NUMBERS: self._mark(cells)}
        if kind == "date" and cells.plain_days() is None:
            return {DATES: self._date_order(_readings(cells, DATES))}
        return {}

    def holds_free_text(self, place: int) -> bool:
        """Whether the column has no asked type, and is text that is no ID and no category."""
        is_text = place not in self._asked_kinds and self._table.headings[place]
        if not is_text or _kind_of(self._table.columns[place]) != "category":
            return False
        try:
            self._kind_unless_an_id(place, "category")
        except NotAFeatureError as error:
            return not error.is_certain and self._has_words(place)
        # Sentences may repeat, as in a chat's log. A scale such as "agree" has fewer values.
        different = set(_sample(self._table.columns[place]).texts()) - {""}
        are_sentences = _mean_words(different) >= _WORDS_IN_A_SENTENCE
        return are_sentences and len(different) > _MOST_STEPS_OF_A_SCALE

    def _has_words(self, place: int) -> bool:
        """Codes and serial numbers differ as texts do, but have no spaces."""
        cells = _sample(self._table.columns[place]).texts()
        is_headed_text = words(self._table.headings[place]) == ["text"]
        return is_headed_text or any(" " in cell.strip() or not cell.isascii() for cell in cells)

    def is_an_id(self, place: int) -> bool:
        """Whether the column surely names or numbers the rows."""
        try:
            self._kind_unless_an_id(place, "category")
        except NotAFeatureError as error:
            return error.is_certain
        return False

    @functools.cached_property
    def _asked_kinds(self) -> dict[int | None, str]:
        return {self._table.find(name): kind for name, kind in self._options.column_types.items()}

    def _kind_unless_an_id(self, place: int, kind: str) -> str:
        """An ID says nothing of a new row, and in a sorted file it would decide every answer."""
        heading, cells = words(self._table.headings[place]), self._table.columns[place]
        if heading in _ROW_NUMBER_HEADINGS:
            raise NotAFeatureError("it numbers the rows", is_certain=True)
        is_headed_id = bool(heading) and (heading[-1] in _ID_WORDS or heading[0] in _ID_WORDS)
        if is_headed_id and cells[0].casefold() in ("true", "false"):  # as in has_id
            is_headed_id = False
        if kind == "number" and not is_headed_id:
            self._check_is_a_measurement(place, heading)
        if kind != "category" and not is_headed_id:
            return kind

        names = [category_in(cell) for cell in _sample(cells).texts()]
        filled = len(names) - names.count("")
        different = set(names) - {""}
        mostly_differ = len(different) > filled / 2
        are_too_many = len(different) > MOST_CATEGORIES or (
            mostly_differ and filled >= _FEWEST_TO_JUDGE
        )
        if is_headed_id and (are_too_many or len(heading) == 1):
            raise NotAFeatureError("it is an ID", is_certain=True)
        if is_headed_id and mostly_differ:
            raise NotAFeatureError("these few rows make it seem an ID", is_certain=False)
        if are_too_many:
            reason = f"it has {len(different):,} different texts in {filled:,} rows"
            raise NotAFeatureError(reason, is_certain=False)
        is_free = mostly_differ and _mean_words(different) >= _WORDS_IN_A_SENTENCE
        if heading == ["text"] or is_free:
            raise NotAFeatureError("it holds free text", is_certain=False)
        return "category"  # an ID that many rows share, such as a shop's, is one too

    def _check_is_a_measurement(self, place: int, heading: list[str]) -> None:
        """Questions whole numbers that all differ."""
        numbers = self._numbers(place)
        if len(numbers) < _FEWEST_TO_JUDGE or (numbers[:_FEWEST_TO_JUDGE] % 1).any():
            return
        steps = np.diff(np.sort(numbers))
        if not (steps > 0).all() or (numbers % 1).any():
            return
        if (steps == 1).all():
            raise NotAFeatureError("it only counts the rows", is_certain=False)
        if "".join(heading).endswith(_WEAK_ID_ENDINGS):
            raise NotAFeatureError("its whole numbers all differ, as IDs do", is_certain=False)
        if (np.diff(numbers) > 0).all():
            name = self._table.headings[place]
            raise ValueError(
                f"The column {name!r} of {self._table.name} holds whole numbers that rise from row "
                f"to row, as IDs do. To leave it out, pass "
                f"{option('column_types', {name: 'ignore'})}; to learn from it, "
                f"{option('column_types', {name: 'number'})}."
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
        cells, rows = self._table.columns[place].distinct()
        codes = np.full(len(cells), np.nan)
        for number, name in enumerate(category_in(cell) for cell in cells):
            if name:
                codes[number] = category_code(name)
                self.categories[category_code(name)] = name
        values: Array = codes[rows]
        return values

    def _days(self, place: int, column: Column) -> Array:
        """01/02/2024 is read by the option, or else by its column, or else as it was learned."""
        cells = self._table.columns[place]
        days = cells.plain_days()
        if days is not None:
            return days
        readings = _readings(cells, DATES)
        order = self._date_order(readings) or column.date_order
        return self._choose(place, readings, DATES, order)

    def _numbers(self, place: int) -> Array:
        """Returns the column as numbers. Only the last one is kept, for `read` after `decide`."""
        if self._last_numbers and self._last_numbers[0] == place:
            return self._last_numbers[1]
        cells = self._table.columns[place]
        numbers = cells.plain_numbers()
        mark = self._mark(cells) if cells.is_text else "."
        if numbers is None or (mark != "." and cells.contain(".")):
            numbers = self._choose(place, _readings(cells, NUMBERS), NUMBERS, mark)
        too_large = abs(numbers) > _LARGEST
        if too_large.any():
            raise self._bad_cell(place, int(too_large.argmax()), "is too large.")
        self._last_numbers = (place, numbers)
        return numbers

    def _mark(self, cells: Cells) -> str | None:
        """Returns the decimal mark by which to read 1.200 or 1,200 among these cells, or None.

        The first of these decides: the option, the table's other numbers, and the tables that were
        learned. Without any, it is the point, unless the file or the column hints at the comma.
        """
        if self._options.decimal:
            return self._options.decimal
        shown = self._marks_shown
        if len(shown) == 1:
            (self.decimal,) = shown
            return self.decimal
        if shown:
            return None
        # Semicolons are what Excel writes where the comma is the decimal mark.
        hints_at_comma = self._table.delimiter == ";" or cells.contain(",")
        return self._learned_decimal or (None if hints_at_comma else ".")

    @functools.cached_property
    def _marks_shown(self) -> set[str]:
        """The decimal marks of the cells that can be read in only one way.

        It is empty, without a look at them, where nothing hints at the comma.
        """
        columns = [self._table.columns[place] for place in self._places]
        texts = [cells for cells in columns if cells.is_text]
        is_in_doubt = self._table.delimiter == ";" or self._learned_decimal == ","
        if not is_in_doubt and not any(_sample(cells).contain(",") for cells in texts):
            return set()
        marks = set()
        for cells in texts:
            if _kind_of(cells) == "number":
                marks |= _conventions_shown(_readings(_sample(cells), NUMBERS), NUMBERS)
        return marks

    def _choose(
        self, place: int, readings: "_Readings", notation: Notation, convention: str | None
    ) -> Array:
        """Takes each cell's only reading, or that of the `convention` if it has two that differ."""
        first, second = readings.values.T
        values = np.where(np.isnan(first), second, first)
        is_ambiguous = (first != second) & ~np.isnan(first) & ~np.isnan(second)
        is_unreadable = np.isnan(values) & ~readings.is_gap
        if is_unreadable.any():
            problem = f"must be {notation.example}, or be empty."
            if self._numbers_only:
                problem += " Only the default head, without an encoder, takes other types."
            else:
                remedy = option("column_types", {self._table.headings[place]: "category"})
                problem += f" If it holds categories, say so when it is first learned: {remedy}."
            raise self._bad_cell(place, int(is_unreadable[readings.rows].argmax()), problem)
        if convention:
            chosen = readings.values[:, notation.conventions.index(convention)]
            values = np.where(is_ambiguous, chosen, values)
        elif is_ambiguous.any():
            problem = f"can be read in two ways. {notation.how_to_choose}"
            raise self._bad_cell(place, int(is_ambiguous[readings.rows].argmax()), problem)
        every: Array = values[readings.rows]
        return every

    def _bad_cell(self, place: int, row: int, problem: str) -> ValueError:
        where = self._table.where(row)
        return ValueError(
            f"{capitalized(where)} has {self._table.columns[place][row]!r:.40} in "
            f"{self._table.title(place)}, which {problem}"
        )


class _Readings(NamedTuple):
    """What a column's different cells may mean.

    Attributes:
        values: For each, its value under each of the two conventions, or NaN.
        is_gap: For each.
        rows: For each row of the table, the place of its cell.
    """

    values: Array
    is_gap: Array
    rows: Array


def _readings(cells: Cells, notation: Notation) -> _Readings:
    texts, rows = cells.distinct()
    values = np.empty((len(texts), 2))
    for number, text in enumerate(texts):
        parsed = notation.parse(text)
        values[number] = [parsed.get(convention, np.nan) for convention in notation.conventions]
    return _Readings(values, np.array([is_gap(text) for text in texts], bool), rows)


def _conventions_shown(readings: _Readings, notation: Notation) -> set[str]:
    """Returns the conventions that alone can read some cell."""
    can_read = ~np.isnan(readings.values)
    alone = np.count_nonzero(can_read & ~can_read[:, ::-1], axis=0).tolist()
    return {name for name, is_shown in zip(notation.conventions, alone, strict=True) if is_shown}


def _sample(cells: Cells) -> Cells:
    """Returns a few thousand of the cells that are not empty, from all over the column."""
    if len(cells) <= _SAMPLE:
        return cells
    filled = np.flatnonzero(~cells.equal(""))
    return cells.take(filled[:: 1 + len(filled) // _SAMPLE])


def _kind_of(cells: Cells) -> str:
    """Returns the type of most cells. So a slip in one is an error, and makes no category."""
    if not cells.is_text:
        return "empty" if cells.equal("").all() else "number"
    sample = _sample(cells)
    numbers = sample.plain_numbers()
    if numbers is not None and np.isnan(numbers).all():  # a value may hide among cells of "NA"
        sample = cells
        numbers = cells.plain_numbers()
    if numbers is not None:
        return "empty" if np.isnan(numbers).all() else "number"
    for kind, notation in (("number", NUMBERS), ("date", DATES)):
        readings = _readings(sample, notation)
        is_readable = ~np.isnan(np.fmax(*readings.values.T))
        if is_readable[readings.rows].sum() >= (~readings.is_gap[readings.rows]).sum() / 2:
            return kind
    return "category"


def _mean_words(texts: Collection[str]) -> float:
    return float(np.mean([len(text.split()) for text in texts] or [0]))
