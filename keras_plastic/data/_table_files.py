"""Reading a `Table` from a file: CSV and TSV, JSON Lines, Excel or Parquet."""

import contextlib
import gzip
import io
import itertools
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from keras_plastic.data._account import Account, listed
from keras_plastic.data._csv import read_delimited
from keras_plastic.data._grid import (
    Expected,
    Row,
    block_of_rows,
    check_width,
    find_headings,
    table_of_blocks,
)
from keras_plastic.data._options import option
from keras_plastic.data._table import Cells, Table, columns_of_records, heading_in, unambiguous_text

T = TypeVar("T")

MOST_BYTES = 2**31
"""Of a file's content, once it is unpacked. A table is read whole."""

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
SUFFIXES = (*_TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES), ".xlsx", ".parquet")
_CELLS_AT_ONCE = 2**16
_RECORDS_AT_ONCE = 4096


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def stem_of(path: Path) -> str:
    """Returns "train" for train.csv and for train.csv.gz."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def read_table(
    path: Path,
    expected: Expected,
    sheet: str | None,
    account: Account,
    *,
    most_rows: int | None = None,
) -> Table:
    """Reads a file for which `is_table` holds.

    Args:
        path: The file.
        expected: Headings that help to find the row of headings, and the delimiter.
        sheet: Of an Excel workbook that has several.
        account: It is told of lines that are no rows.
        most_rows: It may stop after so many.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if sheet is not None and suffix != ".xlsx":
        raise ValueError(f"`sheet` does not apply to {path}.")
    if suffix == ".parquet":
        return _read_parquet(path, most_rows)
    if suffix == ".xlsx":
        return _read_excel(path, sheet, expected, account)
    with _opened_as_text(path) as file:
        if suffix in (".jsonl", ".ndjson"):
            return read_json_lines(path, itertools.islice(file, most_rows))
        return read_delimited(path, file, suffix, expected, account, most_rows)


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{path} holds more than {MOST_BYTES / 2**30:g} GiB, which is the limit for one table. "
            "Split it, and learn the parts in turn."
        )


def _opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _first_undecodable_line(path: Path) -> int:
    with _opened(path) as file:
        lines = enumerate(io.TextIOWrapper(file, "utf-8", errors="replace"), 1)
        return next((number for number, line in lines if "\ufffd" in line), 1)


@contextlib.contextmanager
def _opened_as_text(path: Path) -> Iterator[IO[str]]:
    try:
        with _opened(path) as file:
            file.seek(MOST_BYTES)  # gzip does not store its size, so look for a byte beyond
            _check_size(path, MOST_BYTES + len(file.read(1)))
            file.seek(0)
            encoding = json.detect_encoding(file.read(4))  # by the byte-order mark, or UTF-8
            file.seek(0)
            yield io.TextIOWrapper(file, encoding)
    except UnicodeError:
        raise ValueError(
            f"{path} is not UTF-8, from line {_first_undecodable_line(path)} on. Save it as "
            '"CSV UTF-8".'
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


def _read_excel(path: Path, sheet: str | None, expected: Expected, account: Account) -> Table:
    to_search, to_read = itertools.tee(_excel_rows(path, sheet))
    headings = find_headings(path, to_search, expected, account)
    del to_search  # or it would hold on to every row
    below = (row for row in to_read if row.line > headings.line)
    size = max(256, _CELLS_AT_ONCE // len(headings.cells))
    blocks = (block_of_rows(path, rows, headings, account) for rows in in_lists(below, size))
    return table_of_blocks(path, headings, blocks, None, account)


def _excel_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(entry.file_size for entry in archive.infolist()))
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            if sheet is not None and sheet not in names:
                raise ValueError(f"{path} has no sheet {sheet!r}. It has: {listed(names)}.")
            if sheet is None:
                visible = SheetVisibleEnum.Visible
                names = [one.name for one in workbook.sheets_metadata if one.visible == visible]
            else:
                names = [sheet]
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or is not an Excel workbook: {error}") from None
    sheets = [one for one in sheets if one.start is not None]
    if len(sheets) > 1:
        raise ValueError(
            f"{path} has the sheets {listed([one.name for one in sheets])}. Choose with "
            f"{option('sheet', sheets[0].name)}."
        )
    for one in sheets:
        for line, values in enumerate(one.iter_rows(), 1):
            yield Row(line, [unambiguous_text(value) for value in values])


def _read_parquet(path: Path, most_rows: int | None) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            about = file.metadata
            check_width(path, about.num_columns)
            # A column of few values is stored in almost nothing, and takes 8 bytes a cell here.
            stored = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            _check_size(path, max(stored, 8 * about.num_rows * about.num_columns))
            content = file.read()[:most_rows]
    except pa.ArrowException as error:
        raise ValueError(f"{path} is damaged, or is not Parquet: {error}") from None
    # pandas stores an index without a name as a column, and writes it to CSV without a heading.
    headings = [
        "" if name.startswith("__index_level_") else heading_in(name)
        for name in content.column_names
    ]
    columns = [Cells.of(column) for column in content.columns]
    return Table(headings, columns, np.arange(1, len(content) + 1), path)


def read_json_lines(path: Path, file: Iterable[str], first_line: int = 1) -> Table:
    parts: dict[str, list[Cells]] = {}
    lines: list[int] = []
    filled = ((number, line) for number, line in enumerate(file, first_line) if line.strip())
    for block in in_lists(filled, _RECORDS_AT_ONCE):
        records = []
        for number, line in block:
            try:
                records.append(json.loads(line))
            except json.JSONDecodeError as error:
                raise ValueError(f"Line {number} of {path} is not JSON: {error.msg}.") from None
        numbers = [number for number, _ in block]
        columns = columns_of_records(records, numbers, f"Line {{}} of {path}")
        for heading in parts | columns:
            earlier = parts.setdefault(heading, [Cells.of([None] * len(lines))] if lines else [])
            earlier.append(columns.get(heading) or Cells.of([None] * len(block)))
        check_width(path, len(parts))
        lines += numbers
    joined = [Cells.joined(part) for part in parts.values()]
    return Table(list(parts), joined, np.array(lines, int), path, has_keys=True)


def in_lists(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, size)), [])
