"""Scoring and calibrating a classifier on labelled examples."""

import copy
import warnings
from typing import Any

import numpy as np

from keras_plastic._base.text import counted, printable
from keras_plastic._base.types import Array
from keras_plastic.data.internal import (
    Examples,
    ReadOptions,
    first_problem,
    option,
    single_labels,
    warn_of_doubts,
)
from keras_plastic.incremental._calibration import Calibration
from keras_plastic.incremental._corrections import each_photo_once
from keras_plastic.incremental._readout import Outputs
from keras_plastic.incremental._scorecard import (
    MOST_MISTAKES,
    Mistake,
    MultiLabelScorecard,
    Scorecard,
    class_card,
    label_card,
)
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
    kinds = {text: state.kind_for(text) for text in set(labels)}
    return [kinds[text] for text in labels]


def _each_photo_with_all_its_labels(state: ClassifierState, examples: Examples) -> Examples:
    if not (state.multi_label and examples.are_image_files and len(examples)):
        return examples
    return each_photo_once(state, examples)


def scored(
    state: ClassifierState, examples: Examples, task: int | None
) -> Scorecard | MultiLabelScorecard:
    """Returns the scorecard of those that can be read."""
    examples = _each_photo_with_all_its_labels(state, examples)
    labels, readout = _labels(state, examples, "score"), state.readout(task)
    names = state.names(readout)
    places: list[int] = []
    predictions: list[Any] = []
    confidences: list[Array] = []
    mistakes: list[Mistake] = []
    for batch_places, x, outputs in state.outputs(readout, examples):
        if state.multi_label:
            answers, sureness = _label_sets(outputs, names, confidences)
        else:
            answers = [names[choice] for choice in outputs.ranks().argmax(axis=1).tolist()]
            sureness = outputs.probabilities().max(axis=1)
            confidences.append(sureness)
        for row, (place, answer) in enumerate(zip(batch_places.tolist(), answers, strict=True)):
            if answer == labels[place]:
                continue
            confidence = float(sureness[row])
            if len(mistakes) < MOST_MISTAKES or confidence > mistakes[-1].confidence:
                example = copy.copy(x[row])  # a view would keep the whole batch alive
                where = examples.where(place)
                mistakes.append(Mistake(where, labels[place], answer, confidence, example))
                mistakes.sort(key=lambda mistake: -mistake.confidence)
                del mistakes[MOST_MISTAKES:]
        places += batch_places.tolist()
        predictions += answers
    if not places:
        raise TooFewError(f"No image could be read.{first_problem(examples.account.left_out)}")

    truths = [labels[place] for place in places]
    tested = single_labels(truths) if state.multi_label else set(truths)
    if examples.labels_are_text and tested and tested.isdisjoint(state.classes):
        _warn_of_strange_labels(min(map(str, tested)), names[0])
    is_learned = state.ledger.holds(examples.hashes(), photos=examples.are_image_files)
    card = label_card if state.multi_label else class_card
    return card(
        truths,
        predictions,
        np.concatenate(confidences),
        mistakes=mistakes,
        learned=int(is_learned[places].sum()),
        untested=[name for name in names if name not in tested],
    )


def _label_sets(
    outputs: Outputs, names: list[Any], confidences: list[Array]
) -> tuple[list[Any], Array]:
    """Returns each example's labels, and the chance that all is right. Adds each label's chance."""
    order = np.argsort(names)
    is_given, probabilities = outputs.ranks()[:, order] > 0, outputs.probabilities()[:, order]
    confidences.append(probabilities[is_given])
    in_order = np.array(names, object)[order]
    answers = [tuple(in_order[row]) for row in is_given]
    return answers, np.maximum(probabilities, 1 - probabilities).prod(axis=1)


def _warn_of_strange_labels(label: str, known: Any) -> None:
    warnings.warn(
        printable(
            f"None of these labels, such as {label!r}, is a class, such as {known!r}. If they are "
            f"misspelt, pass {option('relabel', {label: 'CLASS'})}."
        ),
        stacklevel=4,
    )


def calibrate(state: ClassifierState, examples: Examples) -> None:
    """Examples of unknown classes are left out, and so are image files that have been learned."""
    state.sums("`calibrate`")
    examples = _each_photo_with_all_its_labels(state, examples)
    labels = _labels(state, examples, "calibrate")
    is_learned = state.ledger.holds(examples.hashes(), photos=examples.are_image_files)
    if is_learned.mean() > 0.5:
        raise TooFewError(
            f"{is_learned.sum():,} of these {counted(len(labels), 'example')} have been learned. "
            "Calibrating needs held-out ones."
        )
    index = {label: i for i, label in enumerate(state.classes)}
    sets = labels if state.multi_label else [(label,) for label in labels]
    classes = [[index[label] for label in own if label in index] for own in sets]
    is_known = np.array([bool(known) or not own for known, own in zip(classes, sets, strict=True)])
    is_usable = is_known
    if examples.are_image_files:  # an equal row, on the other hand, may be another example
        is_usable = is_known & ~is_learned

    solution = state.exact("`calibrate`").solved()
    usable = np.flatnonzero(is_usable)
    used: list[list[int]] = []
    gaps, truths, novelties = [], [], []
    for places, _, outputs in state.outputs(solution.readout, examples.select(is_usable)):
        own_classes = [classes[place] for place in usable[places].tolist()]
        own_gaps, own_truths = _decisions(outputs, own_classes, state.multi_label)
        used += own_classes
        gaps.append(own_gaps)
        truths.append(own_truths)
        novelties.append(outputs.novelty())
    if len(used) < _FEWEST_TO_CALIBRATE:
        raise TooFewError(
            f"Calibrating needs at least {_FEWEST_TO_CALIBRATE} held-out examples of classes that "
            f"have been learned. Received: {len(used)}"
        )
    unknown = int((~is_known).sum())
    if unknown:
        warnings.warn(f"Left out, as of no class: {counted(unknown, 'example')}.", stacklevel=3)
    seen = len(single_labels(used))
    if seen < len(state.classes) / 2:
        warnings.warn(
            f"The examples are of {seen} of the {len(state.classes)} classes, so the calibration "
            "may not hold for the others.",
            stacklevel=3,
        )
    state.calibration = Calibration.of(
        np.concatenate(gaps), np.concatenate(truths), np.concatenate(novelties), solution
    )


def _decisions(
    outputs: Outputs, classes: list[list[int]], multi_label: bool
) -> tuple[Array, Array]:
    """Returns a row of gaps for each decision, and the column that is right.

    Each label that is given is a decision, between giving it and not.
    """
    if not multi_label:
        return outputs.gaps(), np.array(classes)[:, 0]
    is_given = outputs.ranks() > 0
    is_wrong = np.ones_like(is_given)
    for row, own in enumerate(classes):
        is_wrong[row, own] = False
    gaps = outputs.gaps()[is_given]
    return np.column_stack([np.zeros_like(gaps), gaps]), is_wrong[is_given].astype(int)
