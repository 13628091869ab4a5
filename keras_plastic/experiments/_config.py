"""Reading a configuration, and changing values in it by their dotted keys."""

import copy
import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from keras_plastic._base import checks

Config: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
SECTIONS = ("data", "stream", "model", "optimizer", "function")
_LENGTHS = ("stream.epochs_per_task", "stream.steps_per_task")


def read_config(config: Config, overrides: Mapping[str, Any] | None) -> tuple[dict[str, Any], Path]:
    """Returns the configuration, and the folder that its paths are relative to.

    The configuration is plain data, with the `overrides` in it and every section as a table.
    """
    if isinstance(config, Mapping):
        content = config
        root = Path.cwd()
    elif isinstance(config, str | os.PathLike):
        path = Path(config).expanduser()
        content = _read_toml(path)
        root = path.absolute().parent
        if not content:
            raise ValueError(f"{path} is empty.")
    else:
        raise TypeError(
            "`config` must be a dict or the path of a TOML file. "
            f"Received: config={checks.shown(config)}"
        )
    if not isinstance(overrides, Mapping | None):
        raise TypeError(
            "`overrides` must be a dict such as {'model.width': 64}. "
            f"Received: overrides={checks.shown(overrides)}"
        )
    tables = with_tables(_plain(content))
    if set(_LENGTHS) <= set(overrides or ()):
        raise ValueError(f"Give {' or '.join(_LENGTHS)}, not both.")
    for key, value in _plain(overrides or {}).items():
        tables = with_value(tables, key, value)
    return tables, root


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(f"There is no file {path}.") from None
    except IsADirectoryError:
        raise IsADirectoryError(f"{path} is a folder, not a TOML file.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        paths = " Put a Windows path in 'single quotes'." if "\\" in text else ""
        raise ValueError(f"{path} is not valid TOML: {error}.{paths}") from None


def _plain(content: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a deep copy that holds only what JSON can."""

    def convert(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range):
            return list(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise ValueError(
            "A configuration holds only numbers, text, lists and tables. Name your own class or "
            "function by its import path, such as 'my_file.py:MyMethod'. "
            f"Received: {checks.shown(value)}"
        )

    plain: dict[str, Any] = json.loads(json.dumps(dict(content), default=convert))
    return plain


def with_tables(config: dict[str, Any]) -> dict[str, Any]:
    """Spells out the short forms: a name stands for `{name = ...}`, and one method for a list."""

    def table(key: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, str | dict):
            raise ValueError(f"`{key}` must be a name or a table. Received: {key}={value!r}")
        return {"name": value} if isinstance(value, str) else value

    result = config | {key: table(key, config[key]) for key in SECTIONS if key in config}
    if "methods" in config:
        methods = config["methods"]
        listed = methods if isinstance(methods, list) else [methods]
        result["methods"] = [table("methods", method) for method in listed]
    return result


def full_key(key: str, value: Any) -> str:
    """Returns the key that `value` is set at. Text for a whole section sets only its name."""
    return f"{key}.name" if key in SECTIONS and isinstance(value, str) else key


def with_value(config: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Returns a copy with `value` at a key such as "model.width" or "methods.0.strength".

    The position may be left out of a list of one. A task's length in epochs replaces one in steps,
    and the other way round.
    """
    key = full_key(key, value)
    result = copy.deepcopy(config)
    place: Any = result
    *parents, last = key.split(".")
    for part in parents:
        place, slot = _slot(place, part, key)
        if isinstance(place, dict):
            place.setdefault(slot, [] if slot == "methods" else {})
        place = place[slot]
    place, slot = _slot(place, last, key)
    if key in _LENGTHS and value is not None:
        remove_length(place)
    place[slot] = copy.deepcopy(value)
    return with_tables(result)


def has_length(stream: dict[str, Any]) -> bool:
    """Returns whether that table gives a task's length, in epochs or in steps."""
    return any(stream.get(key.removeprefix("stream.")) is not None for key in _LENGTHS)


def remove_length(stream: dict[str, Any]) -> None:
    for key in _LENGTHS:
        stream.pop(key.removeprefix("stream."), None)


def _slot(place: Any, part: str, key: str) -> tuple[Any, Any]:
    """Returns the list or table that one `part` of a dotted `key` points into, and its index."""
    if isinstance(place, list):
        if part.isdigit() and int(part) < len(place):
            return place, int(part)
        if part.isdigit() or len(place) != 1:
            raise ValueError(
                f"Cannot set {key}: the list has {len(place)} entries. Name one by its position, "
                "as in methods.0.strength."
            )
        place = place[0]
    if not isinstance(place, dict):
        raise ValueError(f"Cannot set {key}: {place!r} is not a table.")
    return place, part


def check_keys(table: Iterable[str], valid: Iterable[str], where: str) -> None:
    valid = list(valid)
    for key in table:
        if key not in valid:
            hint = checks.suggestion("learning_rate" if key == "lr" else key, valid)
            raise ValueError(
                f"Unknown key {key!r} in {where}.{hint} Valid keys: {', '.join(valid) or 'none'}."
            )
