"""Running the same variants through several tests, to one table and one figure."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base import file_io
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.text import command_line
from keras_plastic.experiments._analysis import Candidate, Comparison
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._grid import expand, tuning_seeds_of
from keras_plastic.experiments._report import report
from keras_plastic.experiments._setup import setup_text
from keras_plastic.experiments._sweep import sweep
from keras_plastic.experiments._tables import Table, figure_text
from keras_plastic.training.internal import RunFolder, task_rows

MARGIN = 0.01
"""A smaller lead changes no rank."""


@dataclasses.dataclass(frozen=True)
class Entry:
    """A variant's results.

    Attributes:
        scores: By column, the accuracy of each seed that finished.
        incomplete: The columns in which a seed diverged or failed.
        seconds: Of one seed, over all tests.
    """

    label: str
    scores: dict[str, list[float]]
    incomplete: set[str]
    seconds: float

    def mean(self, column: str) -> float:
        """An incomplete column counts as 0, however well the surviving seeds did."""
        if column in self.incomplete:
            return 0.0
        return float(np.mean(self.scores[column] or math.nan))


def board(config: dict[str, Any], data: str, out: Path) -> int:
    """Each of `tests` is a sweep, to which the other keys are added. Returns an exit status.

    Each of `columns` is (a test, an accuracy, the slice of its tasks that is averaged). The
    variants are ranked if each is in every test. `published` has others' figures in percent, by
    variant and then in the order of the columns.
    """
    shared = {k: v for k, v in config.items() if k not in ("tests", "columns", "published")}
    sweeps = {name: shared | test for name, test in config["tests"].items()}
    for test in sweeps.values():  # a mistake in the last one must not wait for the others
        expand(*read_config(test, None))
    chosen, failed = {}, False
    for name, test in sweeps.items():
        runs = sweep(test, out / name)
        failed |= any(run.state == "failed" for run in runs)
        report(out / name)
        found = Comparison(runs, test.get("report", {}), tuning_seeds_of(test)).chosen
        chosen[name] = {candidate.label: candidate for candidate in found.values()}
    labels = dict.fromkeys(label for found in chosen.values() for label in found)
    entries = [
        _entry(label, {t: c[label] for t, c in chosen.items() if label in c}, config["columns"])
        for label in labels
    ]
    first, ranked = entries[0], all(len(found) == len(labels) for found in chosen.values())
    if published := config.get("published"):
        ranked = False
    if ranked:
        entries = sorted(entries, key=functools.partial(standing, field=entries))
    table = table_of(entries, first, config["seeds"], ranked=ranked, published=published)
    text = f"{setup_text({'data': data, 'command': command_line() or ''})}\n\n{table.text()}\n"
    for name, content in {"txt": text, "md": table.markdown(), "tex": table.latex()}.items():
        file_io.write_text(out / f"table.{name}", content)
    _draw(entries, out / "figure")
    print(f"\n{text}figure.png and the tables are in {out}, and each test's report is below it.")
    return int(failed)


def _entry(label: str, tests: dict[str, Candidate], columns: dict[str, Any]) -> Entry:
    scores, incomplete = dict[str, list[float]](), set()
    for column, (test, metric, tasks) in columns.items():
        if test not in tests:
            scores[column] = []
            continue
        done = [task_rows(tests[test].histories[seed]) for seed in tests[test].seeds("done")]
        scores[column] = [float(np.mean([row[metric] for row in rows[tasks]])) for rows in done]
        if len(done) < max(1, len(tests[test].runs)):
            incomplete.add(column)
    times = (
        [RunFolder(run.folder).status()["seconds"] for run in test.runs if run.state == "done"]
        for test in tests.values()
    )
    return Entry(label, scores, incomplete, sum(np.median(t) if t else math.nan for t in times))


def standing(entry: Entry, field: list[Entry]) -> tuple[int, float]:
    """(its worst rank, its largest gap to a column's best)."""
    leads = np.array([[o.mean(c) - entry.mean(c) for o in field] for c in entry.scores])
    return 1 + int((leads > MARGIN).sum(axis=1).max()), float(leads.max())


def table_of(
    entries: list[Entry],
    first: Entry,
    seeds: list[int],
    *,
    ranked: bool,
    published: dict[str, list[float | None]] | None = None,
) -> Table:
    def cell(entry: Entry, column: str) -> str:
        text = figure_text("accuracy", *mean_and_error(entry.scores[column]), digits=1)
        theirs = dict(zip(entry.scores, (published or {}).get(entry.label, []), strict=False))
        beside = "" if theirs.get(column) is None else f" ({theirs[column]:.1f})"
        return text + "†" * (column in entry.incomplete) + beside

    columns = {"Entry": (False, [entry.label for entry in entries])}
    columns |= {column: (True, [cell(e, column) for e in entries]) for column in first.scores}
    notes = [f"Accuracy (%), mean ± standard error over the seeds {seeds}."]
    if ranked:
        ranks, gaps = zip(*(standing(entry, entries) for entry in entries), strict=True)
        columns["Worst rank"] = True, list(map(str, ranks))
        columns["Worst gap"] = True, [f"{100 * gap:.1f}" for gap in gaps]
        costs = (entry.seconds / first.seconds for entry in entries)
        columns["Cost"] = True, ["–" if math.isnan(cost) else f"{cost:.1f}×" for cost in costs]
        notes.append("A rank counts only those more than 1 point ahead; a gap is to the best.")
        notes.append(f"Cost is the time of all tests, with compiling, against {first.label}'s.")
    if published:
        notes.append("The published figure is in brackets.")
    if any("‡" in entry.label for entry in entries):
        notes.append("‡ It is told where tasks end.")
    if any(entry.incomplete for entry in entries):
        notes.append("† A seed diverged or failed, so the figure flatters, and is ranked as 0.")
    return Table.of(columns, " ".join(notes))


def _draw(entries: list[Entry], stem: Path) -> None:
    import matplotlib
    from matplotlib.colors import PowerNorm

    from keras_plastic._base import plotting

    columns = list(entries[0].scores)
    means = 100 * np.array([[entry.mean(column) for column in columns] for entry in entries])
    gaps = np.nanmax(means, axis=0) - means
    with matplotlib.rc_context(plotting.STYLE | {"axes.grid": False}):
        figure, (axes,) = plotting.panels(1)
        figure.set_size_inches(3.2 + 0.75 * len(columns), max(2.4, 0.9 + 0.23 * len(entries)))
        image = axes.imshow(gaps, "Oranges", PowerNorm(0.5, 0, 50), aspect="auto")
        for (row, place), mean in np.ndenumerate(means):
            text = (
                "†"
                if columns[place] in entries[row].incomplete
                else f"{mean:.1f}".replace("nan", "–")
            )
            colour = "white" if gaps[row, place] > 20 else "black"
            axes.text(place, row, text, ha="center", va="center", color=colour)
        axes.set_xticks(range(len(columns)), [column.replace(" ", "\n") for column in columns])
        axes.set_yticks(range(len(entries)), [entry.label for entry in entries])
        axes.tick_params(labeltop=True, labelbottom=False, length=0)
        axes.spines[:].set_visible(False)
        axes.set_xlabel("Accuracy (%)")
        figure.colorbar(image, label="Points behind the best", ticks=[0, 1, 5, 20, 50], aspect=40)
        plotting.save(figure, stem)
