"""A comparison as tables. Whatever a user named stays text in every format."""

import csv
import dataclasses
import html
import io
import re
import textwrap
import unicodedata
from typing import Any

from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.text import aligned, printable
from keras_plastic.experiments._analysis import Candidate, Comparison
from keras_plastic.experiments._grid import settings_text
from keras_plastic.experiments._status import RunStatus
from keras_plastic.training.internal import TRANSFER

_SPLITS = {"val": "Validation", "test": "Test", "train": "Train", "online": "Online"}
_ENDINGS = {"_all": ", all classes", "_seen": ", all seen", "_masked": ", task known"}
_COSTS = {"seconds": "Time (s)", "stored_bytes": "Stored (MB)"}
_SIGNS = "geq leq approx neq times cdot rightarrow infty"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "†": r"\dag{}",
    **{sign: f"$\\{name}$" for sign, name in zip("≥≤≈≠×·→∞", _SIGNS.split(), strict=True)},
}


def _latex_of(character: str) -> str:
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if not greek:
        return _LATEX.get(character, character)
    name = greek[2].lower().replace("lamda", "lambda")
    if greek[1] == "SMALL":
        return "o" if name == "omicron" else f"$\\{name}$"
    like_latin = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))
    return like_latin.get(character, f"$\\{name.capitalize()}$")


def scale_of(metric: str) -> float:
    return 100 if "accuracy" in metric or metric.endswith(TRANSFER) else 1


