"""Knowing which rows of a table a learner has had, so that a log that grows is learned once."""

import base64
import hashlib
import warnings
import zlib
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data.internal import Table

_MOST_SOURCES = 100


class _Source(NamedTuple):
    """The first rows of a table that a run has taken.

    Attributes:
        rows: How many.
        first: A digest of the first one's inputs.
        labelled: Which had a label, as compressed bits.
        body, last: Digests of all but the last, and of that one, which may have been half written.
    """

    rows: int
    first: str
    labelled: str
    body: str
    last: str

    def had_labels(self) -> Array:
        bits = np.frombuffer(zlib.decompress(base64.b64decode(self.labelled)), "uint8")
        return np.unpackbits(bits, count=self.rows).astype(bool)


class KnownRows:
    """A table, compared with those in a learner's `notes`.

    Attributes:
        new: The places of the rows to take: those with a label that has not been learned, and all
            after the last one that has.
    """

    def __init__(self, table: Table, labels: list[str], notes: dict[str, Any]) -> None:
        self._table = table
        self._notes = notes
        self._label_places = [place for place in map(table.find, labels) if place is not None]
        self._has_label = np.zeros(len(table), bool)
        for place in self._label_places:
            self._has_label |= ~table.columns[place].equal("")
        self._first = self._digest(np.arange(1), np.zeros(1, bool))
        self._matched: _Source | None = None
        self._is_learned = np.zeros(len(table), bool)
        self._find_learned()
        end = np.flatnonzero(self._is_learned).max(initial=-1)
        self.new = np.flatnonzero(
            ~self._is_learned & (self._has_label | (np.arange(len(table)) > end))
        )

    def _find_learned(self) -> None:
        alike = [source for source in self._sources() if source.first == self._first]
        for source in sorted(alike, key=lambda source: -source.rows):
            if source.rows > len(self._table):
                continue
            had_labels = source.had_labels()
            now = self._source(had_labels)
            if now.body == source.body and (source.rows > 1 or now.last == source.last):
                had_labels[-1] &= now.last == source.last
                self._is_learned[: source.rows] = had_labels
                self._matched = source
                return
        if alike:
            warnings.warn(
                f"{self._table.name} begins like a table that the model has had, but its rows have "
                "changed or been cut. All are learned again, so their errors may look too good.",
                stacklevel=2,
            )

    def note(self, taken: int) -> None:
        """Puts into the notes that so many of the `new` rows have been taken."""
        is_learned = self._is_learned.copy()
        is_learned[self.new[:taken]] = self._has_label[self.new[:taken]]
        if is_learned.any():
            source = self._source(is_learned[: np.flatnonzero(is_learned)[-1] + 1])
            others = [other for other in self._sources() if other != self._matched]
            self._notes["sources"] = [*others, source][-_MOST_SOURCES:]
            self._matched = source

    def _sources(self) -> list[_Source]:
        return [_Source(*source) for source in self._notes.get("sources", ())]

    def _source(self, is_learned: Array) -> _Source:
        rows = np.arange(len(is_learned))
        return _Source(
            rows=len(rows),
            first=self._first,
            labelled=base64.b64encode(zlib.compress(np.packbits(is_learned).tobytes())).decode(),
            body=self._digest(rows[:-1], is_learned[:-1]),
            last=self._digest(rows[-1:], is_learned[-1:]),
        )

    def _digest(self, rows: Array, with_labels: Array) -> str:
        """A label that had not been learned does not count, so it can be filled in later."""
        digest = hashlib.sha256()
        for place, column in enumerate(self._table.columns):
            own = rows[with_labels] if place in self._label_places else rows
            cells = column.take(own)
            # A key that JSON Lines gain later is a column that was empty until then.
            if not cells.equal("").all():
                digest.update(cells.as_bytes())
        return digest.hexdigest()
