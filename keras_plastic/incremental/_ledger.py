"""Which examples a classifier has learned, as hashes, so that corrections can be checked."""

import collections
import dataclasses
import hashlib
from typing import Any, Self

import numpy as np

from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array

_PHOTO = np.dtype([("hash", "<u8"), ("class", "<u4")])
_ROW = np.dtype([("hash", "<u8"), ("class", "<u4"), ("weight", "<f4")])
_TABLE = np.dtype([("hash", "<u8"), ("rows", "<u8")])
_SHORTEST_BATCH, _RUN = 8, 32


class AmbiguousError(Exception):
    """It has the number of an example that equals several learned ones, which are not alike."""


def hash_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def hashes_of(x: Array) -> Array:
    """Of each example as the encoder sees it, so pixels and their fractions are the same."""
    if x.dtype == object:
        return np.array([hash_of(text.encode()) for text in x], np.uint64)
    rows = (scaled(row).astype("<f4") + 0 for row in x)  # −0 + 0 is 0
    return np.array([hash_of(row.tobytes()) for row in rows], np.uint64)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Every change returns a new one.

    Attributes:
        photos: The class of each image file, which is learned at most once.
        rows: The other examples of an exact head. Equal ones may repeat.
        tables: For the hash of each CSV file's training rows, their number.
    """

    photos: dict[int, int] = dataclasses.field(default_factory=dict)
    rows: Array = dataclasses.field(default_factory=lambda: np.empty(0, _ROW))
    tables: dict[int, int] = dataclasses.field(default_factory=dict)

    def added(self, hashes: Array, classes: Array, weights: Array, *, photos: bool) -> Self:
        if photos:
            new = dict(zip(hashes.tolist(), classes.tolist(), strict=True))
            return dataclasses.replace(self, photos=self.photos | new)
        rows = np.rec.fromarrays([hashes, classes, weights], dtype=_ROW)
        return dataclasses.replace(self, rows=np.concatenate([self.rows, rows]))

    def taken(
        self, hashes: Array, classes: Array | None, *, photos: bool, sure: bool = False
    ) -> tuple[Self, Array, Array]:
        """(the ledger without them, the class of each or −1 if it is not here, their weights).

        With `classes`, a row must have its class too. If it must be `sure`, equal rows that differ
        in class or weight, and cannot be told apart, raise an error.
        """
        weights = np.ones(len(hashes), np.float32)
        if photos:
            rest = dict(self.photos)
            found = np.array([rest.pop(digest, -1) for digest in hashes.tolist()])
            return dataclasses.replace(self, photos=rest), found, weights
        at = self._as_a_batch(hashes, classes)
        at = self._one_by_one(hashes, classes, sure) if at is None else at
        found, rows = np.full(len(at), -1), self.rows[at[at >= 0]]
        found[at >= 0], weights[at >= 0] = rows["class"], rows["weight"]
        return dataclasses.replace(self, rows=np.delete(self.rows, at[at >= 0])), found, weights

    def _as_a_batch(self, hashes: Array, classes: Array | None) -> Array | None:
        """Where they lie one after another, if that tells which are meant."""
        starts = np.arange(len(self.rows) - len(hashes) + 1)
        for offset in range(min(len(hashes), 64)):
            starts = starts[self.rows["hash"][starts + offset] == hashes[offset]]
        runs = {}
        for start in starts.tolist():
            run = self.rows[start : start + len(hashes)]
            if (run["hash"] == hashes).all() and (
                classes is None or (run["class"] == classes).all()
            ):
                runs[run.tobytes()] = start + np.arange(len(hashes))
        return runs.popitem()[1] if len(runs) == 1 and len(hashes) >= _SHORTEST_BATCH else None

    def _one_by_one(self, hashes: Array, classes: Array | None, sure: bool) -> Array:
        places = collections.defaultdict(list)
        for place in np.flatnonzero(np.isin(self.rows["hash"], hashes)).tolist():
            digest, own, _ = self.rows[place].tolist()
            places[digest, None if classes is None else own].append(place)
        wanted = [None] * len(hashes) if classes is None else classes.tolist()
        keys = list(zip(hashes.tolist(), wanted, strict=True))
        for key, count in collections.Counter(keys).items() if sure else ():
            kinds = {self.rows[place].tolist()[1:] for place in places[key]}
            if len({weight for _, weight in kinds}) > 1 or (
                len(kinds) > 1 and count < len(places[key])
            ):
                raise AmbiguousError(keys.index(key))
        return np.array([(places[key] or [-1]).pop() for key in keys])

    def shares_a_run(self, other: "Ledger") -> bool:
        """Whether both have many varied rows in the same order, which is no chance."""

        def runs(hashes: Array) -> Array:
            if len(hashes) < _RUN:
                return hashes[:0]
            windows = np.lib.stride_tricks.sliding_window_view(hashes, _RUN)
            changes = np.convolve(hashes[1:] != hashes[:-1], np.ones(_RUN - 1), "valid")
            digests: Array = windows @ np.arange(1, 2 * _RUN, 2, dtype=np.uint64) ** 7
            return digests[changes > _RUN / 2]

        return bool(np.isin(runs(self.rows["hash"]), runs(other.rows["hash"])).any())

    def holds(self, hashes: Array, *, photos: bool) -> Array:
        return np.isin(hashes, np.array([*self.photos], np.uint64) if photos else self.rows["hash"])

    def counts(self, num_classes: int) -> Array:
        classes = np.concatenate([self.rows["class"], np.array([*self.photos.values()], int)])
        return np.bincount(classes, minlength=num_classes)

    def regrouped(self, places: Array) -> Self:
        """Class i becomes `places[i]`, or for −1 goes."""
        photos = {digest: int(places[i]) for digest, i in self.photos.items() if places[i] >= 0}
        rows = self.rows[places[self.rows["class"]] >= 0]
        rows["class"] = places[rows["class"]]
        return dataclasses.replace(self, photos=photos, rows=rows)

    def __add__(self, other: "Ledger") -> "Ledger":
        rows = np.concatenate([self.rows, other.rows])
        return Ledger(self.photos | other.photos, rows, self.tables | other.tables)

    def arrays(self) -> dict[str, Array]:
        photos, tables = (sorted(own.items()) for own in (self.photos, self.tables))
        hashes = {"photos": np.array(photos, _PHOTO), "tables": np.array(tables, _TABLE)}
        return hashes | {"rows": self.rows}

    @classmethod
    def restored(cls, arrays: dict[str, Any]) -> Self:
        return cls(dict(arrays["photos"].tolist()), arrays["rows"], dict(arrays["tables"].tolist()))
