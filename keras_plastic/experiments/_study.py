"""Running a recipe whose variants are functions of a seed, to a table and a figure."""

import argparse
import ast
import hashlib
import json
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base import file_io
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.text import command_line
from keras_plastic.experiments._recipe_data import RecipeData
from keras_plastic.experiments._setup import setup_text
from keras_plastic.experiments._tables import Table, figure_text


def study(config: dict[str, Any], data: RecipeData, flags: argparse.Namespace, file: Path) -> None:
    """A variant returns an accuracy, a list of them for a curve, or a dict of several such rows.

    What the folder holds for the same recipe `file` and flags is not run again.
    """
    own = {key: value for key, value in vars(flags).items() if key not in ("seeds", "out")}
    scope = hashlib.sha256(
        f"{ast.unparse(ast.parse(file.read_bytes()))}{own}".encode()
    ).hexdigest()[:12]
    flags.out.mkdir(parents=True, exist_ok=True)
    results, rows = flags.out / "results.json", dict[str, list[Any]]()
    known = json.loads(results.read_bytes()) if results.exists() else {}
    if known and not any(key.startswith(scope) for key in known):
        print(f"{results} is of another recipe or other flags, so all is measured anew.")
    for label, function in config["variants"].items():
        for seed in config["seeds"]:
            if (key := f"{scope}: {label}, seed {seed}") not in known:
                known[key] = function(seed)
                file_io.write_text(
                    results, json.dumps(known, indent=1, default=lambda v: v.tolist())
                )
                print(f"{label}, seed {seed}: done", flush=True)
            found = known[key] if isinstance(known[key], dict) else {label: known[key]}
            for name, value in found.items():
                rows.setdefault(name, []).append(np.atleast_1d(value))
    options = {"metric": "Test accuracy", "along": "Task"} | config.get("report", {})
    title = f"{options['metric']} (%)"
    ends = [figure_text("accuracy", *mean_and_error([v[-1] for v in row])) for row in rows.values()]
    caption = f"Mean ± standard error over the seeds {config['seeds']}."
    table = Table.of({"Variant": (False, list(rows)), title: (True, ends)}, caption)
    setup = {"data": data.name} | {key: config[key] for key in ("stream", "model", "optimizer")}
    text = f"{setup_text(setup | {'command': command_line() or ''})}\n\n{table.text()}\n"
    file_io.write_text(flags.out / "table.txt", text)
    _draw(rows, title, options["along"], flags.out / "figure")
    print(f"\n{text}figure.png and table.txt are in {flags.out}")


def _draw(rows: dict[str, list[Any]], title: str, along: str, stem: Path) -> None:
    """The curves, or if there is none a dot for each seed."""
    import matplotlib

    from keras_plastic._base import plotting

    with matplotlib.rc_context(plotting.STYLE):
        figure, (axes,) = plotting.panels(1)
        percent = {name: 100 * np.transpose(row) for name, row in rows.items()}
        if (longest := max(map(len, percent.values()))) > 1:
            curves = [name for name in rows if len(percent[name]) == longest]
            styles = plotting.styles(curves, baseline=curves[-1])
            for name in curves:
                plotting.draw_band(axes, range(1, longest + 1), percent[name], styles[name])
            plotting.add_legend(figure, [(name, styles[name]) for name in curves])
            axes.set(xlabel=along, ylabel=title)
            axes.locator_params("x", integer=True)
        else:
            for name, (values,) in percent.items():
                axes.plot(values, [textwrap.fill(name, 48)] * len(values), "ko", alpha=0.5)
            figure.set_size_inches(7, 1 + 0.4 * len(rows))
            axes.set(xlabel=title)
            axes.invert_yaxis()
        plotting.save(figure, stem)
