"""What a cell with several labels means: a written list, or labels between separators."""

import collections
import csv
import json
import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

from keras_plastic._base.types import Array
from keras_plastic.data._account import listed
from keras_plastic.data._cells import encodable, name_in
from keras_plastic.data._label_sets import MULTI_LABEL, single_labels
from keras_plastic.data._options import ReadOptions, option

_SEPARATORS = "|;,"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTES = ("'", '"')
_BRACKETS = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*)\)|set\(()\)", re.DOTALL)
_PARENTHESES = re.compile(r"\([^()]*\)")
_PROTECTED = re.compile(rf'{_PARENTHESES.pattern}|"[^"]*"')
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[\w.-]+)\)")  # as in [np.str_('a')]
_NUMBER = r"-?\d+(?:\.\d*)?"
_LITERAL = re.compile(rf"{_QUOTED}|{_NUMBER}|True|False|true|false")
# NumPy writes a list with spaces only, and over several lines if it is long.
_LITERALS = re.compile(rf"\s*(?:(?:{_LITERAL.pattern})(?:\s*,\s*|\s+|$))*")


def literals_in(cell: str) -> list[str] | None:
    """Returns the items of a list as Python, NumPy or JSON write it, still in their quotes.

    Any other cell gives None. Lists in memory and in Parquet files reach a table in this form too.
    """
    inside = _inside_brackets(cell)
    if inside is None:
        return None
    inside = _NUMPY_SCALAR.sub(r"\1", inside)
    return _LITERAL.findall(inside) if _LITERALS.fullmatch(inside) else None


def is_quoted(literal: str) -> bool:
    return literal.startswith(_QUOTES)


def list_in(cell: str) -> list[str] | None:
    """Returns the labels of a cell that is a list, or None. One that is broken is refused."""
    literals = literals_in(cell)
    inside = _inside_brackets(cell)
    is_bracketed = cell.lstrip().startswith(("[", "{"))  # "(other)" is a label
    if literals is not None and (is_bracketed or "," in cell or not literals):
        return _names([_text_of(literal) for literal in literals])
    if not is_bracketed:
        return None
    if inside is not None and not re.search(r"[][{}]|(^|,)\s*'|\"\s*:", inside):
        return split_cell(inside, ",")  # as Spark and PostgreSQL write lists: [a, b] and {a,b}
    if re.match(r"\s*[\[{]\s*[\[{'\"]", cell) or inside is not None:
        raise ValueError("it is not a flat list of names or numbers")
    return None


def _inside_brackets(cell: str) -> str | None:
    match = _BRACKETS.fullmatch(cell.strip())
    return "".join(match.groups("")) if match else None


