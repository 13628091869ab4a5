"""The figures that accuracy matrices give. Imported late, like the other figures."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_plastic._base.plotting import Style, add_legend, draw_band, panels
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.types import Array
from keras_plastic.experiments._analysis import Comparison, Group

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
