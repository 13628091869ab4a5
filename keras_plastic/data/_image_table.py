"""A table that lists image files, and gives each its label."""

import collections
import functools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data import _row_label_sets, _row_labels
from keras_plastic.data._account import Account, listed
from keras_plastic.data._cells import heading_key
from keras_plastic.data._folders import Label, Listing
from keras_plastic.data._images import SUFFIXES
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._split_names import hinted_split, splits_among
from keras_plastic.data._table import Table
from keras_plastic.data._table_files import read_table, stem_of


class ListedImage(NamedTuple):
    """A row that names one image. `label` is "" if it is not known."""

    place: str
    split: str
    path: Path
    label: Label


def has_image_suffix(cell: str) -> bool:
    text = cell.strip().lower()
    # Making a path of every cell would take most of the time of reading a table of numbers.
    return text.rstrip("/.").endswith(SUFFIXES) and PurePosixPath(text).suffix in SUFFIXES


class _ImageIndex:
    """Finds the images below a table's folder by what a cell may call them.

    Only listed images are ever matched, so a table cannot reach outside its folder.
    """

    def __init__(self, table: Path, images: Sequence[Path]) -> None:
        self._root = table.parent
        self._split = hinted_split(stem_of(table))
        self._by_ending: dict[str, list[Path]] = collections.defaultdict(list)
        for image in images:
            for ending in _endings(image.relative_to(self._root).as_posix()):
                self._by_ending[ending].append(image)
                self._by_ending[ending.rpartition(".")[0]].append(image)
        self.find = functools.cache(self._find)

    def parts(self, image: Path) -> tuple[str, ...]:
        return image.relative_to(self._root).parts

    def _find(self, cell: str) -> list[Path]:
        """Returns what `cell` may mean. It may lack folders or the suffix, or have more folders."""
        text = cell.strip().replace("\\", "/")
        endings = _endings(text)
        ending = next((ending for ending in endings if ending and ending in self._by_ending), None)
        if ending is None:
            return []
        images = self._by_ending[ending]
        depth = ending.count("/") + 1
        if ending != endings[0]:  # C:\photos\a.jpg means a.jpg, but dog/a.jpg is not cat/a.jpg
            images = [image for image in images if len(self.parts(image)) == depth]
        preferences = (
            lambda image: self._split and hinted_split(self.parts(image)[0]) == self._split,
            lambda image: len(self.parts(image)) == depth,
            lambda image: PurePosixPath(text).name in (image.name, image.stem),
        )
        for is_preferred in preferences:
            if len(images) > 1:
                images = list(filter(is_preferred, images)) or images
        return images


