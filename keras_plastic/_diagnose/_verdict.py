"""From the losses of the runs to a gap, its interval and a verdict."""

import dataclasses
import math
from typing import Literal

import numpy as np

from keras_plastic._base.statistics import mean_and_error

Verdict = Literal["healthy", "lost_plasticity", "inconclusive"]
Doubt = Literal["diverged", "twin_learned_nothing", "noise", "generalizes"]

CONFIDENCE = 0.9
_LEAST_PROGRESS = 0.02  # of the baseline


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The outcome. `doubt` says why a verdict is inconclusive."""

    verdict: Verdict
    doubt: Doubt | None
    gap: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)


def compare(model: list[float], twin: list[float], baseline: float, tolerance: float) -> Comparison:
    """From the final losses by seed, and the loss of a model that has learned nothing."""
    if not np.isfinite([*model, *twin, baseline]).all():
        return Comparison("inconclusive", "diverged")
    progress = baseline - float(np.mean(twin))
    if progress <= _LEAST_PROGRESS * abs(baseline):
        return Comparison("inconclusive", "twin_learned_nothing")
    gap, low, high = (value / progress for value in paired_interval(model, twin))
    if low <= tolerance <= high:
        return Comparison("inconclusive", "noise", gap, (low, high))
    return Comparison("lost_plasticity" if gap > tolerance else "healthy", None, gap, (low, high))


def confirmed(training: Comparison, held_out: Comparison, tolerance: float) -> Comparison:
    """What an old model knows can make up for its fitting more slowly."""
    if training.verdict == "lost_plasticity" and held_out.gap <= tolerance:
        return dataclasses.replace(training, verdict="inconclusive", doubt="generalizes")
    return training


def paired_interval(first: list[float], second: list[float]) -> tuple[float, float, float]:
    """The mean of first - second, and the ends of its Student's t interval."""
    from scipy.stats import t

    mean, error = mean_and_error([a - b for a, b in zip(first, second, strict=True)])
    assert mean is not None
    assert error is not None
    margin = error * float(t.ppf((1 + CONFIDENCE) / 2, len(first) - 1))
    return mean, mean - margin, mean + margin
