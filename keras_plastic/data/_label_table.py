"""A CSV file that gives images their labels, as a spreadsheet saves it."""

import collections
import csv
import functools
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from keras_plastic.data._account import SPREADSHEET_ERRORS, Reading, option
from keras_plastic.data._folders import Listing
from keras_plastic.data._images import SUFFIXES
from keras_plastic.data._split_names import (
    HELD_OUT,
    choices_for,
    exact_split,
    hinted_split,
    looks_held_out,
    splits_among,
    words,
)

LABEL_HEADINGS = ("label", "labels", "classname", "class", "category", "species", "target")
"""The first of these that heads a column wins."""
_SPLIT_HEADINGS = ("split", "set", "subset")
Row = tuple[int, list[str]]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv") and path.is_file()


class LabelTable:
    """The delimiter and the column of file names are those that name the most of `images`.

    Cells are never converted, so "007" and "None" are labels like any other.

    Attributes:
        matches: How many different cells of that column name an image.
    """

    def __init__(self, path: Path, images: Sequence[Path], options: Reading) -> None:
        self.path, self._options, self._hint = path, options, hinted_split(path.stem)
        self._index: dict[str, list[Path]] = collections.defaultdict(list)
        for image in images:
            parts = _folded(image.relative_to(path.parent).as_posix()).split("/")
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                self._index[ending].append(image)
                self._index[ending.rpartition(".")[0]].append(image)
        tops = {self._relative(image).parts[0] for image in images if self._depth(image) > 1}
        found = splits_among({top: {top} for top in tops}, options)
        self._split_folders = found if {"train"} < {*found.values()} else {}
        self._files = functools.cache(self._find)
        text = text_of(path)
        readings = [self._reading(text, delimiter) for delimiter in ",;\t"]
        self.matches, _, columns, self._rows = max(readings, key=lambda found: found[:2])
        self._column, *rivals = columns
        if rivals:
            first, *_, last = sorted(column + 1 for column in columns)
            raise ValueError(
                f"Cannot tell which column of {path} holds the files: {first} or {last}. "
                f"Choose with {option('file_column', last)}."
            )

    def _reading(self, text: str, delimiter: str) -> tuple[int, int, list[int], list[Row]]:
        """(files named, cells in their rows, their likely columns, the rows that are not empty)."""
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows: list[Row] = []
        try:
            rows += ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        except csv.Error as error:
            raise ValueError(f"Line {reader.line_num} of {self.path} is not CSV: {error}") from None
        width = max((len(cells) for _, cells in rows), default=1)
        rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows if any(cells)]
        named = [len({c[i] for _, c in rows if self._files(c[i])}) for i in range(width)] or [0]
        if wanted := self._options.file_column:
            places = (_column_called(cells, wanted) for _, cells in rows)
            columns = [place for place in places if place is not None][:1]
        else:
            columns = self._file_columns(rows, named)
        if not columns:
            return 0, 0, [0], rows
        filled = sum(sum(map(bool, cells)) for _, cells in rows if self._files(cells[columns[0]]))
        return named[columns[0]], filled, columns, rows

    def _file_columns(self, rows: list[Row], named: list[int]) -> list[int]:
        """Row numbers can name the files 1.jpg, 2.jpg and so on just as well, but wrongly."""
        likely = [i for i, count in enumerate(named) if 0 < count >= max(named) / 2]
        suffixed = [i for i in likely if sum(_has_suffix(c[i]) for _, c in rows) >= named[i] / 2]
        column = max(suffixed or likely or [0], key=named.__getitem__)
        rivals = [] if suffixed else [i for i in likely if named[i] >= 0.8 * named[column]]
        filled = sum(any(cells[i] for _, cells in rows) for i in range(len(named)))
        readings = {tuple(tuple(self._files(cells[i])) for _, cells in rows) for i in rivals}
        return rivals if len(readings) > 1 and filled > 2 else [column]

    def _find(self, cell: str) -> list[Path]:
        """The images that `cell` may mean. It may lack folders or the suffix, or have more folders.

        Only listed images are ever matched, so a table cannot reach outside its folder.
        """
        text = cell.replace("\\", "/")
        parts = _folded(text).split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        ending = next((ending for ending in endings if ending and ending in self._index), None)
        if ending is None:
            return []
        found = self._index[ending]
        dropped = parts[: len(parts) - ending.count("/") - 1]
        if dropped:  # C:\photos\a.jpg means a.jpg, but dog/a.jpg does not mean cat/a.jpg
            found = [file for file in found if self._depth(file) == ending.count("/") + 1]
        for closer in (
            lambda file: self._hint and hinted_split(self._relative(file).parts[0]) == self._hint,
            lambda file: self._depth(file) == ending.count("/") + 1,
            lambda file: PurePosixPath(text).name in (file.name, file.stem),
        ):
            found = found if len(found) < 2 else list(filter(closer, found)) or found
        return found

    def _relative(self, file: Path) -> Path:
        return file.relative_to(self.path.parent)

    def _depth(self, file: Path) -> int:
        return len(self._relative(file).parts)

    def label_heading(self) -> str:
        """The first of the usual ones that it has, or ""."""
        headings = self._parted()[0]
        return next((h for h in LABEL_HEADINGS if _column_headed(headings, [h]) is not None), "")

    def labelled(self, own_split: str, listing: Listing) -> Iterator[tuple[str, str, Path, str]]:
        """(where, split, image, label or "") of each row. The listing is told of the others."""
        headings, rows = self._parted()
        usable = [row for row in rows if self._files(row[1][self._column])]
        if not usable:
            raise ValueError(f"{self.path} names no image file in its folder or below it.")
        split_column = self._split_column(headings, usable)
        label_column = self._label_column(headings, usable, {self._column, split_column})
        if (
            split_column is None
            and self._options.split_column is None
            and own_split in ("", "train")
        ):
            self._doubt_other_columns(headings, usable, {self._column, label_column}, listing)
        rivals = {_column_headed(headings, [heading]) for heading in LABEL_HEADINGS}
        rivals -= {None, self._column, label_column}
        sure = self._options.label_column or self.label_heading() in LABEL_HEADINGS[:3]
        if rivals and label_column is not None and not sure:
            rival = headings[min(filter(None, rivals), default=0)]
            listing.doubts.append(
                f"The labels of {self.path} are taken from {_title(headings, label_column)}. For "
                f"{rival!r}, pass {option('label_column', rival)}."
            )
        columns = {"files": self._column, "labels": label_column, "splits": split_column}
        parts = [f"{k} in {_title(headings, i)}" for k, i in columns.items() if i is not None]
        whose = f", for the {own_split} split" * bool(own_split and split_column is None)
        listing.notes.append(f"{self.path} has the {', '.join(parts)}{whose}.")
        for line, cells in rows:
            place, files = f"line {line} of {self.path}", self._files(cells[self._column])
            if len(files) != 1:
                problem = f"{len(files)} images are" if files else "no image is"
                listing.left_out.append(f"{place}: {problem} called {cells[self._column]!r}")
                continue
            label = "" if label_column is None else cells[label_column]
            if "\n" in label or "\r" in label:
                raise ValueError(
                    f"The label that ends on {place} runs over several lines. Is a quotation mark "
                    f"left open? Found: {label!r:.60}"
                )
            if split_column is None:
                split = own_split or self._split_folders.get(self._relative(files[0]).parts[0])
            elif not (split := self._split_of(cell := cells[split_column])):
                raise ValueError(
                    f"The split on {place} must be train, val or test. Found: {cell!r:.60}. "
                    + choices_for(cell[:60])
                )
            elif cell not in listing.split_cells:
                listing.split_cells.add(cell)
                listing.notes += [f"Its rows of {cell!r}: {split}."] * (cell != split)
            error = label in SPREADSHEET_ERRORS and label not in (self._options.relabel or ())
            label = "" if error else " ".join(label.split())
            yield place, split or "train", files[0], unicodedata.normalize("NFC", label)

    def _split_of(self, cell: str) -> str:
        """A "private_test" is held out, but "not_train" is not for training."""
        role, hint = self._options.role(cell), hinted_split(cell)
        usual = exact_split(cell) or hint * (hint in HELD_OUT)
        return role if role not in ("", "class") else usual

    def _given(self, name: str, headings: list[str], rows: list[Row]) -> int | None:
        """The column that an option chooses."""
        if not (wanted := getattr(self._options, name)):
            return None
        if (column := _column_called(headings or [""] * len(rows[0][1]), wanted)) is None:
            found = ", ".join(_title(headings, i) for i in range(len(rows[0][1]))[:20])
            raise ValueError(f"{self.path} has no {name} {wanted!r}. It has: {found}.")
        return column

    def _split_column(self, headings: list[str], rows: list[Row]) -> int | None:
        """A "set" may be any kind of collection, so it counts only if it has a split's name."""
        if self._options.split_column is not None:
            return self._given("split_column", headings, rows)
        column = _column_headed(headings, _SPLIT_HEADINGS)
        cells = set() if column is None else {own[column] for _, own in rows}
        certain = column == _column_headed(headings, ["split"]) and any(cells)
        taken = column == self._given("label_column", headings, rows)
        return column if (certain or any(map(self._split_of, cells))) and not taken else None

    def _doubt_other_columns(
        self, headings: list[str], rows: list[Row], taken: Collection[int | None], listing: Listing
    ) -> None:
        for i in (i for i in range(len(rows[0][1])) if i not in taken):
            cells, heading = {own[i] for _, own in rows}, "".join(headings[i : i + 1])
            subject = " ".join(word for word in words(heading) if word != "is")
            flag = looks_held_out(subject) or exact_split(subject)
            named = len(cells) < 10 and any(
                looks_held_out(c) or hinted_split(c) == "train" for c in cells
            )
            if (flag or named) and len(cells) > 1:
                listing.held_out.append(
                    f"{self.path} may have splits in {_title(headings, i)}, and all its rows went "
                    f"to the training split. Pass {option('split_column', heading or i + 1)} to "
                    f"use them, or {option('split_column', '')} not to."
                )

    def _parted(self) -> tuple[list[str], list[Row]]:
        """(the headings, if there are any; the rows below them). Titles above them are dropped."""
        names = [cells[self._column] for _, cells in self._rows]
        start = next(
            number for number, name in enumerate(names) if self._files(name) or _has_suffix(name)
        )
        if _column_headed(self._rows[start][1], LABEL_HEADINGS) is not None:
            bare = [not _has_suffix(name) for name in names[start : start + 2]]
            start += bare == [True, False]  # the heading "image" does not mean image.jpg
        above = [(number, cells) for number, (_, cells) in enumerate(self._rows[:start])]
        headed = [row for row in above if _column_headed(row[1], LABEL_HEADINGS) is not None]
        wide = [row for row in above if sum(map(bool, row[1])) > 1]
        number, headings = (headed or wide or [(start - 1, [])])[-1]
        return headings, self._rows[number + 1 :]

    def _label_column(
        self, headings: list[str], rows: list[Row], taken: Collection[int | None]
    ) -> int | None:
        """None for a test split that has no labels."""
        if (given := self._given("label_column", headings, rows)) is not None:
            return given
        others = [
            i for i in range(len(rows[0][1])) if i not in taken and any(c[i] for _, c in rows)
        ]
        free = ["" if i in taken else heading for i, heading in enumerate(headings)]
        column = _column_headed(free, LABEL_HEADINGS)
        if column is None and len(others) > 1:
            shown = ", ".join(f"{(headings or rows[0][1])[i]!r:.30}" for i in others[:10])
            raise ValueError(
                f"Cannot tell which column of {self.path} holds the labels: {shown}. Choose with "
                f"{option('label_column', (headings and headings[others[-1]]) or others[-1] + 1)}."
            )
        if not others and self._hint != "test":
            raise ValueError(f"{self.path} lists images, but it has no column of labels.")
        if column is None:
            return others[0] if others else None
        for line, cells in [] if any(headings[column + 1 :]) else rows:
            if beyond := list(filter(None, cells[column + 1 :])):
                raise ValueError(
                    f"Line {line} of {self.path} has {beyond[0]!r:.40} after its label, under no "
                    "heading. Give that column one, or put the whole label in quotation marks."
                )
        return column


def _column_headed(headings: list[str], names: Sequence[str]) -> int | None:
    plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in headings]
    return next((plain.index(name) for name in names if name in plain), None)


def _column_called(headings: list[str], wanted: str | int) -> int | None:
    """By its heading, or its number from 1."""
    if isinstance(wanted, int):
        return wanted - 1 if wanted <= len(headings) else None
    folded = [*map(_folded, headings)]
    return folded.index(_folded(wanted)) if _folded(wanted) in folded else None


def _title(headings: list[str], column: int) -> str:
    return (
        f"the column {headings[column]!r:.40}"
        if any(headings[column:][:1])
        else f"column {column + 1}"
    )


def _has_suffix(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in SUFFIXES


def _folded(name: str) -> str:
    """macOS takes accents apart in file names, and neither it nor Windows minds their case."""
    return unicodedata.normalize("NFC", name).casefold()


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").replace("\0", "")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8: it has the byte {error.object[error.start]:#x}. Save it as "
            '"CSV UTF-8".'
        ) from None
