"""A report's figures. Imported only when a report is made, since Matplotlib loads slowly."""

import dataclasses
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_plastic._base.plotting import STYLE, Style, add_legend, draw_band, panels, save, styles
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.types import Array
from keras_plastic._stored.listing import settings_text
from keras_plastic.experiments._analysis import (
    Candidate,
    Comparison,
    Group,
    is_evaluation,
    is_number,
)
from keras_plastic.experiments._board import Entry, Standings, marks_of
from keras_plastic.experiments._tables import scale_of, title_of

_NEW = "Accuracy on the new task (%)"
_EARLIER = "Accuracy on earlier tasks (%)"
_MOST_DIAGNOSTICS = 6
_TELLING = (
    "train_accuracy",
    "dormant_fraction",
    "sign_entropy",
    "effective_rank",
    "weight_magnitude",
    "gradient_norm",
)
"""The metrics that diagnostics.png shows before any other."""
_MOST_POINTS = 20  # of a curve in the trade-off
_MOST_LABELLED_TASKS = 5  # a larger matrix has no room for numbers in its cells
_PALEST = 0.65  # the share of white in the colour of the first value of `along`


def write_figures(comparison: Comparison, out: Path) -> list[str]:
    """Writes each figure as PNG and PDF, and returns their names."""
    with matplotlib.rc_context(STYLE):
        others = _other_metrics(comparison)
        figures = {
            "curves": _curves(comparison, [comparison.metric]),
            "diagnostics": _curves(comparison, others[:_MOST_DIAGNOSTICS]),
        }
        if others[_MOST_DIAGNOSTICS:]:
            figures["other_metrics"] = _curves(comparison, others[_MOST_DIAGNOSTICS:])
        if comparison.along:
            figures["along"] = _along(comparison)
        figures |= _matrix_figures(comparison)
        for name, figure in figures.items():
            save(figure, out / name)
    return list(figures)


def _other_metrics(comparison: Comparison) -> list[str]:
    """Returns the metrics that get a panel beside the main figure, with the most telling first."""
    others = [
        m for m in comparison.metrics if m != comparison.metric and not _repeats(comparison, m)
    ]
    if comparison.memorizing:  # held-out examples have random labels too
        others = [m for m in others if not m.startswith(("val_", "test_"))]
    if not comparison.only_functions:  # a twin of a test figure says the same again
        twins = {
            "val_" + m.removeprefix("test_") for m in comparison.metrics if m.startswith("test_")
        }
        others = [m for m in others if m not in twins]
    others.sort(key=lambda metric: "accuracy" not in metric)
    others = [m for m in _TELLING if m in others] + [m for m in others if m not in _TELLING]
    return others if others else [comparison.metric]


def _repeats(comparison: Comparison, metric: str) -> bool:
    """Returns whether it is an accuracy on all classes, where every task has all of them."""
    plain = metric.removesuffix("_all")
    rows = _rows(comparison)
    return plain != metric and all(row.get(metric) in (None, row.get(plain)) for row in rows)


def _rows(comparison: Comparison) -> list[dict[str, Any]]:
    return [row for candidate in comparison.chosen.values() for row in candidate.rows()]


def _styles_by_label(comparison: Comparison) -> dict[str, Style]:
    by_label = styles(comparison.labels, comparison.baseline)
    for label in set(by_label) & set(comparison.colours):
        by_label[label] = dataclasses.replace(by_label[label], color=comparison.colours[label])
    return by_label


def _styles_by_group(comparison: Comparison) -> dict[Group, Style]:
    """Returns each variant's style, in darker shades for later values of `along`."""
    by_label = _styles_by_label(comparison)
    last = len(comparison.positions) - 1
    by_group = {}
    for group in comparison.chosen:
        before_last = last - comparison.positions.index(group.position) if group.position else 0
        white = _PALEST * before_last / max(1, last)
        style = by_label[group.label]
        red, green, blue = (white + (1 - white) * part for part in to_rgb(style.color))
        by_group[group] = dataclasses.replace(style, color=to_hex((red, green, blue)))
    return by_group


def _name(candidate: Candidate, along: str | None) -> str:
    if along is None or along not in candidate.settings:
        return candidate.label
    return f"{candidate.label}, {settings_text({along: candidate.settings[along]})}"


def _label_values(axes: Axes, metric: str) -> None:
    axes.set_ylabel(title_of(metric))
    if "accuracy" in metric:
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -2), min(high, 102))


