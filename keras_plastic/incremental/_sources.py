"""Whatever a classifier is handed, as examples: arrays, frames, texts, data sets, CSVs, photos."""

import dataclasses
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base.text import printable
from keras_plastic._base.types import Array
from keras_plastic.data import _folders
from keras_plastic.data._account import Account, Reading
from keras_plastic.data._label_table import is_table
from keras_plastic.data._reading import first_problem
from keras_plastic.incremental import _columns, _photos, _tables
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._labels import checked_labels, checked_weights, for_each
from keras_plastic.incremental._ledger import hashes_of

HELD_OUT_FIRST, VALIDATION_FIRST = ("test", "validation", "train"), ("validation", "test", "train")
_MOST_IN_MEMORY, _ROWS_AT_ONCE = 2**28, 256


@dataclasses.dataclass
class Examples:
    """They can be passed over more than once.

    Attributes:
        inputs: It yields (the positions of some examples, their inputs), and skips unreadable ones.
        hashes: It returns one for each example.
        origin: Where an example is from: a path, a path and a line, or its own number.
        photos: Whether they are image files.
    """

    inputs: Callable[[], Iterator[tuple[Array, Array]]]
    hashes: Callable[[], Array]
    labels: Array | None
    weights: Array | None = None
    origin: Callable[[int], dict[str, Any]] = lambda number: {"example": number}
    photos: bool = False
    columns: list[str] | None = None
    account: Account = dataclasses.field(default_factory=Account)

    def place(self, number: int) -> str:
        """Its origin, for a message."""
        origin = self.origin(int(number))
        if "line" in origin:
            return "line {line} of {path}".format(**origin)
        return str(origin.get("path", f"example {number}"))

    def embedded(self, frozen: FrozenEncoder, kept: Array | None = None) -> Iterator[Array]:
        """Of all, or of those that a mask has `kept`. None of them may be unreadable."""
        skipped, count = len(self.account.left_out), 0
        for places, x in self.inputs():
            if len(x := x if kept is None or kept[places].all() else x[kept[places]]):
                count += len(x)
                yield from frozen.embed(x)
        if (failed := self.account.left_out[skipped:]) and (kept is None or count < kept.sum()):
            raise ValueError(f"Cannot read {printable(failed[0])}.")


def paths_for(frozen: FrozenEncoder, x: object, *, bare: bool) -> list[Path] | None:
    """To a text encoder a string is a path only if it is `bare` of the labels that are due."""
    if frozen.takes_text:
        texts = x if isinstance(x, list | tuple) else [x]
        files = all(
            isinstance(one, str) and one.lower().endswith((".csv", ".tsv")) for one in texts
        )
        named = _photos.paths_in(x) if bare and files else None
        return named if named and all(map(is_table, named)) else _photos.paths_in(x, os.PathLike)
    paths = _photos.paths_in(x)
    if (
        paths
        and frozen.takes_rows
        and not any(path.suffix or os.path.exists(path) for path in paths)
    ):
        _columns.refuse_text(x)
    return paths


def in_memory(
    frozen: FrozenEncoder, x: Any, y: Any, weights: Any, known: list[Any], split: str
) -> Examples:
    """Arrays, frames, texts or a `tf.data` set, with or without labels."""
    tf = sys.modules.get("tensorflow")
    if tf and isinstance(x, tf.data.Dataset):
        if y is not None or weights is not None:
            raise ValueError("A `tf.data` set brings its own labels and weights: (x, y, weight).")
        if x.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("This `tf.data` set never ends. Pass it without `repeat()`.")
        return _spooled(frozen, x, known, split)
    inputs = frozen.checked(x, split)
    labels = None if y is None else checked_labels(y, len(inputs), known, split)
    weights = None if weights is None else checked_weights(weights, len(inputs))
    examples = _of_array(inputs, labels, weights)
    names = _columns.names_of(x)
    numbered = sorted(names or ()) == sorted(map(str, range(len(names or ()))))
    return dataclasses.replace(examples, columns=None if numbered else names)


def _of_array(x: Array, labels: Array | None, weights: Array | None) -> Examples:
    return Examples(lambda: iter([(np.arange(len(x)), x)]), lambda: hashes_of(x), labels, weights)


