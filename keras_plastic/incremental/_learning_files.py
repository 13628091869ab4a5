"""Learning from folders of photos and from CSV files, each of whose examples counts once."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base.text import counted
from keras_plastic._base.types import Array
from keras_plastic.data._account import Account, Reading
from keras_plastic.data._reading import first_problem
from keras_plastic.data._split_names import HELD_OUT, choices_for, exact_split
from keras_plastic.incremental import _held_out, _photos, _sources, _tables
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.incremental._labels import checked_labels, numbered
from keras_plastic.incremental._ledger import Ledger, hash_of, hashes_of
from keras_plastic.incremental._sources import Examples
from keras_plastic.incremental._state import State


@dataclasses.dataclass
class Lesson:
    """What some files hold.

    Attributes:
        names: The label of each new example, as it is written.
        repeated: How many others were learned before, or are copies.
        held_out: For "validation" and "test", if there are such, what makes their examples.
    """

    account: Account
    names: list[str]
    repeated: int
    held_out: dict[str, Callable[[], Examples]]


def learn_files(
    state: State,
    paths: list[Path],
    y: Any,
    weights: Any,
    options: dict[str, Any],
    *,
    dry: bool = False,
) -> Lesson:
    """A `dry` run only reads."""
    options = dict(options)
    columns, reading = options.pop("columns", None), Reading.of(options)
    if not isinstance(weights, str | None) or (
        not state.frozen.takes_rows and (weights or columns) is not None
    ):
        raise ValueError(
            "With files, `columns` and `sample_weight` (--weight-column) name columns of a CSV "
            "file of features or texts."
        )
    if not state.frozen.takes_rows:
        return _learn_photos(state, paths, y, reading, dry)
    _sources.refuse_labels(y)
    account = Account()
    tables = _tables.read_tables(
        paths, state.frozen, reading, account, columns=columns, weights=weights
    )
    return _learn_tables(state, tables, reading, account, dry)


def calibrate_if_possible(state: State, lesson: Lesson) -> bool:
    """On the validation split, if it has enough unlearned examples, and some of every class."""
    if "validation" not in lesson.held_out or not isinstance(state.head, ExactHead):
        return False
    examples = lesson.held_out["validation"]()
    if examples.labels is None or {*map(str, examples.labels)} != {*map(str, state.classes)}:
        return False
    with contextlib.suppress(_held_out.TooFewError):
        _held_out.calibrate(state, examples)
    return state.calibration is not None


def _learn_photos(state: State, paths: list[Path], y: Any, reading: Reading, dry: bool) -> Lesson:
    listing = _photos.listed(paths, y, state.classes, reading)
    form = state.frozen.form([path for _, path, _ in listing.files], reading.pixel_range, listing)
    listing.doubts += listing.held_out
    listing._warn_of_doubts()
    listing.notes += [f"The labels are from {table}." for table in listing.tables]
    if dry:
        return Lesson(listing, list(_photos.names_in(listing, "train").values()), 0, {})
    learned = {digest: state.classes[i] for digest, i in state.ledger.photos.items()}
    new = _photos.NewPhotos.read(listing, learned, form)

    def inputs() -> Iterator[tuple[Array, Array]]:
        done = 0
        for images in new.batches():
            yield np.arange(done, done := done + len(images)), images

    def held_out(split: str) -> Callable[[], Examples]:
        names = _photos.names_in(listing, split)
        return lambda: _sources.of_photos(
            state.frozen, [*names], _photos.labels_like([*names.values()], state.classes), listing
        )

    with new.pixels:
        if names := list(new.hashes.values()):
            labels = _labels(names, state.classes, reading)
            state.learn(
                Examples(inputs, lambda: np.array([*new.hashes], "u8"), labels, photos=True)
            )
            differ = state.frozen.ranges_differ or bool(
                learned and form.pixels != state.frozen.pixels
            )
            state.frozen = dataclasses.replace(
                state.frozen, pixels=form.pixels, ranges_differ=differ
            )
        elif not new.repeated:
            raise ValueError(f"There is no image to learn.{first_problem(listing.left_out)}")
    splits = {split: held_out(split) for split in HELD_OUT if _photos.names_in(listing, split)}
    return Lesson(listing, names, new.repeated, splits)


def _labels(names: list[str], known: list[Any], reading: Reading) -> Array:
    labels = checked_labels(_photos.labels_like(names, known), len(names), known, "train")
    if not any(old == name for old, name in (reading.relabel or {}).items()):
        _photos.warn_of_near_names(known, numbered(labels, known)[0])
    return labels


def _learn_tables(
    state: State, tables: list[_tables.Table], reading: Reading, account: Account, dry: bool
) -> Lesson:
    masks, ledger, repeated = [], state.ledger, 0
    for table in tables:
        mask = (table.splits == "train") & (table.weights != 0)
        if (
            mask.any()
            and exact_split(stem := table.path.stem) in HELD_OUT
            and not reading.role(stem)
        ):
            account.doubts.append(
                f"{table.path} looks held out, and is learned. {choices_for(stem)}"
            )
        ledger, known = _with_table(ledger, table, mask, state.classes, account)
        mask[np.flatnonzero(mask)[known]] = False
        masks.append(mask)
        repeated += int(known.sum())
    account._warn_of_doubts()
    names = [
        str(name) for table, mask in zip(tables, masks, strict=True) for name in table.names[mask]
    ]
    if not (names or repeated):
        raise ValueError(f"There is no row to learn: all are held out, or weigh 0.\n{account}")
    if names and not dry:
        _labels(names, state.classes, reading)
        state.learn(_sources.of_tables(state.frozen, tables, masks, state.classes))
        state.ledger = dataclasses.replace(state.ledger, tables=ledger.tables)
        state.frozen = dataclasses.replace(state.frozen, label_column=tables[0].label_column)

    def held_out(split: str) -> Callable[[], Examples]:
        own = [table.splits == split for table in tables]
        return lambda: _sources.of_tables(state.frozen, tables, own, state.classes)

    splits = [s for s in HELD_OUT if not dry and any(s in table.splits for table in tables)]
    return Lesson(account, names, repeated, {split: held_out(split) for split in splits})


def _with_table(
    ledger: Ledger, table: _tables.Table, mask: Array, classes: list[Any], account: Account
) -> tuple[Ledger, Array]:
    """(the ledger after it, which of its rows have been learned).

    Equal rows may be different examples. So rows count as learned only where the file begins with
    all of an earlier one, as it does if it is the same or has grown.
    """
    hashes, lines, names = hashes_of(table.x[mask]), table.lines[mask], table.names[mask]
    known = np.zeros(len(hashes), bool)
    if not len(hashes):
        return ledger, known
    begins = [n for digest, n in ledger.tables.items() if hash_of(hashes[:n].tobytes()) == digest]
    if start := max(begins, default=0):
        _, found, _ = ledger.taken(hashes[:start], None, photos=False)
        known[:start] = found >= 0
        alike = {(h, str(classes[i])) for h, i, _ in ledger.rows.tolist() if i < len(classes)}
        account.left_out += [
            f"line {lines[i]} of {table.path}: it was learned as {classes[found[i]]!r} before"
            for i in np.flatnonzero(known)
            if found[i] < len(classes) and (int(hashes[i]), names[i]) not in alike
        ]
    equal = int(ledger.holds(hashes[start:], photos=False).sum())
    if equal > len(hashes[start:]) / 2:
        account.doubts.append(
            f"{counted(equal, 'row')} of {table.path} equal ones that were learned before, and now "
            "count twice. If they are the same examples, `forget` this file."
        )
    new = hashes[~known]
    ledger = ledger.added(new, np.full(len(new), len(classes)), np.ones(len(new)), photos=False)
    tables = ledger.tables | {hash_of(hashes.tobytes()): len(hashes)}
    return dataclasses.replace(ledger, tables=tables), known
