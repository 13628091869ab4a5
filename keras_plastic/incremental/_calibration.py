"""What held-out examples tell about a classifier's confidence, and about what is unusual."""

import dataclasses
import math
from typing import Self

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.incremental._readout import Confidence
from keras_plastic.incremental._solution import Solution

_BINS = 15
_MOST_SHARPNESS = 50
_SHORTEST_REACH = 0.5
_SHARE_OF_LOG_LOSS = 0.1
_CAUTION = 0.25
_RATES_KEPT = 1, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 1e-4, 1e-9
_ROUNDING = 0.02


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """What was measured on held-out examples. It holds none of them, and outlasts changes.

    Attributes:
        fitted: The confidence that was best for them.
        novelties: Theirs, in order, as multiples of `Solution.usual_novelty`. So they move with
            the classifier.
        count: The number of examples that it had learned then.
    """

    fitted: Confidence
    novelties: Array
    count: float

    @classmethod
    def of(cls, gaps: Array, truths: Array, novelties: Array, solution: Solution) -> Self:
        """Fits the confidence to each row of `gaps`, in which the column `truths` is right."""
        relative = np.sort(novelties).astype(np.float64) / solution.usual_novelty
        return cls(_best_confidence(gaps.astype(np.float64), truths), relative, solution.count)

    def confidence(self, solution: Solution) -> Confidence:
        """Returns the fitted confidence, which fades as the examples become others."""
        share = min(self.count, solution.count) / max(self.count, solution.count)
        return Confidence(self.fitted.sharpness**share, self.fitted.reach / share)

    def threshold(self, false_alarms: float, solution: Solution) -> float:
        """Returns the novelty that examples like the held-out ones exceed at that rate at most."""
        rate = checks.number("false_alarms", false_alarms, minimum=1e-9, maximum=0.5)
        rank = self._rank(rate)
        if rank > len(self.novelties):
            raise ValueError(
                f"A false-alarm rate of {rate:g} needs {math.ceil(1 / rate - 1 - 1e-9):,} held-out "
                f"examples, and the classifier was calibrated on {len(self.novelties):,}."
            )
        return max(float(self.novelties[rank - 1]) * solution.usual_novelty, 1e-12)

    def _rank(self, rate: float) -> int:
        return math.ceil((len(self.novelties) + 1) * (1 - rate) - 1e-9)

    def rounded(self) -> Self:
        """Returns it as a dozen rounded numbers.

        It was measured on a classifier that knew examples which are now forgotten. In full, the
        novelties would differ with each of those.
        """
        count = len(self.novelties)
        places = np.unique(np.clip([self._rank(rate) - 1 for rate in _RATES_KEPT], 0, count - 1))
        novelties = np.interp(np.arange(count), places, _rounded(self.novelties[places]))
        fitted = Confidence(*_rounded(np.array(self.fitted), 5).tolist())
        return type(self)(fitted, novelties, float(_rounded(np.array(self.count), 5)))

    def __str__(self) -> str:
        return (
            f"on {len(self.novelties):,} examples, which scale its logits by "
            f"{self.fitted.sharpness:.2f}"
        )

    def arrays(self, solution: Solution) -> dict[str, Array]:
        return {
            "confidence": np.array(self.fitted),
            "novelties": self.novelties * solution.usual_novelty,
            "calibrated_at": np.array(self.count),
        }

    @classmethod
    def restored(cls, arrays: dict[str, Array], solution: Solution) -> Self:
        fitted = Confidence(*arrays["confidence"].tolist())
        novelties = arrays["novelties"].astype(np.float64) / solution.usual_novelty
        return cls(fitted, novelties, float(arrays["calibrated_at"]))


def _rounded(values: Array, coarseness: int = 1) -> Array:
    step = coarseness * _ROUNDING
    rounded: Array = np.exp(step * np.rint(np.log(np.maximum(values, 1e-12)) / step))
    return rounded


def _best_confidence(gaps: Array, truths: Array) -> Confidence:
    """Minimizes the log loss of "the answer is right", which is what a confidence claims."""
    from scipy.optimize import minimize

    if not len(gaps):
        return Confidence()
    rows = np.arange(len(gaps))
    is_wrong = gaps.argmin(axis=1) != truths

    def confidence(point: Array) -> Confidence:
        log_sharpness, bend = point.tolist()
        return Confidence(math.exp(log_sharpness), 1 / bend if bend > 1e-3 else math.inf)

    def loss(point: Array) -> float:
        new_gaps = confidence(point).of_gaps(np, gaps)
        others = np.maximum(np.exp(-new_gaps).sum(axis=1) - 1, 1e-12)
        of_answers = np.log1p(others) - is_wrong * np.log(others)
        of_labels = np.log1p(others) + np.minimum(new_gaps[rows, truths], 30)
        caution = (
            _CAUTION * (point[0] ** 2 + 4 * point[1]) / len(gaps)
        )  # few examples move it little
        return float(np.mean(of_answers + _SHARE_OF_LOG_LOSS * of_labels) + caution)

    most = math.log(_MOST_SHARPNESS)
    bounds = [(-most, most), (0, 1 / _SHORTEST_REACH)]
    simplex = [[0, 0.02], [-0.7, 0.02], [0, 0.3]]
    options = {"initial_simplex": simplex, "xatol": 5e-3, "fatol": 1e-6}
    return confidence(
        minimize(loss, simplex[0], method="Nelder-Mead", bounds=bounds, options=options).x
    )


def calibration_error(confidences: Array, right: Array) -> float:
    """The mean gap between confidence and accuracy, in bins of confidence of equal width."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    gaps = np.bincount(bins, confidences - right.astype(float))
    return float(abs(gaps).sum() / max(len(right), 1))