def _any_diverged(comparison: Comparison) -> bool:
    return any(candidate.seeds("diverged") for candidate in comparison.chosen.values())


def _mark_divergence(axes: Axes, x: float, style: Style) -> None:
    on_lower_edge = axes.get_xaxis_transform()
    axes.plot(x, 0, "x", color=style.color, markersize=6, transform=on_lower_edge, clip_on=False)


# Curves over the tasks or the steps.


def _curves(comparison: Comparison, metrics: list[str]) -> Figure:
    figure, all_axes = panels(len(metrics))
    by_group = _styles_by_group(comparison)
    rows = _rows(comparison)
    evaluations = [row for row in rows if is_evaluation(row)]
    has_classifier = any(row.get("online_loss", 0) is None for row in evaluations)  # no steps
    only_task_ends = all(row["task_end"] for row in evaluations)
    by_task = (has_classifier or only_task_ends) and not comparison.only_functions
    only_seeds = not any(_has_curve(comparison, metric) for metric in metrics)
    for axes, metric in zip(all_axes, metrics, strict=True):
        if not _has_curve(comparison, metric):
            _draw_seeds(axes, comparison, metric, by_group)
            continue
        for group, candidate in comparison.chosen.items():
            _draw_curve(axes, candidate, metric, by_group[group], by_task=by_task)
        axes.set_xlabel("Task" if by_task else comparison.step_label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        _label_values(axes, metric)
    names = _names_with_counts(comparison)
    if only_seeds:
        _name_rows(figure, all_axes, names)
        return figure
    entries = list(zip(names, by_group.values(), strict=True))
    if _any_diverged(comparison):
        entries.append(("diverged seed", Style("0.4", "x", ":")))
    add_legend(figure, entries)
    return figure


def _has_curve(comparison: Comparison, metric: str) -> bool:
    """Returns whether any run has more than one value of it."""
    return any(
        len(_points(record.rows, metric, by_task=False)) > 1
        for candidate in comparison.chosen.values()
        for record in candidate.records.values()
    )


def _names_with_counts(comparison: Comparison) -> list[str]:
    """Returns each variant's name, with its number of seeds unless all have as many."""
    counts = {len(candidate.seeds("done")) for candidate in comparison.chosen.values()}
    names = []
    for candidate in comparison.chosen.values():
        notes = [f"n = {len(candidate.seeds('done'))}"] if len(counts) > 1 else []
        if candidate.seeds("diverged"):
            notes.append(f"{len(candidate.seeds('diverged'))} diverged")
        name = _name(candidate, comparison.along)
        names.append(f"{name} ({', '.join(notes)})" if notes else name)
    return names


def _draw_seeds(axes: Axes, comparison: Comparison, metric: str, looks: dict[Group, Style]) -> None:
    """Draws a row for each variant: its mean and standard error, over a pale dot for each seed."""
    for row, (group, candidate) in enumerate(comparison.chosen.items()):
        values = [scale_of(metric) * score for score in candidate.scores(metric, "last").values()]
        style = looks[group]
        mean, error = mean_and_error(values)
        if mean is not None:
            axes.plot(values, [row] * len(values), ".", color=style.color, alpha=0.35)
            axes.errorbar(mean, row, xerr=error, marker=style.marker, color=style.color, ms=6)
        if candidate.seeds("diverged"):
            on_left_edge = axes.get_yaxis_transform()
            axes.plot(0, row, "x", color=style.color, ms=6, transform=on_left_edge, clip_on=False)
    axes.set(yticks=[], ylim=(len(comparison.chosen) - 0.5, -0.5), xlabel=title_of(metric))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _name_rows(figure: Figure, all_axes: list[Axes], names: list[str]) -> None:
    """Writes the names beside the leftmost panels of `_draw_seeds`, and makes room for them."""
    rows_of_panels = 0
    for axes in all_axes:
        place = axes.get_subplotspec()
        is_leftmost = place is not None and place.is_first_col()
        axes.set_yticks(range(len(names)), names if is_leftmost else [""] * len(names))
        rows_of_panels += is_leftmost
    width = figure.get_figwidth() + 0.06 * max(map(len, names))
    figure.set_size_inches(width, rows_of_panels * (0.7 + 0.25 * len(names)))


def _points(rows: list[dict[str, Any]], metric: str, by_task: bool) -> list[tuple[float, float]]:
    """Returns one run's curve. A function's row is always drawn at its step."""
    points = []
    for row in rows:
        if "final" in row or not is_number(row.get(metric)):
            continue
        value = scale_of(metric) * row[metric]
        if not (by_task and is_evaluation(row)):
            points.append((row["step"], value))
        elif row["task_end"]:
            points.append((row["task"] + 1, value))
    return points


def _draw_curve(
    axes: Axes, candidate: Candidate, metric: str, style: Style, *, by_task: bool
) -> None:
    """Draws the band of the finished seeds, and each diverged one dotted up to a cross."""
    curves = {seed: _points(r.rows, metric, by_task) for seed, r in candidate.records.items()}
    finished = [curves[seed] for seed in candidate.seeds("done") if curves[seed]]
    if finished:
        # Tasks counted in epochs can end at other steps for other seeds, so the curves are joined
        # on the first one's points.
        x = [position for position, _ in finished[0]]
        values = np.array([np.interp(x, *np.transpose(points)) for points in finished])
        draw_band(axes, x, values.T, style)
    for run in candidate.runs:
        if run.state != "diverged":
            continue
        if curves[run.seed]:
            axes.plot(*np.transpose(curves[run.seed]), color=style.color, ls=":", linewidth=1)
        rows = candidate.records[run.seed].rows
        if by_task and all(is_evaluation(row) for row in rows):
            _mark_divergence(axes, sum(row["task_end"] for row in rows) + 1, style)
        else:
            _mark_divergence(axes, run.step, style)


# Scores against a setting.


def _along(comparison: Comparison) -> Figure:
    """Returns each run's score against the values of `along`, which are spaced evenly."""
    metrics = [comparison.metric]
    if "train_accuracy" in comparison.metrics and comparison.metric != "train_accuracy":
        metrics.insert(0, "train_accuracy")
    positions = comparison.positions
    by_label = _styles_by_label(comparison)
    figure, all_axes = panels(len(metrics))
    x = np.arange(len(positions))
    for axes, metric in zip(all_axes, metrics, strict=True):
        for label, style in by_label.items():
            everywhere = comparison.chosen.get(Group(label, ""))  # a variant without that setting
            candidates = [comparison.chosen.get(Group(label, p), everywhere) for p in positions]
            scores = [c.scores(metric, comparison.over) if c else {} for c in candidates]
            draw_band(axes, x, [[scale_of(metric) * v for v in s.values()] for s in scores], style)
            for place, candidate in enumerate(candidates):
                if candidate and candidate.seeds("diverged"):
                    _mark_divergence(axes, place, style)
        axes.set_xticks(x, [position.strip('"') for position in positions])
        axes.set_xlabel(str(comparison.along).rpartition(".")[2].replace("_", " ").capitalize())
        _label_values(axes, metric)
        if not comparison.only_functions:
            axes.set_title(
                "After the last task" if comparison.over == "last" else "Mean over tasks"
            )
    entries = list(by_label.items())
    if _any_diverged(comparison):
        entries.append(("diverged seed", Style("0.4", "x", "none")))
    add_legend(figure, entries)
    return figure


# Accuracy matrices.


def _matrix_figures(comparison: Comparison) -> dict[str, Figure]:
    """Returns the figures of the split that the report's metric is of, if it has matrices."""
    splits = [split for split in ("val", "test") if f"{split}_forgetting" in comparison.metrics]
    if not splits:  # overlapping tasks have none
        return {}
    on_validation = "val" in splits and (splits == ["val"] or comparison.metric.startswith("val_"))
    key = "val_task_accuracies" if on_validation else "task_accuracies"
    by_group = _styles_by_group(comparison)
    curves = []
    legend = []
    means = {}
    for group, candidate in comparison.chosen.items():
        matrices = 100 * candidate.matrices(key)
        if len(matrices):
            name = _name(candidate, comparison.along)
            curves.append((matrices, by_group[group]))
            legend.append((name, by_group[group]))
            means[name] = matrices.mean(axis=0)
    if not means:
        return {}
    tradeoff = _tradeoff(curves)
    add_legend(tradeoff, legend)
    return {"matrix": _heat_maps(means), "tradeoff": tradeoff}


def _heat_maps(matrices: dict[str, Array]) -> Figure:
    figure, all_axes = panels(len(matrices))
    for axes, (name, matrix) in zip(all_axes, matrices.items(), strict=True):
        rows, columns = matrix.shape
        edges = 0.5, columns + 0.5, rows + 0.5, 0.5  # so that tasks count from 1
        image = axes.imshow(matrix, "viridis", vmin=0, vmax=100, extent=edges)
        if columns <= _MOST_LABELLED_TASKS:
            for (i, j), value in np.ndenumerate(matrix):
                text = "" if np.isnan(value) else f"{value:.0f}"
                colour = "black" if value > 60 else "white"
                axes.text(j + 1, i + 1, text, ha="center", va="center", color=colour, size=7)
        axes.set(title=name, xlabel="Tested on task", ylabel="After task")
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    figure.colorbar(image, ax=all_axes, label="Accuracy (%)", shrink=0.8)
    return figure


def _tradeoff(entries: list[tuple[Array, Style]]) -> Figure:
    """Returns how well each task is learned, how much of the earlier ones is kept, and both."""
    figure, (learning, keeping, both) = panels(3)
    for matrices, style in entries:
        tasks = np.flatnonzero(~np.isnan(matrices[0].diagonal()))
        new = matrices[:, tasks, tasks]
        earlier = np.zeros((len(matrices), len(tasks) - 1))
        for place, task in enumerate(tasks[1:]):
            earlier[:, place] = matrices[:, task, tasks[: place + 1]].mean(axis=1)
        _draw_stretches(learning, tasks, new, style)
        if earlier.size:
            _draw_stretches(keeping, tasks[1:], earlier, style)
            last = max(1, len(tasks) // 10)
            x, x_error = mean_and_error(new[:, -last:].mean(axis=1))
            y, y_error = mean_and_error(earlier[:, -last:].mean(axis=1))
            both.errorbar(x or 0, y or 0, y_error, x_error, style.marker, color=style.color)
    for axes, label in ((learning, _NEW), (keeping, _EARLIER)):
        axes.set(xlabel="Task", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    both.set(xlabel=_NEW, ylabel=_EARLIER, title="In the last tenth of the tasks")
    return figure


def _draw_stretches(axes: Axes, tasks: Array, values: Array, style: Style) -> None:
    """Draws `values[seed, task]`. A long stream is averaged over stretches of tasks."""
    parts = np.array_split(np.arange(len(tasks)), min(len(tasks), _MOST_POINTS))
    x = [1 + tasks[part].mean() for part in parts]
    draw_band(axes, x, [values[:, part].mean(axis=1) for part in parts], style)


# A board.


def write_board_figure(standings: Standings, entries: list[Entry], stem: Path) -> None:
    """Writes each entry's mean in each column, shaded by its rank there."""
    titles = list(standings.columns)
    ranks = np.array([standings.ranks(entry) for entry in entries], float)
    last = max(2, len(entries))
    with matplotlib.rc_context(STYLE | {"axes.grid": False}):
        figure, (axes,) = panels(1)
        figure.set_size_inches(3.2 + 0.75 * len(titles), max(2.4, 0.9 + 0.23 * len(entries)))
        for row, place in np.ndindex(ranks.shape):
            entry, title, rank = entries[row], titles[place], ranks[row, place]
            text = "–"
            if entry.scores[title]:
                text = standings.text(title, float(np.mean(entry.values(title))))
            else:
                ranks[row, place] = np.nan  # which leaves the cell blank
            axes.text(
                place,
                row,
                text + marks_of(entry, title),
                ha="center",
                va="center",
                color="white" if rank == 1 else "black",
                weight="bold" if rank == 1 else "normal",
            )
        # Rank 1 is dark, and stands apart from the lighter shades of all other ranks.
        shades = matplotlib.colormaps["Blues"]
        colours = ListedColormap([shades(0.9), *shades(np.linspace(0.5, 0, last - 1))])
        image = axes.imshow(ranks, colours, vmin=0.5, vmax=last + 0.5, aspect="auto")
        axes.set_xticks(range(len(titles)), [textwrap.fill(title, 11) for title in titles])
        axes.set_yticks(range(len(entries)), [entry.label for entry in entries])
        axes.tick_params(labeltop=True, labelbottom=False, length=0)
        axes.spines[:].set_visible(False)
        ticks = [1, *range(5, last, 5), last] if last > 7 else range(1, last + 1)
        bar = figure.colorbar(
            image, label="Rank, with ties within the noise", ticks=ticks, aspect=40
        )
        bar.ax.invert_yaxis()
        save(figure, stem)
