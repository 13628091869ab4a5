"""A comparison as figures. Imported only when a report is made, since Matplotlib loads slowly."""

import dataclasses
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_plastic._base.plotting import STYLE, Style, add_legend, draw_band, panels, save, styles
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.types import Array
from keras_plastic.experiments._analysis import Candidate, Comparison, Group
from keras_plastic.experiments._grid import settings_text
from keras_plastic.experiments._tables import scale_of, title_of
from keras_plastic.training.internal import KEPT


def write_figures(comparison: Comparison, out: Path) -> list[str]:
    """Each as PNG and PDF. Returns their names."""
    others = [
        m for m in comparison.metrics if m != comparison.metric and not _repeats(comparison, m)
    ]
    if comparison.memorizing:  # held-out examples have random labels too
        others = [m for m in others if not m.startswith(("val_", "test_"))]
    if any(m.startswith("test_") for m in others):  # these twins would crowd the figure
        others = [m for m in others if not (m.startswith("val_") and m.endswith(KEPT))]
    others.sort(key=lambda metric: "accuracy" not in metric)
    with matplotlib.rc_context(STYLE):
        figures = {
            "curves": _curves(comparison, [comparison.metric]),
            "diagnostics": _curves(comparison, others or [comparison.metric]),
        }
        if comparison.along:
            figures["along"] = _along(comparison)
        names = {group: _name(c, comparison.along) for group, c in comparison.chosen.items()}
        figures |= matrix_figures(comparison, names, _shaded(comparison))
        for name, figure in figures.items():
            save(figure, out / name)
    return list(figures)


def _repeats(comparison: Comparison, metric: str) -> bool:
    """Accuracy on all classes says nothing new where every task has all of them."""
    seen = metric.removesuffix("_all")
    return seen != metric and all(row[metric] in (None, row[seen]) for row in _rows(comparison))


def _rows(comparison: Comparison) -> list[dict[str, Any]]:
    histories = [history for c in comparison.chosen.values() for history in c.histories.values()]
    return [row for history in histories for row in history]


def _looks(comparison: Comparison) -> dict[str, Style]:
    looks = styles(comparison.labels, comparison.baseline)
    for label in set(looks) & set(comparison.colours):
        looks[label] = dataclasses.replace(looks[label], color=comparison.colours[label])
    return looks


def _shaded(comparison: Comparison) -> dict[Group, Style]:
    """Later values of `along` are darker."""
    looks, positions, shaded = _looks(comparison), comparison.positions, {}
    for label, position in comparison.chosen:
        later = len(positions) - 1 - positions.index(position) if position else 0
        white = 0.65 * later / max(1, len(positions) - 1)
        red, green, blue = (white + (1 - white) * part for part in to_rgb(looks[label].color))
        shaded[label, position] = dataclasses.replace(
            looks[label], color=to_hex((red, green, blue))
        )
    return shaded


def _label_values(axes: Axes, metric: str) -> None:
    axes.set_ylabel(title_of(metric))
    if "accuracy" in metric:
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -2), min(high, 102))


