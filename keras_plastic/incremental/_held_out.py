"""Calibrating a classifier on examples that it has not learned."""

import warnings

import numpy as np

from keras_plastic._base.text import counted
from keras_plastic.incremental._calibration import Calibration
from keras_plastic.incremental._sources import Examples
from keras_plastic.incremental._state import State

_FEWEST = 10


class TooFewError(ValueError):
    """Not enough of the examples are held out."""


def calibrate(state: State, examples: Examples) -> None:
    """Examples of unknown classes are left out, and so are image files that have been learned."""
    state.sums("`calibrate`")
    if examples.labels is None:
        raise ValueError("These examples need their labels: `calibrate(x, y)`.")
    index = {str(label): i for i, label in enumerate(state.classes)}
    numbers = {label: i for i, label in enumerate(state.classes)}
    labels = np.array([numbers.get(one, index.get(one, -1)) for one in examples.labels.tolist()])
    learned = state.ledger.holds(examples.hashes(), photos=examples.photos)
    kept, (readout,) = (labels >= 0) & ~(learned & examples.photos), state.head._readouts()
    if learned.mean() > 0.5:
        raise TooFewError(
            f"{learned.sum():,} of these {counted(len(labels), 'example')} have been learned. "
            "Calibrating needs held-out ones."
        )
    places, logits, novelties = [], [], []
    for own, x in examples.inputs():
        places += own[kept[own]].tolist()
        for z in state.frozen.embed(x[kept[own]]) if kept[own].any() else ():
            logits.append(readout.logits(z))
            novelties.append(readout.novelty(z))
    if len(places) < _FEWEST:
        raise TooFewError(
            f"Calibrating needs at least {_FEWEST} held-out examples of classes that have been "
            f"learned. Received: {len(places)}"
        )
    if unknown := int((labels < 0).sum()):
        warnings.warn(f"Left out, as of no class: {counted(unknown, 'example')}.", stacklevel=3)
    if (covered := len(set(labels[places]))) < len(state.classes) / 2:
        warnings.warn(
            f"The examples are of {covered} of the {len(state.classes)} classes, so the "
            "calibration may not hold for the others.",
            stacklevel=3,
        )
    state.calibration = Calibration.of(
        np.concatenate(logits), labels[places], np.concatenate(novelties)
    )
