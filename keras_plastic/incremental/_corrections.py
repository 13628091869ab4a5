"""Changing what an exact head has learned, as if the right examples had come from the start."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import counted, printable
from keras_plastic._base.types import Array
from keras_plastic.incremental import _columns, _photos
from keras_plastic.incremental._labels import checked_labels, for_each, numbered
from keras_plastic.incremental._ledger import AmbiguousError, Ledger
from keras_plastic.incremental._sources import Examples
from keras_plastic.incremental._state import State
from keras_plastic.incremental._sums import Sums


def forget(state: State, examples: Examples, *, as_labelled: bool) -> None:
    """Unless `as_labelled`, their labels only help to tell equal rows apart."""
    sums, head = state.sums("`forget`"), state.exact("`forget`")
    try:
        ledger, kept, found, weights = _taken(state, examples, examples.labels)
    except ValueError:
        if as_labelled or examples.labels is None:
            raise
        ledger, kept, found, weights = _taken(state, examples, None)
    batches = head._features(examples.embedded(state.frozen, kept))
    part = Sums.of(batches, found, len(state.classes), weights)
    rest = sums.without(part, state.frozen.noise)
    if (rest.scatter.diagonal() < -rest.rounding - 1e-3 * sums.scatter.diagonal().mean()).any():
        raise ValueError(
            "Nothing was changed: these examples hold more than the classifier has learned, so "
            "they cannot be the ones that it learned."
        )
    if rest.count > 1 and rest.rounding.sum() > abs(np.trace(rest.scatter)) / 10:
        warnings.warn(
            "The forgotten examples were so much larger than the rest that its sums are mostly "
            "rounding now. Learn the rest anew if you can.",
            stacklevel=3,
        )
    _settle(state, rest, state.classes, ledger)


def relabel(state: State, examples: Examples, was: Any = None) -> None:
    """The scatter does not depend on the labels, so only the classes' totals move."""
    sums, head = state.sums("`relabel`"), state.exact("`relabel`")
    if examples.labels is None:
        raise ValueError("The examples need their right labels: `relabel(x, y)`, or --class NAME.")
    count = len(examples.labels)
    was = was if was is None else checked_labels(for_each(was, count), count, state.classes, "old")
    ledger, kept, old, weights = _taken(state, examples, was)
    classes, new = numbered(examples.labels[kept], state.classes)
    _photos.warn_of_near_names(state.classes, classes)
    ledger = ledger.added(examples.hashes()[kept], new, weights, photos=examples.photos)
    sums, moves = sums.regrouped(np.arange(len(state.classes)), len(classes)), old != new
    kept[np.flatnonzero(kept)[~moves]] = False
    if moves.any():
        batches = head._features(examples.embedded(state.frozen, kept))
        sums.move(batches, old[moves], new[moves], weights[moves])
        _settle(state, sums, classes, ledger)


def _taken(
    state: State, examples: Examples, labels: Array | None
) -> tuple[Ledger, Array, Array, Array]:
    """(the ledger without them, a mask of those that count, and their classes and weights)."""
    state.frozen.checked_weights()
    hashes, photos = examples.hashes(), examples.photos
    kept = np.ones(len(hashes), bool) if examples.weights is None else examples.weights > 0
    index = {label: i for i, label in enumerate(state.classes)}
    given = None if labels is None else np.array([index.get(one, -2) for one in labels.tolist()])
    found, weights = np.full(len(hashes), -1), np.ones(len(hashes), np.float32)
    try:
        ledger, found[kept], weights[kept] = state.ledger.taken(
            hashes[kept], None if given is None else given[kept], photos=photos, sure=True
        )
    except AmbiguousError as error:
        place = examples.place(np.flatnonzero(kept)[error.args[0]])
        raise ValueError(
            f"Nothing was changed: {place} was learned several times, with different labels or "
            "weights. Pass the whole batch or file in the order in which it was learned, or the "
            "labels that it was learned with."
        ) from None
    if photos and (found < 0).any():  # `learn` skipped the unreadable ones too
        readable = [place for places, _ in examples.inputs() for place in places]
        kept = (found >= 0) | np.isin(np.arange(len(found)), readable)
    unlisted = _unlisted(state)
    if given is not None and not photos:  # what version 1 learned from arrays is taken on trust
        for i in np.flatnonzero(kept & (found < 0) & ~state.ledger.holds(hashes, photos=False)):
            if given[i] >= 0 and unlisted[given[i]] > 0:
                found[i], unlisted[given[i]] = given[i], unlisted[given[i]] - 1
    trusted = int((_unlisted(state) - unlisted).sum())
    wrong = kept & ((found < 0) if given is None else (found != given))
    if wrong.any():
        first = int(wrong.argmax())
        own = state.ledger.taken(hashes[first : first + 1], None, photos=photos)[1][0]
        if own < 0:
            reason = "was never learned, or has been forgotten"
            if given is None and not photos and unlisted.any():
                reason += " (for one that release 0.1.0 learned, give its old label)"
        elif given is not None and own != given[first]:
            reason = f"was learned as {state.classes[own]!r}"
        else:
            reason = "is given more often than it was learned"
        others = f", and {wrong.sum() - 1:,} more cannot be found" * int(wrong.sum() > 1)
        raise ValueError(
            printable(f"Nothing was changed: {examples.place(first)} {reason}{others}.")
        )
    if not kept.any():
        raise ValueError("Nothing was changed: none of these examples has been learned.")
    if trusted:
        warnings.warn(
            f"{counted(trusted, 'example')} cannot be checked, since release 0.1.0 kept no hashes "
            "of arrays. If one was not learned, or is corrected twice, the classifier is wrong.",
            stacklevel=4,
        )
    return ledger, kept, found[kept], weights[kept]


