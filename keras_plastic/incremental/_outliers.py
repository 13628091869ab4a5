"""Warning of a value that would make its column useless to least squares."""

import warnings
from collections.abc import Callable

import numpy as np

from keras_plastic._base.text import capitalized
from keras_plastic._base.types import Array
from keras_plastic.data.internal import GAP_CODES, gap_code
from keras_plastic.incremental._sums import Sums

_FEWEST_EXAMPLES = 20
_FEWEST_SPREADS = 20
"""An outlier lies at least so many standard deviations away."""
_SAMPLE = 2000
_DECILES_IN_SPREADS = 2.56
"""From the first to the ninth, in a normal distribution."""


def warn_of_outliers(
    x: Array,
    names: list[str] | None,
    earlier: Sums | None,
    place: Callable[[int], str] = "example {}".format,
) -> None:
    """Warns of one value that outweighs all the others in its column, or of a code for "missing".

    Args:
        x: Rows of numbers, with NaN for gaps.
        names: Of their columns.
        earlier: The sums of the same columns so far, by which a few new rows are judged.
        place: Says where a row is from.
    """
    if x.ndim != 2 or x.dtype == object or not x.size:
        return
    count = len(x) + (earlier.count if earlier else 0)
    if len(x) >= _FEWEST_EXAMPLES:
        centre, spread = _robust_centres_and_spreads(x[:: 1 + len(x) // _SAMPLE])
    elif earlier and count >= _FEWEST_EXAMPLES and x.shape[1] == len(earlier.mean):
        centre = earlier.mean
        inverse = earlier.inverse_spreads()
        spread = np.where(inverse > 0, 1 / np.maximum(inverse, 1e-300), np.inf)
    else:
        return

    lowest, highest = np.fmin.reduce(x), np.fmax.reduce(x)
    distances = np.nan_to_num(np.maximum(highest - centre, centre - lowest) / spread)
    column = int(distances.argmax())
    # Many rows with such a code widen the spread, and so hide each other.
    coded = [c for c in np.flatnonzero(np.isin(lowest, GAP_CODES)) if gap_code(x[:, c])]
    if coded:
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
    where = place(row)
    warnings.warn(
        f"{capitalized(where)} has {x[row, column]:g} in column "
        f"{names[column] if names else column!r}, {problem}. That makes the column of little use. "
        + remedy,
        stacklevel=5,
    )


def _robust_centres_and_spreads(x: Array) -> tuple[Array, Array]:
    quantile = np.nanquantile if np.isnan(x).any() else np.quantile
    with warnings.catch_warnings(action="ignore"):  # of a column that has only gaps
        low, lower, centre, upper, high = quantile(x, [0.1, 0.25, 0.5, 0.75, 0.9], axis=0)
    is_flag = ~(upper > lower)  # a rare flag is no outlier
    return centre, np.where(is_flag, np.inf, (high - low) / _DECILES_IN_SPREADS)
