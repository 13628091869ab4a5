"""All that the exact head needs to know of its examples."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import add_products, mirror, slices
from keras_plastic.incremental._scatter import Scatter, packed
from keras_plastic.incremental._spread import Spread, arrays_of, restored_spreads

MOST_FEATURES = 32768
MOST_NARROW = 1024
"""Up to so many features, solving anew is cheap."""
EXTRA_DIRECTIONS = 48
"""The classes' shapes are fitted along the directions that part them, and so many others."""
_LEAST_EVEN = 0.3
"""(mean |z|)² / mean z² is 0.64 for a normal feature about 0, and p for one that a share p has."""
_MOST_SHAPED_CLASSES = 256
_MOST_VALUES_IN_CLASS_SCATTERS = 2**23
_MOST_VALUES_IN_SHAPES = 2**20
_MOST_TOTALS_IN_FLOAT64 = 2**23
_CLASSES_AT_ONCE = 256
_PER_CLASS = "counts", "totals", "examples", "coarse"


def has_room_for_shapes(num_classes: int, features: int) -> bool:
    """Whether a scatter for each class is small enough to keep, and quick enough to predict by."""
    directions = min(features, num_classes - 1 + EXTRA_DIRECTIONS)
    return (
        features <= MOST_NARROW
        and num_classes <= _MOST_SHAPED_CLASSES
        and num_classes * features**2 <= _MOST_VALUES_IN_CLASS_SCATTERS
        and num_classes * directions**2 <= _MOST_VALUES_IN_SHAPES
    )


class Batch(NamedTuple):
    """Examples to add, or with a `sign` of −1 to take away.

    Attributes:
        labels: A class's index for each, or a tuple of them.
        coarse: For each, how many times it counts among `Sums.coarse`.
    """

    z: Array
    labels: Array
    weights: Array
    coarse: Array
    sign: int

    def pairs(self) -> tuple[Array, Array]:
        """Returns the row and the class of every label, sorted by class."""
        rows, classes = np.arange(len(self.labels)), self.labels
        if classes.dtype == object:
            rows = np.repeat(rows, [len(labels) for labels in classes])
            classes = np.fromiter(itertools.chain.from_iterable(classes), int)
        order = np.argsort(classes, kind="stable")
        return rows[order], classes[order]


class Step(NamedTuple):
    """A small change: sign · rowsᵀ rows for the scatter, and sign · targetsᵀ rows for `right`."""

    rows: Array
    targets: Array
    sign: int


