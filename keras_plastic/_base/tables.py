"""Tables as text, Markdown, LaTeX and HTML. Whatever a user named stays text in each."""

import dataclasses
import html
import re
import textwrap
import unicodedata
from typing import NamedTuple

from keras_plastic._base.text import aligned, printable

_CAPTION_WIDTH = 100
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
    "‡": r"\ddag{}",
    "▸": r"$\triangleright$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≈": r"$\approx$",
    "≠": r"$\neq$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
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


class ReportColumn(NamedTuple):
    """A column of a table. A numeric one is aligned right."""

    heading: str
    cells: list[str]
    numeric: bool = True


@dataclasses.dataclass(frozen=True)
class ReportTable:
    """A table of plain text, which can be written in four formats."""

    header: list[str]
    cells: list[list[str]]
    numeric: list[bool]
    caption: str

    @classmethod
    def of(cls, columns: list[ReportColumn], caption: str) -> "ReportTable":
        """Returns the table of those columns that are not empty."""
        columns = [column for column in columns if any(column.cells)]
        return cls(
            header=[column.heading for column in columns],
            cells=[list(row) for row in zip(*(column.cells for column in columns), strict=True)],
            numeric=[column.numeric for column in columns],
            caption=caption,
        )

    def text(self) -> str:
        rows = aligned([self.header, *self.cells], self.numeric)
        lines = ["   ".join(row).rstrip() for row in rows]
        rule = "-" * len(lines[0])
        caption = textwrap.fill(printable(self.caption), _CAPTION_WIDTH)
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
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{escape(self.caption)}}}",
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                header,
                r"\midrule",
                *cells,
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
                "",
            ]
        )

    def html(self) -> str:
        def line(tag: str, row: list[str]) -> str:
            cells = (
                f"<{tag}{' class=number' if numeric else ''}>{html.escape(cell)}</{tag}>"
                for cell, numeric in zip(row, self.numeric, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "\n".join(line("td", row) for row in self.cells)
        return (
            f"<table><thead>{line('th', self.header)}</thead>\n<tbody>{body}</tbody></table>\n"
            f"<p class=caption>{html.escape(self.caption)}</p>"
        )
