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
from keras_plastic.incremental._discriminant import Fit, class_logits, label_logits, ridge_logits
from keras_plastic.incremental._readout import Centres, Expansion, Linear, Readout, Shapes
from keras_plastic.incremental._regression import Problem, Regression, Sizes, best_regression
from keras_plastic.incremental._sums import Sums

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
        error: The regression's estimated squared error on a new example.
        count: The number of examples that count as independent.
        regressions: Those that can follow a small change, by their strengths.
    """

    readout: Readout
    strength: float
    error: float
    count: float
    regressions: dict[float, Regression] = dataclasses.field(default_factory=dict)

    @property
    def usual_novelty(self) -> float:
        """What the sums lead one to expect of a new example. Calibration is relative to it."""
        centres = self.readout.centres
        assert centres
        means = len(centres.sums.counts) if centres.exclusive else 1
        return self.error + centres.usual * (self.count + means) / max(self.count - means, 1) or 1

    def arrays(self) -> dict[str, Array]:
        readout = self.readout
        arrays = readout.linear.arrays("linear")
        if readout.scores:
            arrays |= readout.scores.arrays("scores")
        if readout.shapes:
            arrays |= readout.shapes.arrays()
        arrays["damping"] = np.array(readout.damping)
        return arrays | {name: np.array(getattr(self, name)) for name in _NUMBERS}

    @classmethod
    def restored(cls, arrays: dict[str, Array], sums: Sums, settings: Settings) -> Self:
        linear = Linear.restored(arrays, "linear")
        scores = Linear.restored(arrays, "scores") if "scores.bias" in arrays else None
        readout = _readout(linear, Shapes.restored(arrays), scores, sums, settings)
        readout = dataclasses.replace(readout, damping=int(arrays["damping"]))
        return cls(readout, **{name: arrays[name].item() for name in _NUMBERS})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"regressions": {}}


_NUMBERS = "strength", "error", "count"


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
    readout = _readout(of_features(fit), shapes, scores, sums, settings)
    follows = problem.sums is sums and problem.scales is None and not problem.is_narrow
    return Solution(readout, strength, error, sizes.count, needed if follows else {})


def _readout(
    linear: Linear, shapes: Shapes | None, scores: Linear | None, sums: Sums, settings: Settings
) -> Readout:
    return Readout(
        linear=linear,
        expansion=settings.expansion,
        shapes=shapes,
        scores=scores,
        centres=Centres(sums, settings.dtype, settings.exclusive),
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
    sums, means = sums.with_gaps_filled(gap_flags)
    problem = Problem(
        sums=sums,
        sizes=sizes,
        scales=None,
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
