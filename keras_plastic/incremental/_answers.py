"""From a readout's outputs to labels."""

from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._readout import Outputs


class Answers(NamedTuple):
    """What `IncrementalClassifier.answer` returns: arrays with a row for each example.

    Attributes:
        labels: Its likeliest labels, the best first.
        confidences: Their probabilities. With `multi_label`, it has those that are over 0.5.
        unknown: Whether it is unlike anything learned. Its labels are then only the nearest.
    """

    labels: Array
    confidences: Array
    unknown: Array


def answers_of(outputs: Outputs, names: list[Any], top: int, threshold: float | None) -> Answers:
    best = np.argsort(-outputs.ranks(), axis=1, kind="stable")[:, :top]
    confidences = np.take_along_axis(outputs.probabilities(), best, axis=1)
    return Answers(np.array(names)[best], confidences, _are_unknown(outputs, threshold))


def choices_of(outputs: Outputs, names: list[Any], threshold: float | None) -> Any:
    """Returns each example's label, or its list of them. With a `threshold`, "unknown" is last."""
    is_unknown = _are_unknown(outputs, threshold)
    if outputs.exclusive:
        return np.array(names)[np.where(is_unknown, -1, outputs.ranks().argmax(axis=1))]
    return [
        names[-1:] if unknown else sorted(names[index] for index in np.flatnonzero(is_given))
        for is_given, unknown in zip(outputs.ranks() > 0, is_unknown, strict=True)
    ]


def _are_unknown(outputs: Outputs, threshold: float | None) -> Array:
    if threshold is None:
        return np.zeros(len(outputs.ranks()), bool)
    is_unknown: Array = outputs.novelty() > threshold
    return is_unknown
