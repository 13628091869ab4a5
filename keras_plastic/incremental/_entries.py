"""Examples by their hashes, in a store whose changes take no longer as it grows."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import slices

_ROWS_AT_ONCE = 1024
_MOST_STRUCK_OUT = 2048


def sparse(batches: Iterable[Any]) -> Any:
    """Returns the batches as one matrix. It is sparse, since most flags of categories are 0."""
    import scipy.sparse

    return scipy.sparse.vstack([scipy.sparse.csr_array(z) for z in batches], format="csr")


@dataclasses.dataclass(frozen=True, eq=False)
class Entries:
    """Some examples. What would say nothing is None, and takes no room.

    Attributes:
        classes: Indices of the classifier's `kinds`.
        order: Numbers that grow as examples are learned.
        own_weights: None if all are 1.
        finer_hashes: None if there is none finer than `hashes`.
        features: Only of rows with IDs. Sums can lose an example only if they are given its
            features, so to take a changed row as a correction one must keep what it was.
    """

    hashes: Array
    classes: Array
    order: Array
    own_weights: Array | None = None
    finer_hashes: Array | None = None
    features: Any = None

    @classmethod
    def of(
        cls,
        hashes: Array,
        classes: Array,
        weights: Array | None = None,
        precise: Array | None = None,
        features: Any = None,
    ) -> Self:
        has_weights = weights is not None and (weights != 1).any()
        return cls(
            hashes=np.array(hashes, np.uint64),
            classes=np.array(classes, np.uint32),
            order=np.arange(len(hashes), dtype=np.uint32),
            own_weights=np.array(weights, np.float32) if has_weights else None,
            finer_hashes=precise,
            features=features,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls.of(np.zeros(0), np.zeros(0))
        joined = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("hashes", "classes", "order")
        }
        if any(part.own_weights is not None for part in parts):
            joined["own_weights"] = np.concatenate([part.weights for part in parts])
        if any(part.finer_hashes is not None for part in parts):
            joined["finer_hashes"] = np.concatenate([part.precise for part in parts])
        if parts[0].features is not None:
            joined["features"] = sparse(part.features for part in parts)
        return cls(**joined)

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, places: Array) -> Self:
        columns: dict[str, Any] = {
            name: None if column is None else column[places] for name, column in vars(self).items()
        }
        return type(self)(**columns)

    @property
    def weights(self) -> Array:
        return np.ones(len(self), np.float32) if self.own_weights is None else self.own_weights

    @property
    def precise(self) -> Array:
        """For a row of a file or with an ID, the precise hash of its values; else its hash."""
        return self.hashes if self.finer_hashes is None else self.finer_hashes

    def in_order(self) -> Self:
        return self[np.argsort(self.order, kind="stable")]

    def dense_batches(self) -> Iterator[Array]:
        """Yields the `features`."""
        for part in slices(len(self), _ROWS_AT_ONCE):
            yield self.features[part].toarray()

    def with_features(self, places: Array) -> Self:
        """As `Sums.with_features`."""
        if self.features is None:
            return self
        import scipy.sparse

        new = np.flatnonzero(places >= 0)
        shape = (self.features.shape[1], len(places))
        moves = scipy.sparse.csr_array((np.ones(len(new)), (places[new], new)), shape=shape)
        return dataclasses.replace(self, features=self.features @ moves)


@dataclasses.dataclass(frozen=True, eq=False)
class Store:
    """Entries that are found by their hashes. A change returns a new store, and shares the rest.

    Attributes:
        runs: Each is sorted by hash, and at least twice as long as the next. So there are few,
            and a long one is seldom rewritten.
        struck_out: The `order` of entries that are gone, and not yet removed from their runs.
        added: How many entries it has ever had.
    """

    runs: tuple[Entries, ...] = ()
    struck_out: Array = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint32))
    added: int = 0

    def __len__(self) -> int:
        return sum(map(len, self.runs)) - len(self.struck_out)

    def all(self) -> Entries:
        """Returns all entries, in no order."""
        return self._alive(Entries.joined(self.runs))

    def matching(self, hashes: Array) -> Entries:
        """Returns the entries that have one of these hashes, in no order."""
        hashes = np.unique(hashes) if len(hashes) > 1 and self.runs else hashes
        parts = []
        for run in self.runs:
            starts = run.hashes.searchsorted(hashes)
            lengths = run.hashes.searchsorted(hashes, "right") - starts
            if lengths.any():
                offsets = np.repeat(starts + lengths - np.cumsum(lengths), lengths)
                parts.append(run[offsets + np.arange(len(offsets))])
        return self._alive(Entries.joined(parts))

    def _alive(self, entries: Entries) -> Entries:
        if not len(self.struck_out) or not len(entries):
            return entries
        return entries[np.flatnonzero(~np.isin(entries.order, self.struck_out))]

    def plus(self, entries: Entries) -> Self:
        """Returns the store with these entries too, which are in the order of their learning."""
        if not len(entries):
            return self
        added = self.added + len(entries)
        order = np.arange(self.added, added, dtype=np.uint32 if added < 2**32 else np.uint64)
        runs, newest = list(self.runs), [dataclasses.replace(entries, order=order)]
        while runs and len(runs[-1]) < 2 * sum(map(len, newest)):
            newest.insert(0, runs.pop())
        run = Entries.joined(newest)
        runs.append(run[np.argsort(run.hashes)])
        return type(self)(tuple(runs), self.struck_out, added)

    def minus(self, order: Array) -> Self:
        """Returns the store without the entries that have these numbers."""
        store = dataclasses.replace(self, struck_out=np.concatenate([self.struck_out, order]))
        is_due = len(store.struck_out) > min(_MOST_STRUCK_OUT, len(store))
        return store.changed(lambda run: run) if is_due else store

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must not hold what is struck out."""
        return vars(self.changed(lambda run: run))

    def changed(self, change: Callable[[Entries], Entries]) -> Self:
        """Returns the store with `change` made to each run. It may leave entries out."""
        runs = (change(self._alive(run)) for run in self.runs)
        return type(self)(tuple(run for run in runs if len(run)), added=self.added)
