"""A comparison as tables."""

import csv
import io
from typing import Any

from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.tables import ReportColumn, ReportTable
from keras_plastic._base.text import capitalized, csv_text
from keras_plastic._stored.listing import settings_text
from keras_plastic._stored.status import ENDED
from keras_plastic.experiments._analysis import Candidate, Comparison
from keras_plastic.training.internal import TRANSFER

_SPLITS = {"val": "Validation", "test": "Test", "train": "Train", "online": "Online"}
_ENDINGS = {"_all": ", all classes", "_seen": ", all seen", "_masked": ", task known"}
_COSTS = {"seconds": "Time (s)", "stored_bytes": "Stored (MB)"}
_MOST_DAMAGED_NAMED = 3


def scale_of(metric: str) -> float:
    """Returns 100 for a fraction that is shown in percent, and 1 for any other metric."""
    return 100 if "accuracy" in metric or metric.endswith(TRANSFER) else 1


def title_of(metric: str) -> str:
    """Returns a metric's name in words, such as "Test accuracy, all seen (%)"."""
    if metric in _COSTS:
        return _COSTS[metric]
    ending = next((ending for ending in _ENDINGS if metric.endswith(ending)), "")
    split, _, rest = metric.removesuffix(ending).partition("_")
    words = capitalized(f"{_SPLITS.get(split, split)} {rest.replace('_', ' ')}".strip())
    unit = " (%)" if scale_of(metric) == 100 else ""
    return words + _ENDINGS.get(ending, "") + unit


def figure_text(
    metric: str, mean: float | None, error: float | None, *, sign: str = "", digits: int = 2
) -> str:
    """Returns "mean ± error". A figure that is no percentage gets at least three digits."""
    if mean is None:
        return "–"
    scale = scale_of(metric)
    if scale == 1:
        digits = max(digits, 3)
    text = f"{scale * mean:{sign}.{digits}f}".replace("-", "−")
    return text if error is None else f"{text} ± {scale * error:.{digits}f}"


def _seeds(seeds: list[int]) -> str:
    return ", ".join(map(str, seeds))


def results_table(comparison: Comparison, rows: list[dict[str, Any]]) -> ReportTable:
    """Returns the report's main table, from the `Comparison.row` of each chosen candidate."""
    metric = comparison.metric
    columns = [
        ReportColumn("Method", [row["method"] for row in rows], numeric=False),
        ReportColumn("Settings", [settings_text(row["settings"]) for row in rows], numeric=False),
        ReportColumn(title_of(metric), [_mean_cell(metric, row) for row in rows]),
        ReportColumn("n", [str(row["n"]) for row in rows]),
        ReportColumn("Difference", [_difference_cell(comparison, row) for row in rows]),
    ]
    columns += [_also_column(comparison, rows, name) for name in comparison.also]
    for key in ("units_reset", "weights_reset"):
        if key not in (metric, *comparison.also):
            counts = [_count_cell(candidate, key) for candidate in comparison.chosen.values()]
            columns.append(ReportColumn(title_of(key), counts))
    for name in _text_names(rows):
        texts = [_texts_cell(row["texts"].get(name, {})) for row in rows]
        columns.append(ReportColumn(capitalized(name.replace("_", " ")), texts, numeric=False))
    columns += [
        ReportColumn("Diverged seeds", [_seeds(row["diverged"]) for row in rows], numeric=False),
        ReportColumn(
            "Unfinished seeds", [_seeds(row["unfinished"]) for row in rows], numeric=False
        ),
    ]
    return ReportTable.of(columns, " ".join(_notes(comparison, rows)))


def _mean_cell(metric: str, row: dict[str, Any]) -> str:
    text = figure_text(metric, row["mean"], row["standard_error"])
    return f"{text}†" if row["diverged"] else text


def _difference_cell(comparison: Comparison, row: dict[str, Any]) -> str:
    if row["method"] == comparison.baseline:
        return ""
    error = row["difference_standard_error"]
    text = figure_text(comparison.metric, row["difference"], error, sign="+")
    return text if row["pairs"] == row["n"] else f"{text} (n = {row['pairs']})"


def _count_cell(candidate: Candidate, key: str) -> str:
    mean, _ = mean_and_error(list(candidate.scores(key, "last").values()))
    return "" if mean is None else f"{mean:,.0f}"


def _text_names(rows: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["texts"]))


def _texts_cell(counts: dict[str, int]) -> str:
    """Returns the text that every seed gave, or else each text with its number of seeds."""
    if len(counts) == 1:
        return next(iter(counts))
    return "; ".join(f"{text} (n = {count})" for text, count in counts.items())


