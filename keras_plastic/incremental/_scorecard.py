"""How a classifier does on labelled examples."""

import collections
import dataclasses
import math
import os
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base import file_io
from keras_plastic._base.text import aligned, counted, printable
from keras_plastic._base.types import Array
from keras_plastic.incremental._calibration import calibration_error

MOST_MISTAKES = 18
_CONFUSIONS_SHOWN = 10
_MISTAKES_SHOWN = 5
_COLUMNS = 6


class Mistake(NamedTuple):
    place: str
    label: Any
    predicted: Any
    confidence: float
    example: Any


class _Card:
    """What both kinds of scorecard show alike."""

    mistakes: list[Mistake]
    learned: int
    untested: list[Any]

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the most confident mistakes on images.

        Args:
            path: A .png, .pdf or .svg file.
        """
        import matplotlib
        from matplotlib.figure import Figure

        from keras_plastic._base.plotting import STYLE

        path = checked_picture(path, images=all(_is_image(one.example) for one in self.mistakes))
        rows = max(1, math.ceil(len(self.mistakes) / _COLUMNS))
        with matplotlib.rc_context(STYLE):
            figure = Figure(figsize=(1.7 * _COLUMNS, 2.2 * rows + 0.3), layout="constrained")
            figure.suptitle("The most confident mistakes" if self.mistakes else "No mistakes")
            for number, (place, label, predicted, confidence, image) in enumerate(self.mistakes):
                axes = figure.add_subplot(rows, _COLUMNS, number + 1, xticks=[], yticks=[])
                low, high = (0, 255) if image.dtype == np.uint8 else (image.min(), image.max())
                axes.imshow((image - low) / (high - low or 1), cmap="gray", vmin=0, vmax=1)
                label, predicted = (f"{_shown(name):.20}" for name in (label, predicted))
                axes.set_title(f"{label}\ntaken for {predicted}, {confidence:.0%}", fontsize=8)
                axes.set_xlabel(printable(place)[-28:], fontsize=6)
            with file_io.replacing(path) as temporary:
                figure.savefig(temporary, dpi=150)

    def _caveats(self) -> list[str]:
        lines = []
        if self.learned:
            lines.append(f"{self.learned:,} of them equal learned ones, which flatters the score.")
        if self.untested:
            names = textwrap.shorten(", ".join(map(printable, self.untested)), 200)
            lines.append(f"No example tests {counted(len(self.untested), 'class')}: {names}.")
        return lines

    def _worst_mistakes(self) -> list[str]:
        rows = []
        for place, label, other, confidence, x in self.mistakes[:_MISTAKES_SHOWN]:
            where = place + f" {x!r:.50}" if isinstance(x, str) else place
            rows.append((where, _shown(label), _shown(other), f"{confidence:.1%}"))
        return _table(["mistake", "class", "taken for", "confidence"], rows, 3)


@dataclasses.dataclass(frozen=True)
class Scorecard(_Card):
    """Printing it shows all of this. Get one from `IncrementalClassifier.scorecard`.

    Attributes:
        per_class: For each label among the examples, (how many are right, how many there are).
        confusions: (label, prediction, count) of every kind of mistake, the commonest first.
        mistakes: (place, label, predicted, confidence, example) of the 18 most confident ones.
        calibration_error: The mean gap between confidence and accuracy, in 15 bins of confidence.
        learned: How many of the examples equal ones that have been learned.
        untested: The classes with no example here.
    """

    per_class: dict[Any, tuple[int, int]]
    confusions: list[tuple[Any, Any, int]]
    mistakes: list[Mistake]
    calibration_error: float
    learned: int
    untested: list[Any]

    @property
    def count(self) -> int:
        """The number of examples."""
        return sum(count for _, count in self.per_class.values())

    @property
    def accuracy(self) -> float:
        """The share of all examples that are right."""
        return sum(right for right, _ in self.per_class.values()) / self.count

    def __str__(self) -> str:
        shares = [right / count for right, count in self.per_class.values()]
        summary = (
            f"Accuracy on {counted(self.count, 'example')}: {self.accuracy:.1%}, and "
            f"{np.mean(shares):.1%} as a mean of the classes. "
            f"Calibration error: {self.calibration_error:.1%}."
        )
        lines = [summary, *self._caveats()]
        worst_first = sorted(self.per_class.items(), key=lambda item: item[1][0] / item[1][1])
        rows = [(name, f"{right / n:.1%}", f"{n:,}") for name, (right, n) in worst_first]
        lines += _table(["class", "accuracy", "examples"], rows, 1)
        lines += _table(["class", "taken for", "times"], self.confusions[:_CONFUSIONS_SHOWN], 2)
        return "\n".join(lines + self._worst_mistakes())


@dataclasses.dataclass(frozen=True)
class MultiLabelScorecard(_Card):
    """The scorecard of a classifier with `multi_label=True`. Printing it shows all of this.

    Attributes:
        per_class: For each label that was given or due: (how often it was given rightly, how
            often it was given, how many examples have it).
        count: The number of examples.
        accuracy: The share of them whose labels are all right.
        mistakes, learned, untested: As in `Scorecard`.
        calibration_error: The same of the labels that were given.
    """

    per_class: dict[Any, tuple[int, int, int]]
    count: int
    accuracy: float
    mistakes: list[Mistake]
    calibration_error: float
    learned: int
    untested: list[Any]

    @property
    def micro_f1(self) -> float:
        """The F1 score of all labels together."""
        return _f1(*(sum(counts[i] for counts in self.per_class.values()) for i in range(3)))

    @property
    def macro_f1(self) -> float:
        """The mean of the labels' F1 scores."""
        return float(np.mean([_f1(*counts) for counts in self.per_class.values()] or [1]))

    def __str__(self) -> str:
        summary = (
            f"Micro-F1 on {counted(self.count, 'example')}: {self.micro_f1:.1%}, and macro-F1 "
            f"{self.macro_f1:.1%}. All labels right: {self.accuracy:.1%}. "
            f"Calibration error: {self.calibration_error:.1%}."
        )
        worst_first = sorted(self.per_class.items(), key=lambda item: _f1(*item[1]))
        rows = [
            (name, f"{_f1(*counts):.1%}", *(f"{count:,}" for count in counts))
            for name, counts in worst_first
        ]
        table = _table(["class", "F1", "right", "given", "examples"], rows, 1)
        return "\n".join([summary, *self._caveats(), *table, *self._worst_mistakes()])


