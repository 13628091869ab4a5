"""From the losses of the runs to a gap, its interval and a verdict."""

import dataclasses
import math
from typing import Literal, NamedTuple

import numpy as np

from keras_plastic._base.statistics import mean_and_error

Verdict = Literal["healthy", "lost_plasticity", "inconclusive"]
Doubt = Literal["diverged", "twin_learned_nothing", "noise", "generalizes"]

CONFIDENCE = 0.9
_LEAST_PROGRESS = 0.02
"""A twin must gain more than this share of the baseline's loss, to be compared with."""


@dataclasses.dataclass(frozen=True)
class TwinComparison:
    """How the model's losses compare with the twin's.

    Attributes:
        verdict, gap, interval: As in `Diagnosis`.
        doubt: Why the verdict is inconclusive; None if it is not.
    """

    verdict: Verdict
    doubt: Doubt | None = None
    gap: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)


class Difference(NamedTuple):
    """A mean difference, and the ends of its confidence interval."""

    mean: float
    low: float
    high: float


def compare(
    model: list[float], twin: list[float], *, baseline: float, tolerance: float
) -> TwinComparison:
    """Compares the final losses by seed. `baseline` is that of a model that learns nothing."""
    if not np.isfinite([*model, *twin, baseline]).all():
        return TwinComparison("inconclusive", doubt="diverged")
    progress = baseline - float(np.mean(twin))
    if progress <= _LEAST_PROGRESS * abs(baseline):
        return TwinComparison("inconclusive", doubt="twin_learned_nothing")
    difference = paired_difference(model, twin)
    gap = difference.mean / progress
    low = difference.low / progress
    high = difference.high / progress
    if low <= tolerance <= high:
        return TwinComparison("inconclusive", doubt="noise", gap=gap, interval=(low, high))
    verdict: Verdict = "lost_plasticity" if gap > tolerance else "healthy"
    return TwinComparison(verdict, gap=gap, interval=(low, high))


def confirmed(
    training: TwinComparison, held_out: TwinComparison, tolerance: float
) -> TwinComparison:
    """Returns `training`, but inconclusive if its loss of plasticity is not in `held_out` too.

    What an old model knows can make up for its fitting more slowly.
    """
    if training.verdict == "lost_plasticity" and held_out.gap <= tolerance:
        return dataclasses.replace(training, verdict="inconclusive", doubt="generalizes")
    return training


def paired_difference(first: list[float], second: list[float]) -> Difference:
    """Returns the mean of first - second over two pairs or more, with its Student's t interval."""
    from scipy.stats import t

    mean, error = mean_and_error([a - b for a, b in zip(first, second, strict=True)])
    assert mean is not None
    assert error is not None
    margin = error * float(t.ppf((1 + CONFIDENCE) / 2, len(first) - 1))
    return Difference(mean, low=mean - margin, high=mean + margin)