def title_of(metric: str) -> str:
    if metric in _COSTS:
        return _COSTS[metric]
    ending = next((ending for ending in _ENDINGS if metric.endswith(ending)), "")
    split, _, rest = metric.removesuffix(ending).partition("_")
    words = f"{_SPLITS.get(split, split.capitalize())} {rest.replace('_', ' ')}".strip()
    return words + _ENDINGS.get(ending, "") + " (%)" * (scale_of(metric) == 100)


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells of plain text; `numeric` says which columns are aligned right."""

    header: list[str]
    cells: list[list[str]]
    numeric: list[bool]
    caption: str

    @classmethod
    def of(cls, columns: dict[str, tuple[bool, list[str]]], caption: str) -> "Table":
        """From {heading: (numeric, cells)}. Empty columns are left out."""
        kept = {heading: column for heading, column in columns.items() if any(column[1])}
        cells = [list(row) for row in zip(*(cells for _, cells in kept.values()), strict=True)]
        return cls(list(kept), cells, [numeric for numeric, _ in kept.values()], caption)

    def text(self) -> str:
        rows = aligned([self.header, *self.cells], self.numeric)
        lines = ["   ".join(row).rstrip() for row in rows]
        rule, caption = "-" * len(lines[0]), textwrap.fill(printable(self.caption), 100)
        return "\n".join([lines[0], rule, *lines[1:], "", caption])

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(text, quote=False))

        rule = ["--:" if numeric else ":--" for numeric in self.numeric]
        header, *cells = ([escape(cell) for cell in row] for row in [self.header, *self.cells])
        lines = [f"| {' | '.join(row)} |" for row in aligned([header, rule, *cells], self.numeric)]
        return "\n".join([*lines, "", escape(self.caption), ""])

    def latex(self) -> str:
        def escape(text: str) -> str:
            return "".join(map(_latex_of, text))

        header, *cells = (
            " & ".join(map(escape, row)) + r" \\" for row in [self.header, *self.cells]
        )
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs}, and LuaLaTeX for names in other scripts.",
                *(r"\begin{table}", r"\centering", rf"\caption{{{escape(self.caption)}}}"),
                *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *cells),
                *(r"\bottomrule", r"\end{tabular}", r"\end{table}", ""),
            ]
        )

    def html(self) -> str:
        def line(tag: str, row: list[str]) -> str:
            cells = (
                f"<{tag}{' class=number' * numeric}>{html.escape(cell)}</{tag}>"
                for cell, numeric in zip(row, self.numeric, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "\n".join(line("td", row) for row in self.cells)
        return (
            f"<table><thead>{line('th', self.header)}</thead>\n<tbody>{body}</tbody></table>\n"
            f"<p class=caption>{html.escape(self.caption)}</p>"
        )


def figure_text(
    metric: str, mean: float | None, error: float | None, sign: str = "", *, digits: int = 2
) -> str:
    if mean is None:
        return "–"
    scale = scale_of(metric)
    digits += scale != 100
    text = f"{scale * mean:{sign}.{digits}f}".replace("-", "−")
    return text if error is None else f"{text} ± {scale * error:.{digits}f}"


def _seeds(seeds: list[int]) -> str:
    return ", ".join(map(str, seeds))


def _count(candidate: Candidate, key: str) -> str:
    mean, _ = mean_and_error(list(candidate.scores(key, "last").values()))
    return "" if mean is None else f"{mean:,.0f}"


def _also(comparison: Comparison, rows: list[dict[str, Any]], name: str) -> tuple[str, list[str]]:
    """(a heading without the split that the main figure names, the cells)."""
    found, title = [row["also"][name] for row in rows], title_of(name)
    if name in _COSTS:
        unit, digits = (1, 0) if name == "seconds" else (1e6, 2)
        return title, ["–" if mean is None else f"{mean / unit:,.{digits}f}" for mean, _ in found]
    short = title.removeprefix(title_of(comparison.metric).partition(" ")[0]).strip()
    return short[0].upper() + short[1:], [figure_text(name, *one, digits=1) for one in found]


def results_table(comparison: Comparison, rows: list[dict[str, Any]]) -> Table:
    metric = comparison.metric

    def difference(row: dict[str, Any]) -> str:
        if row["method"] == comparison.baseline:
            return ""
        text = figure_text(metric, row["difference"], row["difference_standard_error"], "+")
        return text if row["pairs"] == row["n"] else f"{text} (n = {row['pairs']})"

    means = [
        figure_text(metric, r["mean"], r["standard_error"]) + "†" * bool(r["diverged"])
        for r in rows
    ]
    when = "after the last task" if comparison.over == "last" else "averaged over the tasks"
    notes = [f"Mean ± standard error over n seeds, {when}."]
    if len(rows) > 1:
        notes.append(f"Differences from {comparison.baseline} are paired by seed.")
    if any(name.endswith("forward_transfer") for name in comparison.also):
        notes.append("Forward transfer is over chance.")
    if set(_COSTS) & set(comparison.also):
        notes.append("Time includes evaluating. Stored is the model and what its methods keep.")
    if not comparison.same_tasks():
        notes.append("Caution: the methods ran on different data or streams.")
    if mixed := comparison.mixed_data():
        notes.append(f"Caution: the seeds of {', '.join(mixed)} ran on different data.")
    notes += [f"Left out: {run.message}" for run in comparison.runs if run.state == "damaged"][:3]
    if mixed := comparison.mixed_settings():
        notes.append(f"Caution: the seeds of {', '.join(mixed)} ran with different defaults.")
    if comparison.tuned:
        criterion = title_of(comparison.select).lower().removesuffix(" (%)")
        where = ", with other seeds" if comparison.tuning_seeds else ""
        notes.append(f"Settings chosen on {criterion}{where}.")
    if edges := [f"{label} ({key.rpartition('.')[2]})" for label, key in comparison.edges()]:
        notes.append(f"At an edge of the grid, so a wider one may do better: {', '.join(edges)}.")
    if any(row["diverged"] for row in rows):
        notes.append("† Only the seeds that did not diverge, which flatters the method.")
    if left := sum(run.state not in ("done", "diverged") for run in comparison.runs):
        notes.append(f"Provisional: {left} of {len(comparison.runs)} runs are not finished.")
    columns = {
        "Method": (False, [row["method"] for row in rows]),
        "Settings": (False, [settings_text(row["settings"]) for row in rows]),
        title_of(metric): (True, means),
        "n": (True, [str(row["n"]) for row in rows]),
        "Difference": (True, [difference(row) for row in rows]),
        **{
            heading: (True, cells)
            for heading, cells in (_also(comparison, rows, name) for name in comparison.also)
        },
        **{
            title_of(key): (True, [_count(c, key) for c in comparison.chosen.values()])
            for key in ("units_reset", "weights_reset")
            if key not in (metric, *comparison.also)
        },
        "Diverged seeds": (False, [_seeds(row["diverged"]) for row in rows]),
        "Unfinished seeds": (False, [_seeds(row["unfinished"]) for row in rows]),
    }
    return Table.of(columns, " ".join(notes))


def settings_table(comparison: Comparison) -> Table:
    """Every point of the grid, with the figure that it was judged on and no test figure."""
    candidates, select = comparison.candidates, comparison.select
    scores = [list(c.scores(select, comparison.over).values()) for c in candidates]
    chosen = [comparison.chosen[comparison.group(c)].settings == c.settings for c in candidates]
    columns = {
        "Method": (False, [c.label for c in candidates]),
        "Settings": (False, [settings_text(c.settings) for c in candidates]),
        title_of(select): (True, [figure_text(select, *mean_and_error(s)) for s in scores]),
        "n": (True, [str(len(s)) for s in scores]),
        "Diverged seeds": (False, [_seeds(c.seeds("diverged")) for c in candidates]),
        "Chosen": (False, ["yes" * is_chosen for is_chosen in chosen]),
    }
    return Table.of(columns, "Fewest diverged seeds wins, then the best mean.")


def runs_table(runs: list[RunStatus], caption: str) -> Table:
    columns = {
        "Method": (False, [run.label for run in runs]),
        "Settings": (False, [settings_text(run.settings) for run in runs]),
        "Seed": (True, [str(run.seed) for run in runs]),
        "State": (False, [run.state for run in runs]),
        "Step": (True, [f"{run.step}/{run.steps}" if run.steps else "" for run in runs]),
        "Note": (False, [" ".join(run.message.split()) for run in runs]),
    }
    return Table.of(columns, caption)


def as_csv(comparison: Comparison, rows: list[dict[str, Any]]) -> str:
    """Unrounded fractions. Text that a spreadsheet would run as a formula gets a leading '."""

    def cell(value: Any) -> Any:
        if isinstance(value, dict | list):
            value = settings_text(value) if isinstance(value, dict) else " ".join(map(str, value))
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    output = io.StringIO()
    writer = csv.writer(output)
    keys = [key for key in rows[0] if key != "also"]
    more = [f"{name}_{part}" for name in comparison.also for part in ("mean", "standard_error")]
    writer.writerow([*keys, "metric", *more])
    for row in rows:
        also = [part for name in comparison.also for part in row["also"][name]]
        writer.writerow([*(cell(row[key]) for key in keys), comparison.metric, *also])
    return output.getvalue()
