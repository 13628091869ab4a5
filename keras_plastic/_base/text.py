"""Text for messages and tables, including the differences between two settings."""

import json
import shlex
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len

_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printable(value: object) -> str:
    """On one line, with whatever a terminal would act on, or could not encode, as an escape."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(character) in _REORDERING
        else character
        for character in str(value)
    )


def aligned(rows: Sequence[Sequence[object]], right: Sequence[bool]) -> list[list[str]]:
    """Printable cells, padded to their column's width. Unlike rich's tables, it cuts nothing."""
    columns = []
    for column, to_the_right in zip(zip(*rows, strict=True), right, strict=True):
        cells = list(map(printable, column))
        width = max(map(cell_len, cells))
        gaps = {cell: " " * (width - cell_len(cell)) for cell in cells}
        columns.append([gaps[cell] + cell if to_the_right else cell + gaps[cell] for cell in cells])
    return list(map(list, zip(*columns, strict=True)))


def counted(count: int, noun: str) -> str:
    """Such as "1 class" or "1,200 photos"."""
    return f"{count:,} {noun}" + ("es" if noun.endswith("s") else "s") * int(count != 1)


def gist(error: BaseException) -> str:
    """The first line of the first cause. Keras and TensorFlow wrap theirs in pages of context."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    line = next(filter(None, map(str.strip, str(error).splitlines())), type(error).__name__)
    return printable(f"{line:.300}")


def command_line() -> str | None:
    """How this process was started, as it would be typed. None in an interactive session.

    It is stored, and shown in reports. So it has the arguments only of our own command and of
    recipes: those of any other script may hold a password.
    """
    program, *arguments = map(str, sys.argv or [""])
    if program in ("", "-", "-c") or "ipykernel" in sys.modules:
        return None
    if Path(program).stem in ("keras-plastic", "keras_plastic_launcher"):
        words = ["keras-plastic", *arguments]
    elif hasattr(sys.modules["__main__"], "run_recipe"):
        words = ["python", program, *arguments]
    else:
        words = ["python", program]
    return printable(shlex.join(words))


_MOST_LINES = 12
_ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "not set"})()


def differences(old: Any, new: Any, *, shared_keys_only: bool = False) -> list[str]:
    """A line "key: old -> new" for each value that differs between two pieces of JSON data.

    `shared_keys_only` lets the sections, and the objects (tables with a "class"), gain or lose
    keys, as they do from one release to the next. Other tables are values, and are compared whole.
    """
    old, new = (json.loads(json.dumps(side)) for side in (old, new))
    lines = list(_walk(old, new, "", shared_keys_only))
    hidden = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"and {hidden} more"] * (hidden > 0)


def changed_run(folder: Path, changes: list[str]) -> ValueError:
    lines = [f"{folder} was started with other settings (stored -> now):", *changes]
    return ValueError("\n  ".join(lines) + "\nUse another folder, or delete this one.")


def _walk(old: Any, new: Any, path: str, shared_keys_only: bool) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and old.get("class") == new.get("class"):
        lenient = shared_keys_only and ("class" in old or "." not in path)
        for key in old | new:
            if not lenient or (key in old and key in new):
                values = old.get(key, _ABSENT), new.get(key, _ABSENT)
                yield from _walk(*values, f"{path}.{key}" if path else key, shared_keys_only)
    elif old != new:
        yield f"{path}: {_brief(old)} -> {_brief(new)}"


def _brief(value: Any) -> str:
    if isinstance(value, dict) and "class" in value:
        return str(value["class"])
    if isinstance(value, list):
        text = f"[{', '.join(map(_brief, value))}]"
        return text if len(text) < 80 else f"{len(value)} entries"
    return f"{value!r:.80}"
