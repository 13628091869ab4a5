"""Showing how two configurations differ."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