def _curves(comparison: Comparison, metrics: list[str]) -> Figure:
    figure, all_axes = panels(len(metrics))
    looks = _shaded(comparison)
    rows = _rows(comparison)
    stepless = any(row.get("online_loss", 0) is None for row in rows)  # a classifier's
    by_task = stepless or all(row["task_end"] for row in rows)
    for axes, metric in zip(all_axes, metrics, strict=True):
        for group, candidate in comparison.chosen.items():
            _draw(axes, candidate, metric, looks[group], by_task)
        axes.set_xlabel("Task" if by_task else "Step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        _label_values(axes, metric)
    entries = [(_legend_text(c, comparison.along), looks[g]) for g, c in comparison.chosen.items()]
    if any(candidate.seeds("diverged") for candidate in comparison.chosen.values()):
        entries.append(("diverged seed", Style("0.4", "x", ":")))
    add_legend(figure, entries)
    return figure


def _along(comparison: Comparison) -> Figure:
    """Each run's score against the values of `along`, which are spaced evenly."""
    beside = {"train_accuracy"} & set(comparison.metrics) - {comparison.metric}
    metrics, positions, looks = (
        [*beside, comparison.metric],
        comparison.positions,
        _looks(comparison),
    )
    figure, all_axes = panels(len(metrics))
    x = np.arange(len(positions))
    for axes, metric in zip(all_axes, metrics, strict=True):
        for label, style in looks.items():
            everywhere = comparison.chosen.get((label, ""))
            candidates = [comparison.chosen.get((label, p), everywhere) for p in positions]
            scores = [c.scores(metric, comparison.over) if c else {} for c in candidates]
            draw_band(axes, x, [[scale_of(metric) * v for v in s.values()] for s in scores], style)
            for place, candidate in enumerate(candidates):
                if candidate and candidate.seeds("diverged"):
                    _mark_divergence(axes, place, style)
        axes.set_xticks(x, [position.strip('"') for position in positions])
        axes.set_xlabel(str(comparison.along).rpartition(".")[2].replace("_", " ").capitalize())
        _label_values(axes, metric)
        axes.set_title("After the last task" if comparison.over == "last" else "Mean over tasks")
    entries = list(looks.items())
    if any(candidate.seeds("diverged") for candidate in comparison.chosen.values()):
        entries.append(("diverged seed", Style("0.4", "x", "none")))
    add_legend(figure, entries)
    return figure


def _name(candidate: Candidate, along: str | None) -> str:
    position = settings_text({k: v for k, v in candidate.settings.items() if k == along})
    return ", ".join(filter(None, [candidate.label, position]))


def _legend_text(candidate: Candidate, along: str | None) -> str:
    diverged = len(candidate.seeds("diverged"))
    note = f", {diverged} diverged" if diverged else ""
    return f"{_name(candidate, along)} (n = {len(candidate.seeds('done'))}{note})"


def _draw(axes: Axes, candidate: Candidate, metric: str, style: Style, by_task: bool) -> None:
    def curve(seed: int) -> list[tuple[float, float]]:
        return [
            (row["task"] + 1 if by_task else row["step"], scale_of(metric) * row[metric])
            for row in candidate.histories[seed]
            if row.get(metric) is not None and (row["task_end"] or not by_task)
        ]

    if curves := [points for seed in candidate.seeds("done") if (points := curve(seed))]:
        # Tasks counted in epochs can end at other steps for other seeds, so the curves are joined
        # on the first one's points.
        x = [position for position, _ in curves[0]]
        values = np.array([np.interp(x, *np.transpose(points)) for points in curves])
        draw_band(axes, x, values.T, style)
    for run in candidate.runs:
        if run.state == "diverged":
            if points := curve(run.seed):
                axes.plot(*zip(*points, strict=True), color=style.color, linestyle=":", linewidth=1)
            tasks_done = sum(row["task_end"] for row in candidate.histories[run.seed])
            _mark_divergence(axes, tasks_done + 1 if by_task else run.step, style)


def _mark_divergence(axes: Axes, x: float, style: Style) -> None:
    on_lower_edge = axes.get_xaxis_transform()
    axes.plot(x, 0, "x", color=style.color, markersize=6, transform=on_lower_edge, clip_on=False)


_NEW, _EARLIER = "Accuracy on the new task (%)", "Accuracy on earlier tasks (%)"
_MOST_POINTS = 20
_MOST_LABELLED = 5


def matrix_figures(
    comparison: Comparison, names: dict[Group, str], looks: dict[Group, Style]
) -> dict[str, Figure]:
    """Of the split that the report's metric is of. Overlapping tasks have none."""
    held = [m.removesuffix("_forgetting") for m in comparison.metrics if m.endswith("_forgetting")]
    on_validation = held == ["val"] or (comparison.metric.startswith("val_") and "val" in held)
    key = "val_" * on_validation + "task_accuracies"
    found = {group: 100 * candidate.matrices(key) for group, candidate in comparison.chosen.items()}
    found = {group: matrices for group, matrices in found.items() if len(matrices)}
    if not (held and found):
        return {}
    tradeoff = _tradeoff([(matrices, looks[group]) for group, matrices in found.items()])
    add_legend(tradeoff, [(names[group], looks[group]) for group in found])
    means = {names[group]: matrices.mean(axis=0) for group, matrices in found.items()}
    return {"matrix": _heat_maps(means), "tradeoff": tradeoff}


def _heat_maps(matrices: dict[str, Array]) -> Figure:
    figure, all_axes = panels(len(matrices))
    for axes, (name, matrix) in zip(all_axes, matrices.items(), strict=True):
        rows, columns = matrix.shape
        edges = 0.5, columns + 0.5, rows + 0.5, 0.5
        image = axes.imshow(matrix, "viridis", vmin=0, vmax=100, extent=edges)
        for (i, j), value in np.ndenumerate(matrix) if columns <= _MOST_LABELLED else ():
            text, colour = f"{value:.0f}".replace("nan", ""), "black" if value > 60 else "white"
            axes.text(j + 1, i + 1, text, ha="center", va="center", color=colour, size=7)
        axes.set(title=name, xlabel="Tested on task", ylabel="After task")
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    figure.colorbar(image, ax=all_axes, label="Accuracy (%)", shrink=0.8)
    return figure


def _tradeoff(entries: list[tuple[Array, Style]]) -> Figure:
    """How well each task is learned, how much of the earlier ones is kept, and both at the end."""
    figure, (learning, keeping, both) = panels(3)
    for matrices, style in entries:
        tasks = np.flatnonzero(~np.isnan(matrices[0].diagonal()))
        new = matrices[:, tasks, tasks]
        earlier = np.zeros((len(matrices), len(tasks) - 1))
        for place, task in enumerate(tasks[1:]):
            earlier[:, place] = matrices[:, task, tasks[: place + 1]].mean(axis=1)
        for axes, values, first in ((learning, new, 0), (keeping, earlier, 1)):
            count = values.shape[1]
            parts = np.array_split(np.arange(count), min(count, _MOST_POINTS)) if count else []
            if parts:  # a long stream is averaged over stretches of tasks
                x = [1 + tasks[first + part].mean() for part in parts]
                draw_band(axes, x, [values[:, part].mean(axis=1) for part in parts], style)
        if earlier.size:
            last = max(1, len(tasks) // 10)
            (x_mean, x_error), (y_mean, y_error) = (
                mean_and_error(values[:, -last:].mean(axis=1)) for values in (new, earlier)
            )
            both.errorbar(
                x_mean or 0, y_mean or 0, y_error, x_error, style.marker, color=style.color
            )
    for axes, label in ((learning, _NEW), (keeping, _EARLIER)):
        axes.set(xlabel="Task", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    both.set(xlabel=_NEW, ylabel=_EARLIER, title="In the last tenth of the tasks")
    return figure
