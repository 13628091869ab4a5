"""Which examples a classifier has learned, as hashes, so that corrections can be checked."""

import collections
import dataclasses
import hashlib
from typing import Any, Self

import numpy as np

from keras_plastic._base._examples import scaled
from keras_plastic._base._types import Array

_PHOTO = np.dtype([("hash", "<u8"), ("class", "<u4")])
_ROW = np.dtype([("hash", "<u8"), ("class", "<u4"), ("weight", "<f4")])
_TABLE = np.dtype([("hash", "<u8"), ("rows", "<u8")])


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
        self, hashes: Array, classes: Array | None, *, photos: bool
    ) -> tuple[Self, Array, Array]:
        """(the ledger without them, the class of each or −1 if it is not here, their weights).

        With `classes`, a row must have its class too.
        """
        weights = np.ones(len(hashes), np.float32)
        if photos:
            rest = dict(self.photos)
            found = np.array([rest.pop(digest, -1) for digest in hashes.tolist()])
            return dataclasses.replace(self, photos=rest), found, weights
        places = collections.defaultdict(list)
        for place in np.flatnonzero(np.isin(self.rows["hash"], hashes)).tolist():
            digest, own, _ = self.rows[place].tolist()
            places[digest, None if classes is None else own].append(place)
        wanted = [None] * len(hashes) if classes is None else classes.tolist()
        keys = zip(hashes.tolist(), wanted, strict=True)
        at = np.array([(places[key] or [-1]).pop() for key in keys])
        found, rows = np.full(len(at), -1), self.rows[at[at >= 0]]
        found[at >= 0], weights[at >= 0] = rows["class"], rows["weight"]
        return dataclasses.replace(self, rows=np.delete(self.rows, at[at >= 0])), found, weights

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
        """Version 1 has only the photos."""
        tables = dict(arrays.get("tables", np.empty(0)).tolist())
        return cls(dict(arrays["photos"].tolist()), arrays.get("rows", np.empty(0, _ROW)), tables)
