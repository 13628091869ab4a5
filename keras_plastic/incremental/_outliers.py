"""Finding a value that would make its column useless."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plastic._base.text import capitalized
from keras_plastic._base.types import Array
from keras_plastic.data.internal import GAP_CODES, gap_code
from keras_plastic.incremental._sums import Sums

_FEWEST_EXAMPLES = 20
_FEWEST_SPREADS = 20
"""An outlier lies at least so many standard deviations away."""
_MOST_TO_FORGET = 1e6
"""A value that outweighs the rest of its column by the square of this wipes their digits out."""
_SAMPLE = 2000
_DECILES_IN_SPREADS = 2.56
"""From the first to the ninth, in a normal distribution."""


def check_outliers(
    x: Array,
    names: list[Any] | None,
    earlier: Sums | None,
    place: Callable[[int], str] = "example {}".format,
) -> None:
    """Warns of one value that outweighs all the others in its column, or of a code for "missing".

    One that is so large that not even `forget` could bring the column back is refused.

    Args:
        x: Rows of numbers, with NaN for gaps.
        names: Of their columns.
        earlier: The sums of the same columns so far, by which a few new rows are judged.
        place: Says where a row is from.
    """
    if x.ndim != 2 or x.dtype == object or not x.size:
        return
    count = len(x) + (int(earlier.examples.sum()) if earlier else 0)
    if len(x) >= _FEWEST_EXAMPLES:
        centre, spread = _robust_centres_and_spreads(x[:: 1 + len(x) // _SAMPLE])
    elif earlier and count >= _FEWEST_EXAMPLES and x.shape[1] == len(earlier.mean):
        centre = earlier.mean
        spread = np.sqrt(
            np.where(earlier.varies, earlier.scatter.diagonal / earlier.weight, np.inf)
        )
    else:
        return

    lowest, highest = np.fmin.reduce(x), np.fmax.reduce(x)
    distances = np.nan_to_num(np.maximum(highest - centre, centre - lowest) / spread)
    column = int(distances.argmax())
    # Many rows with such a code widen the spread, and so hide each other.
    coded = [c for c in np.flatnonzero(np.isin(lowest, GAP_CODES)) if gap_code(x[:, c])]
    is_too_large = distances[column] > _MOST_TO_FORGET * count**0.5
    if coded and not is_too_large:
        column = int(coded[0])
        row = int(np.nanargmin(x[:, column]))
        problem = "which seems to stand for a missing value"
        remedy = "`forget` these rows, and learn them from a data frame with NaN in its place."
    elif distances[column] > max(_FEWEST_SPREADS, count**0.5):
        row = int(np.nanargmax(abs(x[:, column] - centre[column])))
        problem = f"where most lie within {2 * spread[column]:.2g} of {centre[column]:g}"
        remedy = (
            "If it is a mistake, or stands for a missing value, `forget` the example. If not, clip "
            "the column or take its logarithm."
        )
    else:
        return
    finding = (
        f"{capitalized(place(row))} has {x[row, column]:g} in column "
        f"{names[column] if names else column!r}, {problem}."
    )
    if is_too_large:
        raise ValueError(
            f"{finding} That would wipe the column out for good, so nothing was learned. Correct "
            "the value, make it a gap, or take the column's logarithm."
        )
    warnings.warn(f"{finding} That makes the column of little use. {remedy}", stacklevel=5)


def _robust_centres_and_spreads(x: Array) -> tuple[Array, Array]:
    is_gap = np.isnan(x)
    quantile = np.nanquantile if is_gap.any() else np.quantile
    x = np.where(is_gap.all(axis=0), 0, x)
    low, lower, centre, upper, high = quantile(x, [0.1, 0.25, 0.5, 0.75, 0.9], axis=0)
    is_flag = ~(upper > lower)  # a rare flag is no outlier
    return centre, np.where(is_flag, np.inf, (high - low) / _DECILES_IN_SPREADS)
