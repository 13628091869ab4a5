"""Reading a pipe as a series of tables, each of the lines that have arrived so far."""

import codecs
import collections
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_plastic.data._account import Account
from keras_plastic.data._csv import delimiter_of, quoted_rows, unquoted_rows
from keras_plastic.data._grid import Expected, Row, block_of_rows, find_headings, table_of_blocks
from keras_plastic.data._table import Table
from keras_plastic.data._table_files import read_json_lines

_NAME = Path("standard input")
_BYTES_AT_ONCE = 2**18


class _Lines:
    """The lines of a pipe. It waits for more only once those that have `arrived` are taken."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder("utf-8-sig")(), translate=True
        )
        self._unfinished = ""
        self.arrived: collections.deque[str] = collections.deque()

    def wait(self) -> bool:
        """Returns True once there is a line, or False at the end."""
        while not self.arrived:
            content = self._pipe.read1(_BYTES_AT_ONCE)
            try:
                text = self._unfinished + self._decoder.decode(content, final=not content)
            except UnicodeError:
                raise ValueError("Standard input is not UTF-8.") from None
            *lines, self._unfinished = text.split("\n")
            self.arrived.extend(f"{line}\n" for line in lines)
            if not content:
                self.arrived.extend(filter(None, [self._unfinished]))
                self._unfinished = ""
                break
        return bool(self.arrived)

    def __iter__(self) -> Iterator[str]:
        while self.wait():
            yield self.arrived.popleft()


def piped_tables(pipe: Any, expected: Expected, account: Account) -> Iterator[Table]:
    """Yields the rows of CSV, TSV or JSON Lines from a binary stream, as soon as they are there."""
    lines = _Lines(pipe)
    if not lines.wait():
        return
    if "".join(lines.arrived).lstrip().startswith("{"):
        yield from _json_tables(lines)
        return
    delimiter, skipped = delimiter_of(io.StringIO("".join(lines.arrived)), ".csv", expected)
    below = itertools.islice(lines, skipped, None)
    if delimiter == "\t" and not lines.arrived[0].startswith('"'):
        rows = unquoted_rows(below, skipped)
    else:
        rows = quoted_rows(_NAME, below, skipped, delimiter)
    headings = None
    for arrived in _as_they_arrive(rows, lines):
        headings = headings or find_headings(_NAME, arrived, expected, account)
        own = [row for row in arrived if row.line > headings.line]
        block = block_of_rows(_NAME, own, headings, account)
        table = table_of_blocks(_NAME, headings, [block], delimiter, account)
        if len(table):
            yield table


def _as_they_arrive(rows: Iterator[Row], lines: _Lines) -> Iterator[list[Row]]:
    arrived = []
    for row in rows:
        arrived.append(row)
        if not lines.arrived and any("".join(row.cells).strip() for row in arrived):
            yield arrived
            arrived = []


def _json_tables(lines: _Lines) -> Iterator[Table]:
    first_line = 1
    while lines.wait():
        arrived = list(lines.arrived)
        lines.arrived.clear()
        table = read_json_lines(_NAME, arrived, first_line)
        first_line += len(arrived)
        if len(table):
            yield table