def _endings(path: str) -> list[str]:
    """Returns "a/b/c", "b/c" and "c" in one case and Unicode form, in which systems differ."""
    parts = unicodedata.normalize("NFC", path).casefold().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class ImageTable:
    """A table beside `images`. Its column of files is the one that names the most of them.

    Attributes:
        matches: How many different cells of that column name an image.
    """

    def __init__(self, path: Path, images: Sequence[Path], options: ReadOptions) -> None:
        self.path = path
        self._options = options
        self._images = _ImageIndex(path, images)
        self._account = Account()
        expected = _row_labels.expected_headings(options)
        self._table = read_table(path, expected, options.sheet, self._account)
        if self._first_line_is_a_row():
            self._table = self._table.without_headings()
        self._files = self._file_column()
        self.matches = 0 if self._files is None else self._count_named(self._files)

        paths = [self._images.parts(image) for image in images]
        tops = {parts[0] for parts in paths if len(parts) > 1}
        roles = splits_among({top: {top} for top in tops}, options)
        has_splits = "train" in roles.values() and len(set(roles.values())) > 1
        self._split_folders = roles if has_splits else {}

    def _first_line_is_a_row(self) -> bool:
        headings = self._table.headings
        if self._table.heading_line is None:
            return False
        if any(has_image_suffix(heading) for heading in headings):
            return True
        # The heading "image" does not mean image.jpg, if a heading for labels is beside it.
        if any(heading_key(heading) in _row_labels.LABEL_HEADINGS for heading in headings):
            return False
        return any(self._images.find(heading) for heading in headings)

    def _count_named(self, column: int) -> int:
        return sum(
            bool(self._images.find(cell)) for cell in self._table.columns[column].distinct()[0]
        )

    def _file_column(self) -> int | None:
        table = self._table
        if self._options.file_column:
            return table.find(self._options.file_column)
        counts = [self._count_named(place) for place in range(len(table.columns))]
        likely = [place for place, count in enumerate(counts) if 0 < count >= max(counts) / 2]
        if not likely:
            return None
        # Row numbers can name the files 1.jpg, 2.jpg and so on just as well, but wrongly.
        with_suffixes = [
            place
            for place in likely
            if sum(map(has_image_suffix, table.columns[place].distinct()[0])) >= counts[place] / 2
        ]
        best = max(with_suffixes or likely, key=counts.__getitem__)
        if with_suffixes or len(self._filled_columns()) <= 2:
            return best
        rivals = [place for place in likely if counts[place] >= 0.8 * counts[best]]
        readings = {str(self._named_by(place)) for place in rivals}
        if len(readings) > 1:
            raise ValueError(
                f"Cannot tell which column of {self.path} holds the files: {rivals[0] + 1} or "
                f"{rivals[-1] + 1}. Choose with {option('file_column', rivals[-1] + 1)}."
            )
        return best

    def _named_by(self, column: int) -> list[list[Path]]:
        return [self._images.find(cell) for cell in self._table.columns[column].texts()]

    def _filled_columns(self) -> list[int]:
        columns = enumerate(self._table.columns)
        return [place for place, cells in columns if not cells.equal("").all()]

    def label_heading(self) -> str:
        """Returns the surest of the usual headings for labels that it has, or ""."""
        places = _row_labels.label_like_columns(self._table, ())
        return heading_key(self._table.headings[places[0]]) if places else ""

    def rows(
        self, split: str, listing: Listing, set_reader: _row_label_sets.LabelSetReader | None
    ) -> Iterator[ListedImage]:
        """Yields the rows that name one image, and tells the listing of the others.

        `split` is that of the whole table, or "". With a `set_reader`, each row has a label set.
        """
        assert self._files is not None
        listing.notes += self._account.notes
        listing.left_out += self._account.left_out
        named = self._named_by(self._files)
        for row, images in enumerate(named):
            if len(images) != 1:
                problem = f"{len(images)} images are" if images else "no image is"
                cell = self._table.columns[self._files][row].strip()
                listing.left_out.append(f"{self._table.where(row)}: {problem} called {cell!r}")
        table = self._table.take(np.array([len(images) == 1 for images in named]))
        paths = [images[0] for images in named if len(images) == 1]

        options = self._options
        chosen = self._label_columns(table, set()) if options.label_column else []
        split_column = _row_labels.split_column(table, options, {self._files, *chosen})
        label_columns = self._label_columns(table, {self._files, split_column})
        self._describe(split, label_columns, split_column, listing)

        splits: Array | list[str]
        if split_column is not None:
            splits = _row_labels.splits_in(table, split_column, options, listing)
            listing.split_cells |= _row_labels.names_in(table, split_column)
        else:
            tops = [self._images.parts(path)[0] for path in paths]
            splits = [split or self._split_folders.get(top, "train") for top in tops]
            if options.split_column is None and split in ("", "train"):
                others = set(range(len(table.columns))) - {self._files, *label_columns}
                listing.training_doubts += _row_labels.doubts_about_splits(table, sorted(others))
        labels: Sequence[Label]
        if not label_columns:
            labels = [""] * len(table)
        elif set_reader:
            labels = self._label_sets(table, label_columns, set_reader, listing)
        else:
            labels = _row_labels.labels_in(table, label_columns[0], options).tolist()
        for row, path in enumerate(paths):
            yield ListedImage(table.where(row), str(splits[row]), path, labels[row])

    def _label_sets(
        self,
        table: Table,
        columns: list[int],
        set_reader: _row_label_sets.LabelSetReader,
        account: Account,
    ) -> list[Label]:
        if isinstance(self._options.label_column, list):
            names = _row_label_sets.names_of_columns(table, columns)
            sets = _row_label_sets.marked_labels(table, columns, names)
            is_readable = np.ones(len(table), bool)
        else:
            sets, is_readable = set_reader.from_cells(table, columns[0], account)
        _row_label_sets.note_rows_without_labels(sets[is_readable], table, account)
        return [labels if is_readable[row] else "" for row, labels in enumerate(sets)]

    def _label_columns(self, table: Table, taken: set[int | None]) -> list[int]:
        """Returns those that were asked for, the one with such a heading, or the only other one.

        A test split may have none.
        """
        columns = _row_labels.label_columns(table, self._options.label_column, taken)
        if columns:
            return columns
        others = [place for place in self._filled_columns() if place not in taken]
        if len(others) > 1:
            raise _row_labels.unclear_labels(self._table, others)
        if not others and hinted_split(stem_of(self.path)) != "test":
            raise ValueError(f"{self.path} lists images, but it has no column of labels.")
        return others

    def _describe(
        self, split: str, label_columns: list[int], split_column: int | None, account: Account
    ) -> None:
        assert self._files is not None
        table = self._table
        parts = [f"files in {table.title(self._files)}"]
        if len(label_columns) == 1:
            parts.append(f"labels in {table.title(label_columns[0])}")
        elif label_columns:
            parts.append(f"labels in {listed([table.headings[place] for place in label_columns])}")
        if split_column is not None:
            parts.append(f"splits in {table.title(split_column)}")
        if split and split_column is None:
            parts.append(f"for the {split} split")
        account.notes.append(f"{self.path} has the {', '.join(parts)}.")
