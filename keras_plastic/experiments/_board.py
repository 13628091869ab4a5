"""A board's table, which is over several sweeps: each variant's accuracies, rank and cost."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base.statistics import mean_and_error
from keras_plastic.experiments._analysis import Candidate
from keras_plastic.experiments._tables import ReportColumn, ReportTable, figure_text

MARGIN = 0.01
"""A smaller lead changes no rank."""


@dataclasses.dataclass(frozen=True)
class Entry:
    """A variant's results.

    Attributes:
        scores: By column, the accuracy of each seed that finished.
        incomplete: The columns in which a seed diverged or failed.
        seconds: Of one seed, over all tests.
        idle: The columns in which its method did nothing.
    """

    label: str
    scores: dict[str, list[float]]
    incomplete: set[str]
    seconds: float
    idle: set[str] = dataclasses.field(default_factory=set)

    def mean(self, column: str) -> float:
        """Returns 0 for an incomplete column, however well the surviving seeds did."""
        if column in self.incomplete:
            return 0.0
        return float(np.mean(self.scores[column])) if self.scores[column] else math.nan


def entry_of(
    label: str,
    tests: dict[str, Candidate],
    baseline: dict[str, Candidate],
    columns: dict[str, Any],
) -> Entry:
    """Returns a variant's results, from its chosen runs in each of the tests that it is in."""
    scores: dict[str, list[float]] = {title: [] for title in columns}
    incomplete = set()
    for title, column in columns.items():
        candidate = tests.get(column["test"])
        if candidate is None:
            continue
        for seed in candidate.seeds("done"):
            values = candidate.curve(seed, column["metric"])[column["start"] : column["stop"]]
            if (column["start"], column["stop"]) == (-1, None):  # a function may return it
                last = candidate.scores(column["metric"], "last")
                values = [last[seed]] if seed in last else []
            if not values:
                raise ValueError(f"The runs of {label!r} have no value for {title!r}: {column}")
            scores[title].append(float(np.mean(values)))
        if len(scores[title]) < max(1, len(candidate.runs)):
            incomplete.add(title)
    seconds = 0.0
    for candidate in tests.values():
        times = list(candidate.scores("seconds", "last").values())
        seconds += float(np.median(times)) if times else math.nan
    idle_tests = [name for name in tests if _did_nothing(tests[name], baseline.get(name))]
    idle = {title for title, column in columns.items() if column["test"] in idle_tests}
    return Entry(label, scores, incomplete, seconds, idle)


def _did_nothing(candidate: Candidate, baseline: Candidate | None) -> bool:
    """Returns whether it was to reset units and reset none, or trained just as the baseline did."""
    resets = [
        count
        for metric in ("units_reset", "weights_reset")
        for count in candidate.scores(metric, "last").values()
    ]
    if resets:
        return not any(resets)
    if baseline is None or baseline is candidate:
        return False
    # The last losses are not rounded to whole examples, so two different runs never share them.
    losses = candidate.scores("train_loss", "last")
    return bool(losses) and losses == baseline.scores("train_loss", "last")


class Standing(NamedTuple):
    """A variant's worst rank in any column, and its largest gap to a column's best."""

    rank: int
    gap: float


def standing(entry: Entry, field: list[Entry]) -> Standing:
    leads = np.array(
        [[other.mean(column) - entry.mean(column) for other in field] for column in entry.scores]
    )
    ahead = (leads > MARGIN).sum(axis=1)
    return Standing(rank=1 + int(ahead.max()), gap=float(leads.max()))


def by_standing(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=functools.partial(standing, field=entries))


def table_of(
    entries: list[Entry],
    first: Entry,
    seeds: list[int],
    *,
    ranked: bool,
    published: dict[str, list[float | None]] | None = None,
) -> ReportTable:
    """Returns the board's table. Costs are relative to the `first` variant's."""

    def cell(entry: Entry, column: str) -> str:
        text = figure_text("accuracy", *mean_and_error(entry.scores[column]), digits=1)
        if column in entry.incomplete:
            text += "†"
        if column in entry.idle:
            text += "*"
        theirs = dict(zip(entry.scores, (published or {}).get(entry.label, []), strict=False))
        if theirs.get(column) is not None:
            text += f" ({theirs[column]:.1f})"
        return text

    columns = [ReportColumn("Entry", [entry.label for entry in entries], numeric=False)]
    columns += [
        ReportColumn(title, [cell(entry, title) for entry in entries]) for title in first.scores
    ]
    notes = [f"Accuracy (%), mean ± standard error over the seeds {seeds}."]
    if ranked:
        standings = [standing(entry, entries) for entry in entries]
        costs = [entry.seconds / first.seconds for entry in entries]
        columns += [
            ReportColumn("Worst rank", [str(rank) for rank, _ in standings]),
            ReportColumn("Worst gap", [f"{100 * gap:.1f}" for _, gap in standings]),
            ReportColumn("Cost", ["–" if math.isnan(cost) else f"{cost:.1f}×" for cost in costs]),
        ]
        notes.append("A rank counts only those more than 1 point ahead; a gap is to the best.")
        notes.append(f"Cost is the time of all tests, with compiling, against {first.label}'s.")
    if published:
        notes.append("The published figure is in brackets.")
    if any("‡" in entry.label for entry in entries):
        notes.append("‡ It is told where tasks end.")
    if any(entry.idle for entry in entries):
        notes.append(f"* It did nothing there: it reset nothing, or trained as {first.label} did.")
    if any(entry.incomplete for entry in entries):
        notes.append("† A seed diverged, failed or has not run, so the figure is ranked as 0.")
    return ReportTable.of(columns, " ".join(notes))
