"""The options with which a user says how to read their data."""

import dataclasses
import math
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from keras_plastic._base import checks
from keras_plastic._base.text import printable
from keras_plastic.data._cells import is_missing
from keras_plastic.data._label_sets import USE_MULTI_LABEL

_ROLES = ("train", "val", "validation", "test", "skip", "class")
COLUMN_TYPES = ("number", "category", "date", "ignore")
_SINGULAR_FLAGS = {"splits": "split", "column_types": "column-type"}

_FOR_ANY_TABLE = (
    *("splits", "relabel", "classes_from", "sheet"),
    *("label_column", "label_separator", "split_column"),
)
FOR_IMAGES = (*_FOR_ANY_TABLE, "file_column", "pixel_range")
FOR_ROWS = (
    *_FOR_ANY_TABLE,
    *("columns", "column_types", "id_column", "decimal", "date_order", "repeats"),
)


@dataclasses.dataclass
class ReadOptions:
    """The checked options. `kp.data.load` and `IncrementalClassifier.learn` describe them."""

    splits: Any = None
    classes_from: str | None = None
    file_column: str | int | None = None
    label_column: str | int | list[str | int] | None = None
    split_column: str | int | None = None
    relabel: Any = None
    pixel_range: Any = None
    columns: Any = None
    column_types: Any = None
    id_column: str | int | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    repeats: str | None = None
    label_separator: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From keyword arguments, with a helpful error for a misspelt one."""
        for name in options:
            checks.choice("option", name, [field.name for field in dataclasses.fields(cls)])
        return cls(**options)

    def __post_init__(self) -> None:
        self.splits = _names_to_names("splits", self.splits or {})
        for name, role in self.splits.items():
            checks.choice(f"splits[{name!r}]", role, _ROLES)
            if role == "val":
                self.splits[name] = "validation"
        self.relabel = _names_to_names("relabel", self.relabel or {})
        self.column_types = _names_to_names("column_types", self.column_types or {})
        for name, kind in self.column_types.items():
            checks.choice(f"column_types[{name!r}]", kind, COLUMN_TYPES)
        if self.columns is not None:
            self.columns = [str(name) for name in checks.as_list("columns", self.columns)]
        for name in ("file_column", "split_column", "id_column"):
            if getattr(self, name) is not None:
                _heading_or_number(name, getattr(self, name))
        self._check_label_options()
        for name, choices in (
            ("classes_from", ["folders", "table"]),
            ("decimal", [".", ","]),
            ("date_order", ["dmy", "mdy"]),
            ("repeats", ["skip", "learn"]),
        ):
            if getattr(self, name) is not None:
                checks.choice(name, getattr(self, name), choices)
        if self.file_column or self.label_column or self.split_column or self.label_separator:
            if self.classes_from == "folders":
                raise ValueError("Columns are for a table, so leave `classes_from='folders'` out.")
            self.classes_from = "table"
        if self.pixel_range is not None:
            self.pixel_range = _black_and_white(self.pixel_range)

    def _check_label_options(self) -> None:
        if not isinstance(self.label_separator, str | None):
            raise TypeError(
                "`label_separator` must be text, such as ';'. "
                f"Received: {checks.shown(self.label_separator)}"
            )
        if self.label_column is None:
            return
        if isinstance(self.label_column, str) or not isinstance(self.label_column, Iterable):
            _heading_or_number("label_column", self.label_column)
            return
        columns = checks.as_list("label_column", self.label_column)
        if not columns:
            raise ValueError("`label_column` must name at least one column. Received: []")
        if self.label_separator is not None:
            raise ValueError("`label_separator` does not apply to a list of columns of 0 and 1.")
        self.label_column = [_heading_or_number("label_column", column) for column in columns]

    def refuse_several_labels(self) -> None:
        """Raises if an option is for several labels an example. Call it where there is one."""
        if isinstance(self.label_column, list):
            asked = "A list as `label_column`"
        elif self.label_separator is not None:
            asked = "`label_separator`"
        else:
            return
        raise ValueError(f"{asked} does not apply to single labels. {USE_MULTI_LABEL}")

    def refuse(self, source: object, *, but: Collection[str] = ()) -> None:
        """Raises if any other option is set. One that was ignored would be a silent misreading."""
        # In reverse, so that a column is named and not the `classes_from` that it implies.
        for name, value in reversed(vars(self).items()):
            if value and name not in but:
                raise ValueError(f"`{name}` does not apply to {printable(source)}.")

    def role(self, name: str) -> str:
        """Returns what `splits` says of a folder, table, cell or suffix, or ""."""
        return str(self.splits.get(unicodedata.normalize("NFC", name), ""))

    def label(self, name: str) -> str:
        """Returns a label after `relabel`. It is empty if its examples are to be left out."""
        return str(self.relabel.get(name, name))

    @property
    def keeps_spellings(self) -> bool:
        """Whether the user has said that labels count as they are written."""
        return any(old == new and not is_missing(old) for old, new in self.relabel.items())

    def doubts_about(self, labels: Collection[str], *, multi_label: bool = False) -> list[str]:
        """Returns the doubts about labels as they were found. `relabel` settles them."""
        to_drop = "take it off its examples" if multi_label else "leave its examples out"
        to_keep = "keep it" if multi_label else "keep them"
        doubts = [
            f"`relabel` names {name!r}, which is no label here."
            for name in self.relabel
            if name not in labels
        ]
        doubts += [
            f"The label {name!r} is read as a class, and may mean a missing one. To {to_drop}, "
            f"pass {option('relabel', {name: ''})}; to {to_keep}, "
            f"{option('relabel', {name: name.strip() or 'none'})}."
            for name in sorted(labels)
            if is_missing(name) and name not in self.relabel
        ]
        if self.keeps_spellings:
            return doubts
        first_spellings: dict[str, str] = {}
        for name in sorted({self.label(label) for label in labels}, reverse=True):
            other = first_spellings.setdefault(name.strip().casefold(), name)
            if other != name:
                doubts.append(
                    f"{name!r} and {other!r} are read as two classes, and may be one. To join "
                    f"them, pass {option('relabel', {name: other})}; to keep all such labels "
                    f"apart, {option('relabel', {name: name})}."
                )
                break
        return doubts


def option(name: str, value: str | int | Mapping[str, str]) -> str:
    """Returns an option for a message: as a keyword argument, and as a command's flags."""
    if isinstance(value, Mapping):
        words = [f"{key}={setting}" for key, setting in value.items()]
    else:
        words = [str(value)]
    flag = _SINGULAR_FLAGS.get(name, name.replace("_", "-"))
    flags = " ".join(f"--{flag} {shlex.quote(word)}" for word in words)
    return f"`{name}={value!r}` ({flags})"


def _heading_or_number(name: str, column: object) -> str | int:
    return column if isinstance(column, str) else checks.integer(name, column)


def _names_to_names(name: str, mapping: object) -> dict[str, str]:
    if not isinstance(mapping, Mapping) or not all(
        isinstance(key, str) and isinstance(value, str | None) for key, value in mapping.items()
    ):
        raise TypeError(f"`{name}` must map names to names. Received: {checks.shown(mapping)}")
    return {unicodedata.normalize("NFC", key): value or "" for key, value in mapping.items()}


def _black_and_white(pixel_range: object) -> tuple[float, ...]:
    ends = checks.as_list("pixel_range", pixel_range)
    numbers = tuple(checks.number("pixel_range", end, minimum=-math.inf) for end in ends)
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise ValueError(f"`pixel_range` must be (black, white). Received: {ends}")
    return numbers