def _spooled(frozen: FrozenEncoder, dataset: Any, known: list[Any], split: str) -> Examples:
    """It is read once, since a second pass may be shuffled, and waits in a file without a name."""
    spec = dataset.element_spec
    first, *rest = spec if isinstance(spec, tuple) else (spec,)
    if len(rest) > 2 or not all(hasattr(part, "shape") for part in (first, *rest)):
        raise ValueError(f"A `tf.data` set must hold x, (x, y) or (x, y, weight). It has: {spec}")
    rank = 0 if frozen.takes_text else None if frozen.shape is None else len(frozen.shape)
    single = any(part.shape.rank == 0 for part in (first, *rest))
    if single or (first.shape.rank == (rank or 1) and first.shape[0] and not frozen.takes_text):
        dataset = dataset.batch(_ROWS_AT_ONCE)
    file, sizes, hashes = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY), [], []  # noqa: SIM115
    others: list[list[Array]] = [[] for _ in rest]
    for batch in dataset.as_numpy_iterator():
        x, *parts = batch if isinstance(batch, tuple) else (batch,)
        pickle.dump(x := frozen.checked(x, split), file)
        sizes.append(len(x))
        hashes.append(hashes_of(x))
        for held, part in zip(others, parts, strict=True):
            held.append(part)
    if not sizes:
        raise ValueError("This `tf.data` set is empty.")

    def inputs() -> Iterator[tuple[Array, Array]]:
        file.seek(0)
        for end, size in zip(np.cumsum(sizes), sizes, strict=True):
            yield np.arange(end - size, end), pickle.load(file)

    weakref.finalize(inputs, file.close)
    y, weights = [*map(np.concatenate, others), None, None][:2]
    labels = None if y is None else checked_labels(y, sum(sizes), known, split)
    weights = None if weights is None else checked_weights(weights, sum(sizes))
    return Examples(inputs, lambda: np.concatenate(hashes), labels, weights)


def of_tables(
    frozen: FrozenEncoder,
    tables: Sequence[_tables.Table],
    masks: Iterable[Array],
    known: list[Any] | None,
) -> Examples:
    """The rows that the masks keep. `known` is None if they have no labels."""
    kept = list(zip(tables, masks, strict=True))
    x, names, weights, lines = (
        np.concatenate([getattr(table, name)[mask] for table, mask in kept])
        for name in ("x", "names", "weights", "lines")
    )
    files = [table.path for table, mask in kept for _ in range(mask.sum())]
    labels = None if known is None else _labels(names.tolist(), known)
    examples = _of_array(frozen.checked(x, "table's"), labels, checked_weights(weights, len(x)))
    examples.columns = tables[0].columns
    examples.origin = lambda i: {"path": str(files[i]), "line": int(lines[i])}
    return examples


def of_photos(
    frozen: FrozenEncoder,
    files: Sequence[Path],
    labels: Array | None,
    account: Account,
    pixel_range: Any = None,
) -> Examples:
    form = frozen.form(files, pixel_range, account)

    def inputs() -> Iterator[tuple[Array, Array]]:
        waiting = iter(enumerate(files))
        for read, images in _photos.decoded(files, form, account.left_out):
            yield np.array([next(i for i, own in waiting if own == path) for path in read]), images

    def hashes() -> Array:
        found = _photos.hashes_of(files, [])
        return np.array([found.get(path, 0) for path in files], np.uint64)

    return Examples(
        inputs, hashes, labels, None, lambda i: {"path": str(files[i])}, True, None, account
    )


def _labels(names: list[str], known: list[Any]) -> Array:
    return checked_labels(_photos.labels_like(names, known), len(names), known, "given")


def unlabelled(frozen: FrozenEncoder, x: Any) -> Examples:
    """One for each row or file, in order."""
    if not (paths := paths_for(frozen, x, bare=False)):
        return in_memory(frozen, x, None, None, [], "test")
    if frozen.takes_rows:
        return unlabelled_rows(frozen, paths)
    if folder := next(filter(Path.is_dir, paths), None):
        raise ValueError(
            f"{folder} is a folder. Pass a list of image files, so that you know whose each row is."
        )
    return of_photos(frozen, paths, None, Account())


def unlabelled_rows(frozen: FrozenEncoder, paths: list[Path]) -> Examples:
    account = Account()
    tables = _tables.read_tables(paths, frozen, Reading(), account, labelled=False)
    examples = of_tables(frozen, tables, [table.lines > 0 for table in tables], None)
    return dataclasses.replace(examples, account=account)