def class_card(truths: list[Any], answers: list[Any], confidences: Array, **rest: Any) -> Scorecard:
    """Returns the scorecard of one answer, and its confidence, for each example."""
    pairs = collections.Counter(zip(truths, answers, strict=True))
    is_right = np.array([truth == name for truth, name in zip(truths, answers, strict=True)])
    return Scorecard(
        per_class={name: (pairs[name, name], n) for name, n in collections.Counter(truths).items()},
        confusions=[(truth, name, n) for (truth, name), n in pairs.most_common() if truth != name],
        calibration_error=calibration_error(confidences, is_right),
        **rest,
    )


def label_card(
    truths: list[Any], answers: list[Any], confidences: Array, **rest: Any
) -> MultiLabelScorecard:
    """Returns the scorecard of each example's labels, with a confidence for each label in turn."""
    pairs = list(zip(truths, answers, strict=True))
    given = [(label, label in truth) for truth, answer in pairs for label in answer]
    right = collections.Counter(label for label, is_right in given if is_right)
    times = collections.Counter(label for label, _ in given)
    due = collections.Counter(label for truth in truths for label in truth)
    return MultiLabelScorecard(
        per_class={label: (right[label], times[label], due[label]) for label in due | times},
        count=len(pairs),
        accuracy=sum(truth == answer for truth, answer in pairs) / len(pairs),
        calibration_error=calibration_error(confidences, np.array([one for _, one in given])),
        **rest,
    )


def _f1(right: int, given: int, due: int) -> float:
    return 2 * right / (given + due) if given + due else 1.0


def _shown(label: Any) -> str:
    """Returns a label, or a tuple of them, as text."""
    if isinstance(label, tuple):
        return ", ".join(map(printable, label)) or "(none)"
    return printable(label)


def checked_picture(given: str | os.PathLike[str], *, images: bool) -> Path:
    """Returns the path for a picture of mistakes, if one can be drawn there."""
    path = Path(given).expanduser()
    if path.suffix not in (".png", ".pdf", ".svg"):
        raise ValueError(f"The picture's name must end in .png, .pdf or .svg. Received: {path}")
    if not images:
        raise ValueError("Only images can be drawn. The printed score lists the worst mistakes.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}.")
    return path


def _table(headings: list[str], rows: list[Any], text: int) -> list[str]:
    """Returns an empty line and a table's lines, whose first `text` columns are aligned left."""
    cells = aligned([headings, *rows], [i >= text for i in range(len(headings))])
    return ["", *map("  ".join, cells)] if rows else []


def _is_image(x: Any) -> bool:
    return np.ndim(x) == 3 and x.shape[2] in (1, 3)
