"""Solving the exact head: from its sums and settings to a readout."""

import dataclasses
import math
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data.internal import Schema
from keras_plastic.incremental._discriminant import class_logits, ridge_logits
from keras_plastic.incremental._label_logits import label_logits
from keras_plastic.incremental._readout import Centres, Expansion, Fit, Linear, Readout, Shapes
from keras_plastic.incremental._regression import Problem, Regression, Sizes, best_regression
from keras_plastic.incremental._sums import Sums

_GUESSED_EXAMPLES = 20
_GUESSED_SHARE = 0.6
"""Of a feature's variance, that is taken to lie within the classes until more is known."""
_LARGEST_SCALE_OF_A_FLAG = 2
"""That of a flag that half of the rows have. Standardizing would blow up a rare category, or the
dates of one short week, and so fit their noise."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What a solution depends on besides the sums. `ExactLearner` describes them."""

    ridge: float | None
    balanced: bool
    standardize: bool
    exclusive: bool
    expansion: Expansion | None
    schema: Schema | None
    dtype: str


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """A readout, and what was found on the way to it.

    Attributes:
        usual_novelty: What the sums lead one to expect of a new example. Calibration is relative
            to it.
        count: The number of examples that count as independent.
        regressions: Those that can follow a small change, by their strengths.
    """

    readout: Readout
    strength: float
    usual_novelty: float
    count: float
    regressions: dict[float, Regression] = dataclasses.field(default_factory=dict)

    def arrays(self) -> dict[str, Array]:
        readout = self.readout
        arrays = readout.linear.arrays("linear")
        if readout.scores:
            arrays |= readout.scores.arrays("scores")
        if readout.shapes:
            arrays |= readout.shapes.arrays()
        assert readout.centres
        arrays |= {"damping": np.array(readout.damping), "novelty_scale": readout.centres.scale}
        return arrays | {name: np.array(getattr(self, name)) for name in _NUMBERS}

    @classmethod
    def restored(cls, arrays: dict[str, Array], sums: Sums, settings: Settings) -> Self:
        linear = Linear.restored(arrays, "linear")
        scores = Linear.restored(arrays, "scores") if "scores.bias" in arrays else None
        centres = Centres(sums, arrays["novelty_scale"], settings.dtype)
        readout = _readout(linear, Shapes.restored(arrays), scores, centres, settings)
        readout = dataclasses.replace(readout, damping=int(arrays["damping"]))
        return cls(readout, **{name: arrays[name].item() for name in _NUMBERS})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"regressions": {}}


_NUMBERS = "strength", "usual_novelty", "count"


class Later:
    """A solution that is worked out once, by the first thread that needs it."""

    def __init__(self, value: Solution | None = None) -> None:
        self.value = value
        self._lock = threading.Lock()

    def get(self, solve: Callable[[], Solution]) -> Solution:
        with self._lock:
            if self.value is None:
                self.value = solve()
            return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Later, (self.value,)


def solve(
    sums: Sums, sizes: Sizes, settings: Settings, known: Mapping[float, Regression]
) -> Solution:
    """Returns the solution. `known` are regressions that have followed the sums' last changes."""
    problem = _problem(sums, sizes, settings)
    needed: dict[float, Regression] = {}
    regression, error = None, 0.0
    if settings.ridge is not None or not problem.is_crowded:
        regression, needed = best_regression(problem, settings.ridge, known)
        error = regression.error(problem)
    if regression and not settings.exclusive:
        fit, strength = label_logits(problem, regression), regression.strength
    elif regression and settings.ridge is not None:
        fit, strength = ridge_logits(problem, regression, error), regression.strength
    else:
        fit, strength = class_logits(problem, regression, even=settings.balanced)
    if settings.ridge not in (None, strength):
        warnings.warn(
            f"The ridge strength {settings.ridge:g} is lost in the rounding of these features, so "
            f"{strength:g} is used.",
            stacklevel=2,
        )

    # Filling gaps keeps differences from the mean, so the mean is that of the unfilled features.
    origin = sums.mean
    if _evens_out(sums, settings):
        origin = (sums.totals / sums.counts[:, None]).mean(axis=0)

    def of_features(fit: Fit) -> Linear:
        return Linear.of(problem.unscaled(fit.kernel).T, fit.bias).shifted(-origin, settings.dtype)

    shapes = fit.shapes and Shapes(
        fit.shapes.projection.shifted(-origin, settings.dtype),
        fit.shapes.whitening.shifted(np.zeros(len(fit.shapes.projection.bias)), settings.dtype),
        fit.shapes.weight,
    )
    scores = of_features(Fit(regression.kernel, problem.shares)) if regression else None
    is_unchanged = problem.sums is sums and problem.scales is None
    as_they_come = problem if is_unchanged else Problem(sums, sizes, None, settings.exclusive)
    scale, usual_distance = _units_of_novelty(as_they_come)
    centres = Centres(sums, scale, settings.dtype)
    readout = _readout(of_features(fit), shapes, scores, centres, settings)
    kept = needed if is_unchanged and not problem.is_narrow else {}
    usual_error = (
        _partly_guessed(problem.freedom * error, problem.variance, problem) if scores else 0
    )
    return Solution(readout, strength, (usual_error + usual_distance) or 1, sizes.count, kept)


