"""Reading a pipe as a series of tables, each of the lines that have arrived so far."""

import codecs
import collections
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from keras_plastic.data._account import Account
from keras_plastic.data._csv import delimiter_of, quoted_rows, unquoted_rows
from keras_plastic.data._grid import (
    Expected,
    Row,
    block_of_rows,
    find_headings,
    is_filled,
    table_of_blocks,
)
from keras_plastic.data._table import Table
from keras_plastic.data._table_files import read_json_lines

T = TypeVar("T")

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
        read = functools.partial(block_of_rows, _NAME, headings=headings, account=account)
        for block in up_to_an_error(own, read):
            table = table_of_blocks(_NAME, headings, [block], delimiter, account)
            if len(table):
                yield table


def up_to_an_error(items: Any, read: Callable[[Any], T]) -> Iterator[T]:
    """Yields `read(items)`, or if that fails, what it gives for parts before the first bad item.

    A pipe's lines cannot be read again, so those that came with a bad one must not be lost.
    """
    try:
        result = read(items)
    except ValueError:
        if len(items) <= 1:
            raise
    else:
        yield result
        return
    half = len(items) // 2
    yield from up_to_an_error(items[:half], read)
    yield from up_to_an_error(items[half:], read)


def _as_they_arrive(rows: Iterator[Row], lines: _Lines) -> Iterator[list[Row]]:
    arrived = []
    try:
        for row in rows:
            arrived.append(row)
            if not lines.arrived and any(is_filled(row.cells) for row in arrived):
                yield arrived
                arrived = []
    except ValueError:
        if arrived:
            yield arrived
        raise


def _json_tables(lines: _Lines) -> Iterator[Table]:
    def read(numbered: list[tuple[int, str]]) -> Table:
        return read_json_lines(_NAME, [line for _, line in numbered], numbered[0][0])

    first_line = 1
    while lines.wait():
        arrived = list(enumerate(lines.arrived, first_line))
        lines.arrived.clear()
        first_line += len(arrived)
        yield from filter(len, up_to_an_error(arrived, read))
