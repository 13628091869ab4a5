"""From a ridge regression to the logits of classes.

Least squares on indicators masks classes that lie between others, and rare ones. Discriminant
analysis needs the same sums, and masks nothing. Where each class's own scatter is known, the logits
are the mean of the linear discriminant's and of the log density of a Student's t for each class.
"""

import dataclasses
import math

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import dot, slices
from keras_plastic.incremental._readout import Fit
from keras_plastic.incremental._regression import MOST_FITTED, Problem, Regression
from keras_plastic.incremental._ridge import scale_of_scores
from keras_plastic.incremental._shapes import (
    effective_features,
    shapes_of_single_examples,
    with_shapes,
)

_LEAST_GAP = 1e-60
_CLASSES_AT_ONCE = 64
_LARGE_CLASSES = 512
_MOST_NOISE = 0.4


@dataclasses.dataclass(frozen=True, eq=False)
class _Discriminant:
    """The linear discriminant, in units of (within scatter + λI)⁻¹.

    Attributes:
        gaps: Each class's squared distance from the overall mean.
        noise: The part of that which a mean of so few examples has by chance.
        scale: What makes log likelihoods of these units, for new examples.
    """

    kernel: Array
    gaps: Array
    noise: Array
    scale: float
    strength: float


def class_logits(
    problem: Problem, regression: Regression | None, *, even: bool
) -> tuple[Fit, float]:
    """Returns the logits of exclusive classes, and the strength.

    Args:
        regression: None if the problem is crowded.
        even: Whether the classes' sizes are to make none more likely.
    """
    linear = _discriminant(problem, regression)
    return _logits(problem, linear, regression, even), linear.strength


def _logits(
    problem: Problem, linear: _Discriminant, regression: Regression | None, even: bool
) -> Fit:
    gap = float(problem.shares @ linear.gaps)
    priors = np.zeros(len(problem.shares)) if even else np.log(problem.shares)
    has_shapes = problem.sums.spreads is not None
    if len(priors) == 1 or not problem.variances.any():
        return Fit(np.zeros_like(linear.kernel), priors)
    if problem.has_single_examples:  # a second one does not make a class twice as likely
        priors = priors - (0 if even else np.log(problem.sizes.by_class))
    if problem.has_single_examples and has_shapes:
        return Fit(np.zeros_like(linear.kernel), priors, shapes_of_single_examples(problem))

    shapes = None
    kernel, bias = linear.kernel, (linear.noise - linear.gaps) / 2
    scale = linear.scale
    if has_shapes:
        change = with_shapes(problem, linear.strength, kernel)
        kernel, bias, shapes = kernel + change.kernel, bias + change.bias, change.shapes
    elif problem.has_single_examples:
        scale = _gap_of_single_examples(problem) / max(gap, _LEAST_GAP)
    elif regression and not (problem.is_narrow or even):
        # With many features the regression itself is as good, and errs elsewhere. Its scores
        # count by how far they part the classes, which is not at all where it masks them.
        parted = dot(regression.kernel, problem.right) / problem.sums.weight
        _add_multiple(kernel, parted * gap, regression.kernel)
        bias = bias + parted * gap * problem.shares
        scale /= 1 + parted**2

    factor = 1 if problem.has_single_examples else _caution(problem, linear.scale * gap)
    kernel *= factor * scale
    if shapes:
        shapes = dataclasses.replace(shapes, weight=shapes.weight * factor * scale)
    return Fit(kernel, factor * (scale * bias + priors), shapes)


def _add_multiple(total: Array, factor: float, rows: Array) -> None:
    """Adds factor · rows in place, without a copy of them all."""
    for part in slices(len(rows), _CLASSES_AT_ONCE):
        total[part] += factor * rows[part]


def _discriminant(problem: Problem, regression: Regression | None) -> _Discriminant:
    right, counts = problem.right, problem.sums.counts
    if regression is None or len(counts) > problem.sums.features:
        within = Regression.within_classes(problem, regression.strength if regression else None)
        kernel, strength, fitted = within.kernel, within.strength, within.fitted
    else:  # Woodbury's identity takes the scatter between the classes out of the inverse
        mixing = np.linalg.inv(np.diag(counts) - right @ regression.kernel.T)
        kernel, strength = mixing.astype(right.dtype) @ regression.kernel, regression.strength
        fitted = regression.fitted - strength * dot(kernel, regression.kernel)

    # As in generalized cross-validation, new examples spread by 1 / (1 − overfit) more.
    freedom, weight = problem.freedom, problem.example_weight
    overfit = min(max(fitted, 0) / freedom, MOST_FITTED) if freedom else 0
    gaps = np.einsum("cj,cj->c", kernel, right, dtype=np.float64) / counts
    noise = overfit / (1 - overfit) / (weight * problem.sizes.by_class)
    lengths = np.einsum("cj,cj->c", kernel, kernel, dtype=np.float64)
    gap = float(problem.shares @ gaps)
    scale = weight * freedom * (1 - overfit) ** 2
    if gap > _LEAST_GAP:  # else the means are equal, and only the classes' shapes may differ
        spread = max(gap - strength * float(problem.shares @ lengths), 1e-9 * gap)
        by_chance = float(problem.shares @ (noise * (1 - problem.shares)))
        scale *= max(gap - by_chance, gap / 4) / spread
    return _Discriminant(kernel, gaps, _bounded(noise, problem, kernel, gaps), scale, strength)


def _bounded(noise: Array, problem: Problem, kernel: Array, gaps: Array) -> Array:
    """Returns the noise, as far as it explains only a part of the distance to a larger class.

    A rare class may spread less than the others, or lie inside one. Crediting it with all the noise
    would then make it nearer to that class's examples than their own mean is.
    """
    if not np.ptp(noise):
        return noise
    large = np.sort(np.argsort(noise, kind="stable")[:_LARGE_CLASSES])
    products = kernel @ problem.right[large].T / problem.sums.counts[large]
    distances = np.maximum(gaps[:, None] + gaps[large] - 2 * products, 0)
    bounded: Array = np.minimum(noise, np.min(noise[large] + _MOST_NOISE * distances, axis=1))
    return bounded


def _caution(problem: Problem, gap: float) -> float:
    """Returns the factor that makes the log likelihoods as sure as they prove to be.

    Real classes have longer tails than the model's, which matters more the further apart they lie.
    This is a rule of thumb. It was fitted on validation data of tables, texts and photos, with 2
    to 150 classes, and from 2 examples of each on.

    Args:
        gap: The classes' mean squared distance from the overall mean, in standard deviations.
    """
    freedom = problem.freedom
    return float((1 + gap * problem.sums.features**0.4 / 250) ** -0.8 * freedom / (freedom + 12))


def _gap_of_single_examples(problem: Problem) -> float:
    """Returns how far an example's own logit is to lie above the others, by a rule of thumb."""
    classes, directions = len(problem.right), effective_features(problem)
    gap = 0.3 * classes**0.25 * directions**0.65
    if classes > problem.sums.features:  # then the nearest other class is far nearer than most
        gap = max(gap, 2 * math.log(classes) * classes ** (2 / directions))
    return float(max(2, gap))


def ridge_logits(problem: Problem, regression: Regression, error: float) -> Fit:
    """Returns the regression's own scores as logits."""
    scale = scale_of_scores(problem.shares, error)
    gap = dot(regression.kernel, problem.right) / problem.sums.weight
    if problem.has_single_examples and gap > _LEAST_GAP:
        scale = _gap_of_single_examples(problem) / gap
    return Fit(scale * regression.kernel, scale * problem.shares)
