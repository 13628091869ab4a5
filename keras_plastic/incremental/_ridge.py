"""Ridge regression on one-hot labels, and the choice of its strength.

The strength minimizes generalized cross-validation, (RSS / n) / (1 − df / n)², which estimates the
squared error on a left-out example. It needs only the sums, so it too is the same in any order.
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental import _krylov
from keras_plastic.incremental._linear_algebra import accelerated, add_products, solved
from keras_plastic.incremental._readout import Linear
from keras_plastic.incremental._sums import Sums, precision

# Strengths are the mean eigenvalue times √10 to these powers. Below, rounding would decide.
_FIRST = -2
_STRONGEST = 6
_WEAKEST = {"float64": -12, "float32": -6}
_LEAST_GAIN = 1e-4
# Where the search goes on past a plateau: down to this share of the mean eigenvalue.
_FLOOR = {"float64": 1e-13, "float32": 1e-4}
_MOST_TO_SCAN = 512
_MOST_FITTED = 0.9
"""Of the examples. Nearer to fitting all of them, the estimated error is mostly rounding."""
_FEWEST_TO_REDUCE = 1024
_FEWEST_TO_ITERATE = 800
_MOST_CLASSES_TO_ITERATE = 26
_LARGEST_SUBSPACE = 1024


class _Attempt(NamedTuple):
    """A solution for one strength λ, and its estimated error."""

    solution: Array
    strength: float
    error: float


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

    def linear(self, *, dtype: str = "float32") -> Linear:
        """Returns the scores as logits.

        Sums cannot tell the best temperature, so this is a rule of thumb. It was fitted to the log
        loss on validation data of texts, photos and tables, with 2 to 150 classes.
        """
        variance = 1 - self.shares @ self.shares
        explained = max(0, 1 - self.error / variance) if variance else 0
        classes = np.count_nonzero(self.shares)
        scale = max(1, 4.5 * math.log(classes) / (explained + 0.5) + 8.6 * explained - 3.7)
        kernel, bias = ((part * scale).astype(dtype) for part in (self.kernel, self.bias))
        return Linear(kernel, bias, np.arange(len(bias)))


def ridge_from_sums(
    sums: Sums, strength: float | None = None, scales: Array | None = None
) -> Ridge:
    """Solves the regression. Features are multiplied by `scales` before the strength applies."""
    mean = sums.mean
    shares = sums.counts / sums.weight
    gram = sums.scatter
    right = (sums.totals - sums.counts[:, None] * mean).T
    basis = None
    spread = sums.weight * float(1 - shares @ shares)

    def residual(solution: Array, right: Array, strength: float) -> float:
        return _primal_residual(spread, solution, right, strength) * sums.count / sums.weight

    if scales is not None:
        right = right * scales[:, None]
        gram = gram.copy("F")
        gram *= scales
        gram *= scales[:, None]
    if len(gram) >= max(3 * sums.count, _FEWEST_TO_REDUCE):
        basis, gram = _reduced(gram, sums.count)
        right = basis.T @ right
    kernel, strength, error = _solve(gram, right, sums.count, residual, strength)
    if basis is not None:
        kernel = basis @ kernel
    if scales is not None:
        kernel = kernel * scales[:, None]
    return Ridge(kernel, shares - mean @ kernel, shares, strength, error)


def _reduced(scatter: Array, count: int) -> tuple[Array, Array]:
    """Returns `count` orthonormal columns that span the examples, and the scatter along them.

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


def ridge_from_examples(
    z: Array, labels: Array, num_classes: int, *, overwrite: bool = False
) -> Ridge:
    """Returns the same result, through the examples' products if they are fewer than the features.

    A large problem with few classes is solved by iteration, to about three digits. `overwrite`
    lets that centre `z` in place.
    """
    mean = z.mean(axis=0, dtype=np.float64)
    targets = labels[:, None] == np.arange(num_classes)
    shares = targets.mean(axis=0)
    size = min(z.shape)
    dual = len(z) < z.shape[1]
    iterate = size >= _FEWEST_TO_ITERATE and num_classes <= _MOST_CLASSES_TO_ITERATE
    found = None
    if iterate and not accelerated(size):
        centred = np.subtract(z, mean.astype(np.float32), out=z if overwrite else None)
        found = _iterated(centred, targets - shares)
        if not found and overwrite:
            z += mean
    if not found and not dual:
        batches = np.array_split(z, math.ceil(len(z) / 1024))
        return ridge_from_sums(Sums.of(batches, labels, num_classes))
    if not found:
        centred = np.subtract(z, mean, dtype=precision(z.shape[1]))
        gram = add_products(np.zeros((size, size), centred.dtype, order="F"), centred.T)
        weights, strength, error = _solve(gram, targets - shares, len(z), _dual_residual, None)
        found = _Attempt(centred.T @ weights.astype(centred.dtype), strength, error)
    kernel, strength, error = found
    return Ridge(kernel, shares - mean @ kernel, shares, strength, error)


