"""The rows of CSV files as a classifier's examples: what each column is, and each row's split."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import counted
from keras_plastic._base.types import Array
from keras_plastic.data._account import SPREADSHEET_ERRORS, Account, Reading, option
from keras_plastic.data._csv_rows import CsvRows
from keras_plastic.data._label_table import LABEL_HEADINGS, is_table
from keras_plastic.data._split_names import choices_for, exact_split, looks_held_out
from keras_plastic.incremental import _columns
from keras_plastic.incremental._encoder import FrozenEncoder

_CHOOSE = "`columns=[...]` (--columns)"


@dataclasses.dataclass
class Table:
    """One file. Each array has an entry for each row that is used.

    Attributes:
        x: Numbers, or texts.
        names: The labels as they are written, if they were asked for.
        splits: "train", "validation" or "test".
    """

    path: Path
    columns: list[str]
    label_column: str | None
    x: Array
    names: Array
    weights: Array
    splits: Array
    lines: Array


def read_tables(
    paths: Sequence[Path],
    frozen: FrozenEncoder,
    reading: Reading,
    account: Account,
    *,
    columns: Sequence[str] | None = None,
    weights: str | None = None,
    labelled: bool | None = True,
) -> list[Table]:
    """All have the same columns: the classifier's, or else `columns`, or else the first file's.

    If `labelled` is None, a file may lack the classifier's column of labels.
    """
    reading.refuse("a table of examples", but=_applying(reading))
    wanted = None if columns is None else list(map(str, checks.ordered("columns", columns)))
    if wanted and frozen.columns and sorted(wanted) != sorted(frozen.columns):
        raise ValueError(
            f"The classifier takes {_columns.shown(frozen.columns)}, and that cannot change. "
            f"Leave {_CHOOSE} out."
        )
    tables, wanted, found = [], frozen.columns or wanted, set[str]()
    for path in dict.fromkeys(paths):
        if not is_table(path):
            raise ValueError(
                f"This classifier takes the rows of .csv or .tsv files, and {path} "
                + ("is none." if path.exists() else "does not exist.")
            )
        rows = CsvRows.read(path)
        if labelled is None:
            likely = [frozen.label_column] if frozen.label_column else LABEL_HEADINGS
            labelled = bool(reading.label_column or {*likely} & {*rows.headings})
        label = (
            _label_column(rows, reading.label_column or frozen.label_column) if labelled else None
        )
        split = _split_column(rows, reading, [*(wanted or ())], label) if labelled else None
        weight = None if weights is None else rows.column(weights, "column of weights")
        inputs = _input_columns(rows, wanted, {label, split, weight}, frozen.takes_text, account)
        wanted, own = (
            [rows.headings[i] for i in inputs],
            _own_split(path, len(paths), reading, account),
        )
        parts = {"labels": label, "splits": split, "weights": weight}
        said = [f"{name} in {rows.headings[i]!r}" for name, i in parts.items() if i is not None]
        said.insert(
            0, f"{'texts' if frozen.takes_text else 'features'} in {_columns.shown(wanted)}"
        )
        account.notes.append(f"{path} has the {'; '.join(said)}.")
        found |= set() if label is None else set(map(_name, rows.cells(label)))
        rows, names, splits = _kept(rows, label, split, own, reading, account)
        if rows.rows:
            x = _inputs(rows, inputs, frozen.takes_text)
            amounts = (
                np.ones(len(x), np.float32) if weight is None else rows.numbers([weight])[:, 0]
            )
            heading = None if label is None else rows.headings[label]
            lines = np.array([line for line, _ in rows.rows])
            tables.append(Table(path, wanted, heading, x, names, amounts, splits, lines))
    account.doubts += reading.doubts_about(found - {"", *SPREADSHEET_ERRORS}) if labelled else []
    if not tables:
        raise ValueError(f"No row of {paths[0]} is left to use.\n{account}")
    return tables


def _applying(reading: Reading) -> list[str]:
    chooses = ["classes_from"] if reading.classes_from == "table" else []
    return ["splits", "label_column", "split_column", "relabel", *chooses]


def _label_column(rows: CsvRows, wanted: str | int | None) -> int:
    if wanted:
        return rows.column(wanted, "column of labels")
    likely = [i for i, name in enumerate(rows.headings) if name.lower() in LABEL_HEADINGS]
    if len(likely) != 1:
        example = rows.headings[(likely or [-1])[-1]] or len(rows.headings)
        raise ValueError(
            f"Cannot tell which column of {rows.path} holds the labels: "
            f"{_columns.shown(rows.headings)}. Choose with {option('label_column', example)}."
        )
    return likely[0]


def _split_column(
    rows: CsvRows, reading: Reading, inputs: list[str], label: int | None
) -> int | None:
    if reading.split_column is not None:
        return (
            rows.column(reading.split_column, "column of splits") if reading.split_column else None
        )
    free = (i for i, name in enumerate(rows.headings) if name not in inputs and i != label)
    return next((i for i in free if rows.headings[i].lower() == "split"), None)


def _input_columns(
    rows: CsvRows, wanted: list[str] | None, taken: set[int | None], text: bool, account: Account
) -> list[int]:
    free = [i for i, name in enumerate(rows.headings) if i not in taken and name]
    inputs = _columns.places_of(wanted, rows.headings, rows.path) if wanted else free
    if both := taken & set(inputs):
        raise ValueError(
            f"The column {rows.headings[both.pop() or 0]!r} cannot be an input, and the labels, "
            "splits or weights too."
        )
    if text and not wanted and len(free) > 1:
        inputs = [i for i in free if rows.headings[i].lower() == "text"]
    if not inputs or (text and len(inputs) > 1):
        raise ValueError(
            f"Cannot tell which {'one column' if text else 'columns'} of {rows.path} to learn "
            f"from: {_columns.shown(rows.headings)}. Choose with {_CHOOSE}."
        )
    others = [i for i in range(len(rows.headings)) if i not in taken and i not in inputs]
    if unused := [rows.headings[i] or f"column {i + 1}" for i in others if any(rows.cells(i))]:
        account.notes.append(f"Not used of {rows.path}: {_columns.shown(unused)}.")
    for i in [] if wanted or text or len(rows.rows) < 10 else inputs:
        cells = [cell.strip() for cell in rows.cells(i)]
        if cells[0].isdecimal() and cells == [str(int(cells[0]) + n) for n in range(len(cells))]:
            account.doubts.append(
                f"The column {rows.headings[i]!r} of {rows.path} only counts the rows, and is "
                f"taken as a feature. To leave it out, name the others: {_CHOOSE}."
            )
    return inputs


def _own_split(path: Path, files: int, reading: Reading, account: Account) -> str:
    """That of the rows with none of their own. One file alone is what was asked for."""
    role = reading.role(path.stem) or (exact_split(path.stem) if files > 1 else "")
    if not role and files > 1 and looks_held_out(path.stem):
        raise ValueError(f"{path} may be held out, or be for training. {choices_for(path.stem)}")
    if role:
        account.notes.append(f"{path} is the {role} split.")
    return role or "train"


def _name(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def _kept(
    rows: CsvRows,
    label: int | None,
    split: int | None,
    own: str,
    reading: Reading,
    account: Account,
) -> tuple[CsvRows, Array, Array]:
    """(the rows that have a label and are not skipped, their labels, their splits)."""
    if label is None:
        return rows, np.full(len(rows.rows), ""), np.full(len(rows.rows), "train")
    kept, names, splits, skipped = [], [], [], 0
    for line, cells in rows.rows:
        cell, written = own if split is None else cells[split].strip(), _name(cells[label])
        role = own if split is None else reading.role(cell) or exact_split(cell)
        if role in ("", "class"):
            raise ValueError(
                f"The split on line {line} of {rows.path} must be train, val or test. Found: "
                f"{cell!r:.60}. {choices_for(cell[:60])}"
            )
        if role == "skip" or (written and not reading.label(written)):
            skipped += 1
        elif (name := reading.label(written)) in ("", *SPREADSHEET_ERRORS):
            account.left_out.append(f"line {line} of {rows.path}: no label")
        else:
            kept.append((line, cells))
            names.append(name)
            splits.append(own if role == "train" else role)
    if skipped:
        account.notes.append(f"{counted(skipped, 'row')} of {rows.path}: skipped, as asked.")
    if all(re.fullmatch(r"-?\d+(\.0+)?", name) for name in names):  # as pandas may write 1
        names = [name.partition(".")[0] for name in names]
    if len(set(names)) > max(20, len(names) / 2):
        account.doubts.append(
            f"{rows.headings[label]!r} has {len(set(names)):,} different labels in {len(names):,} "
            f"rows of {rows.path}. Is it the column of classes?"
        )
    return dataclasses.replace(rows, rows=kept), np.array(names, str), np.array(splits, str)


def _inputs(rows: CsvRows, columns: list[int], text: bool) -> Array:
    if text:
        return np.array(rows.cells(columns[0]), object)
    advice = (
        f" Choose the columns with {_CHOOSE}. Text needs an encoder: "
        "--encoder sentence-transformers/all-MiniLM-L6-v2."
    )
    return rows.numbers(columns, advice)