def labelled(
    frozen: FrozenEncoder,
    x: Any,
    y: Any,
    known: list[Any],
    options: dict[str, Any],
    splits: Sequence[str],
) -> Examples:
    """Of files, the first of `splits` that they have."""
    options = dict(options)
    columns, reading = options.pop("columns", None), Reading.of(options)
    paths = paths_for(frozen, x, bare=y is None)
    if columns is not None and not (paths and frozen.takes_rows):
        raise ValueError("`columns` applies only to a CSV file of features or texts.")
    if not paths:
        reading.refuse("an array")
        return in_memory(frozen, x, y, None, known, "test")
    if frozen.takes_rows:
        refuse_labels(y)
        tables = _tables.read_tables(paths, frozen, reading, account := Account(), columns=columns)
        split = _first(splits, {split for table in tables for split in table.splits}, account)
        examples = of_tables(frozen, tables, [table.splits == split for table in tables], known)
        return dataclasses.replace(examples, account=account)
    listing = _photos.listed(paths, y, known, reading)
    names = _photos.names_in(listing, _first(splits, {s for s, _, _ in listing.files}, listing))
    labels = _photos.labels_like(list(names.values()), known)
    return of_photos(frozen, list(names), labels, listing, reading.pixel_range)


def refuse_labels(y: object) -> None:
    if y is not None:
        raise ValueError("A CSV file has its labels in a column: pass `label_column=NAME`.")


def _first(wanted: Sequence[str], found: set[str], account: Account) -> str:
    if not (split := next((split for split in wanted if split in found), "")):
        raise ValueError(
            f"There is no example in the {wanted[0]} split.{first_problem(account.left_out)}"
        )
    account.notes += [f"Only the {split} split is used."] * (len(found) > 1)
    account._warn_of_doubts()
    return split


def learned(
    frozen: FrozenEncoder, x: Any, y: Any, known: list[Any], options: dict[str, Any], weights: Any
) -> Examples:
    """What a correction names. It may lack labels, and each image file counts once."""
    options = dict(options)
    columns, reading = options.pop("columns", None), Reading.of(options)
    if not (paths := paths_for(frozen, x, bare=y is None)):
        reading.refuse("an array")
        examples = in_memory(frozen, x, None if np.isscalar(y) else y, weights, known, "given")
    elif frozen.takes_rows:
        tables = _tables.read_tables(
            paths,
            frozen,
            reading,
            account := Account(),
            columns=columns,
            weights=weights,
            labelled=None,
        )
        _first(["train"], {split for table in tables for split in table.splits}, account)
        named = known if y is None and tables[0].label_column is not None else None
        examples = of_tables(frozen, tables, [table.splits == "train" for table in tables], named)
        examples.account = account
    else:
        return _learned_photos(frozen, paths, y, known, reading)
    if y is not None and examples.labels is None:
        count, own = (
            len(examples.hashes()),
            _photos.labels_like([y], known)[0] if isinstance(y, str) else y,
        )
        examples.labels = checked_labels(for_each(own, count), count, known, "given")
    return examples


def _learned_photos(
    frozen: FrozenEncoder, paths: list[Path], y: Any, known: list[Any], reading: Reading
) -> Examples:
    if frozen.ranges_differ and not reading.pixel_range:
        raise ValueError(
            "The classifier has learned with several ranges of pixels. Pass the `pixel_range` "
            "(--pixel-range) that these files were learned with; for 8-bit ones, any."
        )
    inside = (
        entry for path in paths for entry in (_folders.entries(path) if path.is_dir() else [path])
    )
    if y is not None or any(entry.is_dir() or is_table(entry) for entry in inside):
        listing = _photos.listed(paths, y, known, reading)
        names = _photos.names_in(
            listing, _first(["train"], {s for s, _, _ in listing.files}, listing)
        )
    else:
        listing = _folders.Listing()
        names = dict.fromkeys((file for path in paths for file in _folders.files_of(path)), "")
    if missing := [path for path in paths if not path.exists()]:
        raise FileNotFoundError(f"There is no file or folder {missing[0]}.")
    hashes = _photos.hashes_of(list(names), listing.left_out)
    first = {digest: path for path, digest in hashes.items()}
    if twice := [path for path, digest in hashes.items() if names[path] != names[first[digest]]]:
        raise ValueError(f"{twice[0]} and {first[hashes[twice[0]]]} are one photo in two classes.")
    if not (files := list(first.values())):
        raise ValueError(f"There is no image.{first_problem(listing.left_out)}")
    labels = _labels([names[path] for path in files], known) if any(names.values()) else None
    return of_photos(frozen, files, labels, listing, reading.pixel_range)
