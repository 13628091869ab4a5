"""A reader's account of what it did, and the warnings that come of it."""

import dataclasses
import warnings
from collections.abc import Sequence

from keras_plastic._base.text import printable


@dataclasses.dataclass
class Account:
    """How a source was read; printing it shows all of this.

    Get one from `Dataset.account` or `IncrementalClassifier.account`.

    Attributes:
        notes: Which folders, columns or arrays became which split and class, and the type of each
            column.
        left_out: A line for each file, row or array that was not used, with the reason.
        doubts: What could be read another way, with the option that chooses.
    """

    notes: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    doubts: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        left_out = [f"Left out: {line}" for line in self.left_out]
        return "\n".join(printable(line) for line in self.notes + self.doubts + left_out)


def warn_of_doubts(doubts: Sequence[str]) -> None:
    for doubt in doubts:
        warnings.warn(printable(doubt), stacklevel=4)


def warn_of_left_out(left_out: Sequence[str], source: object = None) -> None:
    """Gives one warning for all the lines. A file that was tried twice is named once."""
    lines = list(dict.fromkeys(left_out))
    if not lines:
        return
    title = f"Skipped {len(lines)} in {source}:" if source else f"Skipped {len(lines)}:"
    warnings.warn("\n  ".join(printable(line) for line in [title, *lines]), stacklevel=3)


def first_problem(left_out: Sequence[str]) -> str:
    """Returns a sentence to end the error that nothing could be read."""
    return f" The first problem was {printable(left_out[0])}." if left_out else ""


def listed(names: Sequence[object], most: int = 12) -> str:
    """Returns the first few names, quoted, for a message."""
    shown = ", ".join(f"{name!r:.40}" for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
