"""Trying remedies on the working copy, and ranking them by validation loss."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

from keras_plastic._diagnose._trials import Trials
from keras_plastic._diagnose._verdict import paired_interval
from keras_plastic._fit import refresh
from keras_plastic._keras.batches import Examples
from keras_plastic.methods import FIRE, Method, ReDo, ShrinkAndPerturb

NOTHING, FRESH = "nothing", "fresh start"


@dataclasses.dataclass(frozen=True)
class _Remedy:
    """A method that has no task boundaries is put into `fit`, and any other is applied once."""

    name: str
    code: str
    method: Method | None = None


def _candidates(steps: int) -> list[_Remedy]:
    """In the order in which a short budget is spent."""

    period = max(1, steps // 5)
    redo = f"kp.methods.ReDo(period={period})"
    return [
        _Remedy("refresh", "kp.refresh(model)"),
        _Remedy("FIRE", "kp.refresh(model, kp.methods.FIRE())", FIRE()),
        _Remedy(
            "keep 60%",
            "kp.refresh(model, kp.methods.ShrinkAndPerturb(0.6, 0.4, every='task'))",
            ShrinkAndPerturb(0.6, 0.4, every="task"),
        ),
        _Remedy(
            "ReDo",
            f"model = kp.with_methods(model, [{redo}])",
            ReDo(period=period),
        ),
    ]


def ranked(
    trials: Trials,
    data: tuple[Examples, Examples],
    seeds: list[int],
    losses: dict[str, Any],
    seconds: float,
) -> tuple[list[dict[str, Any]], list[str]]:
    """(`Diagnosis.remedies`, notes). `losses` are those of the test, on the same `seeds`.

    All get the same seeds, so a round after the first starts only if all of it should fit.
    """
    deadline, notes = time.monotonic() + seconds, []
    found: dict[str, list[float]] = {}
    ready: list[tuple[_Remedy, Trials]] = []
    for remedy in _candidates(trials.steps):
        if time.monotonic() + trials.seconds > deadline:
            notes.append(f"The remedy {remedy.name!r} was not tried. Raise `remedy_seconds`.")
            continue
        try:
            in_fit = remedy.method and not remedy.method.uses_task_boundaries
            own = trials.with_method(remedy.method) if remedy.method and in_fit else trials
            found[remedy.name] = [_tried(remedy, own, own is trials, data, seeds[0])]
            ready.append((remedy, own))
        except ValueError as refusal:
            notes.append(f"The remedy {remedy.name!r} was left out. {str(refusal).splitlines()[0]}")
    rounds = 1
    while rounds < len(seeds) and time.monotonic() + len(ready) * trials.seconds <= deadline:
        for remedy, own in ready:
            found[remedy.name].append(_tried(remedy, own, own is trials, data, seeds[rounds]))
        rounds += 1
    found = {
        NOTHING: losses["model_validation"][:rounds],
        FRESH: losses["twin_validation"][:rounds],
    } | found
    codes = {remedy.name: remedy.code for remedy, _ in ready}
    codes[FRESH] = "kp.refresh(model, kp.methods.FreshNetwork())"
    rows = [_row(name, codes.get(name, ""), own, found[NOTHING]) for name, own in found.items()]
    return sorted(rows, key=lambda row: np.nan_to_num(row["loss"], nan=np.inf)), notes


def _tried(
    remedy: _Remedy, trials: Trials, once: bool, data: tuple[Examples, Examples], seed: int
) -> float:
    trials.reset(seed, fresh=False)
    if once:
        refresh(trials.model, remedy.method, seed=seed, verbose=False)
    trials.train(data[0], seed)
    return trials.loss(data[1])


def _row(name: str, code: str, losses: list[float], nothing: list[float]) -> dict[str, Any]:
    known = len(losses) > 1 and np.isfinite([losses, nothing]).all()
    interval = paired_interval(losses, nothing)[1:] if known else (math.nan, math.nan)
    row = {"name": name, "code": code, "loss": float(np.mean(losses)), "losses": losses}
    return row | {"interval": interval}
