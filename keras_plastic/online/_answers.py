"""What a learner has answered, and finding that again when the label comes."""

import dataclasses
import hashlib
from typing import Any, NamedTuple, Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data.internal import Values, blank
from keras_plastic.online._step import HALF_WIDTH

MOST_WAITING = 50_000
_MOST_NUMBERS = 2**24
_FARTHEST = 1000  # standard deviations, for an answer from before the scale changed
_ABSENT = bytes(set(blank(1).tobytes()))


class Units(NamedTuple):
    """What a scaled label means: `centre + spread * value`, for each slot."""

    centre: Array
    spread: Array


@dataclasses.dataclass(slots=True, eq=False)
class Answer:
    """The answer to one row.

    Attributes:
        features: The row's values as bytes, or unless it `is_complete`, its identity.
        is_complete: Whether all its features had slots.
        learned: How many rows had been learned.
        previous: In a regression, the last of their labels.
        units, names: Of the labels' slots at that time.
        rows: The votes and the prediction, scaled. None until the program has run.
    """

    features: bytes
    is_complete: bool
    learned: int
    previous: Values
    units: Units
    names: tuple[Any, ...]
    rows: Any = None

    @classmethod
    def empty(cls, features: bytes, rows: int) -> Self:
        """Returns the one before any label, which has no slot. A late label is not judged by it."""
        units = Units(np.empty(0), np.empty(0))
        return cls(features, False, 0, blank(0), units, (), np.empty((rows, 0), "float32"))

    def in_units(self, units: Units, *, has_classes: bool) -> Array:
        """Returns `rows` for later units, with 0 in the slots that have been added."""
        count = self.rows.shape[1]
        rows = np.zeros((len(self.rows), len(units.centre)))
        rows[:, :count] = self.rows
        if has_classes:
            return rows
        shift = np.tile(self.units.centre - units.centre[:count], (len(rows), 1))
        shift[HALF_WIDTH] = 0
        reach = _FARTHEST * units.spread[:count]
        moved = np.clip(self.rows * self.units.spread + shift, -reach, reach)
        rows[:, :count] = moved / units.spread[:count]
        return rows


class Waiting:
    """The latest answers whose labels have not come, by a hash of their rows.

    Attributes:
        by_key: The oldest is first.
    """

    def __init__(self) -> None:
        self.by_key: dict[bytes, Answer] = {}
        self._latest: Answer | None = None  # most often its label comes next, and needs no hash

    def add(self, answer: Answer) -> None:
        is_repeat = self._latest and self._latest.features == answer.features
        if not is_repeat:  # as when a class and then its probability are asked for
            self.settle()
        self._latest = answer

    def pop(self, features: bytes) -> Answer | None:
        """Returns the latest answer to a row with those features, and forgets it."""
        if self._latest and self._latest.features == features:
            answer, self._latest = self._latest, None
            return answer
        self.settle()
        return self.by_key.pop(_key(features), None) if self.by_key else None

    def settle(self) -> None:
        """Puts the latest answer into `by_key`, without the row itself."""
        if self._latest is None:
            return
        answer, self._latest = self._latest, None
        key = _key(answer.features)
        self.by_key.pop(key, None)
        # A view would keep the whole block of answers.
        self.by_key[key] = dataclasses.replace(answer, features=b"", rows=answer.rows.copy())
        most = min(MOST_WAITING, _MOST_NUMBERS // max(1, answer.rows.size))
        if len(self.by_key) > most:  # several at once, since a dict is slow to find its first key
            for oldest in list(self.by_key)[: len(self.by_key) - most * 15 // 16]:
                del self.by_key[oldest]


def _key(features: bytes) -> bytes:
    """Empty slots at the end do not count, so a key outlasts the adding of slots."""
    return hashlib.blake2b(features.rstrip(_ABSENT), digest_size=8).digest()
