"""A comparison, or a board, as one HTML page that needs no other file."""

import base64
import functools
import html
import os
import urllib.parse
from pathlib import Path

from keras_plastic._base.tables import ReportColumn, ReportTable
from keras_plastic._stored.status import runs_table, summary
from keras_plastic.experiments._analysis import Comparison
from keras_plastic.experiments._tables import settings_table, title_of

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .25rem .8rem; text-align: left; border-bottom: 1px solid #ddd }
th { border-bottom: 2px solid #222 }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.caption { color: #555; font-size: .9em }
img { max-width: 100%; max-height: 44rem }
img.curves, img.along { max-height: 26rem }
</style>
"""


def page(
    title: str,
    setup: dict[str, str],
    comparison: Comparison,
    results: ReportTable,
    out: Path,
    figures: list[str],
) -> str:
    """Returns the page. `out` must already hold the `figures`, which it embeds."""
    image = functools.partial(_image, out)
    parts = [
        *_opening(title, setup),
        f"<b>Runs:</b> {summary(comparison.runs)}.",
        results.html(),
        image("curves", f"{title_of(comparison.metric)} of each method"),
    ]
    if comparison.along:
        parts.append(image("along", f"The same by {comparison.along}"))
    parts.append("<p class=caption>Bands and bars are one standard error either side of the mean.")
    if "matrix" in figures:
        parts += [
            "<h2>Learning and keeping</h2>",
            image("tradeoff", "The accuracy on each new task, and on the earlier ones"),
            image("matrix", "The accuracy on every task after every task"),
        ]
    parts += [
        "<h2>Diagnostics</h2>",
        image("diagnostics", "Further measurements of each method"),
    ]
    if "other_metrics" in figures:
        others = image("other_metrics", "Every other measurement of each method")
        parts.append(f"<details><summary>Other measurements</summary>{others}</details>")
    if comparison.tuned:
        parts += ["<h2>Settings tried</h2>", settings_table(comparison).html()]
    troubled = [run for run in comparison.runs if run.message or run.state != "done"]
    if troubled:
        caption = "Runs that did not finish, or that resumed in another environment."
        parts += ["<h2>Runs to look at</h2>", runs_table(troubled, caption).html()]
    parts += ["<h2>Environment</h2>", _environment(comparison).html()]
    return _HEAD + "\n".join(parts) + "\n</html>\n"


def board_page(
    title: str, setup: dict[str, str], results: ReportTable, out: Path, tests: dict[str, Path]
) -> str:
    """Returns a board's page. `out` must hold its figure, and `tests` has each test's own page."""
    links = []
    for name, path in tests.items():
        address = urllib.parse.quote(Path(os.path.relpath(path, out)).as_posix())
        links.append(f'<a href="{address}">{html.escape(name)}</a>')
    parts = [
        "<style>body { max-width: 96rem } img.figure { max-height: none; width: 52rem }</style>",
        *_opening(title, setup),
        f"<b>Curves and chosen settings:</b> {', '.join(links)}",
        results.html(),
        _image(out, "figure", "Each entry's mean in each test, shaded by its rank"),
    ]
    return _HEAD + "\n".join(parts) + "\n</html>\n"


def _opening(title: str, setup: dict[str, str]) -> list[str]:
    return [
        f"<title>{html.escape(title)}</title>\n<h1>{html.escape(title)}</h1>",
        "<p>",
        *(f"<b>{key.capitalize()}:</b> {html.escape(text)}<br>" for key, text in setup.items()),
    ]


def _image(out: Path, name: str, description: str) -> str:
    content = base64.b64encode((out / f"{name}.png").read_bytes()).decode()
    source = f"data:image/png;base64,{content}"
    return f'<p><img class="{name}" alt="{html.escape(description)}" src="{source}">'


def _environment(comparison: Comparison) -> ReportTable:
    """Returns each item of the runs' environments, with its distinct values."""
    items: dict[str, list[str]] = {}
    for config in comparison.configs:
        for key, value in config["environment"].items():
            if value is not None:
                items.setdefault(key, []).append(str(value))
    values = ["; ".join(dict.fromkeys(values)) for values in items.values()]
    columns = [
        ReportColumn("Item", list(items), numeric=False),
        ReportColumn("Value", values, numeric=False),
    ]
    return ReportTable.of(columns, "Where the runs started.")
