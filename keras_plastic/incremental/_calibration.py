"""What held-out examples tell about a classifier's confidence, and about what is unusual."""

import dataclasses
import math
from typing import Self

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array

_BINS = 15
_MOST_SHARPNESS = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """A factor for the logits, and the usual novelties. It holds until the classifier changes.

    Attributes:
        sharpness: The factor of the logits with the least log loss.
        novelties: Of the held-out examples, in order.
    """

    sharpness: float
    novelties: Array

    @classmethod
    def of(cls, logits: Array, labels: Array, novelties: Array) -> Self:
        """As in Platt's scaling, the labels are softened, or no mistake would mean certainty."""
        from scipy.optimize import minimize_scalar
        from scipy.special import log_softmax

        def loss(power: float) -> float:
            logs = log_softmax(math.exp(power) * logits, axis=1)
            doubt = 1 / (len(labels) + 2)
            return -float(
                (1 - doubt) * logs[np.arange(len(logs)), labels].mean() + doubt * logs.mean()
            )

        logits = logits.astype(np.float64)
        reach = math.log(_MOST_SHARPNESS)
        return cls(math.exp(minimize_scalar(loss, bounds=(-reach, reach)).x), np.sort(novelties))

    def threshold(self, false_alarms: float) -> float:
        """Returns the novelty that examples like the held-out ones exceed at that rate at most."""
        rate = checks.number("false_alarms", false_alarms, minimum=1e-9, maximum=0.5)
        rank = math.ceil((len(self.novelties) + 1) * (1 - rate) - 1e-9)
        if rank > len(self.novelties):
            raise ValueError(
                f"A false-alarm rate of {rate:g} needs {math.ceil(1 / rate - 1 - 1e-9):,} held-out "
                f"examples, and the classifier was calibrated on {len(self.novelties):,}."
            )
        return max(float(self.novelties[rank - 1]), 1e-12)

    def __str__(self) -> str:
        return (
            f"on {len(self.novelties):,} examples, which scale its logits by {self.sharpness:.2f}"
        )

    def arrays(self) -> dict[str, Array]:
        return {"sharpness": np.array(self.sharpness), "novelties": self.novelties}

    @classmethod
    def restored(cls, arrays: dict[str, Array]) -> Self | None:
        return (
            cls(float(arrays["sharpness"]), arrays["novelties"]) if "sharpness" in arrays else None
        )


def calibration_error(confidences: Array, right: Array) -> float:
    """The mean gap between confidence and accuracy, in bins of confidence of equal width."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(abs(np.bincount(bins, confidences - right.astype(float))).sum() / len(right))