@dataclasses.dataclass(eq=False)
class Sums:
    """Centred sums, which lose far less to rounding than raw ones. A change returns new ones.

    Attributes:
        weight, total: Of all examples, their weight and the weighted sum of their features.
        counts, totals: The same for each class.
        examples: The number of each class.
        coarse: The weight of each class's examples that are so simple as to recur by chance.
        nonzero: For each feature, the weight of the examples in which it is not 0.
        spreads: Of each class, for as long as they are small.
        rounding: How far taking examples away may have put the scatter's diagonal off. It tells
            what those examples were, so it is never stored.
        unowned: The examples of dropped classes whose spread is still in `scatter`.
    """

    weight: float
    total: Array
    counts: Array
    totals: Array
    examples: Array
    coarse: Array
    nonzero: Array
    scatter: Scatter
    spreads: list[Spread] | None
    rounding: Array
    unowned: int = 0

    @classmethod
    def empty(cls, features: int, *, with_spreads: bool) -> Self:
        if features > MOST_FEATURES:
            raise ValueError(
                f"The exact head keeps a number for each pair of features, so it takes at most "
                f"{MOST_FEATURES:,}, and these examples have {features:,}. Pool or select them, or "
                "use an `expansion`."
            )
        return cls(
            weight=0.0,
            total=np.zeros(features),
            counts=np.zeros(0),
            totals=np.zeros((0, features)),
            examples=np.zeros(0, np.int64),
            coarse=np.zeros(0),
            nonzero=np.zeros(features),
            scatter=Scatter.empty(features),
            spreads=[] if with_spreads else None,
            rounding=np.zeros(features),
        )

    @property
    def features(self) -> int:
        return len(self.total)

    @property
    def mean(self) -> Array:
        mean: Array = self.total / (self.weight or 1)
        return mean

    @property
    def varies(self) -> Array:
        """Which features are not constant, as far as rounding lets one tell."""
        noise = self.rounding + self.weight * (1e-12 * self.mean) ** 2
        varies: Array = self.scatter.diagonal > noise
        return varies

    def unshaped(self) -> Array:
        """Returns the features whose spread within a class says nothing of use about the class.

        A flag's only repeats its mean. And where a few large values carry a feature, as with
        amounts or rare words, its variance is their luck, and describes none of the others.
        """
        assert self.spreads
        diagonals = np.stack([spread.scatter.diagonal() for spread in self.spreads])
        magnitudes = np.stack([spread.magnitudes for spread in self.spreads])
        nonzero = sum(spread.nonzero for spread in self.spreads)
        squares = np.sum(diagonals + self.totals**2 / self.counts[:, None], axis=0)
        is_flag = np.isclose(squares * nonzero, magnitudes.sum(axis=0) ** 2, rtol=1e-5, atol=0)
        is_flag &= nonzero < (1 - 1e-4) * self.weight
        is_sparse = (1 / self.counts) @ magnitudes**2 < _LEAST_EVEN * squares
        unshaped: Array = is_flag | is_sparse
        return unshaped

    def right(self, dtype: DTypeLike) -> Array:
        """Returns Σ weight · (z − mean) for each class: the right side of the regression."""
        right = np.empty(self.totals.shape, dtype)
        for part in slices(len(right), _CLASSES_AT_ONCE):
            np.subtract(self.totals[part], np.outer(self.counts[part], self.mean), out=right[part])
        return right

    # Examples.

    def changed(
        self,
        batches: Iterable[Batch],
        num_classes: int,
        noise: float,
        *,
        small: bool,
        bounded: bool,
    ) -> tuple["Sums", list[Step]]:
        """Returns the sums with or without these examples, and for a `small` change its steps.

        Args:
            noise: The share by which features that are taken away may be off.
            bounded: Whether the features lie about 0, so that float32 will do for huge totals.
        """
        is_huge = bounded and num_classes * self.features > _MOST_TOTALS_IN_FLOAT64
        sums = self._copy(num_classes, np.float32 if is_huge else None)
        steps = []
        matrix = None if small else self.scatter.lower_half()
        for batch in batches:
            z = batch.z.astype(np.float64, copy=False)
            rows = _centred(z, batch.weights, sums.total, sums.weight, batch.sign)
            if batch.sign < 0:
                before = sums.scatter.diagonal if matrix is None else matrix.diagonal()
                sums._note_rounding(before, noise * np.square(rows).sum(axis=0))
            if matrix is None:
                steps.append(Step(rows, sums._targets(batch), batch.sign))
                sums.scatter = sums.scatter.plus(rows, batch.sign)
            else:
                add_products(matrix, rows, batch.sign)
            sums._count(batch._replace(z=z))
        if matrix is not None:
            sums.scatter = Scatter.of(mirror(matrix))
        if sums.weight < self.weight:
            sums._clear_unused(self.weight)
        return sums, steps

    def _clear_unused(self, earlier_weight: float) -> None:
        """Takes what is left of a feature that no example has any more for rounding, in place."""
        is_unused = self.nonzero <= 1e-13 * earlier_weight
        self.rounding = self.rounding + np.where(is_unused, abs(self.scatter.diagonal), 0)
        self.total = np.where(is_unused, 0, self.total)
        self.totals[:, is_unused] = 0

    def _copy(self, num_classes: int, totals: DTypeLike | None = None) -> "Sums":
        """Returns sums with room for more classes, whose arrays for each class may be changed."""
        grown: dict[str, Any] = {}
        for name in _PER_CLASS:
            array = getattr(self, name)
            dtype = totals if totals and name == "totals" else array.dtype
            grown[name] = np.zeros((num_classes, *array.shape[1:]), dtype)
            grown[name][: len(array)] = array
        spreads = None
        if self.spreads is not None and has_room_for_shapes(num_classes, self.features):
            new = range(len(self.spreads), num_classes)
            spreads = self.spreads + [Spread.empty(self.features) for _ in new]
        return dataclasses.replace(self, spreads=spreads, **grown)

    def _targets(self, batch: Batch) -> Array:
        indicators = np.zeros((len(batch.z), len(self.counts)))
        indicators[batch.pairs()] = 1
        return _centred(indicators, batch.weights, self.counts, self.weight, batch.sign)

    def _count(self, batch: Batch) -> None:
        """Changes all but the scatter, in place."""
        z, _, weights, coarse, sign = batch
        rows, classes = batch.pairs()
        starts = np.flatnonzero(np.diff(classes, prepend=-1)).tolist()
        for start, stop in itertools.pairwise([*starts, len(classes)]):
            index, members = classes[start], rows[start:stop]
            own, own_weights = z[members], weights[members]
            if self.spreads is not None:
                centred = _centred(own, own_weights, self.totals[index], self.counts[index], sign)
                change = Spread.of(own, own_weights, centred)
                self.spreads[index] = self.spreads[index].plus(change, sign)
            self.totals[index] += sign * (own_weights @ own)
            self.counts[index] += sign * own_weights.sum()
            self.examples[index] += sign * len(members)
            self.coarse[index] += sign * coarse[members].sum()
        self.weight += sign * float(weights.sum())
        self.total = self.total + sign * (weights @ z)
        self.nonzero = self.nonzero + sign * (weights @ (z != 0))

    def _note_rounding(self, diagonal: Array, further: Array | float = 0) -> None:
        """Notes what a subtraction from this diagonal may cancel."""
        lost = 20 * float(np.finfo(self.scatter.dtype).eps) * abs(diagonal)
        self.rounding = self.rounding + lost + further

    # Classes.

    def merged(self, other: "Sums") -> "Sums":
        """Returns the sums of both, whose classes are in the same places."""
        sums = self._copy(len(other.counts))
        if other.spreads is None:
            sums.spreads = None
        if sums.spreads is not None:
            for index in np.flatnonzero(other.examples).tolist():
                sums.spreads[index] = sums._joined_spread(index, other, index)
        for name in _PER_CLASS:
            getattr(sums, name)[:] += getattr(other, name)
        between = _shift(other.total, other.weight, self.total, self.weight)
        matrix = self.scatter.matrix() + other.scatter.matrix()
        add_products(matrix, between[None])
        sums.scatter = Scatter.of(mirror(matrix))
        for name in ("weight", "total", "nonzero", "rounding", "unowned"):
            setattr(sums, name, getattr(self, name) + getattr(other, name))
        return sums

    def _joined_spread(self, index: int, other: "Sums", their_index: int) -> Spread:
        assert self.spreads is not None
        assert other.spreads is not None
        between = _shift(
            other.totals[their_index],
            other.counts[their_index],
            self.totals[index],
            self.counts[index],
        )
        both = self.spreads[index].plus(other.spreads[their_index])
        return both._replace(scatter=both.scatter + np.outer(between, between))

    def regrouped(self, places: Array, num_classes: int) -> "Sums":
        """Returns the sums in which class i is `places[i]`, or for −1 is no class."""
        nothing = {name: getattr(self, name)[:0] for name in _PER_CLASS}
        spreads: list[Spread] | None = None if self.spreads is None else []
        sums = dataclasses.replace(self, spreads=spreads, **nothing)._copy(num_classes)
        for old, new in enumerate(places.tolist()):
            if new < 0:
                continue
            if sums.spreads is not None:
                sums.spreads[new] = sums._joined_spread(new, self, old)
            for name in _PER_CLASS:
                getattr(sums, name)[new] += getattr(self, name)[old]
        return sums

    def without_classes(self, indices: list[int]) -> "Sums":
        """Returns the sums in which these classes have no examples.

        Without `spreads`, the spread of those examples about their means stays.
        """
        sums = self._copy(len(self.counts))
        sums._note_rounding(self.scatter.diagonal)
        matrix = self.scatter.lower_half()
        between = []
        for index in indices:
            sums.total = sums.total - self.totals[index]
            sums.weight -= float(self.counts[index])
            between.append(_shift(self.totals[index], self.counts[index], sums.total, sums.weight))
            if self.spreads is None:
                sums.unowned += int(self.examples[index]) - 1
                sums.nonzero = self.nonzero * (sums.weight / self.weight)  # not known by class
            else:
                matrix -= self.spreads[index].scatter
                sums.nonzero = sums.nonzero - self.spreads[index].nonzero
        add_products(matrix, np.array(between), -1)
        sums.scatter = Scatter.of(mirror(matrix))
        sums._clear_unused(self.weight)
        sums.examples[indices] = 0
        return sums

    def balanced(self) -> "Sums":
        """Returns the sums of equally large classes with the same means and spread about them."""
        means = self.totals / self.counts[:, None]
        counts = np.full(len(means), self.weight / len(means))
        even = dataclasses.replace(
            self, counts=counts, totals=means * counts[:, None], total=counts @ means
        )
        matrix = self.scatter.lower_half()
        for sign, sums in ((-1, self), (1, even)):
            add_products(matrix, np.sqrt(sums.counts)[:, None] * (means - sums.mean), sign)
        even.scatter = Scatter.of(mirror(matrix))
        return even

    # Features.

    def with_features(self, places: Array) -> "Sums":
        """Returns the sums whose feature i is our `places[i]`, or for −1 has always been 0."""
        sums = Sums.empty(len(places), with_spreads=False)
        new = np.flatnonzero(places >= 0)
        old = places[new]

        def moved(array: Array) -> Array:
            result = np.zeros((*array.shape[:-1], len(places)), array.dtype)
            result[..., new] = array[..., old]
            return result

        matrix = sums.scatter.matrix()
        matrix[new] = moved(self.scatter.matrix()[old])
        spreads = None
        if self.spreads is not None and has_room_for_shapes(len(self.counts), len(places)):
            spreads = [
                Spread(moved(moved(scatter).T), *map(moved, rest))
                for scatter, *rest in self.spreads
            ]
        names = "total", "totals", "nonzero", "rounding"
        arrays: dict[str, Any] = {name: moved(getattr(self, name)) for name in names}
        return dataclasses.replace(self, scatter=Scatter.of(matrix), spreads=spreads, **arrays)

    def with_gaps_filled(self, gap_flags: Mapping[int, int]) -> tuple["Sums", dict[int, float]]:
        """Returns the sums in which each gap is its feature's mean and not 0, and those means.

        Filling adds the mean times the flag to a feature. That is linear, so it can be done to the
        sums, and the result does not depend on the order in which examples came. The
        `spreads` stay as they were.

        Args:
            gap_flags: For each feature with gaps, the feature that flags them.
        """
        if not gap_flags:
            return self, {}
        sums = dataclasses.replace(self, totals=self.totals.copy(), total=self.total.copy())
        sums.nonzero, matrix = self.nonzero.copy(), self.scatter.matrix().copy()
        has_gaps = np.isin(np.arange(self.features), list(gap_flags))
        sums._note_rounding(np.where(has_gaps, self.scatter.diagonal, 0))
        means = {}
        for place, flag in gap_flags.items():
            present = self.weight - self.total[flag]
            mean = self.total[place] / present if present > 1e-9 * self.weight else 0.0
            matrix[:, place] += mean * matrix[:, flag]
            matrix[place] += mean * matrix[flag]
            sums.totals[:, place] += mean * self.totals[:, flag]
            sums.total[place] += mean * self.total[flag]
            sums.nonzero[place] += self.total[flag]
            sums.rounding[place] += mean**2 * self.rounding[flag]
            means[place] = float(mean)
        sums.scatter = Scatter.of(matrix)
        return sums, means

    # Storing.

    def arrays(self) -> dict[str, Array]:
        """Returns what is stored. What rounding has left of a constant feature's spread is not."""
        names = *_PER_CLASS, "weight", "total", "nonzero", "unowned"
        arrays = {name: np.asarray(getattr(self, name)) for name in names}
        arrays["scatter"] = packed(self.scatter.matrix(), self.varies)
        if self.spreads:
            arrays |= arrays_of(self.spreads, self.varies)
        constants = self._constants_after_rounding()
        if constants:
            places, values = list(constants), list(constants.values())
            arrays["total"], arrays["totals"] = self.total.copy(), self.totals.copy()
            arrays["total"][places] = self.weight * np.array(values)
            arrays["totals"][:, places] = np.outer(self.counts, values)
        return arrays

    def _constants_after_rounding(self) -> dict[int, float]:
        """Returns the value of each feature that has become a constant of a few digits.

        Its mean is slightly off. Without `rounding`, the next example would seem to make it vary.
        """
        constants = {}
        for place in np.flatnonzero(~self.varies & (self.rounding > 0)).tolist():
            largest = math.sqrt(self.rounding[place] / np.finfo(float).eps)
            error = 1e-13 * (largest + abs(self.total[place])) / self.weight
            value = round(float(self.mean[place]), -math.ceil(math.log10(100 * error)))
            if abs(value - self.mean[place]) <= error:
                constants[place] = value
        return constants

    @classmethod
    def restored(cls, arrays: dict[str, Array]) -> Self:
        """Only a file from release 0.2.0 has a `rounding`."""
        features = len(arrays["total"])
        return cls(
            weight=float(arrays["weight"]),
            total=arrays["total"],
            nonzero=arrays["nonzero"],
            scatter=Scatter.of_packed(arrays["scatter"], features),
            spreads=restored_spreads(arrays),
            rounding=arrays.get("rounding", np.zeros(features)),
            unowned=int(arrays["unowned"]),
            **{name: arrays[name] for name in _PER_CLASS},
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no more than a file does."""
        return Sums.restored, (self.arrays(),)


def _centred(z: Array, weights: Array, total: Array, weight: float, sign: int) -> Array:
    """Returns rows whose products are what `z` adds to a scatter, or takes from it.

    Args:
        total, weight: Of the examples in that scatter so far.
    """
    own_total, own_weight = weights @ z, float(weights.sum())
    if sign < 0:
        total, weight = total - own_total, weight - own_weight
    between = _shift(own_total, own_weight, total, weight)
    if len(z) == 1:
        return between[None]
    rows = np.empty((len(z) + 1, z.shape[1]))
    np.subtract(z, own_total / own_weight, out=rows[:-1])
    rows[:-1] *= np.sqrt(weights)[:, None]
    rows[-1] = between
    return rows


def _shift(total: Array, weight: float, other_total: Array, other_weight: float) -> Array:
    """Returns the vector whose outer product is the scatter between two groups' means."""
    if min(weight, other_weight) <= 1e-14 * max(weight, other_weight):  # one is empty
        return np.zeros(len(total))
    pair_weight = weight * other_weight / (weight + other_weight)
    shift: Array = (total / weight - other_total / other_weight) * np.sqrt(pair_weight)
    return shift
