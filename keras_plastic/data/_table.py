"""`Table`: headings and columns of cells, before anything is known about their meaning.

A table is read in these steps:

1. `_table_files` opens a file, and `_csv` and `_grid` find the cells and headings of a `Table`.
2. `_table_examples` finds what each column is for, with `_row_labels` for labels and splits, and
   `_row_label_sets` for several labels a row.
3. `_column_types` decides each input's type and reads its values, by the rules of `_cells`.
4. The `Schema` turns those values into features, when the model asks for them.

In these modules, a column's "place" is its index among the headings.
"""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._account import listed
from keras_plastic.data._cells import GAPS, encodable, heading_key

_TRIAL_CELLS = 100
_MICROSECONDS_IN_A_DAY = 86_400e6
_UNITS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SPACES = " \t\n\xa0\ufeff"


class Cells:
    """One column. Its cells are in an Arrow array, where they take about as much as in a file.

    PyArrow is imported where it is used, since most programs never read a table.
    """

    def __init__(self, values: Any) -> None:
        """`values` is an Arrow array, or NumPy numbers, which are quicker for few rows."""
        self._given = values
        self.units_in_a_second = 1  # for durations, which are whole numbers in a frame's own unit

    @functools.cached_property
    def _values(self) -> Any:
        import pyarrow as pa

        return pa.array(self._given, from_pandas=True) if self._is_numpy else self._given

    @property
    def _is_numpy(self) -> bool:
        return isinstance(self._given, np.ndarray)

    @classmethod
    def of(cls, values: Any) -> Self:
        """From a list, a NumPy or Arrow array, or a frame's column. Numbers stay numbers."""
        import pyarrow as pa

        dtype = getattr(values, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            return cls(np.asarray(values))
        try:
            if not isinstance(values, pa.Array | pa.ChunkedArray):
                values = pa.array(values, from_pandas=True)
            if pa.types.is_dictionary(values.type):  # a categorical column
                values = values.cast(values.type.value_type)
            kinds = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating)
            is_number = any(is_kind(values.type) for is_kind in kinds)
            cells = cls(values if is_number else values.cast(pa.string()))
            if pa.types.is_duration(values.type):
                cells.units_in_a_second = _UNITS_IN_A_SECOND[values.type.unit]
            return cells
        except (pa.ArrowException, OverflowError, UnicodeError):  # mixed types, lists, objects
            objects = values.to_pylist() if hasattr(values, "to_pylist") else values
            return cls(pa.array([unambiguous_text(value) for value in objects], pa.string()))

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> Self:
        import pyarrow as pa

        arrays = [part._values for part in parts]
        if len({array.type for array in arrays}) != 1:
            arrays = [array.cast(pa.string()) for array in arrays]
        chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
        return cls(pa.chunked_array(chunks, arrays[0].type if arrays else pa.string()))

    def __len__(self) -> int:
        return len(self._given)

    def __getitem__(self, row: int) -> str:
        return text_of(self._values[int(row)].as_py())

    def take(self, rows: Array) -> "Cells":
        return Cells(self._values.take(rows))

    @property
    def is_text(self) -> bool:
        """False if the source had numbers, as a data frame or a Parquet file may."""
        return not self._is_numpy and str(self._values.type) == "string"

    def distinct(self) -> tuple[list[str], Array]:
        """Returns the different texts, and for each row the place of its own among them."""
        import pyarrow as pa
        import pyarrow.compute as pc

        unique = pc.unique(self._values)
        places = pc.index_in(self._values, value_set=unique).cast(pa.int32())
        return [text_of(value) for value in unique.to_pylist()], np.asarray(places)

    def equal(self, text: str) -> Array:
        """Returns a mask of the cells that hold this text, apart from space around it."""
        import pyarrow.compute as pc

        if not self.is_text:
            return self.are_absent() if not text else np.zeros(len(self), bool)
        cells = pc.utf8_trim(self._values.fill_null(""), _SPACES)
        return np.asarray(pc.equal(cells, text.strip(_SPACES)))

    def are_absent(self) -> Array:
        """Returns a mask of the cells that are not even empty, as at the end of a short line."""
        return np.asarray(self._values.is_null(nan_is_null=True))

    def contain(self, character: str) -> bool:
        """Whether any cell of text has this character."""
        import pyarrow.compute as pc

        return bool(pc.any(pc.match_substring(self._values, character)).as_py())

    def plain_days(self) -> Array | None:
        """Returns the days since 1970, or None unless all cells are ISO dates with no zone."""
        import pyarrow as pa
        import pyarrow.compute as pc

        def days(cells: Any) -> Array:
            moments = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.timestamp("us"))
            return np.asarray(np.asarray(moments.cast(pa.int64())) / _MICROSECONDS_IN_A_DAY)

        try:
            days(self._values[:_TRIAL_CELLS])  # a conversion that fails is slow
            return days(self._values)
        except pa.ArrowException:
            return None

    def texts(self) -> Array:
        """Returns every cell, in an array of Python's strings."""
        texts, places = self.distinct()
        every: Array = np.array(texts, object)[places]
        return every

    def as_bytes(self) -> bytes:
        """Returns the cells' texts, joined. Other cells give other bytes."""
        import pyarrow as pa
        import pyarrow.compute as pc

        texts = self._values.cast(pa.large_string()).fill_null("")
        texts = pa.concat_arrays(getattr(texts, "chunks", [texts]))
        one_list = pa.LargeListArray.from_arrays([0, len(texts)], texts)
        separator = pa.scalar("\0", pa.large_string())
        return bytes(pc.binary_join(one_list, separator)[0].as_buffer())

    def plain_numbers(self) -> Array | None:
        """Returns the column with NaN for gaps, or None unless all else is written like -1234.5."""
        import pyarrow as pa
        import pyarrow.compute as pc

        if self._is_numpy:
            return np.asarray(self._given, np.float64)

        def numbers(cells: Any) -> Array:
            return np.asarray(cells.cast(pa.float64(), safe=False))  # a null becomes NaN

        def as_they_are(cells: Any) -> Any:
            return cells

        def without_gaps(cells: Any) -> Any:
            cells = pc.utf8_trim_whitespace(cells)
            is_gap = pc.is_in(pc.utf8_lower(cells), value_set=pa.array(sorted(GAPS)))
            return pc.if_else(is_gap, None, cells)

        if not self.is_text:
            return numbers(self._values)
        # Cleaning costs more than converting, and a conversion that fails is slow too.
        for cleaned in (as_they_are, without_gaps):
            try:
                numbers(cleaned(self._values[:_TRIAL_CELLS]))
                return numbers(cleaned(self._values))
            except pa.ArrowInvalid:
                continue
        return None