def _iterated(centred: Array, targets: Array) -> _Attempt | None:
    """Returns None if it has not converged by the time that a direct solve would be cheaper."""
    count, features = centred.shape
    size = min(count, features)
    unit = float(np.vdot(centred, centred)) / size
    if not 0 < unit < math.inf:
        return None
    dual = count < features
    if dual:
        rows, right = np.ascontiguousarray(centred.T), targets
        tolerance = 0.05
    else:
        rows, right = centred, centred.T @ targets.astype(np.float32)
        tolerance = 1.5e-3  # the largest eigenvalues dominate this `right`, so it must be tighter
    spread = float(np.vdot(targets, targets))
    residual = _dual_residual if dual else functools.partial(_primal_residual, spread)

    def attempt(space: _krylov.Subspace, power: int) -> _Attempt:
        strength = unit * 10 ** (power / 2)
        solution = space.coordinates(strength)
        squares = residual(solution, space.right, strength)
        fitted = size - strength * space.trace(strength)
        return _Attempt(solution, strength, _error(squares, count, fitted))

    for space in _krylov.subspaces(rows, right, min(_LARGEST_SUBSPACE, 2 * size // 3)):
        solution, strength, error = _descend(functools.partial(attempt, space), _WEAKEST["float32"])
        if space.shortfall(strength / math.sqrt(10)) < tolerance:  # that of its weaker rival too
            solution = space.expanded(solution)
            return _Attempt(rows @ solution if dual else solution, strength, error)
    return None


def _primal_residual(spread: float, solution: Array, right: Array, strength: float) -> float:
    return float(spread - np.vdot(solution, right) - strength * np.vdot(solution, solution))


def _dual_residual(solution: Array, right: Array, strength: float) -> float:
    return float(strength**2 * np.vdot(solution, solution))


def _error(squares: float, count: int, fitted: float) -> float:
    """Generalized cross-validation, for so many degrees of freedom and one for the bias."""
    freedom = count - 1 - fitted
    return count * max(squares, 0.0) / freedom**2 if freedom > 1e-9 else 1.0


def _solve(
    gram: Array,
    right: Array,
    count: int,
    residual: Callable[[Array, Array, float], float],
    strength: float | None,
) -> _Attempt:
    """Returns (gram + λI)⁻¹ right, for `strength` or the best λ. It reads the lower triangle."""
    fitted: dict[float, float] = {}  # the degrees of freedom at each strength that was tried

    def attempt(strength: float) -> _Attempt:
        found = solved(gram, right, strength)
        if not found:
            return _Attempt(right, strength, math.inf)
        solution, trace = found
        fitted[strength] = len(gram) - strength * trace
        squares = residual(solution, right, strength)
        return _Attempt(solution, strength, _error(squares, count, fitted[strength]))

    unit = float(np.trace(gram, dtype=np.float64)) / min(count, len(gram)) or 1.0
    weakest = _WEAKEST[gram.dtype.name]
    if not math.isfinite(unit):
        raise ValueError("The embeddings are so large that their squares overflow.")
    if strength is None:
        best = _descend(lambda power: attempt(unit * 10 ** (power / 2)), weakest)
        if len(gram) > _MOST_TO_SCAN and fitted.get(best.strength, 0) > min(count, len(gram)) / 20:
            return best
        # A few very wide directions make a plateau, below which the others are still to be fitted.
        tried = min(fitted, default=unit)
        enough = min(len(gram) - 0.5, _MOST_FITTED * count)
        while fitted.get(tried, math.inf) < enough and tried > unit * _FLOOR[gram.dtype.name]:
            tried /= 10
            trial = attempt(tried)
            least = fitted.get(best.strength, 0) + 0.5
            if trial.error < 0.99 * best.error and least < fitted[tried] < _MOST_FITTED * count:
                best = trial
        return best
    best = attempt(strength)
    while math.isinf(best.error):
        best = attempt(max(10 * best.strength, unit * 10 ** (weakest / 2)))
    if best.strength != strength:
        warnings.warn(
            f"The ridge strength {strength:g} is lost in the rounding of these features, so "
            f"{best.strength:g} is used.",
            stacklevel=2,
        )
    return best


def _descend(attempt: Callable[[int], _Attempt], weakest: int) -> _Attempt:
    """Each attempt factors the matrix, so this walks downhill and does not try every strength."""
    best = first = attempt(_FIRST)
    for powers in (range(_FIRST - 1, weakest - 1, -1), range(_FIRST + 1, _STRONGEST + 1)):
        for power in powers:
            trial = attempt(power)
            if trial.error >= best.error * (1 - _LEAST_GAIN):
                break
            best = trial
        if best is not first:
            break
    return best
