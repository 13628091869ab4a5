"""Trying remedies on the working copy, and ranking them by validation loss."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._diagnose._trials import TrialRunner
from keras_plastic._diagnose._twin_test import Evidence
from keras_plastic._diagnose._verdict import paired_difference
from keras_plastic._fit import refresh
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic.methods import FIRE, Method, ReDo, ShrinkAndPerturb, WeightCap

# The two rows of every ranking, whose losses the test has measured already.
NOTHING = "nothing"
FRESH_START = "fresh start"
CUT_BACK = "model = kp.with_methods(model, [kp.methods.WeightCap(cut_back=True)])"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Remedy:
    """A treatment of the model.

    Attributes:
        name: Its name in the report.
        code: The line that a user runs to apply it.
        method: What it applies; None for the default of `refresh`.
        acts_in_fit: Whether the method acts throughout training, and not once before it.
    """

    name: str
    code: str
    method: Method | None = None
    acts_in_fit: bool = False


def _candidates(steps: int) -> list[_Remedy]:
    """Returns the remedies, in the order in which a short budget is spent."""
    period = max(1, steps // 5)
    return [
        _Remedy(name="refresh", code="kp.refresh(model)"),
        _Remedy(name="FIRE", code="kp.refresh(model, kp.methods.FIRE())", method=FIRE()),
        _Remedy(
            name="keep 60%",
            code="kp.refresh(model, kp.methods.ShrinkAndPerturb(0.6, 0.4, every='task'))",
            method=ShrinkAndPerturb(0.6, 0.4, every="task"),
        ),
        _Remedy(
            name="ReDo",
            code=f"model = kp.with_methods(model, [kp.methods.ReDo(period={period})])",
            method=ReDo(period=period),
            acts_in_fit=True,
        ),
        _Remedy(name="cut back", code=CUT_BACK, method=WeightCap(cut_back=True), acts_in_fit=True),
    ]


class _RemedyRuns:
    """One remedy's runs, and their validation losses by seed."""

    def __init__(self, remedy: _Remedy, runner: TrialRunner) -> None:
        self.remedy = remedy
        self.losses: list[float] = []
        if remedy.acts_in_fit:
            assert remedy.method is not None
            runner = runner.with_method(remedy.method)
        self._runner = runner

    def run(self, examples: ArrayDataset, validation: ArrayDataset, seed: int) -> None:
        """Treats the model as it was given, trains it, and adds its loss."""
        self._runner.reset(seed, fresh=False)
        if not self.remedy.acts_in_fit:
            refresh(self._runner.model, self.remedy.method, seed=seed, verbose=False)
        self._runner.train(examples, seed)
        self.losses.append(self._runner.loss(validation))


class Ranking(NamedTuple):
    """The rows of `Diagnosis.remedies`, and a note on each remedy that is not among them."""

    rows: list[dict[str, Any]]
    notes: list[str]


def rank_remedies(
    runner: TrialRunner,
    examples: ArrayDataset,
    validation: ArrayDataset,
    *,
    evidence: Evidence,
    seconds: float,
) -> Ranking:
    """Tries remedies for about so many `seconds`, on the seeds of the test that gave `evidence`."""
    deadline = time.monotonic() + seconds

    def has_time_for(runs: int) -> bool:
        return time.monotonic() + runs * runner.seconds <= deadline

    tried: list[_RemedyRuns] = []
    notes = []
    for remedy in _candidates(runner.steps):
        if not has_time_for(1):
            notes.append(f"The remedy {remedy.name!r} was not tried. Raise `remedy_seconds`.")
            continue
        try:
            runs = _RemedyRuns(remedy, runner)
            runs.run(examples, validation, evidence.seeds[0])
        except ValueError as refusal:
            notes.append(f"The remedy {remedy.name!r} was left out. {str(refusal).splitlines()[0]}")
        else:
            tried.append(runs)

    # All get the same seeds, so a further round starts only if all of it should fit.
    rounds = 1
    while rounds < len(evidence.seeds) and has_time_for(len(tried)):
        for runs in tried:
            runs.run(examples, validation, evidence.seeds[rounds])
        rounds += 1

    untreated = evidence.losses["model_validation"][:rounds]
    fresh = evidence.losses["twin_validation"][:rounds]
    rows = [
        _row(NOTHING, "", untreated, against=untreated),
        _row(FRESH_START, "kp.refresh(model, kp.methods.FreshNetwork())", fresh, against=untreated),
    ]
    for runs in tried:
        rows.append(_row(runs.remedy.name, runs.remedy.code, runs.losses, against=untreated))
    rows.sort(key=lambda row: math.inf if math.isnan(row["loss"]) else row["loss"])
    return Ranking(rows, notes)


def _row(name: str, code: str, losses: list[float], *, against: list[float]) -> dict[str, Any]:
    """Returns an entry of `Diagnosis.remedies`. `against` has the losses of doing nothing."""
    interval = (math.nan, math.nan)
    if len(losses) > 1 and np.isfinite([losses, against]).all():
        difference = paired_difference(losses, against)
        interval = (difference.low, difference.high)
    return {
        "name": name,
        "code": code,
        "loss": float(np.mean(losses)),
        "losses": losses,
        "interval": interval,
    }
