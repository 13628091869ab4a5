"""A learner's error along a stream, beside two baselines that need no inputs."""

import collections
import math
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base.types import Array

_MOST_POINTS = 120
_FEWEST_ROWS_IN_A_POINT = 16
_MOST_PANELS = 9


class _Baselines:
    """The last label, and the commonest class or the mean, of those that have come in."""

    def __init__(self, *, has_classes: bool, delay: int) -> None:
        self._has_classes = has_classes
        self._held = collections.deque([None] * delay)
        self._counts = collections.Counter[Any]()
        self.last: Any = None if has_classes else math.nan
        self.usual = self.last

    def add(self, label: Any) -> None:
        self._held.append(label)
        label = self._held.popleft()
        if label is None or label != label:
            return
        self.last = label
        if self._has_classes:
            self._counts[label] += 1
            if self._counts[label] > self._counts[self.usual]:
                self.usual = label
        else:
            self._counts["all"] += 1
            count = self._counts["all"]
            self.usual = label if count == 1 else self.usual + (label - self.usual) / count


class ErrorsOverTime:
    """Sums for one output, in a number of stretches that does not grow with the stream.

    A row counts if it has a label, and the learner and the baselines all have an answer.

    Attributes:
        names: Of the learner and the baselines.
        covered: How many labels lay within their intervals.
    """

    def __init__(self, *, has_classes: bool, delay: int) -> None:
        self.has_classes = has_classes
        self.names = ["Learner", "Last label", "Commonest class" if has_classes else "Mean so far"]
        self.covered = 0
        self._baselines = _Baselines(has_classes=has_classes, delay=delay)
        self._rows = 0
        self._stretch = _FEWEST_ROWS_IN_A_POINT
        self._sums = np.zeros((_MOST_POINTS, 1 + len(self.names)))  # the count comes first

    @property
    def count(self) -> int:
        return int(self._sums[:, 0].sum())

    def means(self) -> Array:
        """Returns for each name the share of wrong classes, or the mean absolute error."""
        means: Array = self._sums[:, 1:].sum(axis=0) / max(1, self.count)
        return means

    def add(self, labels: list[Any], predictions: list[Any], covered: Any = False) -> None:
        """Takes the next rows. What is missing is None for a class, and NaN for a number."""
        guesses = []
        for label, prediction in zip(labels, predictions, strict=True):
            guesses.append((label, prediction, self._baselines.last, self._baselines.usual))
            self._baselines.add(label)
        table = np.array(guesses, object if self.has_classes else float)
        if self.has_classes:
            counts, errors = np.not_equal(table, np.array(None)).all(1), table != table[:, :1]
        else:
            counts, errors = ~np.isnan(table).any(axis=1), abs(table - table[:, :1])
        errors[:, 0] = 1
        self.covered += int(np.count_nonzero(counts & covered))
        self._rows += len(table)
        while self._rows > self._stretch * _MOST_POINTS:
            halved = self._sums[::2] + self._sums[1::2]
            self._sums = np.concatenate([halved, np.zeros_like(halved)])
            self._stretch *= 2
        points = np.arange(self._rows - len(table), self._rows) // self._stretch
        np.add.at(self._sums, points[counts], errors[counts])

    def draw(self, axes: Any, looks: dict[str, Any]) -> None:
        points = np.flatnonzero(self._sums[:, 0])
        errors = self._sums[points, 1:] / self._sums[points, :1] * (100 if self.has_classes else 1)
        rows = np.minimum((points + 1) * self._stretch, self._rows)
        for place, (name, curve) in enumerate(zip(self.names, errors.T, strict=True)):
            marker = looks[name].marker if len(points) < 3 else ""
            axes.plot(rows, curve, color=looks[name].color, marker=marker, zorder=9 - place)
        axes.set_xlabel(f"Row (each point is a mean over {self._stretch:,})")
        axes.set_ylabel("Wrong classes (%)" if self.has_classes else "Mean absolute error")
        axes.set_ylim(bottom=0)


def plot(errors: dict[str, ErrorsOverTime], path: Path) -> None:
    """Writes a picture with a panel for each of the first outputs."""
    import matplotlib

    from keras_plastic._base import plotting

    shown = list(errors.items())[:_MOST_PANELS]
    names = shown[0][1].names
    looks = plotting.styles(names, baseline=names[0])
    with matplotlib.rc_context(plotting.STYLE):
        figure, panels = plotting.panels(len(shown))
        for (title, of_output), axes in zip(shown, panels, strict=True):
            of_output.draw(axes, looks)
            axes.set_title(title)
        entries = [(name, plotting.Style(looks[name].color, "", "-")) for name in names]
        plotting.add_legend(figure, entries)
        plotting.write(figure, path)
