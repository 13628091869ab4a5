"""Scoring and calibrating a classifier on labelled examples."""

import collections
import copy
import warnings
from typing import Any

import numpy as np

from keras_plastic._base.text import counted, printable
from keras_plastic.data.internal import (
    Examples,
    ReadOptions,
    class_for,
    first_problem,
    option,
    warn_of_doubts,
)
from keras_plastic.incremental._calibration import Calibration, calibration_error
from keras_plastic.incremental._scorecard import MOST_MISTAKES, Mistake, Scorecard
from keras_plastic.incremental._state import ClassifierState

_FEWEST_TO_CALIBRATE = 10


class TooFewError(ValueError):
    """Not enough of the examples are held out and readable."""


def examples_to_score(
    state: ClassifierState, x: Any, y: Any, options: ReadOptions, *, prefer: str
) -> Examples:
    """Returns the held-out split to `prefer`, or else the other one, or else all."""
    examples = state.read("score", options, x, y)
    examples = examples.first_split([prefer, "test", "validation", "train"])
    warn_of_doubts(examples.account.doubts)
    return examples


def _labels(state: ClassifierState, examples: Examples, call: str) -> list[Any]:
    """Converts each label by itself, since among numbered classes a folder may have a name."""
    if examples.labels is None:
        raise ValueError(f"These examples need their labels: `{call}(x, y)`.")
    labels: list[Any] = examples.labels.tolist()
    if not examples.labels_are_text:
        return labels
    classes = {name: class_for(name, state.classes) for name in set(labels)}
    return [classes[name] for name in labels]


def scored(state: ClassifierState, examples: Examples, task: int | None) -> Scorecard:
    """Returns the scorecard of those that can be read."""
    labels, readout = _labels(state, examples, "score"), state.readout(task)
    names = [state.classes[index] for index in readout.linear.classes]
    places, predictions, confidences = [], [], []
    mistakes: list[Mistake] = []
    for batch in examples.batches():
        probabilities = np.concatenate([readout.outputs(z) for z in state.embed(batch.x)])
        choices = probabilities.argmax(axis=1).tolist()
        highest = probabilities.max(axis=1).tolist()
        for row, place in enumerate(batch.places.tolist()):
            name, confidence = names[choices[row]], highest[row]
            places.append(place)
            predictions.append(name)
            confidences.append(confidence)
            is_among_worst = len(mistakes) < MOST_MISTAKES or confidence > mistakes[-1].confidence
            if name != labels[place] and is_among_worst:
                example = copy.copy(batch.x[row])  # a view would keep the whole batch alive
                mistakes.append(
                    Mistake(examples.where(place), labels[place], name, confidence, example)
                )
                mistakes.sort(key=lambda mistake: -mistake.confidence)
                del mistakes[MOST_MISTAKES:]
    if not places:
        raise TooFewError(f"No image could be read.{first_problem(examples.account.left_out)}")

    truths = [labels[place] for place in places]
    if examples.labels_are_text and set(truths).isdisjoint(state.classes):
        warnings.warn(
            printable(
                f"None of these labels, such as {truths[0]!r}, is a class, such as {names[0]!r}. "
                f"If they are misspelt, pass {option('relabel', {str(truths[0]): 'CLASS'})}."
            ),
            stacklevel=3,
        )
    pairs = collections.Counter(zip(truths, predictions, strict=True))
    counts = collections.Counter(truths)
    is_right = np.array([truth == name for truth, name in zip(truths, predictions, strict=True)])
    is_learned = state.ledger.holds(examples.hashes(), photos=examples.are_image_files)
    return Scorecard(
        per_class={label: (pairs[label, label], count) for label, count in counts.items()},
        confusions=[(truth, name, n) for (truth, name), n in pairs.most_common() if truth != name],
        mistakes=mistakes,
        calibration_error=calibration_error(np.array(confidences), is_right),
        learned=int(is_learned[places].sum()),
        untested=[name for name in names if name not in counts],
    )


def calibrate(state: ClassifierState, examples: Examples) -> None:
    """Examples of unknown classes are left out, and so are image files that have been learned."""
    state.sums("`calibrate`")
    index = {label: i for i, label in enumerate(state.classes)}
    labels = np.array([index.get(label, -1) for label in _labels(state, examples, "calibrate")])
    is_learned = state.ledger.holds(examples.hashes(), photos=examples.are_image_files)
    if is_learned.mean() > 0.5:
        raise TooFewError(
            f"{is_learned.sum():,} of these {counted(len(labels), 'example')} have been learned. "
            "Calibrating needs held-out ones."
        )
    is_usable = labels >= 0
    if examples.are_image_files:  # an equal row, on the other hand, may be another example
        is_usable &= ~is_learned

    (readout,) = state.learner.readouts()
    places, logits, novelties = [], [], []
    for batch in examples.select(is_usable).batches():
        places += batch.places.tolist()
        for z in state.embed(batch.x):
            logits.append(readout.logits(z))
            novelties.append(readout.novelty(z))
    used = labels[is_usable][places]
    if len(used) < _FEWEST_TO_CALIBRATE:
        raise TooFewError(
            f"Calibrating needs at least {_FEWEST_TO_CALIBRATE} held-out examples of classes that "
            f"have been learned. Received: {len(used)}"
        )
    unknown = int((labels < 0).sum())
    if unknown:
        warnings.warn(f"Left out, as of no class: {counted(unknown, 'example')}.", stacklevel=3)
    if len(set(used)) < len(state.classes) / 2:
        warnings.warn(
            f"The examples are of {len(set(used))} of the {len(state.classes)} classes, so the "
            "calibration may not hold for the others.",
            stacklevel=3,
        )
    state.calibration = Calibration.of(np.concatenate(logits), used, np.concatenate(novelties))
