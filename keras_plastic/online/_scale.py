"""Bringing numbers of any size to a spread of 1, in a way that a wild value cannot upset."""

import dataclasses
import functools
from typing import Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data.internal import GAP_CODES, gap_code

LARGEST = 1e150
"""A number is taken as at most this, so that squares can be added up."""
_MOST_INPUT = 5  # standard deviations
_LEAST_LABEL_RANGE = 8
_MOST_LABEL_RANGE = 1000
_RECURRING = 3
"""A label is not wild if so many lie as far out."""
_USUAL_INPUTS, _USUAL_LABELS = 0.9, 0.99  # shares; a far input is of use even when it is clipped
_BEYOND_USUAL = 3
LATEST_ROWS = 5
"""If most of so many rows lie far out, the stream has moved there."""
_LEAST_SPREAD = 1e-12  # of the centre; anything below is rounding


@dataclasses.dataclass(frozen=True)
class Scale:
    """For each slot of the features and then the labels, how its values are clipped and scaled.

    Attributes:
        centre, spread: What becomes 0, and what becomes a step of 1.
        low, high: The bounds, before scaling.
        known: How far from the centre values have been usual, even if they are clipped.
        gap_codes: A number such as −999 that stands for a gap, or NaN.
        gap_flags: For a slot that flags gaps, the slot that has them. Otherwise −1.
    """

    centre: Array
    spread: Array
    low: Array
    high: Array
    known: Array
    gap_codes: Array
    gap_flags: Array

    @functools.cached_property
    def _has_gaps(self) -> bool:
        return bool((self.gap_flags >= 0).any() or not np.isnan(self.gap_codes).all())

    @classmethod
    def unit(cls, size: int) -> Self:
        """Returns the scale of flags, which leaves them as they are."""
        return cls(
            centre=np.zeros(size),
            spread=np.ones(size),
            low=-np.ones(size),
            high=np.ones(size),
            known=np.ones(size),
            gap_codes=np.full(size, np.nan),
            gap_flags=np.full(size, -1),
        )

    @classmethod
    def fitted(
        cls, rows: Array, *, inputs: list[int], labels: list[int], gap_flags: dict[int, int]
    ) -> Self:
        """Returns the scale that suits these rows, of which the latest is last.

        Args:
            rows: With NaN for what is absent.
            inputs, labels: The slots to scale. All others are flags.
            gap_flags: For each slot that flags gaps, the slot that has them.
        """
        scale = cls.unit(rows.shape[1])
        scale.gap_flags[list(gap_flags)] = list(gap_flags.values())
        lowest = np.fmin.reduce(rows, axis=0)
        for slot in inputs:
            if lowest[slot] in GAP_CODES:
                scale.gap_codes[slot] = gap_code(rows[:, slot]) or np.nan
        slots = [slot for slot in inputs + labels if not np.isnan(lowest[slot])]
        columns = np.clip(scale.with_gaps(rows)[:, slots].T, -LARGEST, LARGEST, order="C")
        is_label = np.isin(slots, labels)
        low, high = _usual_range(columns, np.where(is_label, _USUAL_LABELS, _USUAL_INPUTS))
        usual = np.clip(columns, low[:, None], high[:, None])
        centre = np.nanmean(usual, axis=1)
        # Any change in a constant column is then a large one, whatever its unit.
        least = np.maximum(_LEAST_SPREAD * abs(centre), 1 / LARGEST)
        spread = np.maximum(np.nanstd(usual, axis=1), least)
        reach = _MOST_INPUT * spread
        distances = abs(columns[is_label] - centre[is_label, None])
        reach[is_label] = _reach_of_labels(distances, spread[is_label])
        scale.known[slots] = np.maximum(reach, np.maximum(high - centre, centre - low))
        scale.centre[slots] = centre
        scale.spread[slots] = spread
        scale.low[slots] = np.minimum(centre - reach, np.where(is_label, low, centre))
        scale.high[slots] = np.maximum(centre + reach, np.where(is_label, high, centre))
        return scale

    def widened(self, places: Array, size: int) -> "Scale":
        """Returns it with its slots at those places, among `size`. The others are like flags."""
        wide = Scale.unit(size)
        for field in dataclasses.fields(self):
            getattr(wide, field.name)[places] = getattr(self, field.name)
        return wide

    def passing(self, count: int) -> "Scale":
        """Returns it with so many further slots, whose values pass through as they are."""
        size = len(self.centre)
        wide = self.widened(np.arange(size), size + count)
        wide.high[size:] = np.inf
        return wide

    def with_gaps(self, rows: Array) -> Array:
        """Returns the rows with NaN in place of the codes for gaps."""
        return np.where(rows == self.gap_codes, np.nan, rows)

    def apply(self, rows: Array) -> Array:
        """Returns the scaled rows. What is absent becomes 0."""
        if self._has_gaps:
            rows = self.with_gaps(rows)
            rows = np.where(self.gap_flags >= 0, np.isnan(rows[..., self.gap_flags]), rows)
        scaled: Array = np.maximum(rows, self.low)
        np.minimum(scaled, self.high, out=scaled)
        scaled -= self.centre
        scaled /= self.spread
        scaled[np.isnan(scaled)] = 0
        return scaled

    def is_outgrown_by(self, latest: Array) -> bool:
        """Returns whether in some slot most of the last rows lie beyond what is known."""
        latest = self.with_gaps(latest[-LATEST_ROWS:])
        beyond = (latest < self.centre - self.known) | (latest > self.centre + self.known)
        return bool(2 * beyond.sum(axis=0).max() > LATEST_ROWS)


def _reach_of_labels(distances: Array, spread: Array) -> Array:
    """Returns how far from their centre labels may lie. Rare ones count too, if they recur."""
    padded = np.pad(np.nan_to_num(distances), [(0, 0), (_RECURRING, 0)])
    recurring = np.sort(padded, axis=1)[:, -_RECURRING]
    reach: Array = np.clip(1.5 * recurring, _LEAST_LABEL_RANGE * spread, _MOST_LABEL_RANGE * spread)
    return reach


def _usual_range(columns: Array, shares: Array) -> tuple[Array, Array]:
    """Returns bounds for each column, which hold all but its wild values.

    They go by the values that differ from the median, so a column that is mostly 0 keeps its
    others.
    """
    median = _quantile(columns, 0.5)
    distances = abs(columns - median[:, None])
    latest = _quantile(distances[:, -LATEST_ROWS:], 0.5)
    distances[distances == 0] = np.nan
    reach = _BEYOND_USUAL * np.fmax(np.fmax(_quantile(distances, shares), latest), 0)
    return median - reach, median + reach


def _quantile(columns: Array, share: float | Array) -> Array:
    """Returns a value of each column, rounding down. `np.nanquantile` loops in Python."""
    counts = np.count_nonzero(~np.isnan(columns), axis=1)
    places = (share * np.maximum(counts - 1, 0)).astype(int)
    values: Array = np.sort(columns, axis=1)[np.arange(len(columns)), places]
    return values
