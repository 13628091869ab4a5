"""From a ridge regression to the logits of classes.

Least squares on indicators masks classes that lie between others, and rare ones. Discriminant
analysis needs the same sums, and masks nothing. Where each class's own scatter is known, the logits
are the mean of the linear discriminant's and of the log density of a Student's t for each class.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import dot, slices
from keras_plastic.incremental._readout import TAIL, Linear, Shapes
from keras_plastic.incremental._regression import Problem, Regression
from keras_plastic.incremental._ridge import scale_of_scores
from keras_plastic.incremental._sums import EXTRA_DIRECTIONS

_POOLED_EXAMPLES = 1.5
"""A class's covariance is taken as if it had so many more examples, which spread as all do."""
_SHAPES_SHARE_OF_STRENGTH = 0.3
_SHARE_OF_OVERFIT = 0.3
"""Making up for all of a shape's overfit would give rare classes the others' stragglers."""
_MOST_FITTED = 0.98
_LEAST_GAP = 1e-60
_CLASSES_AT_ONCE = 64
_MOST_MEANS_TO_COMPARE = 2048


class Fit(NamedTuple):
    """Logits of the centred features. `kernel` has a row for each class, and takes scaled ones."""

    kernel: Array
    bias: Array
    shapes: Shapes | None = None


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
        return Fit(np.zeros_like(linear.kernel), priors, _shapes_of_single_examples(problem))

    shapes = None
    kernel, bias = linear.kernel, (linear.noise - linear.gaps) / 2
    scale = linear.scale
    if has_shapes:
        change = _with_shapes(problem, linear.strength, kernel)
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
    overfit = min(max(fitted, 0) / freedom, _MOST_FITTED) if freedom else 0
    gaps = np.einsum("cj,cj->c", kernel, right, dtype=np.float64) / counts
    noise = overfit / (1 - overfit) / (weight * problem.sizes.by_class)
    lengths = np.einsum("cj,cj->c", kernel, kernel, dtype=np.float64)
    gap = float(problem.shares @ gaps)
    scale = weight * freedom * (1 - overfit) ** 2
    if gap > _LEAST_GAP:  # else the means are equal, and only the classes' shapes may differ
        spread = max(gap - strength * float(problem.shares @ lengths), 1e-9 * gap)
        by_chance = float(problem.shares @ (noise * (1 - problem.shares)))
        scale *= max(gap - by_chance, gap / 4) / spread
    return _Discriminant(kernel, gaps, noise, scale, strength)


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


def _shapes_of_single_examples(problem: Problem) -> Shapes | None:
    """Nothing tells how a class spreads, so the odds are a power of the ratio of the distances."""
    means = problem.right / problem.sums.counts[:, None]
    _, lengths, axes = np.linalg.svd(means, full_matrices=False)
    axes = axes[lengths > 1e-6 * lengths[0]]
    size = len(axes)
    if not size:
        return None
    nearest = 0.1 * math.sqrt(dot(means, means) / len(means) / TAIL)  # nearer is no surer
    whitening = Linear.of(np.tile(np.eye(size), len(means)), -(means @ axes.T).ravel() / nearest)
    projection = Linear.of(problem.unscaled(axes).T / nearest, np.zeros(size))
    return Shapes(projection, whitening, weight=0.5 * math.sqrt(_effective_features(problem)))


def _gap_of_single_examples(problem: Problem) -> float:
    """Returns how far an example's own logit is to lie above the others, by a rule of thumb."""
    classes, directions = len(problem.right), _effective_features(problem)
    gap = 0.3 * classes**0.25 * directions**0.65
    if classes > problem.sums.features:  # then the nearest other class is far nearer than most
        gap = max(gap, 2 * math.log(classes) * classes ** (2 / directions))
    return float(max(2, gap))


def _effective_features(problem: Problem) -> float:
    """Returns in how many directions the classes' means differ, in effect.

    The more there are, the less a new example resembles one of them by chance.
    """
    classes, features = problem.right.shape
    if classes == 2:
        return 1
    some = slice(_MOST_MEANS_TO_COMPARE)
    means = problem.right[some] / problem.sums.counts[some, None]
    means -= means.mean(axis=0)
    gram, classes = means @ means.T, len(means)
    concentration = dot(gram, gram) / max(float(np.trace(gram)) ** 2, _LEAST_GAP)
    unbiased = (concentration * (classes - 1) - 1) / (classes - 2)
    return float(1 / max(unbiased, 1 / features))