def _also_column(comparison: Comparison, rows: list[dict[str, Any]], name: str) -> ReportColumn:
    figures = [row["also"][name] for row in rows]
    heading = title_of(name)
    if name in _COSTS:
        unit, digits = (1, 0) if name == "seconds" else (1e6, 2)
        cells = ["–" if mean is None else f"{mean / unit:,.{digits}f}" for mean, _ in figures]
        return ReportColumn(heading, cells)
    split = comparison.metric.partition("_")[0]
    if split in _SPLITS:  # the main figure's heading has named it
        heading = capitalized(heading.removeprefix(f"{_SPLITS[split]} "))
    return ReportColumn(
        heading, [figure_text(name, mean, error, digits=1) for mean, error in figures]
    )


def _notes(comparison: Comparison, rows: list[dict[str, Any]]) -> list[str]:
    """Returns the sentences of the caption: what the figures are, and what may mislead."""
    if comparison.only_functions:
        when = {"last": "at the end of a run", "mean": "averaged over a run's rows"}
    else:
        when = {"last": "after the last task", "mean": "averaged over the tasks"}
    notes = [f"Mean ± standard error over n seeds, {when[comparison.over]}."]
    if len(rows) > 1:
        notes.append(f"Differences from {comparison.baseline} are paired by seed.")
    if any(name.endswith("forward_transfer") for name in comparison.also):
        notes.append("Forward transfer is over chance.")
    if set(_COSTS) & set(comparison.also):
        notes.append("Time includes evaluating. Stored is the model and what its methods keep.")
    if not comparison.same_tasks():
        notes.append("Caution: the methods ran on different data or streams.")
    mixed = ", ".join(comparison.mixed_data())
    if mixed:
        notes.append(f"Caution: the seeds of {mixed} ran on different data.")
    damaged = [run for run in comparison.runs if run.state == "damaged"]
    notes += [f"Left out: {run.message}" for run in damaged[:_MOST_DAMAGED_NAMED]]
    mixed = ", ".join(comparison.mixed_settings())
    if mixed:
        notes.append(f"Caution: the seeds of {mixed} ran with different defaults.")
    if comparison.tuned:
        criterion = title_of(comparison.select).lower().removesuffix(" (%)")
        where = ", with other seeds" if comparison.tuning_seeds else ""
        direction = " (the lowest)" if comparison.minimize else ""
        notes.append(f"Settings chosen on {criterion}{direction}{where}.")
    edges = [f"{label} ({key.rpartition('.')[2]})" for label, key in comparison.edges()]
    if edges:
        notes.append(f"At an edge of the grid, so a wider one may do better: {', '.join(edges)}.")
    if any(row["diverged"] for row in rows):
        notes.append("† Only the seeds that did not diverge, which flatters the method.")
    unfinished = sum(run.state not in ENDED for run in comparison.runs)
    if unfinished:
        notes.append(f"Provisional: {unfinished} of {len(comparison.runs)} runs are not finished.")
    return notes


def settings_table(comparison: Comparison) -> ReportTable:
    """Returns every point of the grid, with the figure that it was judged on and no test figure."""
    candidates = comparison.candidates
    select = comparison.select
    scores = [list(c.scores(select, comparison.over).values()) for c in candidates]
    chosen = [comparison.chosen[comparison.group(c)].settings == c.settings for c in candidates]
    columns = [
        ReportColumn("Method", [c.label for c in candidates], numeric=False),
        ReportColumn("Settings", [settings_text(c.settings) for c in candidates], numeric=False),
        ReportColumn(title_of(select), [figure_text(select, *mean_and_error(s)) for s in scores]),
        ReportColumn("n", [str(len(s)) for s in scores]),
        ReportColumn(
            "Diverged seeds", [_seeds(c.seeds("diverged")) for c in candidates], numeric=False
        ),
        ReportColumn("Chosen", ["yes" if is_chosen else "" for is_chosen in chosen], numeric=False),
    ]
    return ReportTable.of(columns, "Fewest diverged seeds wins, then the best mean.")


def as_csv(comparison: Comparison, rows: list[dict[str, Any]]) -> str:
    """Returns the results with unrounded fractions."""
    keys = [key for key in rows[0] if key not in ("also", "texts")]
    also = [f"{name}_{part}" for name in comparison.also for part in ("mean", "standard_error")]
    text_names = _text_names(rows)
    lines = [[*keys, "metric", *also, *text_names]]
    for row in rows:
        figures = [part for name in comparison.also for part in row["also"][name]]
        texts = [_texts_cell(row["texts"].get(name, {})) for name in text_names]
        lines.append([*(row[key] for key in keys), comparison.metric, *figures, *texts])
    output = io.StringIO()
    csv.writer(output).writerows([_csv_cell(value) for value in line] for line in lines)
    return output.getvalue()


def _csv_cell(value: Any) -> Any:
    """Returns one value. Text that a spreadsheet would run as a formula gets a leading '."""
    if isinstance(value, dict):
        value = settings_text(value)
    elif isinstance(value, list):
        value = " ".join(map(str, value))
    return csv_text(value) if isinstance(value, str) else value
