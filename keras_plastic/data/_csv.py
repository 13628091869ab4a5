"""Reading a `Table` from delimited text."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from keras_plastic.data._account import Account
from keras_plastic.data._grid import (
    SAMPLE_ROWS,
    Expected,
    Row,
    RowBlock,
    block_of_rows,
    find_headings,
    heading_row,
    is_filled,
    table_of_blocks,
)
from keras_plastic.data._table import Cells, Table

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_CHARACTERS_AT_ONCE = 2**20


def read_delimited(
    path: Path,
    file: IO[str],
    suffix: str,
    expected: Expected,
    account: Account,
    most_rows: int | None,
) -> Table:
    delimiter, skipped = delimiter_of(file, suffix, expected)
    # Many programs write TSV without any quoting, so a lone quotation mark is part of its text.
    has_quoting = delimiter != "\t" or not _has_equal_tabs_on_all_lines(file, skipped)

    def parse(lines: Iterator[str], lines_before: int) -> Iterator[Row]:
        if has_quoting:
            return quoted_rows(path, lines, lines_before, delimiter)
        return unquoted_rows(lines, lines_before)

    headings = find_headings(path, parse(_lines(file, skipped), skipped), expected, account)

    def blocks() -> Iterator[RowBlock]:
        done = headings.line
        _lines(file, done)
        while most_rows is None or done < headings.line + most_rows:
            lines = file.readlines(_CHARACTERS_AT_ONCE)
            if not lines:
                return
            columns = _plain_columns(lines, delimiter, len(headings.cells))
            if columns is None:
                # The last row may go on beyond these lines, inside quotation marks.
                rows = _up_to_line(parse(itertools.chain(lines, file), done), done + len(lines))
                yield block_of_rows(path, rows, headings, account)
                done = rows[-1].line
            else:
                yield RowBlock(done + 1 + np.arange(len(lines)), columns)
                done += len(lines)

    return table_of_blocks(path, headings, blocks(), delimiter, account)


def _lines(file: IO[str], skipped: int = 0) -> IO[str]:
    """Moves to so many lines after the file's start, and returns it."""
    file.seek(0)
    for _ in range(skipped):
        file.readline()
    return file


def _plain_columns(lines: list[str], delimiter: str, width: int) -> list[Cells] | None:
    """Parses lines with Arrow, which is ten times faster, if they need only to be split."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    content = "".join(lines).encode()
    if b'"' in content or b"\0" in content:
        return None
    names = [str(place) for place in range(width)]
    try:
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except ValueError:  # a row of another width
        return None
    if b" " not in content:
        return [Cells(column) for column in parsed.columns]
    return [Cells(pc.ascii_ltrim(column, " ")) for column in parsed.columns]


def _up_to_line(rows: Iterator[Row], last: int) -> list[Row]:
    taken = []
    for row in rows:
        taken.append(row)
        if row.line >= last:
            break
    return taken


def delimiter_of(file: IO[str], suffix: str, expected: Expected) -> tuple[str, int]:
    """Returns the delimiter, and how many lines to pass over before the table."""
    sample = list(itertools.islice(_without_nuls(_lines(file)), SAMPLE_ROWS))
    declared = re.fullmatch(r'"?sep=(.)"?\W*', sample[0], re.IGNORECASE) if sample else None
    if declared:  # the line by which Excel is told
        return declared[1], 1
    if suffix == ".tsv":
        return "\t", 0

    def merit(delimiter: str) -> tuple[bool, float, int]:
        """Whether it shows an expected heading, the share of rows that fit, and their width."""
        try:
            parsed = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
            rows = [cells for cells in parsed if is_filled(cells)]
        except csv.Error:
            return False, 0, 0
        if not rows:
            return False, 0, 0
        rows = rows[heading_row(rows, expected) :]
        width = len(rows[0])
        fitting = statistics.mean(len(cells) == width for cells in rows) if width > 1 else 0
        return expected.are_in(rows[0]), fitting, width

    best = max(_DELIMITERS, key=merit)
    has_expected, _, width = merit(best)
    # Below a lone heading, a comma is part of a text or a number.
    return (_NO_DELIMITER if has_expected and width == 1 else best), 0


def _without_nuls(lines: Iterator[str]) -> Iterator[str]:
    """Some exports pad their cells with them."""
    return (line.replace("\0", "") for line in lines)


def quoted_rows(
    path: Path, lines: Iterator[str], lines_before: int, delimiter: str
) -> Iterator[Row]:
    reader = csv.reader(
        _without_nuls(lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    last_line = lines_before
    try:
        for cells in reader:
            line = lines_before + reader.line_num
            if delimiter == "\t" and line > last_line + 1 and any("\t" in cell for cell in cells):
                raise csv.Error("a quoted cell runs over tabs and lines")
            last_line = line
            yield Row(line, cells)
    except csv.Error as error:
        raise ValueError(
            f"Line {last_line + 1} of {path} is not CSV: {error}. Is a quotation mark left open?"
        ) from None


def _has_equal_tabs_on_all_lines(file: IO[str], skipped: int) -> bool:
    tab_counts = {line.count("\t") for line in _lines(file, skipped) if line.strip()}
    return len(tab_counts) == 1 and 0 not in tab_counts


def unquoted_rows(lines: Iterator[str], lines_before: int) -> Iterator[Row]:
    for line, text in enumerate(_without_nuls(lines), lines_before + 1):
        yield Row(line, [_unquoted(cell) for cell in text.rstrip("\n").split("\t")])


def _unquoted(cell: str) -> str:
    cell = cell.lstrip(" ")
    if cell.startswith('"') and re.fullmatch(r'"([^"]|"")*"', cell):
        return cell[1:-1].replace('""', '"')
    return cell
