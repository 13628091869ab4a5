"""Ridge regression on the classes' indicators from sums, and the choice of its strength."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import (
    Inverse,
    add_products,
    dot,
    mirror,
    slices,
    spanning_rows,
)
from keras_plastic.incremental._ridge import cross_validated
from keras_plastic.incremental._sums import MOST_NARROW, Step, Sums

MOST_FITTED = 0.98
"""Of the examples' freedom. Nearer to all of it, estimates for new examples are only noise."""

# Strengths are multiples of `Problem.unit`.
_USUAL = 0.5
_WEAKEST_IF_WIDE = 0.1
_PLENTY = 4
"""With so many examples for each feature, the strength may be a step weaker."""
_STEP_IF_WIDE = 4
_MOST_STEPS = 5
_MOST_FOR_EVEN_SPREADS = 20
_LEAST_GAIN = 0.002
_PLAINLY_BETTER = 0.003
_CHANCE = 2
"""An estimated error moves by about so many examples' worth by chance."""
_AS_GOOD = 0.05
"""The share by which two estimated errors may differ, and count as equal."""
_WIDEST_FEATURE = 100
"""In usual variances. A wider one would set the strength for all the others."""
_MOST_VALUES_IN_FLOAT64 = 2**23
_MOST_TO_REGRESS = 2048
_MOST_TERMS = 300


