"""Summaries over seeds."""

import math
from collections.abc import Sequence

import numpy as np


def mean_and_error(values: Sequence[float]) -> tuple[float | None, float | None]:
    """Return the mean and its standard error. Each is None if there are too few values for it."""
    if len(values) == 0:
        return None, None
    mean = float(np.mean(values))
    if len(values) == 1:
        return mean, None
    return mean, float(np.std(values, ddof=1)) / math.sqrt(len(values))


def mean_and_interval(values: Sequence[float]) -> tuple[float | None, float | None]:
    """Return the mean and half the width of its 95% interval, by Student's t."""
    from scipy.special import stdtrit

    mean, error = mean_and_error(values)
    if error is None:
        return mean, None
    return mean, error * float(stdtrit(len(values) - 1, 0.975))
