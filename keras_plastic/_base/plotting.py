"""The look that all figures share. Import it late, since Matplotlib loads slowly."""

import dataclasses
import itertools
import math
import textwrap
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from keras_plastic._base import file_io
from keras_plastic._base.statistics import mean_and_error

# The first variants get four hues of Okabe and Ito's palette, and solid lines. Any colour beyond
# those comes near one of them, so the next variants differ in their dashes too.
_FIRST_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")
_LATER_COLOURS = ("#E6B000", "#882255", "#8C8C8C", "#6FD3E8", "#8DB600")
_MARKERS = "sD^vP<>p*"
_DASHES = ("-", "--", "-.", ":")
_CHARACTERS_PER_INCH = 13  # of a legend's text
_HANDLE_WIDTH = 9  # in characters, with the gap to the next column
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
}


@dataclasses.dataclass(frozen=True)
class Style:
    """How one curve is drawn. The fields are named as Matplotlib's arguments are."""

    color: str
    marker: str
    linestyle: str


def styles(labels: list[str], baseline: str) -> dict[str, Style]:
    """Return a style for each label. The baseline is black, and the others' names pick a colour.

    If an earlier name took that colour it gets the next free one, so adding a method changes none.
    """
    by_label = {baseline: Style(color="black", marker="o", linestyle="-")}
    palettes = enumerate(itertools.cycle([_FIRST_COLOURS, _LATER_COLOURS]))
    free: list[int] = []
    for label in labels:
        if label == baseline:
            continue
        if not free:
            turn, palette = next(palettes)
            free = list(range(len(palette)))
        wanted = zlib.crc32(label.encode()) % len(palette)
        index = next((index for index in free if index >= wanted), free[0])
        free.remove(index)
        by_label[label] = Style(
            color=palette[index],
            marker=_MARKERS[(index + 4 * turn) % len(_MARKERS)],
            linestyle=_DASHES[turn % len(_DASHES)],
        )
    return by_label


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels, in rows of three, or in two rows of four."""
    columns = 4 if count in (7, 8) else min(3, count)
    rows = math.ceil(count / columns)
    if count == 1:
        inches = (4.6, 3.0)
    elif rows == 1:
        inches = (2.9 * columns, 2.8)
    else:
        inches = (2.9 * columns, 2.2 * rows)
    figure = Figure(figsize=inches, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def draw_band(axes: Axes, x: ArrayLike, samples: Iterable[Any], style: Style) -> None:
    """Draw the mean of the samples at each x, and one standard error either side of it."""
    mean, error = np.array([mean_and_error(sample) for sample in samples], float).T
    axes.plot(x, mean, markevery=max(1, len(mean) // 8), **dataclasses.asdict(style))
    axes.fill_between(x, mean - error, mean + error, color=style.color, alpha=0.18, linewidth=0)


def add_legend(figure: Figure, entries: list[tuple[str, Style]]) -> None:
    """Add a legend of (label, style) entries below the panels, in as many columns as fit."""
    handles = [Line2D([], [], **dataclasses.asdict(style)) for _, style in entries]
    room = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    labels = [textwrap.fill(label, room - _HANDLE_WIDTH) for label, _ in entries]
    most_columns = max(1, room // (_HANDLE_WIDTH + max(map(len, labels))))
    rows = math.ceil(len(entries) / most_columns)
    legend = figure.legend(
        handles,
        ["-"] * len(entries),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=math.ceil(len(entries) / rows),
        handlelength=2.6,
        columnspacing=1.2,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # afterwards, or a name that starts with _ could be left out


def save(figure: Figure, stem: Path) -> None:
    """Write the figure as `stem`.png and `stem`.pdf."""
    for suffix in (".png", ".pdf"):
        write(figure, stem.with_name(stem.name + suffix))


def write(figure: Figure, path: Path) -> None:
    """Write the figure to one file, in the format of its suffix."""
    with file_io.replacing(path) as temporary:
        figure.savefig(temporary, dpi=200, bbox_inches="tight")
