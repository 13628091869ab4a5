"""Statistics of a matrix of features, with a row per example."""

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base.types import Array


def sign_entropy(features: ArrayLike) -> float:
    """The entropy, in bits, of whether a unit is positive, averaged over the units.

    1 if every unit is positive on half of the examples; 0 if each is saturated or linearized.

    Args:
        features: A matrix with a row per example and a column per unit.

    Example:

    >>> kp.diagnostics.sign_entropy([[1.0, 1.0], [-1.0, 1.0]])
    0.5
    """
    return mean_entropy((_matrix(features) > 0).mean(axis=0))


def mean_entropy(positive: Array) -> float:
    return float(_entropy(np.stack([positive, 1 - positive])).mean() / np.log(2))


def effective_rank(features: ArrayLike) -> float:
    """`exp(entropy(σ / Σσ))` of the singular values σ; 0 for a matrix of zeros.

    Args:
        features: A matrix with a row per example and a column per unit.

    Example:

    >>> round(kp.diagnostics.effective_rank(np.eye(3)), 6)
    3.0
    """
    values = np.linalg.svdvals(_matrix(features))
    return float(np.exp(_entropy(values / values.sum()))) if values.any() else 0.0


def rank_99(features: ArrayLike) -> int:
    """The fewest singular values that hold 99% of their sum.

    Papers on plasticity call this the stable rank. It is not ‖A‖²_F / σ₁².

    Args:
        features: A matrix with a row per example and a column per unit.

    Example:

    >>> kp.diagnostics.rank_99(np.diag([60.0, 39.5, 0.5]))
    2
    """
    sums = np.linalg.svdvals(_matrix(features)).cumsum()
    return int(np.searchsorted(sums, 0.99 * sums[-1])) + 1 if sums[-1] else 0


def _entropy(shares: Array) -> Array:
    entropy: Array = 0.0 - np.sum(shares * np.log(np.where(shares > 0, shares, 1)), axis=0)
    return entropy


def _matrix(features: ArrayLike) -> Array:
    matrix = np.asarray(features, float)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"`features` must be (examples, units). Received: shape={matrix.shape}")
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise ValueError(f"The features of example {finite.argmin()} hold NaN or infinity.")
    return matrix
