"""Statistics of a matrix of features, with a row per example."""

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base.types import Array


def sign_entropy(features: ArrayLike) -> float:
    """Return the entropy, in bits, of whether a unit is positive, averaged over the units.

    It is 1 if every unit is positive on half of the examples, and 0 if each is saturated or
    linearized.

    Args:
        features: A matrix with a row per example and a column per unit.

    Example:

    >>> kp.diagnostics.sign_entropy([[1.0, 1.0], [-1.0, 1.0]])
    0.5
    """
    return mean_entropy((_checked_matrix(features) > 0).mean(axis=0))


def mean_entropy(positive: Array) -> float:
    """Return `sign_entropy`, from the share of examples on which each unit is positive."""
    return float(_entropy(np.stack([positive, 1 - positive])).mean() / np.log(2))


def effective_rank(features: ArrayLike) -> float:
    """Return `exp(entropy(σ / Σσ))` of the singular values σ, or 0 for a matrix of zeros.

    Args:
        features: A matrix with a row per example and a column per unit.

    Example:

    >>> round(kp.diagnostics.effective_rank(np.eye(3)), 6)
    3.0
    """
    values = np.linalg.svdvals(_checked_matrix(features))
    return float(np.exp(_entropy(values / values.sum()))) if values.any() else 0.0


def rank_99(features: ArrayLike) -> int:
    """Return the fewest singular values that hold 99% of their sum.

    Papers on plasticity call this the stable rank. It is not ‖A‖²_F / σ₁².

    Args:
        features: A matrix with a row per example and a column per unit.

    Example:

    >>> kp.diagnostics.rank_99(np.diag([60.0, 39.5, 0.5]))
    2
    """
    sums = np.linalg.svdvals(_checked_matrix(features)).cumsum()
    return int(np.searchsorted(sums, 0.99 * sums[-1])) + 1 if sums[-1] else 0


def _entropy(shares: Array) -> Array:
    """Return the entropy in nats along the first axis, where 0 log 0 is 0."""
    terms = shares * np.log(np.where(shares > 0, shares, 1))
    entropy: Array = 0.0 - terms.sum(axis=0)  # a plain minus would give -0.0
    return entropy


def _checked_matrix(features: ArrayLike) -> Array:
    matrix = np.asarray(features, float)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"`features` must be (examples, units). Received: shape={matrix.shape}")
    is_finite = np.isfinite(matrix).all(axis=1)
    if not is_finite.all():
        raise ValueError(f"The features of example {is_finite.argmin()} hold NaN or infinity.")
    return matrix