@dataclasses.dataclass(frozen=True)
class Sizes:
    """How many examples count as independent: in all, and of each class."""

    count: float
    by_class: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A regression of the classes' indicators on the features times `scales`.

    Attributes:
        sums: With their gaps filled.
        exclusive: Whether each example is of exactly one class.
        fillings: For each feature with gaps: its place, that of its flag, and what fills a gap.
        unshaped: With the classes' `spreads`, the features that are to get no shape.
    """

    sums: Sums
    sizes: Sizes
    scales: Array | None
    exclusive: bool
    fillings: tuple[tuple[int, int, float], ...] = ()
    unshaped: Array | None = None

    def unscaled(self, rows: Array) -> Array:
        """Returns the rows that do to the features as they come what these do to the problem's."""
        if self.scales is not None:
            rows = rows * self.scales.astype(rows.dtype)
        if self.fillings:
            rows = rows.copy()
            for place, flag, filling in self.fillings:
                rows[:, flag] += filling * rows[:, place]
        return rows

    @property
    def is_narrow(self) -> bool:
        return self.sums.features <= MOST_NARROW

    @property
    def is_crowded(self) -> bool:
        """Whether classes are so many that a regression on them is costly, and says little."""
        return self.exclusive and not self.is_narrow and len(self.sums.counts) > _MOST_TO_REGRESS

    @property
    def example_weight(self) -> float:
        return self.sums.weight / self.sizes.count

    @property
    def shares(self) -> Array:
        shares: Array = self.sums.counts / self.sums.weight
        return shares

    @property
    def variance(self) -> float:
        """Of the indicators, summed over the classes."""
        return float(self.shares @ (1 - self.shares))

    @property
    def freedom(self) -> float:
        """The examples that are left over after the means have been estimated."""
        return max(0, self.sizes.count - (len(self.shares) if self.exclusive else 1))

    @property
    def has_single_examples(self) -> bool:
        """Whether most classes have one example, so that little tells how a class spreads."""
        return self.freedom < len(self.shares) / 2

    @functools.cached_property
    def right(self) -> Array:
        """A row for each class."""
        is_large = self.sums.totals.size > _MOST_VALUES_IN_FLOAT64
        right = self.sums.right(np.float32 if is_large else np.float64)
        if self.scales is not None:
            right *= self.scales
        return right

    @functools.cached_property
    def gram(self) -> Array:
        gram = self.sums.scatter.matrix()
        if self.scales is not None:
            gram = gram * self.scales.astype(gram.dtype)
            gram *= self.scales[:, None]
        return gram

    def within_gram(self) -> Array:
        """Returns `gram` less the scatter between the classes' means."""
        gram = self.gram.astype(np.float64)
        if self.exclusive:
            for part in slices(len(self.right), MOST_NARROW):
                add_products(gram, self.right[part] / np.sqrt(self.sums.counts[part, None]), -1)
        return mirror(gram)

    @functools.cached_property
    def variances(self) -> Array:
        """Each feature's variance within the classes. One example's worth is its overall one."""
        overall = np.where(self.sums.varies, self.sums.scatter.diagonal, 0)
        if self.scales is not None:
            overall = overall * self.scales**2
        within = overall
        if self.exclusive:
            between = np.einsum("c,cj,cj->j", 1 / self.sums.counts, self.right, self.right)
            within = np.clip(overall - between, 0, None)
        squares = within + overall / self.sizes.count
        variances: Array = squares / (self.example_weight * (self.freedom + 1))
        return variances

    @functools.cached_property
    def unit(self) -> float:
        """The strength that adds as many examples as there are features, with no correlation."""
        variances = np.sort(self.variances[self.variances > 0])
        if not np.isfinite(self.variances).all():
            raise ValueError("The embeddings are so large that their squares overflow.")
        if not len(variances):
            return 1.0
        usual = variances[(len(variances) - 1) // 2]
        return self.example_weight * float(np.minimum(variances, _WIDEST_FEATURE * usual).sum())

    @functools.cached_property
    def usual_strength(self) -> float:
        return (_USUAL + _for_even_spreads(self)) * self.unit

    @functools.cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """The eigenvalues of `gram`, in ascending order, and its eigenvectors."""
        values, axes = np.linalg.eigh(self.gram.astype(np.float64))
        return np.maximum(values, 0), axes

    @functools.cached_property
    def _few_rows(self) -> Array | None:
        """Rows whose products are `gram`, if so few examples span it that they save time."""
        rank = int(self.sums.examples.sum()) + self.sums.unowned
        if self.is_narrow or not self.exclusive or 3 * rank > self.sums.features:
            return None
        return spanning_rows(self.gram, rank)

    def inverse(self, strength: float) -> Inverse | None:
        """Returns that of gram + λI, or None if rounding has made it indefinite."""
        if strength > 1e-6 * self.unit and self._few_rows is not None:
            updated = Inverse.of_nothing(self.sums.features, strength).updated(self._few_rows, 1)
            return updated[0] if updated else None
        return Inverse.of(self.gram, strength)


@dataclasses.dataclass(frozen=True, eq=False)
class Regression:
    """The solution of a `Problem` at one strength, which can follow small changes.

    Attributes:
        kernel: A row for each class.
    """

    strength: float
    inverse: Inverse
    kernel: Array

    @classmethod
    def of(cls, problem: Problem, strength: float) -> Self:
        """Solves at that strength, or at a greater one if it is lost in rounding."""
        strength, inverse = _definite(problem.inverse, strength, problem.unit)
        return cls(strength, inverse, inverse.after(problem.right))

    @classmethod
    def within_classes(cls, problem: Problem, strength: float | None = None) -> Self:
        """Returns the discriminant: (within scatter + λI)⁻¹ times each class's centred mean."""
        inverse_at = functools.partial(Inverse.of, problem.within_gram())
        strength, inverse = _definite(inverse_at, strength or _USUAL * problem.unit, problem.unit)
        del inverse_at
        kernel = inverse.after(problem.right)
        kernel /= problem.sums.counts[:, None]
        return cls(strength, inverse, kernel)

    @property
    def fitted(self) -> float:
        """The degrees of freedom that the features take."""
        return int(self.kernel.shape[1]) - self.strength * self.inverse.trace

    def error(self, problem: Problem) -> float:
        """Returns the estimated squared error on a new example, summed over the classes."""
        explained = dot(self.kernel, problem.right) + self.strength * dot(self.kernel, self.kernel)
        left = problem.variance - explained / problem.sums.weight
        return cross_validated(left * problem.sizes.count, problem.sizes.count, self.fitted)

    def after(self, steps: list[Step]) -> Self | None:
        """Returns the solution after these steps, or None if solving anew is better."""
        inverse, kernel = self.inverse, self.kernel
        for rows, targets, sign in steps:
            updated = inverse.updated(rows, sign)
            if updated is None or len(inverse.terms) > _MOST_TERMS:
                return None
            inverse, solved = updated
            errors = targets.copy()
            errors[:, : len(kernel)] -= rows.astype(kernel.dtype) @ kernel.T
            change = (sign * errors.T).astype(kernel.dtype) @ solved.astype(kernel.dtype)
            change[: len(kernel)] += kernel
            kernel = change
        return type(self)(self.strength, inverse, kernel)

    def regrouped(self, places: Array, num_classes: int) -> Self:
        kernel = np.zeros((num_classes, self.kernel.shape[1]), self.kernel.dtype)
        np.add.at(kernel, places[places >= 0], self.kernel[places >= 0])
        return dataclasses.replace(self, kernel=kernel)


def _definite(
    inverse_at: Callable[[float], Inverse | None], strength: float, unit: float
) -> tuple[float, Inverse]:
    inverse = inverse_at(strength)
    while inverse is None:
        strength = max(10 * strength, 1e-12 * unit)
        inverse = inverse_at(strength)
    return strength, inverse


def best_regression(
    problem: Problem, strength: float | None, known: Mapping[float, Regression]
) -> tuple[Regression, dict[float, Regression]]:
    """Returns the regression at the given or the best strength, and all that were needed.

    Args:
        known: Solutions of this problem, by their strengths.
    """
    needed = {}

    def at(strength: float) -> Regression:
        needed[strength] = known.get(strength) or Regression.of(problem, strength)
        return needed[strength]

    if strength is not None:
        return at(strength), needed
    if problem.is_narrow:
        return at(_narrow_strength(problem)), needed
    # Powers of 2 seldom change with one more example, so the known solutions go on serving.
    weakest = 2.0 ** round(math.log2(_WEAKEST_IF_WIDE * problem.unit))
    if problem.sizes.count >= _PLENTY * problem.sums.features:
        weakest /= _STEP_IF_WIDE
    best = at(weakest)
    least_error = best.error(problem)
    for _ in range(_MOST_STEPS if problem.freedom else 0):
        trial = at(_STEP_IF_WIDE * best.strength)
        error = trial.error(problem)
        if error > (1 - _LEAST_GAIN) * least_error:
            break
        best, least_error = trial, error
    return best, needed


def _narrow_strength(problem: Problem) -> float:
    """Returns the usual strength, unless another one is plainly better.

    A weaker one is if the classes differ along a direction that hardly varies, such as the
    difference of two timestamps. A stronger one is if many features are only noise.
    """
    values, axes = problem.spectrum
    count = problem.sizes.count
    along = np.square(problem.right @ axes).sum(axis=0) / problem.sums.weight
    strengths = problem.usual_strength * 10 ** np.arange(-16, 2.1, 0.25)
    usual = np.searchsorted(strengths, 0.99 * problem.usual_strength)
    raised = values + strengths[:, None]
    fitted = np.sum(values / raised, axis=1)
    left = problem.variance - ((raised + strengths[:, None]) / raised**2) @ along
    errors = [cross_validated(a * count, count, b) for a, b in zip(left, fitted, strict=True)]
    costs = np.log(np.array(errors) + 1e-6)

    # Nearer to fitting every example, near-copies would pass for a good fit.
    is_safe = fitted <= max(count / 10, min(count / 2, 50))
    is_safe &= strengths > 1e3 * np.finfo(problem.gram.dtype).eps * values[-1]
    wary = np.where(is_safe, costs + 2 * fitted / count, np.inf)[: usual + 1]
    if wary.min() < wary[usual] - _AS_GOOD:
        return float(strengths[np.flatnonzero(wary < wary.min() + _AS_GOOD)[-1]])
    stronger = costs[usual:]
    margin = _PLAINLY_BETTER + _CHANCE / count
    return float(strengths[usual + np.flatnonzero(stronger < stronger.min() + margin)[0]])


def _for_even_spreads(problem: Problem) -> float:
    """Returns Ledoit and Wolf's strength, which is great if all correlations may be noise."""
    gram, freedom = problem.within_gram(), problem.freedom
    trace = float(np.trace(gram))
    if freedom <= 1 or trace <= 1e-9 * problem.unit:
        return 0
    concentration = (dot(gram, gram) / trace**2 - 1 / freedom) * freedom / (freedom - 1)
    unevenness = np.count_nonzero(problem.variances) * concentration - 1
    # A discriminant is scaled up again afterwards, and the scores of several labels are not.
    most = _MOST_FOR_EVEN_SPREADS if problem.exclusive else 1
    return float(1 / max(unevenness, 1 / most))
