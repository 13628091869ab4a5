"""Labels as a user gives them, and their slots: `Classes`, or a regressor's `Outputs`.

`parse` changes nothing, and gives None for a missing label. `add` gives slots to what is new in a
label. `values` then has a number for each slot.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data.internal import (
    GAP_CODES,
    IDLE_ROWS,
    CellReader,
    Reading,
    Values,
    blank,
    text_of,
)
from keras_plastic.online._scale import LARGEST

MOST_CLASSES = 1024
_ALWAYS_KEPT = 32  # with more, a class that is long gone gives up its slot to a new one
_CAPACITIES = (2, 8, 32, 64, 128, 256, 512, MOST_CLASSES)  # each step compiles anew


@dataclasses.dataclass
class Classes:
    """The classes so far.

    Attributes:
        names: The class in each slot. It is replaced and never changed, so an answer can keep it.
        last_seen: For each, the number of a late row that had it.
    """

    names: tuple[Any, ...] = ()
    last_seen: list[int] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.names = tuple(self.names)
        self.capacity = next(size for size in _CAPACITIES if size >= len(self.names))
        self._one_hot = {}
        for slot, name in enumerate(self.names):
            self._one_hot[name] = blank(self.capacity)
            self._one_hot[name][slot] = 1

    def parse(self, label: Any, cells: CellReader, like: Any = None) -> Any:
        """Returns the class. It must be of the kind of the others, or else of `like`."""
        if isinstance(label, np.generic):
            label = label.item()
        if not isinstance(label, (str, int, float)):
            if not text_of(label):
                return None
            raise TypeError(f"A class must be a name or a number. Received: {checks.shown(label)}")
        if label in self._one_hot:
            return label
        if not text_of(label).strip():
            return None
        if isinstance(label, float) and not label.is_integer():
            raise ValueError(
                f"A class must be a name or a whole number. To predict numbers such as {label}, "
                "use `kp.OnlineRegressor`."
            )
        other = self.names[0] if self.names else like
        if other is not None and isinstance(other, str) != isinstance(label, str):
            raise ValueError(
                "Classes cannot be names in one row and numbers in another. One class is "
                f"{other!r:.40}. Received: {label!r:.40}"
            )
        return label

    def is_new(self, label: Any) -> bool:
        return label not in self._one_hot

    def add(self, label: Any, row_number: int) -> None:
        names, self.last_seen = list(self.names), list(self.last_seen)  # a copy may share them
        oldest = min(range(len(names)), key=self.last_seen.__getitem__, default=0)
        would_grow = len(names) == self.capacity and len(names) >= _ALWAYS_KEPT
        if would_grow and self.last_seen[oldest] < row_number - IDLE_ROWS:
            names[oldest], self.last_seen[oldest] = label, row_number
        elif len(names) < MOST_CLASSES:
            names.append(label)
            self.last_seen.append(row_number)
        else:
            raise ValueError(
                f"With {label!r:.40} there would be more than {MOST_CLASSES:,} classes in the last "
                f"{IDLE_ROWS:,} rows. Are the labels IDs, or numbers for `kp.OnlineRegressor`?"
            )
        self.names = tuple(names)
        self.__post_init__()

    def values(self, label: Any) -> Values:
        return self._one_hot[label]


@dataclasses.dataclass
class Outputs:
    """The outputs so far.

    Attributes:
        names: The output in each slot: a dict's key, or a place in a list.
        form: That of the first label: "number", "list" or "dict".
    """

    names: tuple[Any, ...] = ()
    form: str | None = None

    def __post_init__(self) -> None:
        self.names = tuple(self.names)
        self.capacity = len(self.names)
        self._known = set(self.names)

    def parse(self, label: Any, cells: CellReader, like: Any = None) -> Any:
        """Returns a float, or a list or dict of them, with NaN for an output that is missing."""
        if isinstance(label, float) and self.form == "number":
            return label if _is_usable(label) else None
        parsed: Any
        if isinstance(label, Mapping):
            parsed = {_name(key): _number(cells, key, cell) for key, cell in label.items()}
            numbers = list(parsed.values())
        elif not isinstance(label, Reading) and np.ndim(label):
            parsed = numbers = [_number(cells, "label", cell) for cell in label]
        else:
            parsed = _number(cells, "label", label)
            numbers = [parsed]
        if all(map(math.isnan, numbers)):
            return None
        earlier = self._described() if self.form else like is not None and _described(like)
        if earlier and earlier != _described(parsed):
            raise ValueError(
                f"The first label was {earlier}, and the others must be too. "
                f"Received: {checks.shown(label)}"
            )
        return parsed

    def _described(self) -> str:
        return _described({"number": 0.0, "list": list(self.names), "dict": {}}[str(self.form)])

    def is_new(self, label: Any) -> bool:
        if self.form == "dict":
            return any(key not in self._known for key in label if not math.isnan(label[key]))
        return self.form is None

    def add(self, label: Any, row_number: int) -> None:
        if isinstance(label, dict):
            new = [key for key in label if key not in self._known and not math.isnan(label[key])]
            self.form, self.names = "dict", (*self.names, *new)
        elif isinstance(label, list):
            self.form, self.names = "list", tuple(range(len(label)))
        else:
            self.form, self.names = "number", (0,)
        self.__post_init__()

    def values(self, label: Any) -> Values:
        values = blank(self.capacity)
        if self.form == "number":
            values[0] = label
        else:
            for slot, name in enumerate(self.names):
                values[slot] = label.get(name, math.nan) if self.form == "dict" else label[slot]
        return values

    def shaped(self, numbers: list[float]) -> Any:
        """Returns a number for each slot in the form of the labels."""
        if self.form == "dict":
            return dict(zip(self.names, numbers, strict=False))
        return numbers if self.form == "list" else numbers[0]


def _described(label: Any) -> str:
    if isinstance(label, list):
        return f"a list of {len(label)}"
    return "a dict" if isinstance(label, dict) else "one number"


def _name(key: Any) -> str | int:
    """Returns it as JSON can store it."""
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int):
        raise TypeError(f"An output's name must be text or a whole number. Received: {key!r:.40}")
    return key


def _is_usable(label: float) -> bool:
    return -LARGEST < label < LARGEST and label not in GAP_CODES


def _number(cells: CellReader, column: Any, cell: Any) -> float:
    if isinstance(cell, float):
        return float(cell) if _is_usable(cell) else math.nan
    numbers, category = cells.read(f"label {column}", cell)
    if category or (numbers and numbers[0][0] != "value"):
        raise ValueError(
            f"A label must be a number, or be missing. Received: {checks.shown(cell)}. To predict "
            "classes, use `kp.OnlineClassifier` (--task classify)."
        )
    return _number(cells, column, numbers[0][1]) if numbers else math.nan
