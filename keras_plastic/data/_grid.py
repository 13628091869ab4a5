"""From rows of text, as in a CSV file or a workbook, to a `Table`."""

import dataclasses
import itertools
import statistics
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._account import Account
from keras_plastic.data._cells import heading_key, numbers_in
from keras_plastic.data._table import Cells, Table, heading_in

MOST_COLUMNS = 32768
SAMPLE_ROWS = 100
_TOTALS = ("total", "totals", "grandtotal")


class Row(NamedTuple):
    line: int
    cells: list[str]


class RowBlock(NamedTuple):
    """Some rows, by column."""

    lines: Array
    columns: list[Cells]


class Expected(NamedTuple):
    """Headings by which a table's heading row is recognized, as `heading_key` gives them.

    Attributes:
        asked: Those that the user or the classifier names.
        usual: Such as "label". One of these alone in its row may be a title.
    """

    asked: Collection[str] = ()
    usual: Collection[str] = ()

    def are_in(self, cells: list[str]) -> bool:
        keys = {heading_key(cell) for cell in cells} - {""}
        return not keys.isdisjoint(self.asked) or (
            len(keys) > 1 and not keys.isdisjoint(self.usual)
        )


def check_width(path: Path, width: int) -> None:
    if width > MOST_COLUMNS:
        raise ValueError(f"{path} has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")


def heading_row(rows: list[list[str]], expected: Expected) -> int:
    """Returns the first row that is as wide as most, or nearly so with an expected heading."""
    widths = [max(i for i, cell in enumerate(cells, 1) if cell.strip()) for cells in rows]
    usual_width = statistics.median_high(widths)
    return next(
        number
        for number, cells in enumerate(rows)
        if widths[number] >= usual_width
        or (2 * widths[number] > usual_width and expected.are_in(cells))
    )


def find_headings(path: Path, rows: Iterable[Row], expected: Expected, account: Account) -> Row:
    sample = list(itertools.islice((row for row in rows if is_filled(row.cells)), SAMPLE_ROWS))
    if not sample:
        return Row(0, [""])
    start = heading_row([row.cells for row in sample], expected)
    if start:
        account.notes.append(f"{path} has a title above line {sample[start].line}.")
    check_width(path, len(sample[start].cells))
    return sample[start]


def is_filled(cells: list[str]) -> bool:
    return bool("".join(cells).strip())


def block_of_rows(path: Path, rows: list[Row], headings: Row, account: Account) -> RowBlock:
    """Makes the rows as wide as the headings.

    As Python's strings they take ten times their text.
    """
    width = len(headings.cells)
    lines = []
    every_cell: list[str | None] = []
    for line, cells in rows:
        if is_filled(cells[width:]):
            extra = next(cell for cell in cells[width:] if cell.strip())
            raise ValueError(
                f"Line {line} of {path} has {len(cells)} cells, and line {headings.line} has "
                f"{width}, so {extra!r:.40} is under no heading. A cell that holds the delimiter "
                "needs quotation marks."
            )
        if len(cells) == 1 and width > 2 and is_filled(cells):
            account.left_out.append(f"line {line} of {path}: a remark, and not a row")
        else:
            lines.append(line)
            every_cell += cells[:width] + [None] * (width - len(cells))
    joined = Cells.of(every_cell)
    columns = [joined.take(np.arange(place, len(joined), width)) for place in range(width)]
    return RowBlock(np.array(lines, int), columns)


def table_of_blocks(
    path: Path, headings: Row, blocks: Iterable[RowBlock], delimiter: str | None, account: Account
) -> Table:
    """Joins the blocks, less empty rows, repeated headings and a last row of totals."""
    parts = list(blocks)
    width = len(headings.cells)
    table = Table(
        headings=[heading_in(cell) for cell in headings.cells],
        columns=[Cells.joined([part.columns[place] for part in parts]) for place in range(width)],
        lines=np.concatenate([np.empty(0, int), *(part.lines for part in parts)]),
        path=path,
        delimiter=delimiter,
        heading_line=headings.line,
    )
    is_data = np.ones(len(table), bool)
    is_data[table.rows_like([""] * width)] = False
    last_line = table.lines[is_data].max(initial=0)
    empty_lines = [line for line in table.lines[~is_data].tolist() if line < last_line]
    table = dataclasses.replace(table, empty_lines=empty_lines)
    if width > 1:  # a lone cell may equal its heading by chance
        for row in table.rows_like(headings.cells).tolist():
            account.notes.append(f"Line {table.lines[row]} of {path} repeats the headings.")
            is_data[row] = False
    return _without_totals(table.take(is_data), account)


def _without_totals(table: Table, account: Account) -> Table:
    """Drops a last row that says "Total" beside numbers, if no other row says so."""
    last = [column[len(table) - 1] for column in table.columns] if len(table) > 1 else []
    words = [place for place, cell in enumerate(last) if cell.strip() and not numbers_in(cell)]
    if len(words) != 1 or not any(numbers_in(cell) for cell in last):
        return table
    word = last[words[0]]
    if heading_key(word).rstrip(":") not in _TOTALS:
        return table
    texts, places = table.columns[words[0]].distinct()
    if (places == texts.index(word)).sum() > 1:
        return table
    account.left_out.append(f"{table.where(len(table) - 1)}: a row of totals")
    return table.take(np.arange(len(table)) < len(table) - 1)
