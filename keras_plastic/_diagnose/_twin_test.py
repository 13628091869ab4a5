"""The test itself: training the model and a fresh twin on the same batches, seed by seed."""

import collections
import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.progress import track

from keras_plastic._diagnose._trials import TrialRunner
from keras_plastic._diagnose._verdict import TwinComparison, compare, confirmed
from keras_plastic._keras.batches import ArrayDataset

SCORED_EXAMPLES = 1024
"""The most examples that a loss is measured on."""
PROBED_EXAMPLES = 256
"""The most examples that the statistics of units are measured on."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence:
    """What the test measured.

    Attributes:
        comparison: The verdict, and its gap.
        seeds: The seeds that were run.
        losses, diagnostics, twin_diagnostics: As in `Diagnosis`.
    """

    comparison: TwinComparison
    seeds: list[int]
    losses: dict[str, Any]
    diagnostics: dict[str, Any]
    twin_diagnostics: dict[str, Any]


def run_twin_test(
    runner: TrialRunner,
    examples: ArrayDataset,
    validation: ArrayDataset | None,
    *,
    seeds: list[int],
    fewest_seeds: int,
    tolerance: float,
    verbose: bool,
) -> Evidence:
    """Runs the first `fewest_seeds` of `seeds`, and more while noise leaves the verdict open."""
    scored = examples[:SCORED_EXAMPLES]
    probed = examples[:PROBED_EXAMPLES]
    diagnostics = runner.diagnostics(probed)
    start = runner.loss(scored)
    runner.reset(seeds[0], fresh=True)
    baseline = runner.loss(scored)

    finals: dict[str, list[float]] = collections.defaultdict(list)
    twin_diagnostics: dict[str, Any] = {}
    for count, seed in enumerate(seeds, 1):
        for who in _with_progress(["model", "twin"], f"Training, seed {count}", verbose):
            runner.reset(seed, fresh=who == "twin")
            runner.train(examples, seed)
            finals[who].append(runner.loss(scored))
            if validation is not None:
                finals[f"{who}_validation"].append(runner.loss(validation))
        # The runner now holds a trained twin. The first that has not diverged is measured.
        if not twin_diagnostics and math.isfinite(finals["twin"][-1]):
            twin_diagnostics = runner.diagnostics(probed)
            # Merely finding the targets' mean would count as most of the progress in a regression.
            baseline = min(baseline, runner.loss(scored, ignore_inputs=True))
        if count >= fewest_seeds:
            comparison = compare(
                finals["model"], finals["twin"], baseline=baseline, tolerance=tolerance
            )
            if comparison.doubt != "noise":
                break

    if validation is not None:
        held_out = compare(
            finals["model_validation"],
            finals["twin_validation"],
            baseline=baseline,
            tolerance=tolerance,
        )
        comparison = confirmed(comparison, held_out, tolerance)
    return Evidence(
        comparison=comparison,
        seeds=seeds[: len(finals["twin"])],
        losses={"start": start, "baseline": baseline, **finals},
        diagnostics=diagnostics,
        twin_diagnostics=twin_diagnostics,
    )


def _with_progress(items: list[str], title: str, verbose: bool) -> Iterable[str]:
    """Returns `items`, with a progress bar if `verbose` and somebody can see it."""
    console = Console(stderr=True)
    if verbose and (console.is_terminal or console.is_jupyter):
        return track(items, title, console=console, transient=True)
    return items
