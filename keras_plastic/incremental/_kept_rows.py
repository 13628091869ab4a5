"""The features of examples that have IDs.

Sums can only lose an example if they are given its features. So to take a changed row as a
correction, a classifier must keep what the row was.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from keras_plastic._base.types import Array

_ROWS_AT_ONCE = 1024


def sparse(batches: Iterable[Array]) -> Any:
    """Returns the batches as one matrix. It is sparse, since most flags of categories are 0."""
    import scipy.sparse

    return scipy.sparse.vstack([scipy.sparse.csr_array(z) for z in batches], format="csr")


def dense_batches(features: Any) -> Iterator[Array]:
    for start in range(0, features.shape[0], _ROWS_AT_ONCE):
        yield features[start : start + _ROWS_AT_ONCE].toarray()


@dataclasses.dataclass(frozen=True, eq=False)
class KeptRows:
    """For each ID's hash, the hash of its inputs and its features.

    Every change returns a new one.
    """

    ids: Array
    digests: Array
    features: Any

    def places(self, ids: Array) -> Array:
        """Returns where these IDs are. All of them must be here."""
        order = np.argsort(self.ids)
        places: Array = order[np.searchsorted(self.ids, ids, sorter=order)]
        return places

    def only(self, ids: Array) -> Self | None:
        """Returns those with one of these IDs, or None if there is none."""
        stays = np.flatnonzero(np.isin(self.ids, ids))
        if not len(stays):
            return None
        return type(self)(self.ids[stays], self.digests[stays], self.features[stays])

    def with_features(self, places: Array) -> Self:
        """As `Sums.with_features`."""
        import scipy.sparse

        new = np.flatnonzero(places >= 0)
        shape = (self.features.shape[1], len(places))
        moves = scipy.sparse.csr_array((np.ones(len(new)), (places[new], new)), shape=shape)
        return dataclasses.replace(self, features=self.features @ moves)

    def __add__(self, other: "KeptRows") -> "KeptRows":
        ids = np.concatenate([self.ids, other.ids])
        digests = np.concatenate([self.digests, other.digests])
        return KeptRows(ids, digests, sparse([self.features, other.features]))

    def arrays(self) -> dict[str, Array]:
        return {
            "kept.ids": self.ids,
            "kept.digests": self.digests,
            "kept.data": self.features.data,
            "kept.indices": self.features.indices,
            "kept.indptr": self.features.indptr,
        }

    @classmethod
    def restored(cls, arrays: dict[str, Array], width: int) -> Self | None:
        if "kept.ids" not in arrays:
            return None
        import scipy.sparse

        parts = (arrays["kept.data"], arrays["kept.indices"], arrays["kept.indptr"])
        features = scipy.sparse.csr_array(parts, shape=(len(arrays["kept.ids"]), width))
        return cls(arrays["kept.ids"], arrays["kept.digests"], features)
