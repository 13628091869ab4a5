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
from keras_plastic.experiments._analysis import Candidate, Comparison, Group
from keras_plastic.experiments._grid import settings_text
from keras_plastic.experiments._matrix_plots import matrix_figures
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
