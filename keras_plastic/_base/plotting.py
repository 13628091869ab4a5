"""The look that all figures share. Import it late, since Matplotlib loads slowly."""

import dataclasses
import math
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

# Okabe and Ito's palette without its yellow, and three of Paul Tol's muted colours.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#882255",
    "#999933",
    "#332288",
)
_MARKERS = "sD^vP<>p*"
_DASHES = ("-", "--", "-.")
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
    color: str
    marker: str
    linestyle: str


def styles(labels: list[str], baseline: str) -> dict[str, Style]:
    """The baseline is black. Any other name picks a colour by its spelling.

    If an earlier name took that colour it gets the next free one, so adding a method changes none.
    """
    chosen, taken = {baseline: Style("black", "o", "-")}, set[int]()
    for label in labels:
        if label != baseline:
            lap, wish = len(taken) // len(_COLOURS), zlib.crc32(label.encode())
            slots = ((wish + i) % len(_COLOURS) for i in range(len(_COLOURS)))
            slot = next(slot for slot in slots if lap * len(_COLOURS) + slot not in taken)
            taken.add(lap * len(_COLOURS) + slot)
            marker = _MARKERS[(slot + lap) % len(_MARKERS)]
            chosen[label] = Style(_COLOURS[slot], marker, _DASHES[lap % len(_DASHES)])
    return chosen


def panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = 4 if count in (7, 8) else min(3, count)
    rows = math.ceil(count / columns)
    size = (4.6, 3.0) if count == 1 else (2.9 * columns, 2.2 * rows if rows > 1 else 2.8)
    figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def draw_band(axes: Axes, x: ArrayLike, samples: Iterable[Any], style: Style) -> None:
    """The mean of the samples at each x, and one standard error either side of it."""
    mean, error = np.array([mean_and_error(sample) for sample in samples], float).T
    axes.plot(x, mean, markevery=max(1, len(mean) // 8), **dataclasses.asdict(style))
    axes.fill_between(x, mean - error, mean + error, color=style.color, alpha=0.18, linewidth=0)


def add_legend(figure: Figure, entries: list[tuple[str, Style]]) -> None:
    handles = [Line2D([], [], **dataclasses.asdict(style)) for _, style in entries]
    legend = figure.legend(
        handles, ["-"] * len(entries), loc="center left", bbox_to_anchor=(1, 0.55)
    )
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(label)  # afterwards, or a name that starts with _ could be left out


def save(figure: Figure, stem: Path) -> None:
    """As PNG and PDF."""
    for suffix in (".png", ".pdf"):
        with file_io.replacing(stem.with_name(stem.name + suffix)) as temporary:
            figure.savefig(temporary, dpi=200, bbox_inches="tight")
