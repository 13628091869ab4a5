"""Several labels for each row of a table: in one column, or in a column of 0 and 1 for each."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_plastic._base.text import counted
from keras_plastic._base.types import Array
from keras_plastic.data import _label_cells
from keras_plastic.data._account import Account
from keras_plastic.data._cells import SPREADSHEET_ERRORS, heading_key, name_in
from keras_plastic.data._label_sets import are_indicators, label_sets, single_labels
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._table import Cells, Table

_BITS = {"0": 0, "1": 1, "false": False, "true": True}
_YES = ("1", "true", "yes", "y", "x")
_NO = ("0", "false", "no", "n", "")
_BY_LINES = "`label_separator='\\n'` (--label-separator $'\\n')"


class LabelSetReader:
    """Reads the label sets of tables in turn, before `relabel`. They share a separator.

    Attributes:
        separator: The one that was passed, learned or found. None while no cell has needed one.
    """

    def __init__(
        self, options: ReadOptions, classes: Sequence[Any], learned_separator: str | None = None
    ) -> None:
        self._options = options
        self._classes = [str(name) for name in classes]
        asked = options.label_separator
        self.separator = learned_separator if asked is None else asked

    def from_cells(self, table: Table, column: int, account: Account) -> tuple[Array, Array]:
        """Returns each row's labels, and a mask of those whose cell is no error such as #N/A."""
        cells, places = table.columns[column].distinct()

        def bad_cell(number: int, problem: str) -> ValueError:
            where = table.where(int(np.argmax(places == number)))
            return ValueError(
                f"Cannot read the labels on {where}: {problem}. Found: {cells[number]!r:.60}"
            )

        # A class that holds the separator came in a list or in quotation marks, and is one label.
        whole = set(self._classes if self._options.label_separator is None else ())
        rows: dict[int, list[str]] = {}
        for number, cell in enumerate(cells):
            try:
                labels = [name_in(cell)] if name_in(cell) in whole else _label_cells.list_in(cell)
            except ValueError as error:
                raise bad_cell(number, str(error)) from None
            if labels is not None:
                rows[number] = labels
            elif "\n" in cell.strip() and self.separator != "\n":
                advice = f"Is a quotation mark left open? If not, pass {_BY_LINES}"
                raise bad_cell(number, f"they run over several lines. {advice}")
        others = {number: cell for number, cell in enumerate(cells) if number not in rows}
        title = f"{table.title(column)} of {table.name}"
        parts = self._split(list(others.values()), title, account)
        rows |= dict(zip(others, parts, strict=True))

        errors = set(SPREADSHEET_ERRORS) - set(self._options.relabel)
        is_readable = np.array([name_in(cell) not in errors for cell in cells], bool)
        lists = [rows[number] if is_readable[number] else [] for number in range(len(cells))]
        return label_sets(self._without_indicators(lists, title))[places], is_readable[places]

    def _split(self, cells: list[str], title: str, account: Account) -> list[list[str]]:
        """Parts the cells that are no lists, and finds the separator if none is known."""
        if self.separator is None:
            self.separator = _label_cells.separator_of(cells, self._classes, title)
        if self.separator is None:
            names = {name_in(cell) for cell in cells}
            account.doubts += _label_cells.doubts_about_spaces(names)
        elif self.separator and any(self.separator in cell for cell in cells):
            account.notes.append(f"{self.separator!r} separates the labels in {title}.")
        return [_label_cells.split_cell(cell, self.separator) for cell in cells]

    def _without_indicators(self, lists: list[list[str]], title: str) -> list[list[str]]:
        """Reads cells such as [1, 0, 1] as rows of a matrix, whose columns are 0, 1 and so on."""
        if not all(label.casefold() in _BITS for label in single_labels(lists)):
            return lists
        bits = [[_BITS[label.casefold()] for label in labels] for labels in lists]
        filled = [row for row in bits if row]
        if not filled or len(filled[0]) == 1:
            return lists
        is_matrix = are_indicators(filled, self._classes)
        if is_matrix is None and self._options.label_separator is None:
            raise ValueError(
                f"In {title}, {filled[0]} may be the labels 0 and 1, or a yes or no for each of "
                f"two labels. Pass {option('label_separator', ',')} for the first. For the second, "
                "give each label a column, and list them in `label_column`."
            )
        if not is_matrix:
            return lists
        return [[str(place) for place, bit in enumerate(row) if bit] for row in bits]


def marked_labels(table: Table, columns: Sequence[int], names: Sequence[str]) -> Array:
    """Returns each row's labels, from columns that say yes or no to each of these `names`."""
    rows: list[list[str]] = [[] for _ in range(len(table))]
    for column, name in zip(columns, names, strict=True):
        cells, places = table.columns[column].distinct()
        marks = [name_in(cell).casefold() for cell in cells]
        for number, mark in enumerate(marks):
            if mark not in _YES + _NO:
                raise ValueError(
                    f"Each column in the list `label_column` must hold 0 or 1. On "
                    f"{table.where(int(np.argmax(places == number)))}, {table.title(column)} has "
                    f"{cells[number]!r:.40}."
                )
        is_marked = np.array([mark in _YES for mark in marks], bool)[places]
        for row in np.flatnonzero(is_marked).tolist():
            rows[row].append(name)
    return label_sets(rows)


def names_of_columns(
    table: Table, columns: Sequence[int], learned: Sequence[str] = ()
) -> list[str]:
    """Returns the label of each column: its heading, as it was spelled when it was learned."""
    spellings = {heading_key(name): name for name in learned}
    names = []
    for column in columns:
        name = name_in(table.headings[column])
        if not name:
            raise ValueError(f"Column {column + 1} of {table.name} needs its label as a heading.")
        names.append(name if name in learned else spellings.get(heading_key(name), name))
    return names


def refuse_unnamed_marks(table: Table) -> None:
    """Raises if no heading names the labels, and several columns may each stand for one."""
    marks = [
        heading
        for heading, cells in zip(table.headings, table.columns, strict=True)
        if heading and {name_in(cell).casefold() for cell in cells.distinct()[0]} <= {*_YES, *_NO}
    ]
    if len(marks) > 1:
        flags = " ".join(f"--label-column {shlex.quote(heading)}" for heading in marks)
        raise ValueError(
            f"Cannot tell which columns of {table.name} hold the labels. If each of these stands "
            f"for one, pass `label_column={marks!r}` ({flags})."
        )


def note_rows_without_labels(sets: Array, table: Table, account: Account) -> None:
    count = sum(not labels for labels in sets)
    if count:
        account.notes.append(f"{counted(count, 'row')} of {table.name}: none of the labels.")


def lists_numbers(cells: Cells) -> bool:
    """Whether a column in memory has lists of numbers, which stay numbers as single ones do."""
    lists = [_label_cells.literals_in(cell) for cell in cells.distinct()[0] if cell]
    return all(items is not None and not any(map(_label_cells.is_quoted, items)) for items in lists)
