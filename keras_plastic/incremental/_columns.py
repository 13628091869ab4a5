"""Data frames, whose columns count by name, and lists of texts."""

import collections
import warnings
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.incremental._sums import Sums

_FEWEST_FOR_OUTLIERS, _OUTLIER = 20, 20
_QUANTILES = 0.1, 0.25, 0.5, 0.75, 0.9


def names_of(x: object) -> list[str] | None:
    """None for an array, and for a frame whose columns are merely numbered from 0."""
    columns = list(getattr(x, "columns", ()))
    if columns == list(range(len(columns))):
        return None
    name, count = collections.Counter(names := list(map(str, columns))).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} columns are called {name!r}. Give each a name of its own.")
    return names


def places_of(wanted: list[str], names: list[str], source: object) -> list[int]:
    if missing := [name for name in wanted if name not in names]:
        raise ValueError(
            f"There is no column {missing[0]!r} in {source}, which has {shown(names)}. "
            f"The classifier takes {shown(wanted)}."
        )
    index = {name: place for place, name in enumerate(names)}
    return [index[name] for name in wanted]


def shown(names: list[Any]) -> str:
    more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
    return ", ".join(f"{name!r:.40}" for name in names[:12]) + more


def chosen(x: Any, wanted: list[str] | None, split: str, *, text: bool) -> Any:
    """A frame as an array with the `wanted` columns, and anything else as it is."""
    if not (names := names_of(x)):
        return x
    if not wanted and sorted(map(str, range(len(names)))) == sorted(names):  # an array's numbers
        wanted = list(map(str, range(len(names))))
    places = places_of(wanted or names, names, "the data frame")
    if split == "train" and len(places) < len(names):
        others = [name for name in names if name not in (wanted or ())]
        warnings.warn(f"The first `learn` did not have {shown(others)}: left out.", stacklevel=5)
    keys, columns = list(x.columns), []
    for place in places:
        column = np.asarray(x[keys[place]])
        try:
            columns.append(column if text or column.dtype.kind in "biuf" else _numbers(column))
        except (TypeError, ValueError):
            raise ValueError(
                f"The column {names[place]!r} must hold numbers, with none missing. Leave it out, "
                "or encode it, as `pandas.get_dummies` does."
            ) from None
    return np.column_stack(columns)


def _numbers(column: Array) -> Array:
    if column.dtype != object:
        raise TypeError
    return column.astype(np.float64)


def texts(x: Any, split: str) -> Array:
    """A vector of Python's strings. One string is one example."""
    found = np.array([x] if isinstance(x, str | bytes) else x, object)
    found = found[:, 0] if found.ndim == 2 and found.shape[1] == 1 else found
    if found.ndim != 1 or not len(found):
        raise ValueError(
            f"This encoder takes a list of texts, or one column of them. Received {split} inputs "
            f"of shape {found.shape}."
        )
    for row, text in enumerate(found):
        if not isinstance(text, str | bytes):
            raise ValueError(
                f"This encoder takes text. Example {row} of the {split} inputs is "
                f"{checks.shown(text)}."
            )
        found[row] = text.decode() if isinstance(text, bytes) else str(text)
    return found


def refuse_text(x: object) -> None:
    first = x if isinstance(x, str) else next(iter(x), 0) if np.iterable(x) else 0
    if isinstance(first, str | bytes) and not isinstance(x, dict):
        raise ValueError(
            f"The inputs must be numbers, and the first is {checks.shown(first)}. Text needs an "
            "encoder such as `kp.zoo.encoder('sentence-transformers/all-MiniLM-L6-v2')`."
        )


def warn_of_outliers(x: Array, names: list[str] | None, earlier: Sums | None) -> None:
    """Least squares gives up a column in which one value outweighs all the others together."""
    if x.ndim != 2 or x.dtype == object:
        return
    count = len(x) + (earlier.count if earlier else 0)
    if len(x) >= _FEWEST_FOR_OUTLIERS:
        low, lower, centre, upper, high = np.quantile(x[:: 1 + len(x) // 2000], _QUANTILES, axis=0)
        spread = np.where(upper > lower, (high - low) / 2.56, np.inf)  # a rare flag is no outlier
    elif earlier and count >= _FEWEST_FOR_OUTLIERS and x.shape[1] == len(earlier.mean):
        centre, inverse = earlier.mean, earlier.inverse_spreads()
        spread = np.where(inverse > 0, 1 / np.maximum(inverse, 1e-300), np.inf)
    else:
        return
    beyond = np.maximum(x.max(axis=0) - centre, centre - x.min(axis=0)) / spread
    if beyond[column := int(beyond.argmax())] > max(_OUTLIER, count**0.5):
        row, name = (
            int(abs(x[:, column] - centre[column]).argmax()),
            names[column] if names else column,
        )
        warnings.warn(
            f"Example {row} has {x[row, column]:g} in column {name!r}, where most lie within "
            f"{2 * spread[column]:.2g} of {centre[column]:g}. That makes the column of little use. "
            "If it is a mistake, or stands for a missing value, `forget` the example. If not, clip "
            "the column or take its logarithm.",
            stacklevel=5,
        )
