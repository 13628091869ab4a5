"""What to try, given what was found. docs/diagnose.md and the leaderboard are the evidence."""

from typing import Any

import keras
import numpy as np

from keras_plastic._diagnose._remedies import NOTHING
from keras_plastic._diagnose._verdict import Comparison, paired_interval
from keras_plastic._keras.graph import flat_graph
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
_MORE_DORMANT = 0.15
_GROWN = 2.0


def advice(
    model: keras.Model,
    comparison: Comparison,
    tolerance: float,
    losses: dict[str, Any],
    diagnostics: dict[str, Any],
    twin: dict[str, Any],
    remedies: list[dict[str, Any]],
) -> list[str]:
    """Most promising first. `twin` has the diagnostics of a trained twin."""
    lines = [_DOUBTS[comparison.doubt]] if comparison.doubt else []
    if len(remedies) > 2:
        return [*_best(remedies), *lines]
    # Even if the interval is too wide to be sure.
    if comparison.gap > tolerance and comparison.doubt != "generalizes":
        lines += _remedies(model, diagnostics, twin)
    elif comparison.verdict == "healthy" and losses["start"] < np.mean(losses["twin"]):
        lines.append(
            "The model began at a lower loss than the twin reached, so this data asks little that "
            "is new of it. To see whether it could learn something new, pass data that it has "
            "not seen, or set `shuffle_targets`."
        )
    if "model_validation" in losses and comparison.verdict == "healthy":
        _, low, _ = paired_interval(losses["model_validation"], losses["twin_validation"])
        if low > 0:
            lines.append(
                "It fits the training data, but its validation loss ends above the twin's. "
                "`remedy_seconds` tries remedies for that."
            )
    return lines


def _best(remedies: list[dict[str, Any]]) -> list[str]:
    best = remedies[0]
    if best["name"] == NOTHING:
        return ["Keep the model as it is. No remedy reached a lower validation loss."]
    nothing = next(remedy["loss"] for remedy in remedies if remedy["name"] == NOTHING)
    chance = "" if best["interval"][1] < 0 else ", which may be chance"
    return [
        f"Run `{best['code']}`, and train with a new optimizer. That reached a validation loss of "
        f"{best['loss']:.4g}, against {nothing:.4g} without{chance}. What it forgets counts only "
        "as far as the validation data shows it."
    ]


def _remedies(model: keras.Model, own: dict[str, Any], twin: dict[str, Any]) -> list[str]:
    growth = own.get("spectral_norm", 0) / (twin.get("spectral_norm") or 1)
    lines = [
        f"The kernels' spectral norms are {growth:.1f} times the twin's. "
        * (growth > _GROWN)
        + "Treat the weights once, with `kp.refresh(model)`, and train with a new optimizer. It "
        "forgets, so train on old data too. "
        "With `validation_data` and `remedy_seconds`, the test tries this and "
        "other remedies on your data."
    ]
    dormant = own.get("dormant_fraction", 0) > twin.get("dormant_fraction", 0) + _MORE_DORMANT
    afresh = "Train from fresh weights, which did better here."
    if dormant and unit_map(model).reachable:
        lines.append(
            f"{own['dormant_fraction']:.0%} of the units are dormant, against the twin's "
            f"{twin['dormant_fraction']:.0%}. To replace only those: `model = "
            "kp.with_methods(model, [kp.methods.ReDo(period=100)])`."
        )
        afresh += " `kp.methods.ContinualBackprop()` can keep those healthy."
    if dormant and flat_graph(model) is not None:
        afresh += (
            " `kp.convert(model, activation='stable_fourier')` has units that cannot die, and "
            "leads our comparison of MLPs."
        )
    return [*lines, afresh]
