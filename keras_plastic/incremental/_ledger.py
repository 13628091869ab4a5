"""Which examples a classifier has learned, as hashes, so that corrections can be checked."""

import collections
import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from keras_plastic._base.types import Array

_PHOTO = np.dtype([("hash", "<u8"), ("class", "<u4")])
_ROW = np.dtype([("hash", "<u8"), ("class", "<u4"), ("weight", "<f4")])
_TABLE = np.dtype([("hash", "<u8"), ("rows", "<u8")])
_SHEET = np.dtype([("hash", "<u8"), ("name", "<u8")])
_SHORTEST_BATCH = 8
"""Fewer equal rows may lie in a given order by chance."""
_ROWS_TO_COMPARE_FIRST = 64
_RUN = 32


class AmbiguousError(Exception):
    """An example equals several learned ones, which differ in class or weight."""

    def __init__(self, example: int) -> None:
        self.example = example


class Taken(NamedTuple):
    """The ledger without some examples, and each one's class (−1 if absent) and weight."""

    ledger: "Ledger"
    classes: Array
    weights: Array


@dataclasses.dataclass(frozen=True)
class Ledger:
    """The hashes of what has been learned. Every change returns a new ledger.

    Attributes:
        photos: The class of each image file, which is learned at most once.
        rows: The other examples of an exact head, by ID or by value. Equal ones may repeat.
        in_order: For the hash of each table file's training rows in their order, their number.
        in_any_order: For each such file, the hash of its sorted rows, and that of its name.
        finer_hashes: What `precise` returns. It takes no room until a file's row is learned.
    """

    photos: dict[int, int] = dataclasses.field(default_factory=dict)
    rows: Array = dataclasses.field(default_factory=lambda: np.empty(0, _ROW))
    in_order: dict[int, int] = dataclasses.field(default_factory=dict)
    in_any_order: frozenset[tuple[int, int]] = frozenset()
    finer_hashes: Array | None = None

    @property
    def precise(self) -> Array:
        """For each of `rows`, its precise hash if it came from a file, and otherwise its hash."""
        return self.rows["hash"] if self.finer_hashes is None else self.finer_hashes

    def _with_rows(self, rows: Array, stays: Array) -> Self:
        """Returns the ledger with `rows`, which are those of its own that a mask lets stay."""
        finer = None if self.finer_hashes is None else self.finer_hashes[stays]
        return dataclasses.replace(self, rows=rows, finer_hashes=finer)

    def added(
        self,
        hashes: Array,
        classes: Array,
        weights: Array,
        *,
        photos: bool,
        precise: Array | None = None,
    ) -> Self:
        if photos:
            new = dict(zip(hashes.tolist(), classes.tolist(), strict=True))
            return dataclasses.replace(self, photos=self.photos | new)
        rows = np.rec.fromarrays([hashes, classes, weights], dtype=_ROW)
        return self._extended(rows, precise)

    def _extended(self, rows: Array, precise: Array | None) -> Self:
        finer = None
        if precise is not None or self.finer_hashes is not None:
            finer = np.concatenate([self.precise, rows["hash"] if precise is None else precise])
        return dataclasses.replace(self, rows=np.concatenate([self.rows, rows]), finer_hashes=finer)

    def taken(
        self, hashes: Array, classes: Array | None, *, photos: bool, sure: bool = False
    ) -> Taken:
        """Takes examples out.

        With `classes`, a row must have its class too. If it must be `sure`, equal rows that differ
        in class or weight, and cannot be told apart, raise an `AmbiguousError`.
        """
        weights = np.ones(len(hashes), np.float32)
        if photos:
            rest = dict(self.photos)
            found = np.array([rest.pop(digest, -1) for digest in hashes.tolist()])
            return Taken(dataclasses.replace(self, photos=rest), found, weights)
        places = self._places_as_a_batch(hashes, classes)
        if places is None:
            places = self._places_one_by_one(hashes, classes, sure)
        is_here = places >= 0
        found = np.full(len(places), -1)
        found[is_here] = self.rows["class"][places[is_here]]
        weights[is_here] = self.rows["weight"][places[is_here]]
        stays = np.ones(len(self.rows), bool)
        stays[places[is_here]] = False
        return Taken(self._with_rows(self.rows[stays], stays), found, weights)

    def _places_as_a_batch(self, hashes: Array, classes: Array | None) -> Array | None:
        """Returns where they lie one after another, if that tells which of equal rows are meant."""
        if len(hashes) < _SHORTEST_BATCH:
            return None
        starts = np.arange(len(self.rows) - len(hashes) + 1)
        for offset in range(min(len(hashes), _ROWS_TO_COMPARE_FIRST)):
            starts = starts[self.rows["hash"][starts + offset] == hashes[offset]]
        runs = {}
        for start in starts.tolist():
            run = self.rows[start : start + len(hashes)]
            has_the_classes = classes is None or (run["class"] == classes).all()
            if has_the_classes and (run["hash"] == hashes).all():
                runs[run.tobytes()] = start + np.arange(len(hashes))
        return runs.popitem()[1] if len(runs) == 1 else None

    def _places_one_by_one(self, hashes: Array, classes: Array | None, sure: bool) -> Array:
        places = collections.defaultdict(list)
        for place in np.flatnonzero(np.isin(self.rows["hash"], hashes)).tolist():
            digest, index, _ = self.rows[place].tolist()
            places[digest, None if classes is None else index].append(place)
        wanted = [None] * len(hashes) if classes is None else classes.tolist()
        keys = list(zip(hashes.tolist(), wanted, strict=True))
        if sure:
            for key, count in collections.Counter(keys).items():
                if len(places[key]) > 1 and self._are_ambiguous(places[key], count):
                    raise AmbiguousError(keys.index(key))
        return np.array([places[key].pop() if places[key] else -1 for key in keys], int)

    def _are_ambiguous(self, places: list[int], count: int) -> bool:
        """Whether it matters which `count` of these equal rows are taken."""
        rows = self.rows[places]
        differ_in_class = len(set(rows["class"].tolist())) > 1
        return len(set(rows["weight"].tolist())) > 1 or (differ_in_class and count < len(rows))

    def shares_a_run(self, other: "Ledger") -> bool:
        """Whether both have many varied rows in the same order, which is no chance."""
        return bool(np.isin(_runs(self.rows["hash"]), _runs(other.rows["hash"])).any())

    def holds(self, hashes: Array, *, photos: bool) -> Array:
        learned = np.array(list(self.photos), np.uint64) if photos else self.rows["hash"]
        return np.isin(hashes, learned)

    def counts(self, num_classes: int) -> Array:
        classes = np.concatenate([self.rows["class"], np.array(list(self.photos.values()), int)])
        return np.bincount(classes, minlength=num_classes)

    def regrouped(self, places: Array) -> Self:
        """Returns the ledger in which class i is `places[i]`, or for −1 is gone."""
        photos = {digest: int(places[i]) for digest, i in self.photos.items() if places[i] >= 0}
        stays = places[self.rows["class"]] >= 0
        rows = self.rows[stays]
        rows["class"] = places[rows["class"]]
        return dataclasses.replace(self._with_rows(rows, stays), photos=photos)

    def __add__(self, other: "Ledger") -> "Ledger":
        return dataclasses.replace(
            self._extended(other.rows, other.finer_hashes),
            photos=self.photos | other.photos,
            in_order=self.in_order | other.in_order,
            in_any_order=self.in_any_order | other.in_any_order,
        )

    def arrays(self) -> dict[str, Array]:
        arrays = {
            "photos": np.array(sorted(self.photos.items()), _PHOTO),
            "rows": self.rows,
            "tables": np.array(sorted(self.in_order.items()), _TABLE),
            "sheets": np.array(sorted(self.in_any_order), _SHEET),
        }
        if self.finer_hashes is not None:
            arrays["precise"] = self.finer_hashes
        return arrays

    @classmethod
    def restored(cls, arrays: dict[str, Any]) -> Self:
        return cls(
            photos=dict(arrays["photos"].tolist()),
            rows=arrays["rows"],
            in_order=dict(arrays["tables"].tolist()),
            in_any_order=frozenset(arrays["sheets"].tolist()),
            finer_hashes=arrays.get("precise"),
        )


def _runs(hashes: Array) -> Array:
    """Returns a number for each window of rows, most of which differ from their neighbours."""
    if len(hashes) < _RUN:
        return hashes[:0]
    windows = np.lib.stride_tricks.sliding_window_view(hashes, _RUN)
    changes = np.convolve(hashes[1:] != hashes[:-1], np.ones(_RUN - 1), "valid")
    odd_factors = np.arange(1, 2 * _RUN, 2, dtype=np.uint64) ** 7  # so that the order counts
    digests: Array = windows @ odd_factors
    return digests[changes > _RUN / 2]
