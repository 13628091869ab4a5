"""The report on a sweep, or on a board of several: its tables, figures and page."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_plastic._base import file_io
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.tables import ReportTable
from keras_plastic._stored.status import ENDED, open_runs, status, summary
from keras_plastic.experiments._analysis import Candidate, Comparison
from keras_plastic.experiments._board import Standings, did_nothing, entry_of, table_of
from keras_plastic.experiments._manifest import Board, Manifest
from keras_plastic.experiments._page import board_page, page
from keras_plastic.experiments._setup import setup_of, setup_text
from keras_plastic.experiments._tables import as_csv, results_table, settings_table

_CHECKSUM = re.compile(r" #[0-9a-f]{8}$")  # by which a changed entry of a board gets new runs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What `report` found, which prints as what was run and its table.

    Attributes:
        rows: A dict for each method, with the keys "method", "settings", "mean", "standard_error",
            "n", "difference", "difference_standard_error", "pairs", and the lists of seeds
            "diverged" and "unfinished". "also" has (mean, standard error) by each further metric,
            and "texts" counts the seeds that gave each text as a function's final value. A figure
            that needs more seeds is None. A board's rows have "method", and (mean, standard error)
            by each heading in "columns".
        metric: What the figures measure.
        folder: Where the files are.
    """

    rows: list[dict[str, Any]]
    metric: str
    folder: Path
    _text: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self._text


def report(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    baseline: str | None = None,
    metric: str | None = None,
    select: str | None = None,
    over: str | None = None,
    along: str | None = None,
    also: Sequence[str] | None = None,
) -> Report:
    """Compare the methods in a folder of runs, and write the figures, the tables and a web page.

    Options that are left out come from the sweep's table `report`, or else are as below.

    Args:
        folder: A sweep folder, a run folder, or a folder with run folders below it. Or a board's,
            which takes no option but `out`, and whose sweeps each get their own report too.
        out: Where to write; by default `folder`/report.
        baseline: The variant that differences are taken from; by default the first.
        metric: A key of the metrics; by default "test_accuracy". For disjoint tasks, and for
            permuted or rotated images with an accuracy matrix, it is "test_accuracy_seen".
            Regression has "loss" for "accuracy". A function without those has its first metric.
        select: What each method's settings are chosen on; by default the validation twin of
            `metric`, and never a test figure. Random labels have no signal in held-out data, so
            there both default to "train_accuracy". A function's metric with no twin selects itself.
        over: "last" scores a run after its last task, "mean" by its mean over all tasks.
        along: A key of the grid, such as "model.depth", whose values are compared and not tuned:
            each gets a row and a curve, and along.png has them on its horizontal axis.
        also: More metrics for the table, or "seconds" and "stored_bytes". With an accuracy matrix,
            by default those two and the figures of `kp.diagnostics.transfer`. For functions, by
            default all their final metrics.
    """
    folder = Path(folder).expanduser()
    target = folder / "report" if out is None else Path(out).expanduser()
    arguments = {
        "baseline": baseline,
        "metric": metric,
        "select": select,
        "over": over,
        "along": along,
        "also": also,
    }
    options = {key: value for key, value in arguments.items() if value is not None}
    runs = status(folder)
    if not any(run.state in ENDED for run in runs):
        raise ValueError(f"No run in {folder} has ended yet ({summary(runs)}).")
    board = Board.read(folder)
    if board is None:
        return _report_sweep(folder, target, options)
    if options:
        raise ValueError(
            f"{folder} holds a board, whose columns say what is compared. Give `{min(options)}` "
            f"for one of its sweeps, such as {folder / next(iter(board.tests))}."
        )
    return _report_board(board, folder, target, sweeps_below=folder if out is None else target)


def _report_sweep(
    folder: Path, target: Path, options: dict[str, Any], names: dict[str, str] | None = None
) -> Report:
    """Writes a sweep's report. `names` has what to call some variants, by their labels."""
    from keras_plastic.experiments._plots import write_figures

    runs, read = open_runs(folder)
    manifest = Manifest.read(folder)
    if names:
        runs = [dataclasses.replace(run, label=names.get(run.label, run.label)) for run in runs]
    if manifest:
        comparison = Comparison(runs, manifest.report | options, manifest.tuning_seeds)
        if "minimize" in manifest.report and options:
            # It was said of the figure that the sweep chooses by, and holds for no other.
            declared = Comparison(runs, manifest.report, manifest.tuning_seeds)
            if declared.select != comparison.select:
                others = {key: value for key, value in manifest.report.items() if key != "minimize"}
                comparison = Comparison(runs, others | options, manifest.tuning_seeds)
        commands = manifest.commands
    else:
        _refuse_tuned_sweeps_below(folder)
        comparison = Comparison(runs, options, read=read)
        commands = [config.get("command") for config in comparison.configs]
    rows = [comparison.row(candidate) for candidate in comparison.chosen.values()]
    table = results_table(comparison, rows)
    setup = setup_of(comparison.configs, commands)
    with _writing_to(target):
        figures = write_figures(comparison, target)
        text = _write_table(table, setup, target)
        file_io.write_text(target / "table.csv", as_csv(comparison, rows))
        file_io.write_text(target / "settings.md", settings_table(comparison).markdown())
        html = page(folder.resolve().name, setup, comparison, table, target, figures)
        file_io.write_text(target / "report.html", html)
    text += f"\nFigures, tables and report.html are in {target}"
    return Report(rows=rows, metric=comparison.metric, folder=target, _text=text)


