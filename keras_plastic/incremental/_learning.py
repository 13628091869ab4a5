"""Learning a source so that each of its examples counts once, however often it is given."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base.text import counted
from keras_plastic._base.types import Array
from keras_plastic.data.internal import (
    Examples,
    ImageFiles,
    ReadOptions,
    first_problem,
    hash_of,
    option,
    warn_of_doubts,
)
from keras_plastic.incremental import _corrections
from keras_plastic.incremental._entries import Entries
from keras_plastic.incremental._ledger import Ledger, labelled, partners
from keras_plastic.incremental._state import ClassifierState, numbered

_SELDOM = 0.1
_STANDARD_ERRORS = 4
"""So far above what chance explains, equal rows are taken to be the same examples."""


@dataclasses.dataclass(frozen=True)
class LearnResult:
    """What a call of `learn` changed.

    Attributes:
        count: The number of examples that were added.
        added: Their number in each class.
        repeated: How many others had been learned before, or are copies.
        corrected: How many that had been learned were replaced or taken out, by their IDs.
    """

    count: int
    added: dict[Any, int]
    repeated: int = 0
    corrected: int = 0

    @property
    def changed(self) -> bool:
        return bool(self.count or self.corrected)


def learn(state: ClassifierState, examples: Examples, options: ReadOptions) -> LearnResult:
    """Learns the training split of what `state.read` returned."""
    if examples.labels is None:
        raise ValueError(
            "An array of examples needs its labels: `learn(x, y)`. A data set must hold them."
        )
    _corrections.check_has_ids(state, examples)
    examples.account.doubts += examples.training_doubts
    warn_of_doubts(examples.account.doubts)
    earlier_classes = state.classes
    if examples.are_image_files:
        result = _learn_image_files(state, examples)
    elif examples.ids is not None:
        result = _learn_by_id(state, examples)
    elif examples.files is not None:
        result = _learn_table_files(state, examples, options.repeats)
    else:
        result = _add(state, _for_training(examples))
    keeps_spellings = any(old == new for old, new in options.relabel.items())
    if examples.labels_are_text and not keeps_spellings:
        _corrections.warn_of_near_names(earlier_classes, state.classes)
    state.account = examples.account
    return result


def _is_for_training(examples: Examples) -> Array:
    is_training = examples.is_in("train")
    return is_training if examples.weights is None else is_training & (examples.weights > 0)


def _for_training(examples: Examples) -> Examples:
    if not examples.is_in("train").any():
        raise ValueError(f"There is no row to learn: all are held out.\n{examples.account}")
    is_training = _is_for_training(examples)
    if not is_training.any():
        raise ValueError("Every weight is zero, so there is nothing to learn.")
    return examples.select(is_training)


def _add(state: ClassifierState, new: Examples, repeated: int = 0) -> LearnResult:
    if not len(new):
        return LearnResult(0, {}, repeated)
    return LearnResult(len(new), state.add(new), repeated)


# Image files, which are known by their content.


def _learn_image_files(state: ClassifierState, examples: Examples) -> LearnResult:
    examples = _corrections.with_folders_joined(state, examples.select(examples.is_in("train")))
    assert isinstance(examples.inputs, ImageFiles)
    assert examples.labels is not None
    left_out, labels = examples.account.left_out, examples.labels.tolist()
    hashes = examples.hashes().tolist()
    copies: dict[int, list[int]] = {}
    seen = set()
    for place, digest in enumerate(hashes):
        if digest and (examples.where(place), labels[place]) not in seen:  # 0 is unreadable
            seen.add((examples.where(place), labels[place]))
            copies.setdefault(digest, []).append(place)

    known = state.ledger.photos.matching(examples.hashes())
    kind_of = dict(zip(known.hashes.tolist(), known.classes.tolist(), strict=True))
    is_new = np.zeros(len(examples), bool)
    repeated = 0
    for digest, places in copies.items():
        names = sorted({labels[place] for place in places})
        if digest in kind_of:
            learned = state.kinds[kind_of[digest]]
            others = [place for place in places if state.kind_for(labels[place]) != learned]
            left_out += [
                f"{examples.where(p)}: it was learned as {learned!r} before" for p in others
            ]
            repeated += len(places) - len(others)
        elif len(names) > 1:
            classes = " and ".join(repr(name) for name in names)
            left_out += [f"{examples.where(p)}: the same file is in {classes}" for p in places]
        else:
            is_new[places[0]] = True

    new = examples.select(is_new).decoded()
    decoded = set(new.hashes().tolist())
    for place in np.flatnonzero(is_new).tolist():
        _, *others = copies[hashes[place]]
        if hashes[place] in decoded:
            repeated += len(others)
        else:
            left_out += [f"{examples.where(p)}: a copy of {examples.where(place)}" for p in others]
    if not len(new) and not repeated:
        raise ValueError(f"There is no image to learn.{first_problem(left_out)}")
    if len(new):
        had_photos = bool(state.ledger.photos)
        state.encoder = state.encoder.with_pixels(examples.inputs.form.pixels, had_photos)
    return _add(state, new, repeated)


# Rows with IDs.


def _learn_by_id(state: ClassifierState, examples: Examples) -> LearnResult:
    """A known ID whose row, label or weight has changed, or that is now held out, is corrected."""
    state.exact("`id_column`")
    unique = _corrections.each_once(
        examples,
        [examples.precise_hashes(), examples.labels, examples.weights, examples.splits],
        "Nothing was changed: {} and {} have the same ID, and differ. Keep one.",
    )
    ids, is_training = unique.hashes(), _is_for_training(unique)
    is_known = state.ledger.holds(ids, photos=False)
    if not is_known.any():
        return _add(state, _for_training(unique), len(examples) - len(unique))

    known = unique.select(is_known)
    labels = state.labels_of(known)
    assert labels is not None
    learned = state.ledger.taken(known.hashes(), None, photos=False).entries
    is_same = is_known & is_training
    is_same[is_known] &= (
        (learned.precise == known.precise_hashes())
        & (learned.classes == numbered(labels, state.kinds)[1])
        & (learned.weights == (1 if known.weights is None else known.weights))
    )
    outdated = ids[is_known & ~is_same]
    # The new versions go in first, so that no class is empty in between and loses its place.
    with _corrections.replacing(state, outdated):
        result = _add(state, unique.select(is_training & ~is_same))
    repeated = int(is_same.sum()) + len(examples) - len(unique)
    return LearnResult(result.count, result.added, repeated, len(outdated))


# Rows of files without IDs, which are known by their values.


def _learn_table_files(
    state: ClassifierState, examples: Examples, repeats: str | None
) -> LearnResult:
    examples = _for_training(examples)
    labels = state.labels_of(examples)
    assert examples.table
    assert examples.files is not None
    assert labels is not None
    names, classes = numbered(labels, state.kinds)
    hashes, precise = examples.hashes(), examples.precise_hashes()

    # A later file of this call is compared with the earlier ones too.
    ledger = state.ledger
    is_new = np.ones(len(examples), bool)
    repeated = 0
    for file in np.unique(examples.files).tolist():
        path = examples.table.paths[file]
        rows = np.flatnonzero(examples.files == file)
        # What was learned from an array has no precise hash, and is matched by the other.
        learned = ledger.rows.all()
        has_precise_match = np.isin(precise[rows], learned.precise)
        keys = np.where(has_precise_match, precise[rows], hashes[rows])
        sheet = _Sheet(path, hashes[rows], keys)
        count = _rows_to_match(ledger, learned.precise, sheet, repeats)
        old = rows[:count]
        is_same, learned_as = _match(learned, keys[:count], classes[old])
        for row, kind in zip(old[learned_as >= 0], learned_as[learned_as >= 0], strict=True):
            examples.account.left_out.append(
                f"{examples.where(row)}: it was learned as {names[kind]!r} before"
            )
        is_new[old] = ~is_same & (learned_as < 0)
        repeated += int((~is_new[old]).sum())
        equal = int(np.isin(keys[count:], learned.precise).sum())
        if equal:
            examples.account.notes.append(
                f"Of {path}, {counted(equal, 'row')} equal to earlier ones count as new examples."
            )
        new = rows[is_new[rows]]
        if file != examples.files[-1]:
            entries = Entries.of(hashes[new], classes[new], precise=precise[new])
            ledger = ledger.added(entries, photos=False)
        ledger = dataclasses.replace(
            ledger,
            in_order=ledger.in_order | {sheet.hash_of_first(len(rows)): len(rows)},
            in_any_order=ledger.in_any_order | {(sheet.hash_in_any_order(), sheet.hash_of_name())},
        )
    if is_new.any():
        state.ledger = dataclasses.replace(
            state.ledger, in_order=ledger.in_order, in_any_order=ledger.in_any_order
        )
    return _add(state, examples.select(is_new), repeated)


class _Sheet(NamedTuple):
    """One file's training rows: their hashes, and what to look for among the learned rows."""

    path: Path
    hashes: Array
    keys: Array

    def hash_of_first(self, count: int) -> int:
        return hash_of(self.hashes[:count].tobytes())

    def hash_in_any_order(self) -> int:
        return hash_of(np.sort(self.hashes).tobytes())

    def hash_of_name(self) -> int:
        return hash_of(self.path.name.encode(errors="surrogateescape"))