def rename(state: State, names: Mapping[Any, Any]) -> None:
    if not isinstance(names, Mapping):
        raise TypeError(f"`names` must map old names to new ones. Received: {checks.shown(names)}")
    new = list(state.classes)
    for old, name in names.items():
        if isinstance(name, str) and not name.strip():
            raise ValueError(f"The new name of {old!r} is empty. To remove a class, `drop` it.")
        new[_place(state, old)] = name
    new = checked_labels(new, len(new), [], "renamed").tolist() if new else new
    if len(classes := list(dict.fromkeys(new))) == len(new):
        state.classes = classes
        return
    places = np.array(list(map(classes.index, new)))
    sums = state.sums("Joining classes").regrouped(places, len(classes))
    _settle(state, sums, classes, state.ledger.regrouped(places))


def drop(state: State, names: list[Any]) -> None:
    sums, places = state.sums("`drop`"), {_place(state, name) for name in names}
    for place in places if len(places) < len(state.classes) else ():
        sums = sums.without_class(place)
    examples = np.where(np.isin(np.arange(len(state.classes)), [*places]), 0, sums.examples)
    _settle(state, dataclasses.replace(sums, examples=examples), state.classes, state.ledger)


def _place(state: State, name: Any) -> int:
    if not np.isscalar(name) or name not in state.classes:
        near = checks.suggestion(name, [one for one in state.classes if isinstance(one, str)])
        known = _columns.shown(state.classes) or "none"
        raise ValueError(printable(f"There is no class {name!r}.{near} The classes are {known}."))
    return state.classes.index(name)


def merge(state: State, other: State) -> None:
    heads, theirs = [one.exact("`merge`") for one in (state, other)], other.sums("`merge`")
    if other is state:
        raise ValueError("A classifier cannot be merged with itself: all would count twice.")
    own = (
        state.frozen
        if state.classes
        else dataclasses.replace(other.frozen, model=state.frozen.model)
    )
    if state.classes and own.shape != other.frozen.shape:
        raise ValueError(
            f"One classifier takes inputs of shape {own.shape}, and one {other.frozen.shape}."
        )
    if not dataclasses.replace(own, checksum=state.frozen.checksum).has_encoder_of(other.frozen):
        raise ValueError(
            "The classifiers have different encoders, or scale their inputs differently, so their "
            "sums do not add up."
        )
    if heads[0]._expansion != heads[1]._expansion:
        raise ValueError(f"The heads have different expansions: {heads[0]!r} and {heads[1]!r}.")
    if own.columns and other.frozen.columns not in (None, own.columns):
        raise ValueError(
            f"One classifier takes the columns {_columns.shown(own.columns)}, and one "
            f"{_columns.shown(other.frozen.columns or [])}. They must be the same, in one order."
        )
    if own.pixels != other.frozen.pixels:
        raise ValueError("The classifiers read deep images with different ranges of pixels.")
    _refuse_repeats(state, other)
    labels = checked_labels(other.classes, len(other.classes), state.classes, "merged")
    classes, places = numbered(labels, state.classes)
    sums = theirs.regrouped(places, len(classes)).copy()
    if heads[0]._sums:
        sums.include(heads[0]._sums)
    _settle(state, sums, classes, state.ledger + other.ledger.regrouped(places))
    own = dataclasses.replace(own, ranges_differ=own.ranges_differ or other.frozen.ranges_differ)
    state.frozen = dataclasses.replace(own, columns=own.columns or other.frozen.columns)


def _refuse_repeats(state: State, other: State) -> None:
    """Equal rows may be different examples, unless they came from one file or in one order."""
    own, theirs = state.ledger, other.ledger
    equal, both = int(own.holds(theirs.rows["hash"], photos=False).sum()), ""
    if photos := own.photos.keys() & theirs.photos:
        both = counted(len(photos), "photo")
    elif equal and (tables := own.tables.keys() & theirs.tables):
        both = counted(len(tables), "CSV file")
    elif own.shares_a_run(theirs):
        both = counted(equal, "example")
    elif state.classes and _class_sums(state) & _class_sums(other):
        both = "examples of a whole class"
    if both:
        raise ValueError(
            f"Nothing was changed: both classifiers have learned the same {both}, which would "
            "count twice. `forget` them in one first."
        )
    if equal and all(
        len(np.unique(one.rows["hash"])) > 0.9 * len(one.rows) for one in (own, theirs)
    ):
        warnings.warn(
            f"Both classifiers have learned {counted(equal, 'equal example')}, which now count "
            "twice. If they are the same ones, `forget` them once.",
            stacklevel=4,
        )


def _class_sums(state: State) -> set[bytes]:
    """Of the classes with examples that have no hash."""
    return {totals.tobytes() for totals in state.sums("`merge`").totals[_unlisted(state) > 1]}


def _unlisted(state: State) -> Array:
    """How many examples of each class have no hash."""
    counts: Array = state.sums("A correction").examples - state.ledger.counts(len(state.classes))
    return counts


def _settle(state: State, sums: Sums, classes: list[Any], ledger: Ledger) -> None:
    """A class with no example left goes, and the later ones move up."""
    left = sums.examples > 0
    places = np.where(left, np.cumsum(left) - 1, -1)
    sums, ledger = sums.regrouped(places, int(left.sum())), ledger.regrouped(places)
    state.exact("")._hold(sums if left.any() else None)
    state.classes = [name for name, stays in zip(classes, left, strict=True) if stays]
    state.ledger, state.calibration = ledger, None
