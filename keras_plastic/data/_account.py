"""What a user says about how to read their data, and what a reader says back."""

import dataclasses
import math
import shlex
import unicodedata
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from keras_plastic._base import checks
from keras_plastic._base.text import printable

_ROLES = {"val": "validation"} | {r: r for r in ("train", "validation", "test", "skip", "class")}
SPREADSHEET_ERRORS = ("#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#DIV/0!")
_MISSING = ("", "na", "n/a", "nan", "null", "<na>", "\\n", *map(str.casefold, SPREADSHEET_ERRORS))
_FLAGS = {"splits": "split"}


@dataclasses.dataclass
class Account:
    """How a source was read; printing it shows all of this. Get one from `Dataset.account`.

    Attributes:
        notes: Which folders, columns or arrays became which split and class.
        left_out: A line for each file, row or array that was not used, with the reason.
        doubts: What could be read another way, with the option that chooses.
    """

    notes: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    doubts: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        lines = [*self.notes, *self.doubts, *(f"Left out: {line}" for line in self.left_out)]
        return "\n".join(map(printable, lines))

    def _warn_of_doubts(self) -> None:
        for doubt in self.doubts:
            warnings.warn(printable(doubt), stacklevel=4)


@dataclasses.dataclass
class Reading:
    """The options that `kp.data.load` describes."""

    splits: Any = None
    classes_from: str | None = None
    file_column: str | int | None = None
    label_column: str | int | None = None
    split_column: str | int | None = None
    relabel: Any = None
    pixel_range: Any = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Reading":
        for name in options:
            checks.choice("option", name, [field.name for field in dataclasses.fields(cls)])
        return cls(**options)

    def __post_init__(self) -> None:
        self.splits = {
            name: _ROLES[checks.choice(f"splits[{name!r}]", role, _ROLES)]
            for name, role in _texts("splits", self.splits or {}).items()
        }
        self.relabel = None if self.relabel is None else _texts("relabel", self.relabel)
        for name in (columns := ("file_column", "label_column", "split_column")):
            if not isinstance(column := getattr(self, name), str | None):
                checks.integer(name, column)
        if self.classes_from is not None:
            checks.choice("classes_from", self.classes_from, ["folders", "table"])
        if any(getattr(self, name) for name in columns):
            if self.classes_from == "folders":
                raise ValueError("Columns are for a table, so leave `classes_from='folders'` out.")
            self.classes_from = "table"
        if self.pixel_range is not None:
            pair = checks.ordered("pixel_range", self.pixel_range)
            self.pixel_range = tuple(
                checks.number("pixel_range", v, minimum=-math.inf) for v in pair
            )
            if len(pair) != 2 or pair[0] >= pair[1]:
                raise ValueError(f"`pixel_range` must be (black, white). Received: {pair}")

    def refuse(self, source: object, *, but: Collection[str] = ()) -> None:
        """An option that was ignored would be a silent misreading too."""
        for name, value in reversed(vars(self).items()):
            if value and name not in but:
                raise ValueError(f"`{name}` does not apply to {printable(source)}.")

    def role(self, name: str) -> str:
        """What `splits` says of a folder, table, cell or suffix, or ""."""
        return str(self.splits.get(unicodedata.normalize("NFC", name), ""))

    def label(self, name: str) -> str:
        """Empty for none."""
        return str((self.relabel or {}).get(name, name))

    def doubts_about(self, labels: Collection[str]) -> list[str]:
        """Of labels as they were found. One that `relabel` names has been settled."""
        given = self.relabel or {}
        doubts = [
            f"`relabel` names {n!r}, which is no label here." for n in given if n not in labels
        ]
        doubts += [
            f"The label {name!r} is read as a class, and may mean a missing one. To leave its "
            f"examples out, pass {option('relabel', {name: ''})}; to keep them, "
            f"{option('relabel', {name: name.strip() or 'none'})}."
            for name in sorted(labels)
            if name.strip().casefold() in _MISSING and name not in given
        ]
        as_written = any(
            old == new and old.casefold() not in _MISSING for old, new in given.items()
        )
        firsts: dict[str, str] = {}
        for name in [] if as_written else sorted({*map(self.label, labels)}, reverse=True):
            if (other := firsts.setdefault(name.strip().casefold(), name)) != name:
                return [
                    *doubts,
                    f"{name!r} and {other!r} are read as two classes, and may be one. To join "
                    f"them, pass {option('relabel', {name: other})}; to keep all such labels "
                    f"apart, {option('relabel', {name: name})}.",
                ]
        return doubts


def option(name: str, value: str | int | Mapping[str, str]) -> str:
    """For a message: as an argument, and as a command's flags."""
    values = [*map("=".join, value.items())] if isinstance(value, Mapping) else [str(value)]
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    return f"`{name}={value!r}` ({' '.join(f'{flag} {shlex.quote(v)}' for v in values)})"


def _texts(name: str, table: object) -> dict[str, str]:
    if not isinstance(table, Mapping) or not all(
        isinstance(key, str) and isinstance(value, str | None) for key, value in table.items()
    ):
        raise TypeError(f"`{name}` must map names to names. Received: {checks.shown(table)}")
    return {unicodedata.normalize("NFC", key): value or "" for key, value in table.items()}
