"""A board's results, which are over several sweeps: each variant's scores, ranks and cost."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from keras_plastic._base.statistics import mean_and_error, mean_and_interval
from keras_plastic._base.tables import ReportColumn, ReportTable
from keras_plastic.experiments._analysis import Candidate, Comparison
from keras_plastic.experiments._tables import scale_of

LEADING = "▸"


@dataclasses.dataclass(frozen=True)
class Entry:
    """A variant's results.

    Attributes:
        scores: By column, and then by seed, for each seed that finished.
        incomplete: The columns in which a seed diverged, failed or has not run.
        seconds: Of one seed, by test.
        idle: The columns in which its method did nothing.
    """

    label: str
    scores: dict[str, dict[int, float]]
    incomplete: set[str]
    seconds: dict[str, float]
    idle: set[str] = dataclasses.field(default_factory=set)

    def values(self, column: str) -> list[float]:
        return list(self.scores[column].values())


def entry_of(
    label: str, tests: dict[str, Candidate], idle_tests: set[str], columns: dict[str, Any]
) -> Entry:
    """Returns a variant's results, from its chosen runs in each of the tests that it is in."""
    scores: dict[str, dict[int, float]] = {title: {} for title in columns}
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
            scores[title][seed] = float(np.mean(values))
        if len(scores[title]) < max(1, len(candidate.runs)):
            incomplete.add(title)
    seconds = {}
    for name, candidate in tests.items():
        times = list(candidate.scores("seconds", "last").values())
        if times:
            seconds[name] = float(np.median(times))
    idle = {title for title, column in columns.items() if column["test"] in idle_tests}
    return Entry(label, scores, incomplete, seconds, idle)


def did_nothing(candidate: Candidate, comparison: Comparison) -> bool:
    """Returns whether it was to reset units and reset none, or trained just as the baseline did."""
    resets = [
        count
        for metric in ("units_reset", "weights_reset")
        for count in candidate.scores(metric, "last").values()
    ]
    if resets:
        return not any(resets)
    if candidate.label == comparison.baseline:
        return False
    # The two may have chosen other rates. Then the baseline has tried this one's on a tuning seed.
    everything = [*comparison.candidates, *comparison.chosen.values()]
    own = [c for c in everything if (c.label, c.settings) == (candidate.label, candidate.settings)]
    theirs = [_last_losses(c) for c in everything if c.label == comparison.baseline]
    # The last losses are not rounded to whole examples, so two different runs never share them.
    return any(losses and losses in theirs for losses in map(_last_losses, own))


def _last_losses(candidate: Candidate) -> dict[tuple[str, int], float]:
    """Returns the last value of each metric whose name ends in "loss", for each seed."""
    names = {name for row in candidate.rows() for name in row if name.endswith("loss")}
    return {
        (name, seed): value
        for name in names
        for seed, value in candidate.scores(name, "last").items()
    }


class Standings:
    """The order of a board's entries in each column, as far as their seeds can tell it.

    Args:
        entries: The first is the baseline.
        columns: The board's.
    """

    def __init__(self, entries: list[Entry], columns: dict[str, Any]) -> None:
        self.entries = entries
        self.columns = columns
        self.noise = {title: self._noise(title) for title in columns}
        self._merits = {
            title: [self._merit(entry, title) for entry in entries] for title in columns
        }

    def _complete(self, title: str) -> list[Entry]:
        return [e for e in self.entries if e.scores[title] and title not in e.incomplete]

    def _noise(self, title: str) -> float | None:
        """Returns the median 95% interval of a difference between two entries, paired by seed.

        It is one figure for the column. With its own interval, an erratic entry would never be
        clearly behind.
        """
        intervals = []
        for one, other in itertools.combinations(self._complete(title), 2):
            ours, theirs = one.scores[title], other.scores[title]
            _, interval = mean_and_interval([ours[s] - theirs[s] for s in ours if s in theirs])
            if interval is not None:
                intervals.append(interval)
        return float(np.median(intervals)) if intervals else None

    def _merit(self, entry: Entry, title: str) -> float:
        """Returns a figure of which more is better. A lost seed is worse than any result."""
        if title in entry.incomplete or not entry.scores[title]:
            return -math.inf
        mean = float(np.mean(entry.values(title)))
        return -mean if self.columns[title].get("better") == "lower" else mean

    def rank(self, entry: Entry, title: str) -> int:
        """Returns one more than the number of entries that are ahead by more than the noise."""
        merit = self._merit(entry, title)
        if merit == -math.inf:
            return len(self.entries)
        bar = merit + (self.noise[title] or 0)
        return 1 + sum(other > bar for other in self._merits[title])

    def ranks(self, entry: Entry) -> list[int]:
        return [self.rank(entry, title) for title in self.columns]

    def in_order(self) -> list[Entry]:
        return sorted(self.entries, key=lambda entry: sum(self.ranks(entry)))

    def cost(self, entry: Entry) -> float | None:
        """Returns its time against the baseline's, as the geometric mean over the tests."""
        first = self.entries[0].seconds
        ratios = [seconds / first[test] for test, seconds in entry.seconds.items() if test in first]
        return math.prod(ratios) ** (1 / len(ratios)) if ratios else None

    def text(self, title: str, value: float) -> str:
        """Returns a figure of that column. The column's largest has about three digits."""
        scale = scale_of(self.columns[title]["metric"])
        sizes = [abs(merit) for merit in self._merits[title] if math.isfinite(merit)]
        digits = 1
        if scale == 1:
            digits = max(0, 2 - math.floor(math.log10(max(sizes, default=1) or 1)))
        return f"{scale * value:.{digits}f}".replace("-", "−")


