"""Learning how much to trust each voter, and how wide an interval must be."""

import math
import statistics
from typing import NamedTuple, Self

import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor

_FIRST_VARIANCE = 0.05
_DRIFT = 1e-5  # of a weight's variance, in each row
_ERROR_RATE = 0.02
LEAST_ERROR = 1e-5  # in standard deviations of the label, near what float32 can tell
_FACTOR_RATE = 0.015
_PROMPT_ROWS = 20
_MOST_RISE, _MOST_FALL = 4, 1  # of its logarithm, which must soon be back after a calm stretch


class Mixer(NamedTuple):
    """Weights for the votes, which follow the online Newton step.

    The last axis has one entry for all classes together, or one for each output of a regression.

    Attributes:
        weights: One for each voter.
        variances: Between the voters' weights. They set the size and direction of a step.
    """

    weights: Tensor
    variances: Tensor

    @classmethod
    def initial(cls, voters: int, groups: int) -> Self:
        variances = _FIRST_VARIANCE * np.eye(voters)[:, :, None] * np.ones(groups)
        return cls(np.full((voters, groups), 1 / voters), variances)

    def after(self, gradient: Tensor, *, gate: Tensor) -> Self:
        """Returns it after a step along the loss's `gradient`; as it is where `gate` is 0."""
        direction = ops.sum(self.variances * gradient, axis=1)
        gain = gate / (1 + ops.maximum(ops.sum(gradient * direction, axis=0), 0))
        # It drifts back towards the start, so it neither freezes nor grows while a voter is silent.
        start = Mixer.initial(*self.weights.shape).variances.astype("float32")
        drift = gate * (_DRIFT / _FIRST_VARIANCE) * (start - self.variances)
        variances = self.variances - gain * (direction[:, None] * direction) + drift
        return self._replace(weights=self.weights - gain * direction, variances=variances)


class Intervals(NamedTuple):
    """For each output, the usual error, and the factor on it that gives the wanted coverage.

    The factor rises at each miss and falls otherwise, by steps that cancel only at that coverage.
    So it holds in the long run whatever the stream does (adaptive conformal inference).

    Attributes:
        error: The mean absolute error of late.
        log_factor: Its logarithm.
    """

    error: Tensor
    log_factor: Tensor

    @classmethod
    def initial(cls, outputs: int, coverage: float) -> Self:
        return cls(np.ones(outputs), np.full(outputs, _log_factor_if_normal(coverage)))

    def after(
        self,
        error: Tensor,
        half_width: Tensor,
        coverage: float,
        *,
        count: Tensor,
        lateness: Tensor,
        gate: Tensor,
    ) -> Self:
        """Returns it after a label.

        Args:
            error, half_width: The absolute error of the prediction, and the interval that it had.
            coverage: The wanted one.
            count: How many labels there have been, or any large number.
            lateness: How many came between the prediction and this one.
            gate: 0 for the outputs that are to stay as they are, and otherwise 1.
        """
        pace = 1 / (1 + lateness / _PROMPT_ROWS)  # with late feedback, quick steps would overshoot
        excess = ops.cast(error > half_width, "float32") - (1 - coverage)
        step = gate * pace * excess * (_FACTOR_RATE / (coverage * (1 - coverage)) ** 0.5)
        rate = gate * ops.maximum(pace * _ERROR_RATE, 2 / (1 + count))
        usual = _log_factor_if_normal(coverage)
        return self._replace(
            error=self.error + rate * (error - self.error),
            log_factor=ops.clip(self.log_factor + step, usual - _MOST_FALL, usual + _MOST_RISE),
        )


def _log_factor_if_normal(coverage: float) -> float:
    return math.log(statistics.NormalDist().inv_cdf((1 + coverage) / 2) / math.sqrt(2 / math.pi))