def _refuse_tuned_sweeps_below(folder: Path) -> None:
    """As separate runs, their tuning seeds and rejected settings would be reported too."""
    for file in sorted(folder.rglob("sweep.json")):
        manifest = Manifest.read(file.parent)
        if manifest and manifest.tuning_seeds:
            raise ValueError(
                f"{folder} holds tuned sweeps, such as {file.parent}. Report each by itself. If "
                "they are a board's, run its recipe again, which repeats no run."
            )


def _report_board(board: Board, folder: Path, target: Path, *, sweeps_below: Path) -> Report:
    """Writes the report of each of its sweeps, and then the board's own table and figure."""
    from keras_plastic.experiments._plots import write_board_figure

    # A variant that has no runs yet keeps this candidate, and so is marked as incomplete.
    chosen: dict[str, dict[str, Candidate]] = {label: {} for label in board.labels()}
    idle: dict[str, set[str]] = {label: set() for label in chosen}
    names = _without_checksums(board.labels())
    configs = []
    commands = []
    pages = {}
    for name, test in board.tests.items():
        for label in test["variants"]:
            chosen[label][name] = Candidate(label, settings={}, runs=[], records={})
        manifest = Manifest.read(folder / name)
        if manifest is None:
            continue
        # The folder may also hold variants and seeds of an earlier call, which are not shown.
        seeds = [*test["seeds"], *manifest.tuning_seeds]
        runs = [r for r in status(folder / name) if r.label in test["variants"] and r.seed in seeds]
        if not any(run.state in ENDED for run in runs):
            continue
        in_folder = _without_checksums(list({run.label for run in manifest.runs}))
        _report_sweep(folder / name, sweeps_below / name / "report", {}, in_folder | names)
        pages[name] = sweeps_below / name / "report" / "report.html"
        comparison = Comparison(runs, manifest.report, manifest.tuning_seeds)
        for candidate in comparison.chosen.values():
            chosen[candidate.label][name] = candidate
            if did_nothing(candidate, comparison):
                idle[candidate.label].add(name)
        configs += comparison.configs
        commands += manifest.commands

    entries = [
        entry_of(names[label], tests, idle[label], board.columns) for label, tests in chosen.items()
    ]
    standings = Standings(entries, board.columns)
    ranked = board.is_ranked()
    if ranked:
        entries = standings.in_order()
    table = table_of(standings, board.seeds(), ranked=ranked, published=board.published)
    full_setup = setup_of(configs, commands)
    setup = {key: full_setup.get(key, "") for key in ("data", "command")}
    with _writing_to(target):
        write_board_figure(standings, entries, target / "figure")
        text = _write_table(table, setup, target)
        html = board_page(folder.resolve().name, setup, table, target, pages)
        file_io.write_text(target / "report.html", html)
    text += f"\nThe figure, tables and report.html are in {target}. Each test has a report too."
    rows = [
        {
            "method": entry.label,
            "columns": {title: mean_and_error(entry.values(title)) for title in entry.scores},
        }
        for entry in entries
    ]
    return Report(rows=rows, metric="accuracy", folder=target, _text=text)


def _without_checksums(labels: list[str]) -> dict[str, str]:
    """Returns each label without a checksum at its end, unless only that tells it from another."""
    plain = [_CHECKSUM.sub("", label) for label in labels]
    return {
        label: name if plain.count(name) == 1 else label
        for label, name in zip(labels, plain, strict=True)
    }


@contextlib.contextmanager
def _writing_to(target: Path) -> Iterator[None]:
    try:
        target.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OSError(
            f"Cannot write the report to {target}: {error.strerror or error}. Choose another `out`."
        ) from None


def _write_table(table: ReportTable, setup: dict[str, str], target: Path) -> str:
    """Writes the files that every report has, and returns the text to print."""
    file_io.write_text(target / "table.md", table.markdown())
    file_io.write_text(target / "table.tex", table.latex())
    file_io.write_text(target / "setup.txt", f"{setup_text(setup)}\n")
    return f"{setup_text(setup)}\n\n{table.text()}"
