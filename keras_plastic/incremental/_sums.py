"""All that ridge regression needs to know of its examples."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import accelerated, add_products

MOST_FEATURES = 32768
_MOST_IN_FLOAT64 = 4096
_ROWS_AT_ONCE = 1024
_PER_CLASS = "counts", "totals", "examples"


def precision(size: int) -> type[np.floating]:
    """Returns the type of a Gram matrix with that many rows.

    A large one costs half the time and space.
    """
    return np.float64 if size <= _MOST_IN_FLOAT64 else np.float32


@dataclasses.dataclass(eq=False)
class Sums:
    """Centred sums, which lose far less to rounding than raw ones.

    Attributes:
        counts: The weight of each class's examples.
        totals: The weighted sum of each class's embeddings, one class per row.
        scatter: The lower triangle of Σ weight · (z − mean)(z − mean)ᵀ, in Fortran order.
        examples: The number of each class.
        rounding: How far taking examples away may have put each diagonal entry of `scatter` off.
        unowned: The examples of dropped classes, whose spread is still in `scatter`.
    """

    counts: Array
    totals: Array
    scatter: Array
    examples: Array
    rounding: Array
    unowned: int = 0

    @classmethod
    def of(
        cls, batches: Iterable[Array], labels: Array, num_classes: int, weights: Array | None = None
    ) -> Self:
        sums = None
        done = 0
        weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        for z in _in_large_batches(batches):
            sums = sums or cls.empty(z.shape[1], num_classes)
            rows = slice(done, done + len(z))
            sums._add(z.astype(np.float64), labels[rows], weights[rows])
            done += len(z)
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
        return cls(
            counts=np.zeros(num_classes),
            totals=np.zeros((num_classes, features)),
            scatter=scatter,
            examples=np.zeros(num_classes, np.int64),
            rounding=np.zeros(features),
        )

    @property
    def weight(self) -> float:
        return float(self.counts.sum())

    @property
    def count(self) -> int:
        """The number of examples, for cross-validation.

        A weight counts as repeats, but not as part of an example.
        """
        return max(round(self.weight), int(self.examples.sum())) + self.unowned

    @property
    def mean(self) -> Array:
        mean: Array = self.totals.sum(axis=0) / (self.weight or 1)
        return mean

    def inverse_spreads(self) -> Array:
        """Returns one over each feature's standard deviation, and 0 for a constant one."""
        squares = self.scatter.diagonal().astype(np.float64)
        varies = squares > self.rounding + self.weight * (1e-12 * self.mean) ** 2
        return np.sqrt(self.weight / np.where(varies, squares, np.inf))

    def _add(self, z: Array, labels: Array, weights: Array) -> None:
        mean = weights @ z / weights.sum()
        centred = (z - mean) * np.sqrt(weights)[:, None]
        self._add_products(np.vstack([centred, self._shift(mean, weights.sum())]))
        members = np.arange(len(self.counts))[:, None] == labels
        self.totals += (members * weights) @ z
        self.counts += members @ weights
        self.examples += members.sum(axis=1)

    def include(self, earlier: "Sums") -> None:
        """Add the sums of other examples, which may have fewer classes."""
        self._add_products(self._shift(earlier.mean, earlier.weight)[None])
        self.scatter += earlier.scatter
        for name in _PER_CLASS:
            getattr(self, name)[: len(earlier.counts)] += getattr(earlier, name)
        self.rounding += earlier.rounding
        self.unowned += earlier.unowned

    def without(self, part: "Sums", noise: float = 0) -> "Sums":
        """Returns the sums less some examples, whose embeddings may be off by the share `noise`."""
        less = {name: getattr(self, name) - getattr(part, name) for name in _PER_CLASS}
        rest = dataclasses.replace(self, scatter=self.scatter - part.scatter, **less)
        shift = rest._shift(part.mean, part.weight)
        rest._add_products(shift[None], -1)
        rest.rounding = self._rounding_after_cancelling() + noise * (
            part.scatter.diagonal() + shift**2
        )
        return rest

    def _rounding_after_cancelling(self) -> Array:
        """Returns `rounding` after a subtraction from the scatter, which may cancel its digits."""
        lost = 20 * np.finfo(self.scatter.dtype).eps * abs(self.scatter.diagonal())
        rounding: Array = self.rounding + lost
        return rounding

    def with_features(self, places: Array) -> "Sums":
        """Returns the sums whose feature i is our `places[i]`, or for −1 has always been 0."""
        sums = Sums.empty(len(places), len(self.counts))
        new = np.flatnonzero(places >= 0)
        old = places[new]
        sums.scatter[np.ix_(new, new)] = self._whole_scatter()[np.ix_(old, old)]
        sums.totals[:, new] = self.totals[:, old]
        sums.rounding[new] = self.rounding[old]
        return dataclasses.replace(
            sums, counts=self.counts.copy(), examples=self.examples.copy(), unowned=self.unowned
        )

    def with_gaps_filled(self, gap_flags: Mapping[int, int]) -> tuple["Sums", dict[int, float]]:
        """Returns the sums in which each gap is its feature's mean and not 0, and those means.

        Filling adds the mean times the flag to a feature. That is linear, so it can be done to the
        sums, and the result does not depend on the order in which examples came.

        Args:
            gap_flags: For each feature with gaps, the feature that flags them.
        """
        if not gap_flags:
            return self, {}
        scatter, totals = self._whole_scatter(), self.totals.copy()
        rounding, after_cancelling = self.rounding.copy(), self._rounding_after_cancelling()
        means = {}
        for place, flag in gap_flags.items():
            present = self.weight - totals[:, flag].sum()
            mean = totals[:, place].sum() / present if present > 1e-9 * self.weight else 0.0
            scatter[:, place] += mean * scatter[:, flag]
            scatter[place] += mean * scatter[flag]
            totals[:, place] += mean * totals[:, flag]
            rounding[place] = after_cancelling[place] + mean**2 * self.rounding[flag]
            means[place] = float(mean)
        return dataclasses.replace(self, scatter=scatter, totals=totals, rounding=rounding), means

    def _whole_scatter(self) -> Array:
        return np.asfortranarray(np.tril(self.scatter) + np.tril(self.scatter, -1).T)

    def without_class(self, index: int) -> "Sums":
        """Returns the sums less a class. The spread of its examples about their mean stays."""
        part = Sums.empty(len(self.scatter), len(self.counts))
        for name in _PER_CLASS:
            getattr(part, name)[index] = getattr(self, name)[index]
        rest = self.without(part)
        rest.unowned += int(self.examples[index]) - 1
        return rest

    def move(self, batches: Iterable[Array], old: Array, new: Array, weights: Array) -> None:
        """Give examples other classes, in place."""
        classes = np.arange(len(self.counts))[:, None]
        moves = (classes == new).astype(np.int8) - (classes == old).astype(np.int8)
        done = 0
        for z in batches:
            rows = slice(done, done + len(z))
            self.totals += (moves[:, rows] * weights[rows].astype(np.float64)) @ z
            done += len(z)
        self.counts += moves @ weights.astype(np.float64)
        self.examples += moves.sum(axis=1)

    def regrouped(self, places: Array, num_classes: int) -> "Sums":
        """Returns the sums in which class i is `places[i]`, or for −1 is gone.

        They share the scatter.
        """
        members = (np.arange(num_classes)[:, None] == places).astype(np.int64)
        return dataclasses.replace(self, **{k: members @ getattr(self, k) for k in _PER_CLASS})

    def copy(self) -> "Sums":
        return copy.deepcopy(self)

    def _shift(self, mean: Array, weight: float) -> Array:
        """Returns the vector whose outer product is the scatter between our mean and another."""
        shift: Array = (mean - self.mean) * np.sqrt(weight * self.weight / (weight + self.weight))
        return shift

    def balanced(self) -> "Sums":
        """Returns the sums of equally large classes with the same means and spread about them."""
        means = self.totals / self.counts[:, None]
        even = self.copy()
        even.counts[:] = self.weight / len(means)
        even.totals = means * even.counts[:, None]
        for sign, sums in ((-1, self), (1, even)):
            even._add_products(np.sqrt(sums.counts)[:, None] * (means - sums.mean), sign)
        return even

    def _add_products(self, rows: Array, sign: float = 1) -> None:
        self.scatter = add_products(self.scatter, rows, sign)

    def arrays(self) -> dict[str, Array]:
        columns = [self.scatter[i:, i] for i in range(len(self.scatter))]
        return vars(self) | {"scatter": np.concatenate(columns), "unowned": np.array(self.unowned)}

    @classmethod
    def restored(cls, arrays: dict[str, Array]) -> Self:
        features = arrays["totals"].shape[1]
        scatter = arrays["scatter"]
        if scatter.ndim == 1:
            columns = np.split(scatter, _column_starts(features)[1:])
            scatter = np.zeros((features, features), scatter.dtype, order="F")
            for i, column in enumerate(columns):
                scatter[i:, i] = column
        return cls(
            counts=arrays["counts"].astype(np.float64),
            totals=arrays["totals"],
            scatter=scatter,
            examples=arrays["examples"],
            rounding=arrays["rounding"],
            unowned=int(arrays["unowned"]),
        )


def with_diagonal_only(arrays: dict[str, Array]) -> dict[str, Array]:
    """Returns stored arrays with a scatter that is right only on its diagonal.

    Answers need no more.
    """
    if "scatter" not in arrays:
        return arrays
    features = arrays["totals"].shape[1]
    diagonal = arrays["scatter"][_column_starts(features)]
    return arrays | {"scatter": np.broadcast_to(diagonal, (features, features))}


def _column_starts(features: int) -> Array:
    """Returns where each column begins, in a packed lower triangle."""
    return np.cumsum([0, *range(features, 1, -1)])


def _in_large_batches(batches: Iterable[Array]) -> Iterator[Array]:
    """Each update passes over the whole matrix, so it pays to make few."""
    held: list[Array] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _ROWS_AT_ONCE * (8 if accelerated(batch.shape[1]) else 1):
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)
