"""Turning one row at a time into features, whose list grows and shrinks with the stream."""

import array
import collections
import copy
import math
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from keras_plastic.data._live_cells import CellReader
from keras_plastic.data._schema import category_code
from keras_plastic.data._table import heading_in

MOST_FEATURES = 4096
FLAGS_OF_A_COLUMN = 32
"""So many categories get a flag each. Any others get a pattern over those flags, by their hash."""
IDLE_ROWS = 20_000
"""What has been absent for so long gives up its slot to something new."""
_PATTERN_HEIGHT = 0.25  # two patterns are then about as far apart as a number's usual values
_SLOTS_AT_ONCE = 4
_ROOM_FOR_CATEGORIES = 7

Row: TypeAlias = tuple[tuple[Any, ...], Collection[Any]]
"""The keys of its columns, and its cells."""
Values: TypeAlias = "array.array[float]"
"""A number for each slot, or NaN. Unlike NumPy's array, it is quick to copy and to fill."""


class Feature(NamedTuple):
    """One number that a model gets.

    Attributes:
        column: Its heading.
        part: "value", "gap", "category", a part of a date such as "sin week", or "previous" for the
            latest label of an output.
        category: Which one it flags.
    """

    column: str
    part: str
    category: str = ""


def blank(size: int) -> Values:
    return array.array("d", [math.nan]) * size


class RowCoder:
    """Gives each feature a slot. The number of slots rarely changes, since models must follow it.

    Attributes:
        cells: Reads each cell.
        features: What is in each slot; None if nothing is.
        last_seen: For each slot, the number of a late row that had its feature.
    """

    def __init__(
        self,
        cells: CellReader,
        features: Iterable[Feature | None] = (),
        last_seen: Iterable[int] = (),
    ) -> None:
        self.cells = cells
        self.features = list(features) or [None] * _SLOTS_AT_ONCE
        self.last_seen = list(last_seen) or [0] * _SLOTS_AT_ONCE
        self._has_warned = False
        self._index()

    def _index(self) -> None:
        self.slots = {feature: slot for slot, feature in enumerate(self.features) if feature}
        self._blank = blank(len(self.features))
        self._number_slots: dict[Any, int] = {}  # by the key as the user gives it
        self._plain_keys: tuple[Any, ...] | None = None  # of rows that have only numbers
        self._before: Values = self._blank  # the slots around theirs
        self._after: Values = self._blank
        self._flags: dict[str, list[int]] = collections.defaultdict(list)
        for feature, slot in self.slots.items():
            if feature.part == "category":
                self._flags[feature.column].append(slot)

    def copy(self) -> "RowCoder":
        """Returns one whose slots can change without changing this one's."""
        twin = copy.copy(self)
        twin.features, twin.last_seen = list(self.features), list(self.last_seen)
        return twin

    def code(self, row: Row) -> tuple[Values, Sequence[Feature]]:
        """Returns the row's values, and its features that have no slot."""
        keys, cells = row
        if keys == self._plain_keys:
            try:
                return self._before + array.array("d", cells) + self._after, ()
            except (TypeError, OverflowError):  # text or None among them
                pass
        values = self._blank[:]
        lacking: list[Feature] = []
        slots = []
        for key, cell in zip(keys, cells, strict=True):
            if isinstance(cell, float) and key in self._number_slots:
                slots.append(self._number_slots[key])
                values[slots[-1]] = cell
            else:
                self._code_cell(key, cell, values, lacking)
                if isinstance(cell, int) and key in self._number_slots:
                    slots.append(self._number_slots[key])
        if slots and slots == list(range(slots[0], slots[0] + len(keys))):
            # Further rows like this one are only copied.
            self._plain_keys = keys
            self._before, self._after = self._blank[: slots[0]], self._blank[slots[-1] + 1 :]
        return values, lacking

    def identity(self, row: Row) -> bytes:
        """Returns what the row holds, in a form that does not depend on the slots."""
        columns = [heading_in(key) for key in row[0]]
        readings = zip(columns, map(self.cells.read, columns, row[1]), strict=True)
        return ascii(sorted((name, *cell) for name, cell in readings if any(cell))).encode()

    def _code_cell(self, key: Any, cell: Any, values: Values, lacking: list[Feature]) -> None:
        column = heading_in(key)
        numbers, category = self.cells.read(column, cell)
        for part, number in numbers:
            slot = self.slots.get(Feature(column, part))
            if slot is None:
                lacking.append(Feature(column, part))
                continue
            values[slot] = number
            if part == "value":
                self._number_slots[key] = slot
        if not category:
            return
        feature = Feature(column, "category", category)
        flags = self._flags.get(column, ())
        if feature in self.slots:
            values[self.slots[feature]] = 1
        elif len(flags) < FLAGS_OF_A_COLUMN:
            lacking.append(feature)
        else:
            bits = int(category_code(category))
            for place, slot in enumerate(flags):
                values[slot] = _PATTERN_HEIGHT if bits >> place & 1 else -_PATTERN_HEIGHT

    def is_full(self, row_number: int) -> bool:
        """Whether no feature can be added, and the user has been told."""
        return self._has_warned and not self._free_slots(row_number)

    def add(self, features: Iterable[Feature], row_number: int) -> None:
        """Gives them slots. At the limit, the rest get none."""
        new = list(dict.fromkeys(features))
        free = self._free_slots(row_number)
        if len(free) < len(new) and len(self.features) < MOST_FEATURES:
            self._grow(new, len(new) - len(free))
            free = self._free_slots(row_number)
        if len(free) < len(new) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"The rows have more than {MOST_FEATURES:,} features. The column "
                f"{new[len(free)].column!r} and later ones are left out, until others have been "
                f"absent for {IDLE_ROWS:,} rows.",
                stacklevel=2,
            )
        for slot, feature in zip(free, new, strict=False):
            self.features[slot] = feature
            self.last_seen[slot] = row_number
        self._index()

    def _free_slots(self, row_number: int) -> list[int]:
        """Returns the empty ones, and after them the idle ones."""
        empty = [slot for slot, feature in enumerate(self.features) if feature is None]
        oldest = row_number - IDLE_ROWS
        idle = [slot for slot in self.slots.values() if self.last_seen[slot] < oldest]
        return empty + idle

    def _grow(self, new: list[Feature], missing: int) -> None:
        # The first row shows one category of each column, and more will follow at once.
        room = _ROOM_FOR_CATEGORIES * sum(feature.part == "category" for feature in new)
        size = max(len(self.features) + missing + room, len(self.features) * 3 // 2)
        size = min(MOST_FEATURES, _SLOTS_AT_ONCE * math.ceil(size / _SLOTS_AT_ONCE))
        self.last_seen += [0] * (size - len(self.features))
        self.features += [None] * (size - len(self.features))