def _rows_to_match(ledger: Ledger, learned: Array, sheet: _Sheet, repeats: str | None) -> int:
    """Returns how many of a file's first rows count as learned if an equal row was.

    Equal rows may be different examples, as in a table with a few yes-or-no columns. So it is all
    rows if the file is plainly a version of what was learned, the beginning if an earlier file has
    grown, and otherwise none.
    """
    every = len(sheet.keys)
    equal = int(np.isin(sheet.keys, learned).sum())
    if repeats == "learn" or not equal:
        return 0
    contents = {content for content, _ in ledger.in_any_order}
    is_reordered = sheet.hash_in_any_order() in contents
    if repeats == "skip" or is_reordered or _is_beyond_chance(equal, sheet.keys, learned):
        return every
    beginnings = [n for digest, n in ledger.in_order.items() if sheet.hash_of_first(n) == digest]
    if beginnings:
        return max(beginnings)
    names = {name for _, name in ledger.in_any_order}
    if sheet.hash_of_name() not in names or equal <= min(every, len(learned)) / 2:
        return 0
    if len(np.unique(learned)) == len(learned):  # a sheet too small for statistics
        return every
    raise ValueError(
        f"A file called {sheet.path.name} was learned before. Its rows often equal each other, so "
        "it cannot be told which of these are new. If this is that sheet, changed, pass "
        f"{option('repeats', 'skip')}; if all its rows are new, 'learn'. Or learn with an "
        "`id_column` from the start."
    )


