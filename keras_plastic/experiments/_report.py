"""`report()`."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_plastic._base import file_io
from keras_plastic.experiments._analysis import Comparison
from keras_plastic.experiments._manifest import Manifest
from keras_plastic.experiments._page import page
from keras_plastic.experiments._setup import setup_of, setup_text
from keras_plastic.experiments._status import status, summary
from keras_plastic.experiments._tables import as_csv, results_table, settings_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What `report` found, which prints as what was run and its table.

    Attributes:
        rows: A dict for each method, with the keys "method", "settings", "mean", "standard_error",
            "n", "difference", "difference_standard_error", "pairs", and the lists of seeds
            "diverged" and "unfinished". "also" has (mean, standard error) by each further metric. A
            figure that needs more seeds is None.
        metric: What the figures measure.
        folder: Where the files are.
    """

    rows: list[dict[str, Any]]
    metric: str
    folder: Path
    _text: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return f"{self._text}\nFigures, tables and report.html are in {self.folder}"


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
        folder: A sweep folder, a run folder, or a folder with run folders below it.
        out: Where to write; by default `folder`/report.
        baseline: The variant that differences are taken from; by default the first.
        metric: A key of the metrics; by default "test_accuracy". For disjoint tasks, and for
            permuted or rotated images with an accuracy matrix, it is "test_accuracy_seen".
            Regression has "loss" for "accuracy".
        select: What each method's settings are chosen on; by default the validation twin of
            `metric`, and never a test figure. Random labels have no signal in held-out data, so
            there both default to "train_accuracy".
        over: "last" scores a run after its last task, "mean" by its mean over all tasks.
        along: A key of the grid, such as "model.depth", whose values are compared and not tuned:
            each gets a row and a curve, and along.png has them on its horizontal axis.
        also: More metrics for the table, or "seconds" and "stored_bytes". With an accuracy matrix,
            by default those two and the figures of `kp.diagnostics.transfer`.
    """
    from keras_plastic.experiments._plots import write_figures

    folder = Path(folder).expanduser()
    runs, manifest = status(folder), Manifest.read(folder)
    if not any(run.state in ("done", "diverged") for run in runs):
        raise ValueError(f"No run in {folder} has ended yet ({summary(runs)}).")
    given = {"baseline": baseline, "metric": metric, "select": select, "over": over, "along": along}
    options = (manifest.report if manifest else {}) | {
        k: v for k, v in (given | {"also": also}).items() if v is not None
    }
    comparison = Comparison(runs, options, manifest.tuning_seeds if manifest else ())
    rows = [comparison.row(candidate) for candidate in comparison.chosen.values()]
    table, configs = results_table(comparison, rows), list(comparison.configs.values())
    setup = setup_of(
        configs, manifest.commands if manifest else (c.get("command") for c in configs)
    )

    target = folder / "report" if out is None else Path(out).expanduser()
    try:
        target.mkdir(parents=True, exist_ok=True)
        figures = write_figures(comparison, target)
    except OSError as error:
        raise OSError(
            f"Cannot write the report to {target}: {error.strerror or error}. Choose another `out`."
        ) from None
    texts = {
        "table.md": table.markdown(),
        "table.tex": table.latex(),
        "table.csv": as_csv(comparison, rows),
        "settings.md": settings_table(comparison).markdown(),
        "report.html": page(folder.resolve().name, setup, comparison, table, target, figures),
        "setup.txt": f"{setup_text(setup)}\n",
    }
    for name, text in texts.items():
        file_io.write_text(target / name, text)
    text = f"{setup_text(setup)}\n\n{table.text()}"
    return Report(rows=rows, metric=comparison.metric, folder=target, _text=text)