def marks_of(entry: Entry, title: str) -> str:
    marks = "†" if title in entry.incomplete else ""
    return f"{marks}*" if title in entry.idle else marks


def table_of(
    standings: Standings,
    seeds: dict[str, list[int]],
    *,
    ranked: bool,
    published: dict[str, list[float | None]] | None = None,
) -> ReportTable:
    """Returns the board's table. `seeds` has those of each column."""
    entries = standings.in_order() if ranked else standings.entries
    summary = mean_and_interval if ranked else mean_and_error

    def cell(entry: Entry, title: str) -> str:
        figures = [figure for figure in summary(entry.values(title)) if figure is not None]
        text = " ± ".join(standings.text(title, figure) for figure in figures) or "–"
        if ranked and standings.rank(entry, title) == 1:
            text = f"{LEADING} {text}"
        text += marks_of(entry, title)
        theirs = dict(zip(entry.scores, (published or {}).get(entry.label, []), strict=False))
        if theirs.get(title) is not None:
            text += f" ({theirs[title]:.1f})"
        return text

    columns = [ReportColumn("Entry", [entry.label for entry in entries], numeric=False)]
    for title in standings.columns:
        columns.append(ReportColumn(title, [cell(entry, title) for entry in entries]))
    if ranked:
        columns = _with_summaries(columns, standings)
    caption = _caption(standings, seeds, ranked=ranked, published=bool(published))
    return ReportTable.of(columns, caption)


def _with_summaries(columns: list[ReportColumn], standings: Standings) -> list[ReportColumn]:
    """Returns the columns with a last row for their noise, and then those for ranks and cost."""
    last_row = ["Noise"]
    for title, noise in standings.noise.items():
        last_row.append("–" if noise is None else standings.text(title, noise))
    entries = standings.in_order()
    ranks = [standings.ranks(entry) for entry in entries]
    costs = [standings.cost(entry) for entry in entries]
    summaries = {
        "Mean rank": [f"{np.mean(each):.1f}" for each in ranks],
        "Worst rank": [str(max(each)) for each in ranks],
        "Cost": ["–" if cost is None else f"{cost:.1f}×" for cost in costs],
    }
    return [
        *(
            column._replace(cells=[*column.cells, last])
            for column, last in zip(columns, last_row, strict=True)
        ),
        *(ReportColumn(heading, [*cells, ""]) for heading, cells in summaries.items()),
    ]


def _caption(
    standings: Standings, seeds: dict[str, list[int]], *, ranked: bool, published: bool
) -> str:
    entries = standings.entries
    first = entries[0].label
    usual = max(seeds.values(), key=list(seeds.values()).count)
    others = "".join(f"; {title}: {own}" for title, own in seeds.items() if own != usual)
    spread = "95% interval" if ranked else "standard error"
    notes = [f"Mean ± {spread} over the seeds {usual}{others}. Accuracies are in percent."]
    if ranked:
        notes += [
            "Noise is the median interval of a difference between two entries, paired by seed.",
            f"A rank counts those that are ahead by more than that, and {LEADING} marks rank 1.",
            f"Cost is the time against {first}'s, with compiling, averaged over the tests.",
        ]
    if published:
        notes.append("The published figure is in brackets.")
    if any("‡" in entry.label for entry in entries):
        notes.append("‡ It is told where tasks end.")
    if any(entry.idle for entry in entries):
        notes.append(f"* It did nothing there: it reset nothing, or trained as {first} did.")
    if any(entry.incomplete for entry in entries):
        notes.append("† A seed diverged, failed or has not run, so the figure ranks last.")
    return " ".join(notes)
