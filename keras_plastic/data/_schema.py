"""A table's column types, and how its rows become features.

A row goes through two forms. Its *values* are one float for each column: a number, a date's days
since 1970, a category's code, or NaN for a gap. Its *features* are what a model gets. There is a
flag for each category and gap that has been learned, so a schema's features grow.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._account import listed
from keras_plastic.data._cells import hash_of
from keras_plastic.data._options import option

MOST_CATEGORIES = 1000
"""In one column."""
_DAYS_IN_A_YEAR = 365.2425
_CYCLES = {"year": _DAYS_IN_A_YEAR, "week": 7, "day": 1}
DATE_PARTS = ("years", *(f"{wave} {cycle}" for cycle in _CYCLES for wave in ("sin", "cos")))
_PARTS = {"number": ("value",), "date": DATE_PARTS}


def category_code(name: str) -> float:
    """Returns a number that stands for a category in any table. A float64 holds its 52 bits."""
    return float(hash_of(name.encode()) >> 12)


@dataclasses.dataclass(frozen=True)
class Column:
    """A column that is an input.

    Attributes:
        kind: "number", "category", "date" or "text"; or "empty" until it has had a value.
        gap_code: A number such as −999 that stands for a gap.
        date_order: "dmy" or "mdy", if its dates have shown one.
        is_dropped: Whether the user has since given it up. It still tells rows apart.
    """

    name: str
    kind: str
    gap_code: float | None = None
    date_order: str | None = None
    is_dropped: bool = False


class Feature(NamedTuple):
    """One number that a model gets.

    Attributes:
        column: Its place in `Schema.columns`.
        part: "value", "gap", "category", or a part of a date such as "sin week".
        category: Which one it flags.
    """

    column: int
    part: str
    category: str = ""

    @property
    def is_flag(self) -> bool:
        return self.part in ("gap", "category")


@dataclasses.dataclass(frozen=True)
class Schema:
    """What the first table that was learned decided about all later ones.

    Attributes:
        columns: The inputs.
        features: In the order in which they were first needed.
        ignored: The headings that are known not to be inputs.
        label_column, id_column: Their headings.
        weight_column: Its heading, for rows with IDs, whose weights would otherwise be corrected.
        decimal: The decimal mark, if its numbers have shown one.
        label_columns: In place of `label_column`, the headings of a column for each label.
        label_separator: What parts several labels in a cell, if that is known. "" is nothing.
    """

    columns: tuple[Column, ...]
    features: tuple[Feature, ...] = ()
    ignored: tuple[str, ...] = ()
    label_column: str | None = None
    id_column: str | None = None
    weight_column: str | None = None
    decimal: str | None = None
    label_columns: tuple[str, ...] = ()
    label_separator: str | None = None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def label_headings(self) -> tuple[str, ...]:
        """Those of the columns of labels, whether there is one or there are several."""
        return (self.label_column,) if self.label_column else self.label_columns

    @property
    def has_only_numbers(self) -> bool:
        return all(column.kind in ("number", "empty") for column in self.columns)

    def feature_names(self) -> list[str]:
        """Returns names such as "age", "age: gap", "city=rome" and "born: sin year"."""
        names = []
        for column, part, category in self.features:
            name = self.columns[column].name
            if part == "category":
                names.append(f"{name}={category}")
            else:
                names.append(name if part == "value" else f"{name}: {part}")
        return names

    def describe(self) -> str:
        """Returns the columns by type, for an account."""
        titles = {
            "number": "numbers",
            "category": "categories",
            "date": "dates",
            "text": "texts",
            "empty": "nothing yet",
        }
        parts = []
        for kind, title in titles.items():
            names = [
                column.name
                for column in self.columns
                if column.kind == kind and not column.is_dropped
            ]
            if names:
                parts.append(f"{title} in {listed(names)}")
        for column in self.columns:
            if column.gap_code is not None:
                parts.append(f"{column.gap_code:g} for a gap in {column.name!r}")
        return "; ".join(parts)

    def extended(self, values: Array, categories: Mapping[float, str]) -> Self:
        """Returns the schema with all the features that these rows need, after those that it has.

        `categories` has the name of each code among the values.
        """
        if values.dtype == object:  # texts, of which an encoder makes the features
            return self
        needed = [
            Feature(place, part)
            for place, column in enumerate(self.columns)
            for part in _PARTS.get(column.kind, ())
        ]
        needed += [Feature(int(place), "gap") for place in np.flatnonzero(np.isnan(values).any(0))]
        for place, column in enumerate(self.columns):
            if column.kind == "category" and not column.is_dropped:
                codes = np.unique(values[:, place])
                names = sorted(categories[code] for code in codes[~np.isnan(codes)].tolist())
                needed += [Feature(place, "category", name) for name in names]
        return self.with_features(needed)

    def with_features(self, features: list[Feature] | tuple[Feature, ...]) -> Self:
        """Returns the schema with those of these features that it lacks, at the end."""
        both = dict.fromkeys([*self.features, *features])
        every = tuple(one for one in both if not self.columns[one.column].is_dropped)
        counts = np.bincount([one.column for one in every if one.part == "category"], minlength=1)
        if counts.max() > MOST_CATEGORIES:
            name = self.columns[counts.argmax()].name
            raise ValueError(
                f"The column {name!r} would have {counts.max():,} categories, and the limit is "
                f"{MOST_CATEGORIES:,}. Join its rare ones, or give it up with "
                f"{option('column_types', {name: 'ignore'})}."
            )
        return dataclasses.replace(self, features=every)

    def places_in(self, other: "Schema") -> Array:
        """Returns the place of each feature among those of another schema, or −1."""
        places = {feature: place for place, feature in enumerate(other.features)}
        return np.array([places.get(feature, -1) for feature in self.features], int)

    def encode(self, values: Array) -> Array:
        """Returns the features of rows of values.

        A gap is 0 if it has a flag. If not, none has been learned in its column: it stays NaN, for
        the model to fill. A category that has not been learned sets no flag.
        """
        if self.is_identity:
            return values
        features = np.zeros((len(values), len(self.features)))
        for place, (column, part, category) in enumerate(self.features):
            own = values[:, column]
            if part == "value":
                features[:, place] = own
            elif part == "gap":
                features[:, place] = np.isnan(own)
            elif part == "category":
                features[:, place] = own == self._codes[category]
            else:
                features[:, place] = part_of_dates(own, part)
        for place, flag in self.gap_flags.items():
            features[features[:, flag] == 1, place] = 0
        return features

    @functools.cached_property
    def gap_flags(self) -> dict[int, int]:
        """For each feature of a number or a date that has had a gap, the feature that flags it."""
        flags = {one.column: place for place, one in enumerate(self.features) if one.part == "gap"}
        return {
            place: flags[feature.column]
            for place, feature in enumerate(self.features)
            if not feature.is_flag and feature.column in flags
        }

    @functools.cached_property
    def is_identity(self) -> bool:
        """Whether the features are just the columns."""
        return self.features == tuple(Feature(place, "value") for place in range(len(self.columns)))

    @functools.cached_property
    def _codes(self) -> dict[str, float]:
        return {feature.category: category_code(feature.category) for feature in self.features}

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            columns=tuple(Column(**column) for column in stored["columns"]),
            features=tuple(Feature(*feature) for feature in stored["features"]),
            ignored=tuple(stored["ignored"]),
            label_column=stored["label_column"],
            id_column=stored["id_column"],
            weight_column=stored["weight_column"],
            decimal=stored["decimal"],
            label_columns=tuple(stored["label_columns"]),
            label_separator=stored["label_separator"],
        )


def part_of_dates(days: Any, part: str, functions: Any = np) -> Any:
    """Returns the years since 1970, or a wave that repeats every year, week or day.

    For one date, `functions=math` is ten times as fast.
    """
    if part == "years":
        return days / _DAYS_IN_A_YEAR
    wave, cycle = part.split()
    angles = 2 * np.pi * (days % _CYCLES[cycle]) / _CYCLES[cycle]
    return functions.sin(angles) if wave == "sin" else functions.cos(angles)