def _partly_guessed(squares: Any, overall: Any, problem: Problem) -> Any:
    """Returns a variance within the classes, which for few examples is mostly a guess.

    That keeps novelty, and so the threshold of "unknown", from jumping with each further example.
    """
    guessed = _GUESSED_EXAMPLES * _GUESSED_SHARE * overall
    return (squares + guessed) / (problem.freedom + _GUESSED_EXAMPLES)


def _units_of_novelty(problem: Problem) -> tuple[Array, float]:
    """Returns `Centres.scale`, and a new example's expected squared distance from its class."""
    sums, freedom = problem.sums, problem.freedom
    overall = np.where(sums.varies, sums.scatter.diagonal, 0) / sums.weight
    within = _partly_guessed((freedom + 1) * problem.variances - overall, overall, problem)
    scale = np.where(sums.varies, (within + overall / 10) * sums.varies.sum(), np.inf) ** -0.5
    return scale, float(within @ scale**2) * (2 - freedom / problem.sizes.count)


def _readout(
    linear: Linear,
    shapes: Shapes | None,
    scores: Linear | None,
    centres: Centres,
    settings: Settings,
) -> Readout:
    return Readout(
        linear=linear,
        expansion=settings.expansion,
        shapes=shapes,
        scores=scores,
        centres=centres,
        exclusive=settings.exclusive,
        damping=3 if settings.ridge is None else 2,  # a discriminant's logits grow faster
    )


def _evens_out(sums: Sums, settings: Settings) -> bool:
    """Whether a plain regression must be of sums in which the classes are equally large."""
    is_plain = settings.ridge is not None and settings.exclusive
    return is_plain and settings.balanced and bool(np.ptp(sums.counts))


def _problem(sums: Sums, sizes: Sizes, settings: Settings) -> Problem:
    # In the sums a gap is 0. The regression is of features in which it is its column's mean.
    gap_flags = settings.schema.gap_flags if settings.schema else {}
    unshaped = sums.unshaped() if sums.spreads else None
    sums, means = sums.with_gaps_filled(gap_flags)
    problem = Problem(
        sums=sums,
        sizes=sizes,
        scales=None,
        unshaped=unshaped,
        exclusive=settings.exclusive,
        fillings=tuple((place, flag, means[place]) for place, flag in gap_flags.items()),
    )
    if settings.standardize:
        problem = dataclasses.replace(problem, scales=_scales(problem, settings))
    if _evens_out(sums, settings):
        problem = dataclasses.replace(problem, sums=sums.balanced())
    return problem


def _scales(problem: Problem, settings: Settings) -> Array:
    """Returns one over each feature's standard deviation, and 0 for a constant one.

    A discriminant takes the deviation within the classes. A feature that is mostly 0, such as a
    rare word, is scaled as a flag of its other values' size would be.
    """
    sums = problem.sums
    variances = sums.scatter.diagonal / sums.weight
    if settings.ridge is None:
        share = np.clip(sums.nonzero / sums.weight, 1e-12, 1)
        squared_sizes = (variances + sums.mean**2) / share
        floor = squared_sizes * np.maximum(1 - 2 * share, 0) / _LARGEST_SCALE_OF_A_FLAG**2
        variances = problem.variances + floor
    scales: Array = np.where(sums.varies, variances, math.inf) ** -0.5
    if settings.schema is None:
        return scales
    is_number = [feature.part == "value" for feature in settings.schema.features]
    return np.where(is_number, scales, np.minimum(scales, _LARGEST_SCALE_OF_A_FLAG))
