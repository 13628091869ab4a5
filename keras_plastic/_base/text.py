"""Text for messages and tables, including the differences between two settings."""

import json
import shlex
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len

_UNPRINTABLE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
"""Unicode's control characters, surrogates, and separators of lines and of paragraphs."""
_REORDERING_CLASSES = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
"""Unicode's bidirectional controls, which change the order of the text around them."""
_NAMES_SHOWN = 6
_REPORT_WIDTH = 100
_LONGEST_CAUSE = 300
_LONGEST_VALUE = 80
_MOST_DIFFERENCES = 12


def printable(value: object) -> str:
    """Return `value` as one line, escaping whatever a terminal would act on or could not encode."""
    return "".join(_escaped(character) for character in str(value))


def _escaped(character: str) -> str:
    if (
        unicodedata.category(character) in _UNPRINTABLE_CATEGORIES
        or unicodedata.bidirectional(character) in _REORDERING_CLASSES
    ):
        return ascii(character)[1:-1]  # without the quotes
    return character


def csv_text(text: str) -> str:
    """Return `text` for a cell of a CSV file, so that no spreadsheet takes it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def aligned(rows: Sequence[Sequence[object]], right: Sequence[bool]) -> list[list[str]]:
    """Return the rows' cells as printable text, padded to the width of their column.

    `right` says for each column whether it is aligned to the right. Unlike rich's tables, this cuts
    nothing off.
    """
    columns = []
    for values, to_the_right in zip(zip(*rows, strict=True), right, strict=True):
        cells = [printable(value) for value in values]
        width = max(cell_len(cell) for cell in cells)
        columns.append([_padded(cell, width, to_the_right) for cell in cells])
    return [list(row) for row in zip(*columns, strict=True)]


def _padded(cell: str, width: int, to_the_right: bool) -> str:
    """Pad by a terminal's cells, of which a wide character takes two. `str.ljust` counts it one."""
    gap = " " * (width - cell_len(cell))
    return gap + cell if to_the_right else cell + gap


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 class" or "1,200 photos"."""
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def listing(names: Iterable[str], kind: str = "layers") -> str:
    """Join names for a message. Of very many, give the first few, the last and their number."""
    names = list(names)
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    first = names[: _NAMES_SHOWN - 2]
    return f"{', '.join(first)}, ... {names[-1]} ({len(names)} {kind})"


def capitalized(text: str) -> str:
    """Return the text with a capital first letter. `str.capitalize` would lower the rest."""
    return text[:1].upper() + text[1:]


def wrapped(line: str) -> str:
    """Wrap one item of a printed report, with a hanging indent. Names are never broken."""
    return textwrap.fill(
        line, _REPORT_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def error_summary(error: BaseException) -> str:
    """Return the first line of the error's root cause.

    Keras and TensorFlow wrap their errors in pages of context.
    """
    error = _root_cause(error)
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return printable(lines[0].strip()[:_LONGEST_CAUSE])


def _root_cause(error: BaseException) -> BaseException:
    """Return the error that a traceback would print first."""
    if error.__cause__ is not None:
        return _root_cause(error.__cause__)
    if error.__context__ is not None and not error.__suppress_context__:
        return _root_cause(error.__context__)
    return error


def command_line() -> str | None:
    """Return how this process was started, as it would be typed. None in an interactive session.

    It is stored, and shown in reports. So it has the arguments only of our own command and of
    recipes: those of any other script may hold a password.
    """
    if not sys.argv or "ipykernel" in sys.modules:
        return None
    program, *arguments = (str(word) for word in sys.argv)
    if program in ("", "-", "-c"):
        return None
    if Path(program).stem in ("keras-plastic", "keras_plastic_launcher"):
        words = ["keras-plastic", *arguments]
    elif hasattr(sys.modules["__main__"], "run_recipe"):
        words = ["python", program, *arguments]
    else:
        words = ["python", program]
    return printable(shlex.join(words))


def differences(old: Any, new: Any, *, shared_keys_only: bool = False) -> list[str]:
    """Return a line "key: old -> new" for each value that differs between two pieces of JSON data.

    `shared_keys_only` lets the sections, and the objects (tables with a "class"), gain or lose
    keys, as they do from one release to the next. Other tables are values, and are compared whole.
    """
    # What was stored has been through JSON, which makes lists of tuples and text of keys.
    old = json.loads(json.dumps(old))
    new = json.loads(json.dumps(new))
    lines = list(_differences_below("", old, new, shared_keys_only))
    if len(lines) <= _MOST_DIFFERENCES:
        return lines
    return [*lines[:_MOST_DIFFERENCES], f"and {len(lines) - _MOST_DIFFERENCES} more"]


def changed_run_error(folder: Path, changes: list[str]) -> ValueError:
    """Return the error for resuming `folder` with other settings, given their `differences`."""
    lines = [f"{folder} was started with other settings (stored -> now):", *changes]
    return ValueError("\n  ".join(lines) + "\nUse another folder, or delete this one.")


class _Absent:
    """The value of a key that only the other side has."""

    def __repr__(self) -> str:
        return "not set"


def _differences_below(path: str, old: Any, new: Any, shared_keys_only: bool) -> Iterator[str]:
    """Yield the lines of `differences` for the two values at the dotted `path`."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old = dict(enumerate(old))
        new = dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and old.get("class") == new.get("class"):
        is_object_or_section = "class" in old or "." not in path
        if shared_keys_only and is_object_or_section:
            keys = [key for key in old if key in new]
        else:
            keys = list(old | new)
        for key in keys:
            yield from _differences_below(
                f"{path}.{key}" if path else key,
                old=old.get(key, _Absent()),
                new=new.get(key, _Absent()),
                shared_keys_only=shared_keys_only,
            )
    elif old != new:
        yield f"{path}: {_brief(old)} -> {_brief(new)}"


def _brief(value: Any) -> str:
    """Return a short text for a JSON value: an object's class, or a long list's length."""
    if isinstance(value, dict) and "class" in value:
        return str(value["class"])
    if isinstance(value, list):
        text = "[" + ", ".join(_brief(entry) for entry in value) + "]"
        return text if len(text) < _LONGEST_VALUE else f"{len(value)} entries"
    return repr(value)[:_LONGEST_VALUE]
