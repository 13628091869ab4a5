"""What to try, given what was found. docs/diagnose.md is the evidence."""

from typing import Any

import keras
import numpy as np

from keras_plastic._diagnose._remedies import CUT_BACK, FRESH_START, NOTHING
from keras_plastic._diagnose._twin_test import Evidence
from keras_plastic._diagnose._verdict import paired_difference
from keras_plastic._keras.graph import flat_graph
from keras_plastic._keras.parameters import batch_statistics
from keras_plastic.units import unit_map

_DOUBTS = {
    "diverged": "A run's loss was not finite. Pass an `optimizer` with a lower learning rate.",
    "twin_learned_nothing": (
        "The twin learned too little to compare with. Raise `steps`, or pass an `optimizer` that "
        "suits training from the start."
    ),
    "noise": "The interval includes the tolerance. Raise `most_seeds` to narrow it.",
    "generalizes": (
        "It fits more slowly than the twin, but on the validation data it is within the tolerance. "
        "Keep it, and test again after more training."
    ),
}
_EXCESS_DORMANT = 0.15
"""Dormant units are named if their share exceeds the twin's by more than this."""
_NORM_GROWTH = 2.0
"""Spectral norms are named if they are more than so many times the twin's."""


def advice(
    model: keras.Model, evidence: Evidence, *, tolerance: float, remedies: list[dict[str, Any]]
) -> list[str]:
    """Returns the lines of `Diagnosis.advice`, the most promising first."""
    comparison = evidence.comparison
    losses = evidence.losses
    lines = [] if comparison.doubt is None else [_DOUBTS[comparison.doubt]]
    if any(remedy["name"] not in (NOTHING, FRESH_START) for remedy in remedies):
        return [_best_remedy(remedies), *lines]
    # A large gap gets advice even if the interval is too wide to be sure of it.
    if comparison.gap > tolerance and comparison.doubt != "generalizes":
        return lines + _general_remedies(model, evidence)
    if comparison.verdict != "healthy":
        return lines
    if losses["start"] < np.mean(losses["twin"]):
        lines.append(
            "The model began at a lower loss than the twin reached, so this data asks little that "
            "is new of it. To see whether it could learn something new, pass data that it has "
            "not seen, or set `shuffle_targets`."
        )
    if "model_validation" in losses:
        excess = paired_difference(losses["model_validation"], losses["twin_validation"])
        if excess.low > 0:
            lines.append(
                "It fits the training data, but its validation loss ends above the twin's. "
                "`remedy_seconds` tries remedies for that."
            )
    return lines


def _best_remedy(remedies: list[dict[str, Any]]) -> str:
    """Returns the advice that follows from a ranking of remedies."""
    best = remedies[0]
    if best["name"] == NOTHING:
        return "Keep the model as it is. No remedy reached a lower validation loss."
    untreated = next(remedy["loss"] for remedy in remedies if remedy["name"] == NOTHING)
    _, high = best["interval"]
    caveat = "" if high < 0 else ", which may be chance"
    return (
        f"Run `{best['code']}`, and train with a new optimizer. That reached a validation loss of "
        f"{best['loss']:.4g}, against {untreated:.4g} without{caveat}. What it forgets counts only "
        "as far as the validation data shows it."
    )


def _general_remedies(model: keras.Model, evidence: Evidence) -> list[str]:
    """Returns advice from the statistics of weights and units, where no remedy has been tried."""
    refresh = (
        "Treat the weights once, with `kp.refresh(model)`, and train with a new optimizer. It "
        "forgets, so train on old data too. With `validation_data` and `remedy_seconds`, the test "
        "tries this and other remedies on your data."
    )
    lines = [refresh]
    twin_norm = evidence.twin_diagnostics.get("spectral_norm")
    growth = evidence.diagnostics.get("spectral_norm", 0) / twin_norm if twin_norm else 1.0
    if growth > _NORM_GROWTH:
        lines[0] = f"The kernels' spectral norms are {growth:.1f} times the twin's. {refresh}"
        if batch_statistics(model):
            lines.append(
                "Before a batch norm, large kernels learn slowly. To shrink them and keep their "
                f"directions, which is gentler and helps less: `{CUT_BACK}`. That also keeps them "
                "from growing again."
            )

    fresh_start = "Train from fresh weights, which did better here."
    dormant = evidence.diagnostics.get("dormant_fraction", 0)
    twin_dormant = evidence.twin_diagnostics.get("dormant_fraction", 0)
    if dormant > twin_dormant + _EXCESS_DORMANT:
        if unit_map(model).reachable:
            lines.append(
                f"{dormant:.0%} of the units are dormant, against the twin's {twin_dormant:.0%}. "
                "To replace only those: "
                "`model = kp.with_methods(model, [kp.methods.ReDo(period=100)])`."
            )
            fresh_start += " `kp.methods.ContinualBackprop()` can keep those healthy."
        if flat_graph(model) is not None:
            fresh_start += (
                " `kp.convert(model, activation='stable_fourier')` has units that cannot die."
            )
    return [*lines, fresh_start]
