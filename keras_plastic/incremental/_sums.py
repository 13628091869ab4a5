"""All that ridge regression needs to know of its examples."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from keras_plastic._base._types import Array
from keras_plastic.incremental._linear_algebra import accelerated, add_products

MOST_FEATURES = 32768
_MOST_IN_FLOAT64 = 4096
_ROWS_AT_ONCE = 1024


def precision(size: int) -> type[np.floating]:
    """Of a Gram matrix with that many rows. A large one costs half the time and space."""
    return np.float64 if size <= _MOST_IN_FLOAT64 else np.float32


@dataclasses.dataclass(eq=False)
class Sums:
    """Centred sums, which lose far less to rounding than raw ones.

    Attributes:
        counts: Examples of each class.
        totals: The sum of each class's embeddings, one class per row.
        scatter: The lower triangle of Σ (z − mean)(z − mean)ᵀ, in Fortran order.
    """

    counts: Array
    totals: Array
    scatter: Array

    @classmethod
    def of(cls, batches: Iterable[Array], labels: Array, num_classes: int) -> Self:
        sums, done = None, 0
        for z in _regrouped(batches):
            sums = sums or cls.empty(z.shape[1], num_classes)
            sums._add(z.astype(np.float64), labels[done : (done := done + len(z))])
        assert sums
        return sums

    @classmethod
    def empty(cls, features: int, num_classes: int) -> Self:
        if features > MOST_FEATURES:
            raise ValueError(
                f"The exact head keeps a number for each pair of features, so it takes at most "
                f"{MOST_FEATURES:,}. The encoder puts out {features:,}: pool them."
            )
        scatter = np.zeros((features, features), precision(features), order="F")
        return cls(np.zeros(num_classes, np.int64), np.zeros((num_classes, features)), scatter)

    @property
    def count(self) -> int:
        return round(float(self.counts.sum()))

    @property
    def mean(self) -> Array:
        mean: Array = self.totals.sum(axis=0) / max(1, self.count)
        return mean

    def _add(self, z: Array, labels: Array) -> None:
        mean = z.mean(axis=0)
        self._add_products(np.vstack([z - mean, self._shift(mean, len(z))]))
        self.totals += (np.arange(len(self.counts))[:, None] == labels) @ z
        self.counts += np.bincount(labels, minlength=len(self.counts))

    def include(self, earlier: "Sums") -> None:
        """Add the sums of other examples, which may have fewer classes."""
        self._add_products(self._shift(earlier.mean, earlier.count)[None])
        self.scatter += earlier.scatter
        self.totals[: len(earlier.counts)] += earlier.totals
        self.counts[: len(earlier.counts)] += earlier.counts

    def _shift(self, mean: Array, count: int) -> Array:
        """Its outer product is the scatter between our mean and that of `count` other examples."""
        shift: Array = (mean - self.mean) * np.sqrt(count * self.count / (count + self.count))
        return shift

    def balanced(self) -> "Sums":
        """The sums of equally large classes with the same means, and the same spread about them."""
        means = self.totals / self.counts[:, None]
        counts = np.full(len(means), self.count / len(means))
        even = Sums(counts, means * counts[:, None], self.scatter.copy("F"))
        for sign, sums in ((-1, self), (1, even)):
            even._add_products(np.sqrt(sums.counts)[:, None] * (means - sums.mean), sign)
        return even

    def _add_products(self, rows: Array, sign: float = 1) -> None:
        self.scatter = add_products(self.scatter, rows, sign)

    def arrays(self) -> dict[str, Array]:
        columns = [self.scatter[i:, i] for i in range(len(self.scatter))]
        return {"counts": self.counts, "totals": self.totals, "scatter": np.concatenate(columns)}

    @classmethod
    def restored(cls, arrays: dict[str, Array]) -> Self:
        features, packed = arrays["totals"].shape[1], arrays["scatter"]
        scatter = np.zeros((features, features), packed.dtype, order="F")
        for i, column in enumerate(np.split(packed, np.cumsum(np.arange(features, 1, -1)))):
            scatter[i:, i] = column
        return cls(arrays["counts"], arrays["totals"], scatter)


def _regrouped(batches: Iterable[Array]) -> Iterator[Array]:
    """Each update passes over the whole matrix, so it pays to make few."""
    held: list[Array] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _ROWS_AT_ONCE * (8 if accelerated(batch.shape[1]) else 1):
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)
