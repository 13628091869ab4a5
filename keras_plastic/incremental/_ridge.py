"""Ridge regression on one-hot labels, and the choice of its strength.

The strength minimizes generalized cross-validation, (RSS / n) / (1 − df / n)², which estimates the
squared error on a left-out example. It needs only the sums, so it too is the same in any order.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable

import numpy as np

from keras_plastic._base._types import Array
from keras_plastic.incremental._head import Linear
from keras_plastic.incremental._sums import Sums, precision

_FIRST, _STRONGEST = -2, 6
_WEAKEST = {"float64": -12, "float32": -6}
"""Strengths are the mean eigenvalue times √10 to these powers. Below, rounding would decide."""
_LEAST_GAIN = 1e-4
_FEWEST_TO_REDUCE = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class Ridge:
    """scores = z @ kernel + bias, which estimate the classes' probabilities.

    Attributes:
        shares: Of each class among the examples.
        error: The estimated squared error on a new example, summed over the classes.
    """

    kernel: Array
    bias: Array
    shares: Array
    strength: float
    error: float

    def linear(self) -> Linear:
        """The scores as logits.

        Sums cannot tell the best temperature, so it is a rule of thumb, fitted to the log loss on
        Fashion-MNIST's validation split with 2 to 10 classes and 30 to 6,000 examples.
        """
        variance = 1 - self.shares @ self.shares
        explained = max(0, 1 - self.error / variance) if variance else 0
        scale = 2.3 * math.log(np.count_nonzero(self.shares)) + 5 * explained
        kernel, bias = ((part * scale).astype(np.float32) for part in (self.kernel, self.bias))
        return Linear(kernel, bias, np.arange(len(bias)))


def ridge_from_sums(sums: Sums, strength: float | None = None) -> Ridge:
    mean, shares = sums.mean, sums.counts / sums.count
    right = (sums.totals - sums.counts[:, None] * mean).T
    spread = sums.count * (1 - shares @ shares)

    def residual(solution: Array, strength: float) -> float:
        return float(spread - np.vdot(solution, right) - strength * np.vdot(solution, solution))

    gram, basis = sums.scatter, None
    if len(gram) >= max(3 * sums.count, _FEWEST_TO_REDUCE):
        basis, gram = _reduced(gram, sums.count)
        right = basis.T @ right
    kernel, strength, error = _solve(gram, right, sums.count, residual, strength)
    kernel = kernel if basis is None else basis @ kernel
    return Ridge(kernel, shares - mean @ kernel, shares, strength, error)


def _reduced(scatter: Array, count: int) -> tuple[Array, Array]:
    """(`count` orthonormal columns that span the examples, the scatter along them).

    A pivoted Cholesky factorization stops at the rank, so a few photos are solved for quickly.
    """
    from scipy.linalg import lapack, qr

    rounding = 10 * np.finfo(scatter.dtype).eps * float(scatter.diagonal().max())
    work = np.array(scatter, np.float64, order="F")
    factor, pivots, rank, _ = lapack.dpstrf(work, rounding, lower=True, overwrite_a=True)
    columns = np.zeros((len(scatter), count))
    columns[pivots - 1, : min(rank, count)] = np.tril(factor[:, : min(rank, count)])
    basis, triangle = qr(columns, mode="economic", check_finite=False)
    return basis, (triangle @ triangle.T).astype(scatter.dtype)


def ridge_from_examples(z: Array, labels: Array, num_classes: int) -> Ridge:
    """The same result, through the examples' products if they are fewer than the features."""
    if len(z) >= z.shape[1]:
        batches = np.array_split(z, math.ceil(len(z) / 1024))
        return ridge_from_sums(Sums.of(batches, labels, num_classes))
    mean, targets = z.mean(axis=0, dtype=np.float64), labels[:, None] == np.arange(num_classes)
    shares, centred = targets.mean(axis=0), np.subtract(z, mean, dtype=precision(z.shape[1]))

    def residual(solution: Array, strength: float) -> float:
        return float(strength**2 * np.vdot(solution, solution))

    weights, strength, error = _solve(centred @ centred.T, targets - shares, len(z), residual, None)
    kernel = centred.T @ weights.astype(centred.dtype)
    return Ridge(kernel, shares - mean @ kernel, shares, strength, error)


def _solve(
    gram: Array,
    right: Array,
    count: int,
    residual: Callable[[Array, float], float],
    strength: float | None,
) -> tuple[Array, float, float]:
    """((gram + λI)⁻¹ right, λ, the estimated error). Only the lower triangle is read."""
    from scipy.linalg import cho_solve, lapack

    work = np.empty(gram.shape, order="F")

    def attempt(strength: float) -> tuple[Array, float, float]:
        work[:] = gram
        work[np.diag_indices(len(work))] += strength
        factor, failed = lapack.dpotrf(work, lower=True, overwrite_a=True)
        if failed:
            return right, strength, math.inf
        solution = cho_solve((factor, True), right, check_finite=False)
        inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].ravel("K")
        freedom = count - 1 - (len(work) - strength * (inverse @ inverse))  # 1 for the bias
        squares = max(residual(solution, strength), 0.0)
        return solution, strength, count * squares / freedom**2 if freedom > 1e-9 else 1.0

    unit = float(np.trace(gram, dtype=np.float64)) / min(count, len(gram)) or 1.0
    weakest = _WEAKEST[gram.dtype.name]
    if not math.isfinite(unit):
        raise ValueError("The embeddings are so large that their squares overflow.")
    if strength is None:
        return _descend(lambda power: attempt(unit * 10 ** (power / 2)), weakest)
    best = attempt(strength)
    while math.isinf(best[2]):
        best = attempt(max(10 * best[1], unit * 10 ** (weakest / 2)))
    if best[1] != strength:
        warnings.warn(
            f"The ridge strength {strength:g} is lost in the rounding of these features, so "
            f"{best[1]:g} is used.",
            stacklevel=2,
        )
    return best


def _descend(
    attempt: Callable[[int], tuple[Array, float, float]], weakest: int
) -> tuple[Array, float, float]:
    """Each attempt factors the matrix, so this walks downhill and does not try every strength."""
    best = first = attempt(_FIRST)
    for powers in (range(_FIRST - 1, weakest - 1, -1), range(_FIRST + 1, _STRONGEST + 1)):
        for power in powers:
            if (trial := attempt(power))[2] >= best[2] * (1 - _LEAST_GAIN):
                break
            best = trial
        if best is not first:
            break
    return best
