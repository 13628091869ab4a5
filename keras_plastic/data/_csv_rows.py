"""A CSV file with a heading for each column, whose rows are the examples themselves."""

import collections
import csv
import dataclasses
import io
import math
import unicodedata
from pathlib import Path
from typing import Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._label_table import Row, text_of

_LARGEST = float(np.finfo(np.float32).max)


@dataclasses.dataclass(frozen=True)
class CsvRows:
    """The delimiter is the one that parts the first line into the most headings.

    Attributes:
        rows: (the line on which it ends, its cells) of each row that is not empty.
    """

    path: Path
    headings: list[str]
    rows: list[Row]

    @classmethod
    def read(cls, path: Path) -> Self:
        text = text_of(path)
        first = text.lstrip().splitlines()[:1]
        widths = {one: len(next(csv.reader(first, delimiter=one), [])) for one in ",;\t"}
        delimiter = "\t" if path.suffix.lower() == ".tsv" else max(widths, key=widths.__getitem__)
        options = {"delimiter": delimiter, "skipinitialspace": True, "strict": True}
        reader = csv.reader(io.StringIO(text, newline=""), **options)  # type: ignore[arg-type]
        try:
            rows = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise ValueError(f"Line {reader.line_num} of {path} is not CSV: {error}") from None
        if len(rows) < 2:
            raise ValueError(f"{path} needs a line of headings, and rows below it.")
        headings = [unicodedata.normalize("NFC", cell.strip()) for cell in rows[0][1]]
        if (
            sum(math.isfinite(_number(name)) and "." in name for name in headings)
            > len(headings) / 2
        ):
            raise ValueError(
                f"The first line of {path} holds numbers. Put a line of headings above it."
            )
        for name, count in collections.Counter(filter(None, headings)).items():
            if count > 1:
                raise ValueError(f"{count} columns of {path} are headed {name!r}. Rename one.")
        for line, cells in rows[1:]:
            if "".join(cells[len(headings) :]).strip():
                raise ValueError(
                    f"Line {line} of {path} has {len(cells)} cells, and the first line "
                    f"{len(headings)} headings. A cell with {delimiter!r} needs quotation marks."
                )
            cells += [""] * (len(headings) - len(cells))
        return cls(path, headings, rows[1:])

    def column(self, wanted: str | int, purpose: str) -> int:
        """By its heading, or its number from 1."""
        if isinstance(wanted, int) and wanted <= len(self.headings):
            return wanted - 1
        if (name := unicodedata.normalize("NFC", str(wanted))) and name in self.headings:
            return self.headings.index(name)
        found = ", ".join(f"{heading!r:.40}" for heading in self.headings[:20])
        raise ValueError(f"{self.path} has no {purpose} {wanted!r}. It has: {found}.")

    def cells(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows]

    def numbers(self, columns: list[int], advice: str = "") -> Array:
        found = np.array([[_number(cells[i]) for i in columns] for _, cells in self.rows])
        for row, place in np.argwhere(~(abs(found) <= _LARGEST))[:1]:
            (line, cells), column = self.rows[row], columns[place]
            raise ValueError(
                f"Line {line} of {self.path} has {cells[column]!r:.40} in the column "
                f"{self.headings[column]!r}, which must be a number such as -1234.5.{advice}"
            )
        return found


def _number(cell: str) -> float:
    try:
        return math.nan if "_" in cell else float(cell)
    except ValueError:
        return math.nan