def _is_beyond_chance(equal: int, keys: Array, learned: Array) -> bool:
    """Whether more of a file's rows equal learned ones than new examples would."""
    chance = _share_repeated(learned)
    own_share = _share_repeated(keys)
    if own_share < _SELDOM or len(np.unique(keys)) == len(keys):
        # A large file says more than a few learned rows do. Rare repeats grow with the rows.
        chance = min(chance, own_share * len(learned) / len(keys))
    expected = chance * len(keys)
    return bool(equal > expected + _STANDARD_ERRORS * np.sqrt(expected * (1 - chance)))


def _share_repeated(keys: Array) -> float:
    """Returns Good and Turing's estimate of the chance that one more row equals one of these."""
    counts = np.unique(keys, return_counts=True)[1]
    return float(counts[counts > 1].sum() + 1) / (len(keys) + 1)


def _match(learned: Entries, keys: Array, classes: Array) -> tuple[Array, Array]:
    """Pairs rows off with learned ones, each of which is used once.

    Returns which have one of the same class, and for the others the class of an equal row, or −1.
    """
    if not len(keys):  # the usual case of a new file, which must not sort all that was learned
        return np.zeros(0, bool), np.zeros(0, int)
    ours, theirs = labelled(keys, classes), labelled(learned.precise, learned.classes)
    is_same = partners(ours, theirs) >= 0
    is_unpaired = partners(theirs, ours) < 0
    others = partners(keys[~is_same], learned.precise[is_unpaired])
    learned_as = np.full(len(keys), -1)
    has_other = np.flatnonzero(~is_same)[others >= 0]
    learned_as[has_other] = learned.classes[is_unpaired][others[others >= 0]]
    return is_same, learned_as
