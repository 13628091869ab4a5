"""What is worked out anew from the remembered rows, every few hundred labels."""

from typing import Any

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data.internal import GAP_CODES, Feature, RowCoder
from keras_plastic.online._labels import Classes, Outputs
from keras_plastic.online._linear import Linear
from keras_plastic.online._program import Program
from keras_plastic.online._scale import Scale
from keras_plastic.online._step import AVERAGE_RATE, REMEMBERED

_FLAGS = ("category", "gap")
_PARTS_WITH_GAPS = ("value", "sin day")  # one of a number, and one of a date or a time
_MOST_ERROR = 1000  # standard deviations
_CONSTANT_SO_FAR = 1e-3  # a ratio of two spreads


def _slots_with_gaps(coder: RowCoder) -> dict[Feature, int]:
    """Returns the flag that each column would have for its gaps, and the slot that shows them."""
    return {
        Feature(feature.column, "gap"): slot
        for feature, slot in coder.slots.items()
        if feature.part in _PARTS_WITH_GAPS
    }


def add_gap_flags(coder: RowCoder, rows: Array, learned: int) -> None:
    """Gives a flag to each column that is present in some of the rows, and absent in others."""
    is_gap = np.isnan(rows) | np.isin(rows, GAP_CODES)
    varies: Any = is_gap.any(axis=0) & ~is_gap.all(axis=0)
    flags = _slots_with_gaps(coder)
    new = [flag for flag, slot in flags.items() if varies[slot] and flag not in coder.slots]
    if new and not coder.is_full(learned):
        coder.add(new, learned)


def _gap_flags(coder: RowCoder) -> dict[int, int]:
    flags = _slots_with_gaps(coder)
    return {coder.slots[flag]: slot for flag, slot in flags.items() if flag in coder.slots}


def note_seen(coder: RowCoder, labels: Classes | Outputs, rows: Array, learned: int) -> None:
    """Keeps the features and classes of these rows from becoming idle."""
    is_seen: Any = ~np.isnan(rows).all(axis=0)
    for flag, slot in _gap_flags(coder).items():
        is_seen[flag] = is_seen[slot]
    for slot in np.flatnonzero(is_seen[: len(coder.features)]).tolist():
        coder.last_seen[slot] = learned
    if isinstance(labels, Classes):
        for slot in np.flatnonzero(is_seen[-labels.capacity :]).tolist():
            labels.last_seen[slot] = learned


def fitted_scale(coder: RowCoder, rows: Array, *, has_classes: bool) -> Scale:
    inputs = [slot for feature, slot in coder.slots.items() if feature.part not in _FLAGS]
    labels = [] if has_classes else list(range(len(coder.features), rows.shape[1]))
    return Scale.fitted(rows, inputs=inputs, labels=labels, gap_flags=_gap_flags(coder))


def refitted(program: Program, scale: Scale, rows: Array, learned: int, ratios: Array) -> None:
    """Gives the program the rows in a new scale, and all that follows from them.

    Args:
        program: One that has learned all of them.
        scale, rows: The latest is last.
        learned: How many there have been in all.
        ratios: For each output, its earlier spread over its new one.
    """
    step, state = program.step, program.read()
    x, y = np.split(scale.apply(rows), [step.features], axis=1)
    has_label = (
        np.ones((len(y), 1), bool) if step.has_classes else ~np.isnan(rows[:, step.features :])
    )
    ages = np.cumsum(has_label[::-1], axis=0)[::-1] - 1  # in labels of that output
    recency = has_label * np.exp(np.log1p(-AVERAGE_RATE) * ages)
    varying = max(1, np.count_nonzero(np.ptp(x, axis=0) > 0))
    state = state._replace(
        position=np.array(learned if learned < REMEMBERED else REMEMBERED + learned % REMEMBERED),
        last=(y * (ages == 0)).sum(axis=0),
        average=(recency * y).sum(axis=0) / np.maximum(recency.sum(axis=0), 1),
        neighbours=state.neighbours._replace(varying=np.array(varying)),
    )
    if "linear" in step.voters:
        state = state._replace(linear=Linear.solved(x, y, has_label))

    blocks = [y]
    columns = np.arange(learned - len(rows), learned) % REMEMBERED
    if not step.has_classes:
        errors = np.split(program.read_memory().labels, 3)[1][:, columns].T
        blocks += [has_label * _rescaled(errors, ratios), has_label]
        error = _rescaled(state.intervals.error, ratios)
        state = state._replace(intervals=state.intervals._replace(error=error))
    memory = step.empty_memory()
    memory.inputs[:, columns] = x.T
    memory.labels[:, columns] = np.hstack(blocks).T
    program.write(state)
    program.write_memory(memory)


def _rescaled(errors: Array, ratios: Array) -> Array:
    """Errors from while a label was constant say nothing, so they start again from its spread."""
    return np.where(ratios < _CONSTANT_SO_FAR, 1, np.minimum(errors * ratios, _MOST_ERROR))
