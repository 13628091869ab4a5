"""Which examples a classifier has learned, as hashes, so that corrections can be checked."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._entries import Entries, Store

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
    """The ledger without some examples.

    Attributes:
        classes, weights: Of each example. The class is −1 if it is absent.
        entries: Of those that are not.
    """

    ledger: "Ledger"
    classes: Array
    weights: Array
    entries: Entries


@dataclasses.dataclass(frozen=True, eq=False)
class Ledger:
    """The hashes of what has been learned. Every change returns a new ledger.

    Attributes:
        photos: Image files, each of which is learned at most once.
        rows: The other examples of an exact head, by ID or by value. Equal ones may repeat.
        copies: For each class, how many of its rows equal an earlier one. It may be too short.
        lightest: No row has ever had less weight.
        in_order: For the hash of each table file's training rows in their order, their number.
        in_any_order: For each such file, the hash of its sorted rows, and that of its name.
    """

    photos: Store = dataclasses.field(default_factory=Store)
    rows: Store = dataclasses.field(default_factory=Store)
    copies: Array = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    lightest: float = 1
    in_order: dict[int, int] = dataclasses.field(default_factory=dict)
    in_any_order: frozenset[tuple[int, int]] = frozenset()

    def __len__(self) -> int:
        return len(self.photos) + len(self.rows)

    @property
    def keeps_features(self) -> bool:
        return any(run.features is not None for run in self.rows.runs)

    def added(self, entries: Entries, *, photos: bool) -> Self:
        if photos:
            return dataclasses.replace(self, photos=self.photos.plus(entries))
        equal = self.rows.matching(entries.hashes)
        return dataclasses.replace(
            self,
            rows=self.rows.plus(entries),
            copies=self._copies_with(entries, equal, 1),
            lightest=float(entries.weights.min(initial=self.lightest)),
        )

    def _copies_with(self, entries: Entries, others: Entries, sign: int) -> Array:
        """Returns `copies` with or without these entries. `others` are all that may equal them."""
        if len(entries) + len(others) < 2:
            return self.copies
        size = max(len(self.copies), int(entries.classes.max(initial=0)) + 1)
        copies: Array = sign * _copies(entries, size, others)
        copies[: len(self.copies)] += self.copies
        return copies

    def taken(
        self, hashes: Array, classes: Array | None, *, photos: bool, sure: bool = False
    ) -> Taken:
        """Takes examples out.

        With `classes`, a row must have its class too. If it must be `sure`, equal rows that differ
        in class or weight, and cannot be told apart, raise an `AmbiguousError`.
        """
        store = self.photos if photos else self.rows
        equal = store.matching(hashes).in_order()
        classes = None if photos else classes
        places = _places_as_a_batch(equal, hashes, classes)
        if places is None:
            places = _places_one_by_one(equal, hashes, classes, sure)
        is_here = places >= 0
        entries = equal[places[is_here]]
        found, weights = np.full(len(places), -1), np.ones(len(places), np.float32)
        found[is_here], weights[is_here] = entries.classes, entries.weights
        store = store.minus(entries.order)
        if photos:
            return Taken(dataclasses.replace(self, photos=store), found, weights, entries)
        rest = equal[np.delete(np.arange(len(equal)), places[is_here])]
        ledger = dataclasses.replace(self, rows=store, copies=self._copies_with(entries, rest, -1))
        return Taken(ledger, found, weights, entries)

    def without_contents_of_files(self) -> Self:
        """Returns it without the hashes of whole tables, which would confirm a forgotten row.

        The files' names stay, so that one which is given again is still noticed.
        """
        names = frozenset((0, name) for _, name in self.in_any_order if len(self.rows))
        return dataclasses.replace(self, in_order={}, in_any_order=names)

    def shares_a_run(self, other: "Ledger") -> bool:
        """Whether both have many varied rows in the same order, which is no chance."""
        ours, theirs = (_runs(ledger.rows.all().in_order().hashes) for ledger in (self, other))
        return bool(np.isin(ours, theirs).any())

    def holds(self, hashes: Array, *, photos: bool) -> Array:
        return np.isin(hashes, (self.photos if photos else self.rows).matching(hashes).hashes)

    def counts(self, num_classes: int) -> Array:
        classes = np.concatenate([self.rows.all().classes, self.photos.all().classes])
        return np.bincount(classes, minlength=num_classes)

    def regrouped(self, places: Array) -> Self:
        """Returns the ledger in which class i is `places[i]`, or for −1 is gone."""
        if (places == np.arange(len(places))).all():
            return self

        def regroup(run: Entries) -> Entries:
            run = run[np.flatnonzero(places[run.classes] >= 0)]
            return dataclasses.replace(run, classes=places[run.classes].astype(np.uint32))

        rows = self.rows.changed(regroup)
        copies = _copies(rows.all(), int(places.max()) + 1)
        return dataclasses.replace(
            self, photos=self.photos.changed(regroup), rows=rows, copies=copies
        )

    def with_features(self, places: Array) -> Self:
        """As `Sums.with_features`."""
        if not self.keeps_features:
            return self
        rows = self.rows.changed(lambda run: run.with_features(places))
        return dataclasses.replace(self, rows=rows)

    def __add__(self, other: "Ledger") -> "Ledger":
        ledger = self.added(other.photos.all(), photos=True)
        return dataclasses.replace(
            ledger.added(other.rows.all().in_order(), photos=False),
            in_order=self.in_order | other.in_order,
            in_any_order=self.in_any_order | other.in_any_order,
        )

    def arrays(self) -> dict[str, Array]:
        photos, rows = self.photos.all(), self.rows.all().in_order()
        arrays = {
            "photos": np.sort(np.rec.fromarrays([photos.hashes, photos.classes], dtype=_PHOTO)),
            "rows": np.rec.fromarrays([rows.hashes, rows.classes, rows.weights], dtype=_ROW),
            "tables": np.array(sorted(self.in_order.items()), _TABLE),
            "sheets": np.array(sorted(self.in_any_order), _SHEET),
        }
        if (rows.precise != rows.hashes).any():
            arrays["precise"] = rows.precise
        if rows.features is not None:
            kept = rows.features.sorted_indices()
            arrays |= {f"kept.{name}": getattr(kept, name) for name in _PARTS_OF_CSR}
        return arrays

    @classmethod
    def restored(cls, arrays: dict[str, Any], features: int) -> Self:
        photos, rows = arrays["photos"], arrays["rows"]
        kept = None
        if "kept.data" in arrays:
            import scipy.sparse

            parts = tuple(arrays[f"kept.{name}"] for name in _PARTS_OF_CSR)
            kept = scipy.sparse.csr_array(parts, shape=(len(rows), features))
        ledger = cls(
            in_order=dict(arrays["tables"].tolist()),
            in_any_order=frozenset(arrays["sheets"].tolist()),
        )
        ledger = ledger.added(Entries.of(photos["hash"], photos["class"]), photos=True)
        return ledger.added(
            Entries.of(rows["hash"], rows["class"], rows["weight"], arrays.get("precise"), kept),
            photos=False,
        )


_PARTS_OF_CSR = "data", "indices", "indptr"


def labelled(hashes: Array, classes: Array | None) -> Array:
    """Returns a hash of both."""
    return hashes if classes is None else hashes + classes.astype(np.uint64)


def partners(keys: Array, others: Array) -> Array:
    """Returns for the n-th key of each value the place of the n-th of `others` with it, or −1."""
    order, other_order = np.argsort(keys, kind="stable"), np.argsort(others, kind="stable")
    keys, others = keys[order], others[other_order]
    places = np.searchsorted(others, keys) + np.arange(len(keys)) - np.searchsorted(keys, keys)
    has_partner = places < np.searchsorted(others, keys, "right")
    found = np.full(len(keys), -1)
    found[order[has_partner]] = other_order[places[has_partner]]
    return found


def _copies(entries: Entries, num_classes: int, others: Entries | None = None) -> Array:
    """Counts for each class the entries that equal an earlier one, or one of the `others`."""

    def keys_of(some: Entries) -> Array:
        return labelled(some.hashes + 2 * some.precise, some.classes)

    keys = keys_of(entries)
    order = np.argsort(keys)
    keys, is_copy = keys[order], np.zeros(len(keys), bool)
    is_copy[1:] = np.diff(keys) == 0
    if others and len(keys):
        theirs = keys_of(others)
        places = np.minimum(np.searchsorted(keys, theirs), len(keys) - 1)
        is_copy[places[keys[places] == theirs]] = True
    return np.bincount(entries.classes[order[is_copy]], minlength=num_classes)


def _places_as_a_batch(equal: Entries, hashes: Array, classes: Array | None) -> Array | None:
    """Returns where they lie one after another, if that tells which of equal rows are meant."""
    if len(hashes) < _SHORTEST_BATCH:
        return None
    starts = np.arange(len(equal) - len(hashes) + 1)
    for offset in range(min(len(hashes), _ROWS_TO_COMPARE_FIRST)):
        starts = starts[equal.hashes[starts + offset] == hashes[offset]]
    runs, weights = {}, equal.weights
    for start in starts.tolist():
        run = slice(start, start + len(hashes))
        has_the_classes = classes is None or (equal.classes[run] == classes).all()
        if has_the_classes and (equal.hashes[run] == hashes).all():
            runs[equal.classes[run].tobytes(), weights[run].tobytes()] = start
    return runs.popitem()[1] + np.arange(len(hashes)) if len(runs) == 1 else None


def _places_one_by_one(equal: Entries, hashes: Array, classes: Array | None, sure: bool) -> Array:
    """Of equal rows, the latest are taken."""
    keys = labelled(hashes, classes)
    learned = labelled(equal.hashes, None if classes is None else equal.classes)
    places = partners(keys, learned[::-1])
    places = np.where(places < 0, -1, len(learned) - 1 - places)
    if sure and len(equal) > 1:
        order = np.argsort(learned, kind="stable")
        has_successor = np.diff(learned[order]) == 0

        def differ_in(column: Array) -> Array:
            """Returns the keys whose rows do."""
            found: Array = learned[order[1:][has_successor & (np.diff(column[order]) != 0)]]
            return found

        is_partly_taken = np.isin(keys, np.delete(learned, places[places >= 0]))
        is_ambiguous = np.isin(keys, differ_in(equal.weights))
        is_ambiguous |= is_partly_taken & np.isin(keys, differ_in(equal.classes))
        if is_ambiguous.any():
            raise AmbiguousError(int(is_ambiguous.argmax()))
    return places


def _runs(hashes: Array) -> Array:
    """Returns a number for each window of rows, most of which differ from their neighbours."""
    if len(hashes) < _RUN:
        return hashes[:0]
    windows = np.lib.stride_tricks.sliding_window_view(hashes, _RUN)
    changes = np.convolve(hashes[1:] != hashes[:-1], np.ones(_RUN - 1), "valid")
    odd_factors = np.arange(1, 2 * _RUN, 2, dtype=np.uint64) ** 7  # so that the order counts
    digests: Array = windows @ odd_factors
    return digests[changes > _RUN / 2]