def _with_shapes(problem: Problem, strength: float, kernel: Array) -> Fit:
    """Returns what replaces half of the discriminant by the classes' densities, in its units."""
    sums = problem.sums
    assert sums.spreads
    basis = _directions(problem, kernel, strength)
    size, projection = basis.shape[1], problem.unscaled(basis.T)
    if not size:
        return Fit(np.zeros_like(kernel), np.zeros(len(kernel)))
    means = problem.right @ basis / sums.counts[:, None]
    own = np.stack([projection @ spread.scatter @ projection.T for spread in sums.spreads])
    pooled = own.sum(axis=0)
    replaced = np.linalg.solve(pooled + strength * np.eye(size), means.T).T

    # Each class's scatter, as if it had all the examples. All get the same ridge, or a direction
    # in which nothing varies would favour one.
    from_examples = problem.example_weight * problem.freedom
    examples = problem.sizes.by_class[:, None, None]
    own *= from_examples * examples / sums.counts[:, None, None]
    scatters = (own + _POOLED_EXAMPLES * pooled) / (examples - 1 + _POOLED_EXAMPLES)
    values, axes = np.linalg.eigh(scatters)
    strength = min(strength, problem.usual_strength)
    from_ridge = problem.example_weight * strength / problem.unit * sums.varies.sum()
    divisor = float(from_examples + from_ridge)
    variances = (np.maximum(values, 0) + _SHAPES_SHARE_OF_STRENGTH * strength) / divisor

    # A shape from few examples fits new ones of its class badly. That must not count against it.
    inverses = axes / variances[:, None, :] @ axes.transpose(0, 2, 1)
    fitted = (
        np.sum(inverses * own, axis=(1, 2)) / divisor / (examples.ravel() - 1 + _POOLED_EXAMPLES)
    )
    overfit = np.minimum(fitted / examples.ravel(), _MOST_FITTED)
    log_spreads = np.log(variances).sum(axis=1) + _SHARE_OF_OVERFIT * (TAIL + size) * np.log1p(
        -overfit
    )

    roots = axes / np.sqrt(variances)[:, None, :]
    whitening = Linear.of(np.hstack(list(roots)), -np.einsum("ci,cij->cj", means, roots).ravel())
    shapes = Shapes(Linear.of(projection.T, np.zeros(size)), whitening, (TAIL + size) / divisor / 4)
    bias = (np.sum(replaced * means, axis=1) - log_spreads / divisor) / 4
    return Fit(-replaced @ basis.T / 2, bias, shapes)


def _directions(problem: Problem, kernel: Array, strength: float) -> Array:
    """Returns orthonormal columns, along which the classes get shapes of their own.

    Among many features, they are the directions that part the classes, and the widest others.
    """
    varies = problem.sums.varies
    if varies.sum() < len(kernel) + EXTRA_DIRECTIONS:
        basis = np.eye(len(varies))[:, varies]
    else:
        values, axes = (part[..., -EXTRA_DIRECTIONS:] for part in problem.spectrum)
        widest = axes[:, values > strength / 100]
        others = kernel.T - widest @ (widest.T @ kernel.T)
        basis = np.hstack([widest, _span(others, np.linalg.norm(kernel, axis=1).max())])

    # The shapes are of what the unshaped features leave unexplained in the others.
    assert problem.unshaped is not None
    unshaped = problem.unshaped & varies
    if not unshaped.any():
        return basis
    basis = _span(np.where(unshaped[:, None], 0, basis), 1)
    beside = problem.within_gram()[unshaped]
    among = beside[:, unshaped] + strength * np.eye(unshaped.sum())
    basis[unshaped] = -np.linalg.solve(among, beside @ basis)
    orthonormal: Array = np.linalg.qr(basis)[0]
    return orthonormal


def _span(columns: Array, usual_length: float) -> Array:
    """Returns orthonormal columns that span these, but for what is short enough to be rounding."""
    axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    span: Array = axes[:, lengths > 1e-3 * usual_length]
    return span


def ridge_logits(problem: Problem, regression: Regression, error: float) -> Fit:
    """Returns the regression's own scores as logits."""
    scale = scale_of_scores(problem.shares, error)
    gap = dot(regression.kernel, problem.right) / problem.sums.weight
    if problem.has_single_examples and gap > _LEAST_GAP:
        scale = _gap_of_single_examples(problem) / gap
    return Fit(scale * regression.kernel, scale * problem.shares)


def label_logits(problem: Problem, regression: Regression) -> Fit:
    """Returns for each of several labels the log odds that an example has it.

    A label's score is its regression's. Least squares shrinks the scores of a rare label, so its
    threshold is lower than a half, by a rule that was fitted on validation data of Reuters.
    """
    kernel, shares, weight = regression.kernel, problem.shares, problem.sums.weight
    # All is worked out for the rarer of having and lacking the label.
    rarer = np.clip(np.minimum(shares, 1 - shares), 1e-9, 0.5 - 1e-6)
    variance, log_odds = rarer * (1 - rarer), np.log(1 / rarer - 1)
    fit = np.einsum("cj,cj->c", kernel, problem.right, dtype=np.float64) / weight / variance
    lengths = np.einsum("cj,cj->c", kernel, kernel, dtype=np.float64) / weight

    # On new examples: how far apart the scores with and without it lie, and their spread.
    left = 1 - min((regression.fitted + 1) / problem.sizes.count, _MOST_FITTED)
    apart = np.clip(1 - (1 - fit) / left, 1e-9, 1)
    error = (variance * (1 - fit) - regression.strength * lengths) / left**2
    spread = np.maximum(error - variance * (1 - apart) ** 2, 1e-9)

    # Both are distances from the mean score. The second holds where the scores are Gaussian.
    by_rule = (0.5 - rarer) * (0.36 + 0.56 * (rarer + apart * (1 - rarer)))
    by_densities = apart * (0.5 - rarer) + spread / apart * log_odds
    threshold = np.minimum(by_rule, np.maximum(by_densities, 0.7 * fit * (1 - rarer)))
    slope = np.minimum(apart / spread, 5.5 / (rarer + threshold))
    slope = np.maximum(slope, log_odds / threshold)  # an average example gets the base rate at most
    bias = np.where(shares < 0.5, -slope, slope) * threshold
    return Fit(kernel * slope[:, None].astype(kernel.dtype), bias)
