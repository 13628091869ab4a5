"""A shape for each class, from its own scatter, so that the boundaries between them may curve."""

import math

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import dot
from keras_plastic.incremental._readout import TAIL, Fit, Linear, Shapes
from keras_plastic.incremental._regression import MOST_FITTED, Problem
from keras_plastic.incremental._sums import EXTRA_DIRECTIONS

_POOLED_EXAMPLES = 1.5
"""A class's covariance is taken as if it had so many more examples, which spread as all do."""
_SHAPES_SHARE_OF_STRENGTH = 0.3
_SHARE_OF_OVERFIT = 0.3
"""Making up for all of a shape's overfit would give rare classes the others' stragglers."""
_MOST_MEANS_TO_COMPARE = 2048


def with_shapes(problem: Problem, strength: float, kernel: Array) -> Fit:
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
    overfit = np.minimum(fitted / examples.ravel(), MOST_FITTED)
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


def shapes_of_single_examples(problem: Problem) -> Shapes | None:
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
    return Shapes(projection, whitening, weight=0.5 * math.sqrt(effective_features(problem)))


def effective_features(problem: Problem) -> float:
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
    concentration = dot(gram, gram) / max(float(np.trace(gram)) ** 2, 1e-300)
    unbiased = (concentration * (classes - 1) - 1) / (classes - 2)
    return float(1 / max(unbiased, 1 / features))