def _text_of(literal: str) -> str:
    """Returns a literal without its quotes and escapes."""
    if not is_quoted(literal):
        return literal.removesuffix(".")  # NumPy writes the float 1 as "1."
    if "\\" not in literal:
        return literal[1:-1]
    try:
        return encodable(json.loads(literal))
    except json.JSONDecodeError:  # Python's escapes
        with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
            text = literal[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
        return encodable(text)


def split_cell(cell: str, separator: str | None) -> list[str]:
    """Returns the labels between a separator, which parts nothing in quotes or parentheses."""
    if not separator:
        return _names([cell])
    if '"' in cell and len(separator) == 1 and separator not in '"\r\n':
        line = " ".join(cell.splitlines())
        return _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    if "(" in cell:
        mark = re.escape(separator)
        pieces = re.finditer(rf"{mark}|((?:{_PARENTHESES.pattern}|(?!{mark}).)+)", cell, re.DOTALL)
        return _names([piece[1] for piece in pieces if piece[1]])
    return _names(cell.split(separator))


def _names(parts: list[str]) -> list[str]:
    return [name for name in map(name_in, parts) if name]


def separator_of(cells: Collection[str], classes: Collection[str], column: str) -> str | None:
    """Returns the one separator that these different cells have, or None. It never guesses.

    Args:
        cells: Those that are neither lists nor known classes.
        classes: Those known so far.
        column: Where the cells are, for a message.
    """
    first_cells: dict[str, str] = {}
    is_like_prose = True
    for cell in cells:
        bare = _PROTECTED.sub("_", cell)
        for mark in _SEPARATORS:
            if mark in bare:
                first_cells.setdefault(mark, cell)
        is_like_prose = is_like_prose and not re.search(r",\S", bare)
    found = [mark for mark in _SEPARATORS if mark in first_cells]
    if not found:
        return None
    examples = list(dict.fromkeys(first_cells[mark] for mark in found))
    if len(found) > 1:
        raise ValueError(
            f"Cannot tell what separates the labels in {column}: {listed(found)}. It has "
            f"{listed(examples)}. Choose with {option('label_separator', found[0])}."
        )
    if found == [","] and is_like_prose and not _parts_move_freely(cells, classes):
        raise ValueError(
            f"Cannot tell whether {listed(examples)} in {column} is one label or several. Pass "
            f"{option('label_separator', ',')} for several, or {option('label_separator', '')} "
            "for one."
        )
    return found[0]


def _parts_move_freely(cells: Collection[str], classes: Collection[str]) -> bool:
    """Whether a part is a class or changes its place, as none does in "Paris, France"."""
    places = collections.defaultdict(set)
    for cell in [*cells, *classes]:
        parts = split_cell(cell, ",")
        for place, part in enumerate(parts):
            places[part].add((place, len(parts)))
    return any(len(seen) > 1 for seen in places.values())


def doubts_about_joined(
    labels: Collection[str], classes: Sequence[Any], options: ReadOptions, *, multi_label: bool
) -> list[str]:
    """Returns a doubt if a label looks like several that also occur alone."""
    if options.keeps_spellings or options.label_separator is not None:
        return []
    found = _joined([label for label in labels if label not in options.relabel], classes)
    if found is None:
        return []
    label, separator = found
    cure = option("label_separator", separator) if multi_label else MULTI_LABEL
    return [
        f"{label!r:.60} is read as one label, and may be several. To part them, use {cure}; to "
        f"keep all such labels whole, {option('relabel', {label: label})}."
    ]


def doubts_about_given(sets: Array, classes: Sequence[Any]) -> list[str]:
    """Returns a doubt if label sets that were passed apart look like cells that were not parted."""
    if any(len(labels) > 1 for labels in sets):
        return []
    found = _joined([label for label in single_labels(sets) if isinstance(label, str)], classes)
    if found is None:
        return []
    label, separator = found
    return [
        f"{label!r:.60} is read as one label, and may be several. To part them, pass lists, as "
        f"`y.str.split({separator!r})` makes them."
    ]


def _joined(labels: list[str], classes: Sequence[Any]) -> tuple[str, str] | None:
    """Returns a new label whose parts also occur alone, and the separator between those."""
    for separator in f"{_SEPARATORS}/":
        joined = [label for label in labels if separator in label]
        if not joined:
            continue
        known = {str(name) for name in classes}
        alone = known.union(labels)
        # Names have commas and slashes too, so there one part that occurs alone says little.
        enough = all if separator in ",/" else any
        for label in sorted(set(joined) - known):
            parts = split_cell(label, separator)
            if len(parts) > 1 and enough(part in alone for part in parts):
                return label, separator
    return None


def doubts_about_spaces(labels: Collection[str]) -> list[str]:
    """Returns a doubt if the cells of a column without a separator combine a few words freely."""
    phrases = sorted(label for label in labels if " " in label)
    words = {word for phrase in phrases for word in phrase.split()}
    of_labels = [phrase for phrase in phrases if all(word in labels for word in phrase.split())]
    if not of_labels and len(phrases) <= len(words):
        return []
    return [
        f"{(of_labels or phrases)[0]!r:.60} is read as one label, and may be several. To part "
        f"them, pass {option('label_separator', ' ')}; to keep all such labels whole, "
        f"{option('label_separator', '')}."
    ]
