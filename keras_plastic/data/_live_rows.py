"""The rows of a table or an array, one after the other, as `RowCoder` takes them."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data._column_types import NUMBERS, ColumnReader
from keras_plastic.data._live_cells import CellReader
from keras_plastic.data._live_features import Row
from keras_plastic.data._table import Cells, Table, is_in_memory_table, table_in_memory

_CELLS_AT_ONCE = 2**16
_FEWEST_DATES, _DATES_TO_COMPARE = 10, 100


@dataclasses.dataclass(frozen=True)
class Rows:
    """A table whose cells have all been read, so that none can raise an error later.

    Attributes:
        headings: Of its columns.
        columns: Floats, or objects that `CellReader.read` takes.
        count: Of its rows.
    """

    headings: list[str]
    columns: list[Array]
    count: int

    def backward_column(self) -> str | None:
        """Returns the heading of a column of dates, if they fall from row to row and none rise."""
        directions = {}
        for heading, column in zip(self.headings, self.columns, strict=True):
            cells: Any = (
                column[:: 1 + len(column) // _DATES_TO_COMPARE] if column.dtype == object else []
            )
            steps = np.diff(
                [value for cell in cells for part, value in cell.numbers if part == "years"]
            )
            if np.count_nonzero(steps) >= _FEWEST_DATES:
                directions[heading] = set(np.sign(steps).tolist()) - {0}
        if {1} in directions.values():
            return None
        return next((heading for heading, signs in directions.items() if signs == {-1}), None)

    def __iter__(self) -> Iterator[Row]:
        if not self.columns:
            return itertools.repeat(((), ()), self.count)
        size = 1 + _CELLS_AT_ONCE // len(self.columns)
        blocks = (
            zip(*(column[start : start + size].tolist() for column in self.columns), strict=True)
            for start in range(0, self.count, size)
        )
        return zip(itertools.repeat(tuple(self.headings)), itertools.chain.from_iterable(blocks))


def as_table(x: Any) -> Table:
    """Returns a data frame, a list of dicts, or a matrix, whose headings count from 0."""
    if isinstance(x, str | os.PathLike):
        raise TypeError(
            f"`x` must hold the rows, and {checks.shown(x)} names a file. Read it into a data "
            "frame, or use `keras-plastic stream`."
        )
    if is_in_memory_table(x):
        return table_in_memory(x)
    if hasattr(x, "toarray"):  # one of SciPy's sparse matrices
        x = x.toarray()
    matrix = x if isinstance(x, np.ndarray) else np.array(x, object)
    if matrix.shape == (0,):
        return Table([], [], np.arange(0))
    if matrix.ndim != 2:
        raise ValueError(
            "`x` must be a data frame, a list of dicts, or an array with a row for each example. "
            f"Received: {checks.shown(x)}"
        )
    columns = [Cells.of(part if part.dtype != object else part.tolist()) for part in matrix.T]
    return Table([str(place) for place in range(len(columns))], columns, np.arange(len(matrix)))


def rows_of(table: Table, places: Sequence[int], cells: CellReader) -> Rows:
    """Reads those columns. `cells` learns from the whole table how it writes numbers and dates."""
    places = [place for place in places if cells.kind(table.headings[place]) != "ignore"]
    whole = ColumnReader(table, places, cells.options, None, numbers_only=False)
    columns = [_column(table, place, whole, cells) for place in places]
    return Rows([table.headings[place] for place in places], columns, len(table))


def _column(table: Table, place: int, whole: ColumnReader, reader: CellReader) -> Array:
    heading, cells = table.headings[place], table.columns[place]
    kind = reader.kind(heading)
    if cells.is_text and kind != "category":
        for notation, convention in whole.conventions(place).items():
            # Without a comma in sight, the point is only assumed.
            if convention != "." or notation is not NUMBERS or cells.contain(","):
                reader.note_convention(heading, notation, convention)
    is_in_doubt = heading in reader.conventions["decimal"] or reader.options.decimal
    has_points = not is_in_doubt or reader.convention(heading, NUMBERS) == "."
    if kind in (None, "number") and (has_points or not cells.is_text):
        numbers = cells.plain_numbers()
        if numbers is not None:
            return numbers if cells.units_in_a_second == 1 else numbers / cells.units_in_a_second
    texts, rows = cells.distinct()
    readings = np.empty(len(texts), object)
    for number, text in enumerate(texts):
        try:
            readings[number] = reader.read(heading, text)
        except ValueError as error:
            where = table.where(int(np.argmax(rows == number)))
            raise ValueError(f"See {where}. {error}") from None
    every: Array = readings[rows]
    return every
