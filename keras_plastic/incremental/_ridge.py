"""Ridge regression on one-hot labels, from examples that are all at hand, as in a search's trial.

The strength minimizes generalized cross-validation, (RSS / n) / (1 − df / n)², which estimates the
squared error on a left-out example.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental import _krylov
from keras_plastic.incremental._linear_algebra import Inverse, accelerated, add_products, slices
from keras_plastic.incremental._readout import Linear
from keras_plastic.incremental._scatter import precision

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
_ROWS_AT_ONCE = 1024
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

    def linear(self) -> Linear:
        """Returns the scores as logits."""
        scale = scale_of_scores(self.shares, self.error)
        kernel, bias = ((part * scale).astype(np.float32) for part in (self.kernel, self.bias))
        return Linear.of(kernel, bias)


def scale_of_scores(shares: Array, error: float) -> float:
    """Returns the factor that makes logits of a regression's scores, given its estimated error.

    Sums cannot tell the best one, so this is a rule of thumb. It was fitted to the log loss on
    validation data of texts, photos and tables, with 2 to 150 classes.
    """
    variance = 1 - shares @ shares
    explained = max(0, 1 - error / variance) if variance else 0
    classes = np.count_nonzero(shares)
    return float(max(1, 4.5 * math.log(classes) / (explained + 0.5) + 8.6 * explained - 3.7))


def ridge_from_examples(
    z: Array, labels: Array, num_classes: int, *, overwrite: bool = False
) -> Ridge:
    """Solves the regression, through the examples' products if they are fewer than the features.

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
    if not found:
        found = (_by_examples if dual else _by_features)(z, mean, targets - shares)
    kernel, strength, error = found
    return Ridge(kernel, shares - mean @ kernel, shares, strength, error)


def _by_features(z: Array, mean: Array, targets: Array) -> _Attempt:
    features = z.shape[1]
    gram = np.zeros((features, features), precision(features))
    right = np.zeros((features, targets.shape[1]))
    for part in slices(len(z), _ROWS_AT_ONCE * (8 if accelerated(features) else 1)):
        centred = z[part] - mean
        add_products(gram, centred)
        right += centred.T @ targets[part]
    residual = functools.partial(_primal_residual, float(np.vdot(targets, targets)))
    return _solve(gram, right, len(z), residual)


def _by_examples(z: Array, mean: Array, targets: Array) -> _Attempt:
    centred = np.subtract(z, mean, dtype=precision(z.shape[1]))
    gram = np.zeros((len(z), len(z)), centred.dtype)
    add_products(gram, centred.T)
    weights, strength, error = _solve(gram, targets, len(z), _dual_residual)
    return _Attempt(centred.T @ weights.astype(centred.dtype), strength, error)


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
        return _Attempt(solution, strength, cross_validated(squares, count, fitted))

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


def cross_validated(squares: float, count: float, fitted: float) -> float:
    """Returns generalized cross-validation, for so many degrees of freedom and one for the bias."""
    freedom = count - 1 - fitted
    return count * max(squares, 0.0) / freedom**2 if freedom > 1e-9 else 1.0


def _solve(
    gram: Array, right: Array, count: int, residual: Callable[[Array, Array, float], float]
) -> _Attempt:
    """Returns (gram + λI)⁻¹ right for the best λ. It reads the lower triangle."""
    fitted: dict[float, float] = {}  # the degrees of freedom at each strength that was tried

    def attempt(strength: float) -> _Attempt:
        inverse = Inverse.of(gram, strength)
        if not inverse:
            return _Attempt(right, strength, math.inf)
        solution = inverse.after(right.T).T
        fitted[strength] = len(gram) - strength * inverse.trace
        squares = residual(solution, right, strength)
        return _Attempt(solution, strength, cross_validated(squares, count, fitted[strength]))

    unit = float(np.trace(gram, dtype=np.float64)) / min(count, len(gram)) or 1.0
    if not math.isfinite(unit):
        raise ValueError("The embeddings are so large that their squares overflow.")
    best = _descend(lambda power: attempt(unit * 10 ** (power / 2)), _WEAKEST[gram.dtype.name])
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
