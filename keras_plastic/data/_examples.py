"""`Examples`: what the reader makes of any source, and the three ways in which it holds inputs."""

import dataclasses
import functools
import math
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array
from keras_plastic.data import _images
from keras_plastic.data._account import Account, first_problem
from keras_plastic.data._cells import hash_of
from keras_plastic.data._images import ImageForm
from keras_plastic.data._schema import Schema

_MOST_IN_MEMORY = 2**29
_BYTES_AT_ONCE = 2**24
_IMAGES_AT_ONCE = 512
_VALUES_AT_ONCE = 2**18
_HALF_OF_THE_NOISE = np.uint64(2**11)
"""Programs differ in a number's last bits."""
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class InputBatch(NamedTuple):
    """Some inputs, and the place of each among the rows that were asked for."""

    places: Array
    x: Array


class Inputs(Protocol):
    """Inputs that can be passed over more than once. `rows` are ascending positions."""

    def batches(self, rows: Array) -> Iterator[InputBatch]:
        """Yields those that can be read."""

    def hashes(self, rows: Array) -> Array:
        """Returns a number for each, by which it is known again, or 0 if it cannot be read."""


def hashes_of(x: Array) -> Array:
    """Hashes each example in float32, as an encoder sees it.

    So an example is known again in another type: as pixels or their fractions, or as a float32
    array or the CSV file that was written from it.
    """
    if x.dtype == object:
        return np.array([hash_of(text.encode()) for text in x], np.uint64)
    hashes = np.empty(len(x), np.uint64)
    size = max(1, _VALUES_AT_ONCE // (math.prod(x.shape[1:]) or 1))
    for start in range(0, len(x), size):
        block = scaled(x[start : start + size]).astype("<f4") + 0  # −0 + 0 is 0
        block[np.isnan(block)] = np.nan  # NaN has many bit patterns
        hashes[start : start + size] = [hash_of(row.tobytes()) for row in block]
    return hashes


def precise_hashes_of(values: Array) -> Array:
    """Hashes a table's rows to 12 digits, so that it tells a date's seconds apart."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        bits = np.where(np.isnan(column), np.inf, column + 0.0).astype(np.float64).view(np.uint64)
        hashes ^= (bits + _HALF_OF_THE_NOISE) // (2 * _HALF_OF_THE_NOISE)
        hashes *= _ODD_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


class ArrayInputs:
    """An array in memory: of images, of texts, or of a table's values. It is one batch."""

    def __init__(self, x: Array) -> None:
        self._x = x

    def batches(self, rows: Array) -> Iterator[InputBatch]:
        yield InputBatch(
            np.arange(len(rows)), self._x if len(rows) == len(self._x) else self._x[rows]
        )

    def hashes(self, rows: Array) -> Array:
        hashes: Array = self._hashes[rows]
        return hashes

    @functools.cached_property
    def _hashes(self) -> Array:
        return hashes_of(self._x)


class SpooledInputs:
    """Batches that wait in memory, or if they are large in a temporary file.

    The file has no name, so not even a kill leaves it behind.
    """

    def __init__(self, *, activity: str | None = None) -> None:
        """`activity` titles a progress bar."""
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._hashes: list[Array] = []
        self._activity = activity

    def append(self, x: Array, hashes: Array) -> None:
        pickle.dump(x, self._file)
        self._hashes.append(hashes)

    def batches(self, rows: Array) -> Iterator[InputBatch]:
        start = offset = 0
        for hashes in _with_progress(self._hashes, self._activity):
            self._file.seek(offset)
            x = pickle.load(self._file)
            offset = self._file.tell()
            places = np.arange(*np.searchsorted(rows, [start, start + len(hashes)]))
            if len(places):
                yield InputBatch(places, x[rows[places] - start])
            start += len(hashes)

    def hashes(self, rows: Array) -> Array:
        hashes: Array = np.concatenate([np.empty(0, np.uint64), *self._hashes])[rows]
        return hashes


class ImageFiles:
    """Image files, which are decoded as they are needed. The account is told of unreadable ones."""

    def __init__(self, paths: Sequence[Path], form: ImageForm, account: Account) -> None:
        self.paths = paths
        self.form = form
        self._account = account
        self._hashes: dict[Path, int] = {}

    def batches(self, rows: Array) -> Iterator[InputBatch]:
        def decode(row: int) -> Array:
            return _images.decode(self.paths[row], self.form)

        size = min(max(1, _BYTES_AT_ONCE // math.prod(self.form.shape)), _IMAGES_AT_ONCE)
        for start in _with_progress(range(0, len(rows), size), "Reading"):
            images = dict(self._readable(decode, rows[start : start + size].tolist()))
            if images:
                yield InputBatch(
                    np.searchsorted(rows, list(images)), np.stack(list(images.values()))
                )

    def hashes(self, rows: Array) -> Array:
        new = [row for row in rows.tolist() if self.paths[row] not in self._hashes]
        self._hashes |= {self.paths[row]: 0 for row in new}
        for row, digest in self._readable(lambda row: _images.file_hash(self.paths[row]), new):
            self._hashes[self.paths[row]] = digest
        return np.array([self._hashes[self.paths[row]] for row in rows.tolist()], np.uint64)

    def _readable(self, read: Callable[[int], Any], rows: list[int]) -> Iterator[tuple[int, Any]]:
        return _images.readable(read, rows, self._account.left_out, name=self.paths.__getitem__)


def _with_progress(items: Sequence[Any], activity: str | None) -> Iterable[Any]:
    """Shows a progress bar, if there are several items and a terminal to show it on."""
    if activity is None or len(items) < 2 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, activity, console=Console(stderr=True), transient=True)


@dataclasses.dataclass(frozen=True)
class TableSource:
    """What examples from tables have besides.

    Attributes:
        schema: The one that they were read with, and what they have added to it.
        categories: The name of each category's code.
        paths: The files. There are none for a table in memory.
    """

    schema: Schema
    categories: dict[float, str]
    paths: list[Path]


@dataclasses.dataclass(frozen=True)
class Examples:
    """A table of examples: the input, label, split, weight and origin of each, and an account.

    Attributes:
        rows: Where each example is in `inputs`.
        labels: None if they have none. With `InputSpec.multi_label`, each is a sorted tuple of
            labels, which may be empty.
        splits: "train", "validation" or "test" for each. None if the source has no splits.
        weights: None if all are 1.
        ids: The hash of each one's cell in the column of IDs, if there is one.
        files: For rows of files, the place of each one's file in `table.paths`.
        lines: For rows of tables, each one's line in its file, or its number in memory.
        labels_are_text: Whether the labels were read from cells or from folders' names, where
            "7" may stand for the class 7.
        training_doubts: Doubts that matter only if the examples are learned.
    """

    inputs: Inputs
    rows: Array
    labels: Array | None = None
    splits: Array | None = None
    weights: Array | None = None
    ids: Array | None = None
    files: Array | None = None
    lines: Array | None = None
    labels_are_text: bool = False
    table: TableSource | None = None
    account: Account = dataclasses.field(default_factory=Account)
    training_doubts: list[str] = dataclasses.field(default_factory=list)
    are_image_files: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, mask: Array) -> Self:
        if mask.all():
            return self
        selected = {
            name: getattr(self, name)[mask]
            for name in ("rows", "labels", "splits", "weights", "ids", "files", "lines")
            if getattr(self, name) is not None
        }
        return dataclasses.replace(self, **selected)

    def is_in(self, split: str) -> Array:
        """Returns a mask. Examples without splits are all for training."""
        if self.splits is None:
            return np.full(len(self), split == "train")
        mask: Array = self.splits == split
        return mask

    def first_split(self, preferred: Sequence[str]) -> Self:
        """Returns the examples of the first of these splits that has any."""
        for split in preferred:
            mask = self.is_in(split)
            if mask.any():
                if not mask.all():
                    self.account.notes.append(f"Only the {split} split is used.")
                return self.select(mask)
        problem = first_problem(self.account.left_out)
        raise ValueError(f"There is no example in the {preferred[0]} split.{problem}")

    def batches(self) -> Iterator[InputBatch]:
        """Yields the inputs that can be read, with their places among these examples."""
        return self.inputs.batches(self.rows) if len(self) else iter(())

    def hashes(self) -> Array:
        """Returns what each example is known by: its ID, its file's content, or its values."""
        return self.inputs.hashes(self.rows) if self.ids is None else self.ids

    def precise_hashes(self) -> Array:
        """Returns a hash of each one's inputs, which for a table's values is finer than float32."""
        if self.table is None or not len(self):
            return self.inputs.hashes(self.rows)
        ((_, values),) = self.batches()
        return (
            self.inputs.hashes(self.rows) if values.dtype == object else precise_hashes_of(values)
        )

    def decoded(self) -> Self:
        """Returns those that can be read, with their inputs held ready.

        A head must know all its labels before it starts, and so which files are unreadable.
        """
        spool = SpooledInputs(activity="Learning")
        hashes = self.hashes()
        is_readable = np.zeros(len(self), bool)
        for places, x in self.batches():
            spool.append(x, hashes[places])
            is_readable[places] = True
        readable = self.select(is_readable)
        return dataclasses.replace(readable, inputs=spool, rows=np.arange(len(readable)))

    def origin(self, place: int) -> dict[str, Any]:
        """Returns where an example is from: a path, a path and a line, or its number."""
        row = int(self.rows[place])
        if isinstance(self.inputs, ImageFiles):
            return {"path": str(self.inputs.paths[row])}
        if self.lines is None:
            return {"example": row}
        if self.table is None or self.files is None:
            return {"example": int(self.lines[place])}
        return {"path": str(self.table.paths[self.files[place]]), "line": int(self.lines[place])}

    def where(self, place: int) -> str:
        """Returns its origin, for a message."""
        origin = self.origin(place)
        if "line" in origin:
            return f"line {origin['line']} of {origin['path']}"
        return str(origin["path"]) if "path" in origin else f"example {origin['example']}"