def release_cells() -> None:
    """Gives the memory of tables that are gone back to the system. Arrow would keep it."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()


def text_of(value: object) -> str:
    """Returns a Python value as a CSV file would hold it."""
    if isinstance(value, str):
        return encodable(value) if not value.isascii() else value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return str(value)


def unambiguous_text(value: object) -> str:
    """Like `text_of`, but 1.125 gets a fourth decimal, so that nothing reads it as 1125."""
    text = text_of(value)
    has_three_decimals = isinstance(value, float) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text)
    return f"{text}0" if has_three_decimals else text


@dataclasses.dataclass(frozen=True)
class Table:
    """Headings and columns, from a file or from memory.

    Attributes:
        lines: For each row, its line in the file, or its number in memory.
        path: None for a data frame or a list of dicts.
        delimiter: Of a CSV file.
        heading_line: Where the headings were found, in a format where they may be a row of data.
        empty_lines: Those between its rows.
        has_keys: Whether its rows are dicts, which leave out the keys of their gaps.
    """

    headings: list[str]
    columns: list[Cells]
    lines: Array
    path: Path | None = None
    delimiter: str | None = None
    heading_line: int | None = None
    empty_lines: Sequence[int] = ()
    has_keys: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def name(self) -> str:
        return str(self.path or "the table")

    def where(self, row: int) -> str:
        """Returns where a row is, for a message."""
        line = self.lines[row]
        return f"line {line} of {self.path}" if self.path else f"row {line} of the table"

    def title(self, column: int) -> str:
        """Returns what a column is called, for a message."""
        heading = self.headings[column]
        return f"the column {heading!r:.40}" if heading else f"column {column + 1}"

    def find(self, wanted: str | int) -> int | None:
        """Returns the place of a column, by its heading in any case, or by its number from 1."""
        if isinstance(wanted, int):
            return wanted - 1 if wanted <= len(self.headings) else None
        places = self._places.get(heading_key(wanted), [])
        if len(places) > 1:
            places = [place for place in places if self.headings[place] == wanted] or places
        if len(places) > 1:
            raise ValueError(
                f"{len(places)} columns of {self.name} are headed {wanted!r}. Rename one."
            )
        return places[0] if places else None

    def column(self, wanted: str | int, purpose: str) -> int:
        """Like `find`, for a column that must be there."""
        place = self.find(wanted)
        if place is None:
            titles = ", ".join(self.title(place) for place in range(min(20, len(self.headings))))
            raise ValueError(f"{self.name} has no {purpose} {wanted!r}. It has: {titles}.")
        return place

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, heading in enumerate(self.headings):
            if heading:
                places.setdefault(heading_key(heading), []).append(place)
        return places

    def take(self, mask: Array) -> "Table":
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        columns = [column.take(rows) for column in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows])

    def rows_like(self, cells: list[str]) -> Array:
        """Returns the places of the rows that have these cells, in a table of text."""
        rows = np.flatnonzero(self.columns[0].equal(cells[0]))
        for column, cell in zip(self.columns[1:], cells[1:], strict=True):
            if len(rows):
                rows = rows[column.take(rows).equal(cell)]
        return rows

    def with_empty_columns(self, headings: list[str]) -> "Table":
        empty = [Cells.of([None] * len(self)) for _ in headings]
        return dataclasses.replace(
            self, headings=self.headings + headings, columns=self.columns + empty
        )

    def without_headings(self) -> "Table":
        """Returns the table with its first line as a row, if that line turns out to be one."""
        columns = [
            Cells.joined([Cells.of([heading]), column])
            for heading, column in zip(self.headings, self.columns, strict=True)
        ]
        lines = np.concatenate([[self.heading_line], self.lines])
        return Table([""] * len(columns), columns, lines, self.path, self.delimiter)


def heading_in(cell: object) -> str:
    """Returns a heading without the byte-order mark that joining files may leave before it."""
    return unicodedata.normalize("NFC", text_of(cell).lstrip("\ufeff").strip())


def is_in_memory_table(x: object) -> bool:
    """Whether `x` is a data frame of any library, a dict, or a list of dicts."""
    if isinstance(x, list | tuple):
        return bool(x) and isinstance(x[0], Mapping)
    return isinstance(x, Mapping) or hasattr(x, "columns")


def column_keys(frame: Any) -> list[Any]:
    """Returns the keys of a data frame's columns. PyArrow's `columns` holds their cells."""
    return list(getattr(frame, "column_names", None) or frame.columns)


def table_in_memory(x: Any) -> Table:
    """Returns a data frame, a list of dicts, or one dict, as a table."""
    if isinstance(x, Mapping) and all(np.ndim(value) for value in x.values()):
        raise ValueError(
            "A dict is one row, with a cell for each key. For columns, pass a data frame."
        )
    if isinstance(x, Mapping | list | tuple):
        records = [x] if isinstance(x, Mapping) else x
        columns = columns_of_records(records, np.arange(len(records)), "Row {} of the list")
        return Table(list(columns), list(columns.values()), np.arange(len(records)), has_keys=True)
    keys = column_keys(x)
    headings = [heading_in(key) for key in keys]
    if len(set(keys)) < len(keys):
        repeated = [heading for heading in dict.fromkeys(headings) if headings.count(heading) > 1]
        raise ValueError(f"Several columns are called {listed(repeated)}. Give each its own name.")
    return Table(headings, [Cells.of(x[key]) for key in keys], np.arange(len(x)))


def columns_of_records(records: Sequence[Any], numbers: Any, place: str) -> dict[str, Cells]:
    """Returns a column for each key of any record. `place` and `numbers` name one in an error."""
    keys: dict[Any, None] = {}
    for number, record in zip(numbers, records, strict=True):
        if not isinstance(record, Mapping):
            raise ValueError(
                f"{place.replace('{}', str(number), 1)} must map headings to cells. "
                f"Found: {record!r:.60}"
            )
        keys.update(dict.fromkeys(record))
    return {heading_in(key): Cells.of([record.get(key) for record in records]) for key in keys}
