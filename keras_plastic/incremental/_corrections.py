"""Changing what an exact head has learned, as if the right examples had come from the start."""

import contextlib
import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import counted, printable
from keras_plastic._base.types import Array
from keras_plastic.data.internal import (
    Examples,
    ReadOptions,
    checked_labels,
    first_problem,
    label_sets,
    listed,
    option,
    warn_of_doubts,
)
from keras_plastic.incremental._entries import Entries
from keras_plastic.incremental._ledger import AmbiguousError, Ledger
from keras_plastic.incremental._state import ClassifierState, entries_of
from keras_plastic.incremental._sums import Sums

_NO_SUCH_CLASS = -2
"""An index that matches neither a class nor the −1 of an example that was not found."""


def examples_to_correct(
    state: ClassifierState, x: Any, y: Any, weights: Any, options: ReadOptions
) -> Examples:
    """Returns the examples of a source that `learn` would have taken, each image file once."""
    examples = state.read("correct", options, x, y, weights)
    check_has_ids(state, examples)
    warn_of_doubts(examples.account.doubts)
    if examples.are_image_files:
        if state.encoder.ranges_differ and not options.pixel_range:
            raise ValueError(
                "The classifier has learned with several ranges of pixels. Pass the `pixel_range` "
                "(--pixel-range) that these files were learned with; for 8-bit ones, any."
            )
        return each_photo_once(state, examples.first_split(["train"]))
    examples = examples.first_split(["train"])
    return examples if examples.weights is None else examples.select(examples.weights > 0)


def check_has_ids(state: ClassifierState, examples: Examples) -> None:
    schema = state.encoder.schema
    if schema and schema.id_column and examples.ids is None:
        raise ValueError(
            f"This classifier knows its examples by their column {schema.id_column!r}. Pass a "
            "table that has it."
        )


def with_folders_joined(state: ClassifierState, photos: Examples) -> Examples:
    """With several labels, a file that lies in several classes' folders has them all."""
    if not state.multi_label or photos.labels is None:
        return photos
    hashes = photos.hashes().tolist()
    labels: dict[int, set[Any]] = {}
    for digest, own in zip(hashes, photos.labels, strict=True):
        labels.setdefault(digest, set()).update(own)
    return dataclasses.replace(photos, labels=label_sets(labels[digest] for digest in hashes))


def each_photo_once(state: ClassifierState, examples: Examples) -> Examples:
    examples = with_folders_joined(state, examples.select(examples.hashes() != 0))
    if not len(examples):
        raise ValueError(f"There is no image.{first_problem(examples.account.left_out)}")
    return each_once(examples, [examples.labels], "{} and {} are one photo in two classes.")


def each_once(examples: Examples, contents: list[Array | None], conflict: str) -> Examples:
    """Keeps the first of the examples that share a hash.

    Args:
        examples: Known by their IDs, or by their files' content.
        contents: Arrays in which examples with one hash must agree.
        conflict: The error if two do not, with a place for each one's origin.
    """
    _, firsts, groups = np.unique(examples.hashes(), return_index=True, return_inverse=True)
    first = firsts[groups]
    for content in contents:
        if content is not None and (content != content[first]).any():
            place = int((content != content[first]).argmax())
            raise ValueError(conflict.format(examples.where(first[place]), examples.where(place)))
    return examples.select(first == np.arange(len(examples)))


def forget(state: ClassifierState, examples: Examples, *, as_labelled: bool) -> None:
    """Takes examples out. Unless `as_labelled`, their labels only help to tell equal rows apart."""
    state.sums("`forget`")
    try:
        found = _find(state, examples, state.labels_of(examples))
    except ValueError:
        if as_labelled or examples.labels is None:
            raise
        found = _find(state, examples, None)
    _take_away(state, _embedded(state, found), found.classes, found.weights)
    _settle(state, found.ledger)
    # Equal rows of a table are often other examples. Equal texts are seldom meant to stay.
    copies = len(state.ledger.rows.matching(examples.hashes())) if state.encoder.takes_text else 0
    if copies:
        warnings.warn(
            f"These texts were learned more often than they are forgotten now, and {copies:,} "
            "remain. Forget them again to be rid of those.",
            stacklevel=3,
        )


@contextlib.contextmanager
def replacing(state: ClassifierState, ids: Array) -> Iterator[None]:
    """Forgets the examples with these IDs, while the block learns their new versions."""
    if not len(ids):
        yield
        return
    schema = state.encoder.schema
    ledger, kinds, weights, outdated = state.ledger.taken(ids, None, photos=False)
    state.use_ledger(ledger)
    yield
    if state.encoder.codes_rows and schema and state.encoder.schema:  # it may have other features
        outdated = outdated.with_features(state.encoder.schema.places_in(schema))
    _take_away(state, outdated.dense_batches(), kinds, weights)
    _settle(state, state.ledger)


def _embedded(state: ClassifierState, found: "_Found") -> Iterator[Array]:
    """Yields their embeddings. With IDs, those are the ones that were learned."""
    if found.entries.features is None:
        return state.embedded(found.examples)
    return found.entries.dense_batches()


def _take_away(
    state: ClassifierState, batches: Iterator[Array], kinds: Array, weights: Array
) -> None:
    before, learner = state.sums("`forget`"), state.exact("`forget`")
    labels, noise = state.for_learner(kinds), state.encoder.noise
    learner.change(batches, len(state.classes), weights, remove=labels, noise=noise)
    rest = state.sums("`forget`")
    if (rest.scatter.diagonal < -rest.rounding - 1e-3 * before.scatter.diagonal.mean()).any():
        raise ValueError(
            "Nothing was changed: these examples hold more than the classifier has learned, so "
            "they cannot be the ones that it learned."
        )
    if rest.examples.sum() > 1 and _is_mostly_rounding(rest, by_column=not noise):
        warnings.warn(
            "The forgotten examples were so much larger than the rest that its sums are mostly "
            "rounding now, in one column or more. Learn the rest anew if you can.",
            stacklevel=4,
        )


def _is_mostly_rounding(sums: Sums, *, by_column: bool) -> bool:
    """Whether a spread is lost. A column that is known to be constant has none to lose."""
    if not by_column:
        return bool(sums.rounding.sum() > abs(sums.scatter.diagonal.sum()) / 10)
    is_lost = sums.rounding > abs(sums.scatter.diagonal) / 10
    is_used = sums.nonzero > 1e-9 * sums.weight
    return bool((is_lost & is_used & (sums.rounding > sums.weight * (1e-3 * sums.mean) ** 2)).any())


def relabel(state: ClassifierState, examples: Examples, was: Any = None) -> None:
    """Moves examples to their classes."""
    state.sums("`relabel`")
    if examples.labels is None:
        raise ValueError("The examples need their right labels: `relabel(x, y)`, or --class NAME.")
    if was is not None:
        is_for_all = np.isscalar(was) or isinstance(was, set | frozenset)
        was = state.checked([was] * len(examples) if is_for_all else was, len(examples), "old")
    found = _find(state, examples, was)
    examples, earlier_classes = found.examples, state.classes
    new = state.number(state.checked(state.labels_of(examples), len(examples), "given"))
    warn_of_near_names(earlier_classes, state.classes)
    moves = found.classes != new
    if not moves.any():
        return
    if len(found.entries) == len(examples):
        entries = dataclasses.replace(found.entries, classes=new.astype(np.uint32))
    else:  # some had no hash
        entries = entries_of(examples, new, found.weights)
    moving = found._replace(examples=examples.select(moves), entries=entries[np.flatnonzero(moves)])
    state.exact("`relabel`").change(
        _embedded(state, moving),
        len(state.classes),
        found.weights[moves],
        add=state.for_learner(new[moves]),
        remove=state.for_learner(found.classes[moves]),
    )
    ledger = found.ledger.added(entries, photos=examples.are_image_files)
    _settle(state, ledger, keeps_inputs=True)


def warn_of_near_names(known: list[Any], classes: list[Any]) -> None:
    """Warns of a new class that looks like a slip for a known one."""
    if len(classes) == len(known):
        return
    spellings = {str(name).strip().casefold(): name for name in known}
    for name in classes:
        other = spellings.get(str(name).strip().casefold())
        if other is not None and name not in known:
            warnings.warn(
                f"{name!r} is learned as a class apart from {other!r}. To join such labels, pass "
                f"{option('relabel', {name: other})}.",
                stacklevel=4,
            )


class _Found(NamedTuple):
    """Examples that have been learned, with their classes and weights, and the ledger less them."""

    examples: Examples
    classes: Array
    weights: Array
    entries: Entries
    ledger: Ledger


def _find(state: ClassifierState, examples: Examples, labels: Array | None) -> _Found:
    """Finds examples in the ledger, with these labels if there are any, or refuses them all."""
    state.encoder.checked_weights()
    if not len(examples):
        raise ValueError("Nothing was changed: none of these examples has been learned.")
    hashes, photos = examples.hashes(), examples.are_image_files
    wanted = None
    if labels is not None:
        index = {label: i for i, label in enumerate(state.kinds)}
        wanted = np.array([index.get(label, _NO_SUCH_CLASS) for label in labels.tolist()])
    try:
        taken = state.ledger.taken(hashes, wanted, photos=photos, sure=True)
    except AmbiguousError as error:
        raise ValueError(
            f"Nothing was changed: {examples.where(error.example)} was learned several times, with "
            "different labels or weights. Pass the whole batch or file in the order in which it "
            "was learned, or the labels that it was learned with."
        ) from None

    ledger, classes, weights, entries = taken
    counts = np.ones(len(examples), bool)
    if photos and (classes < 0).any():  # `learn` skipped the unreadable ones too
        counts = classes >= 0
        for places, _ in examples.batches():
            counts[places] = True
    trusted = 0
    if wanted is not None and not photos and (classes < 0).any():
        trusted = _take_on_trust(state, hashes, wanted, classes)
    is_wrong = counts & (classes < 0 if wanted is None else classes != wanted)
    if is_wrong.any():
        raise _not_learned(state, examples, is_wrong, wanted)
    if not counts.any():
        raise ValueError("Nothing was changed: none of these examples has been learned.")
    if trusted:
        warnings.warn(
            f"{counted(trusted, 'example')} cannot be checked, since release 0.1.0 kept no hashes "
            "of arrays. If one was not learned, or is corrected twice, the classifier is wrong.",
            stacklevel=4,
        )
    return _Found(examples.select(counts), classes[counts], weights[counts], entries, ledger)


def _take_on_trust(state: ClassifierState, hashes: Array, wanted: Array, classes: Array) -> int:
    """Fills in `classes` for examples that may be among those stored without a hash.

    Counts them.
    """
    spare = without_a_hash(state)
    trusted = 0
    for place in np.flatnonzero((classes < 0) & ~state.ledger.holds(hashes, photos=False)):
        if wanted[place] >= 0 and spare[wanted[place]] > 0:
            classes[place] = wanted[place]
            spare[wanted[place]] -= 1
            trusted += 1
    return trusted


def _not_learned(
    state: ClassifierState, examples: Examples, is_wrong: Array, wanted: Array | None
) -> ValueError:
    first, photos = int(is_wrong.argmax()), examples.are_image_files
    digest = examples.hashes()[first : first + 1]
    (learned_as,) = state.ledger.taken(digest, None, photos=photos).classes
    if learned_as < 0:
        reason = "was never learned, or has been forgotten"
        if wanted is None and not photos and without_a_hash(state).any():
            reason += " (for one that release 0.1.0 learned, give its old label)"
    elif wanted is not None and learned_as != wanted[first]:
        reason = f"was learned as {state.kinds[learned_as]!r}"
    else:
        reason = "is given more often than it was learned"
    if is_wrong.sum() > 1:
        reason += f", and {is_wrong.sum() - 1:,} more cannot be found"
    return ValueError(printable(f"Nothing was changed: {examples.where(first)} {reason}."))


def without_a_hash(state: ClassifierState) -> Array:
    """Returns how many examples of each class have no hash, as in a file of format version 1."""
    if state.multi_label:
        return np.zeros(len(state.kinds), int)
    counts: Array = state.sums("A correction").examples - state.ledger.counts(len(state.classes))
    return counts


def rename(state: ClassifierState, names: Mapping[Any, Any]) -> None:
    if not isinstance(names, Mapping):
        raise TypeError(f"`names` must map old names to new ones. Received: {checks.shown(names)}")
    renamed = list(state.classes)
    for old, name in names.items():
        if isinstance(name, str) and not name.strip():
            raise ValueError(f"The new name of {old!r} is empty. To remove a class, `drop` it.")
        renamed[_index_of(state, old)] = name
    if renamed:
        renamed = checked_labels(renamed, len(renamed), [], "renamed").tolist()
    classes = list(dict.fromkeys(renamed))
    new_names = dict(zip(state.classes, renamed, strict=True))
    if len(classes) == len(renamed):
        _convert_label_sets(state, new_names)
        state.classes = classes
        return
    learner = state.exact("Joining classes")
    _refuse_examples_of_both(state, new_names)
    index = {name: i for i, name in enumerate(classes)}
    places = np.array([index[name] for name in renamed])
    learner.regroup(places, len(classes))
    _convert_label_sets(state, new_names)
    state.classes = classes
    if not state.multi_label:
        state.use_ledger(state.ledger.regrouped(places))


def _refuse_examples_of_both(state: ClassifierState, new_names: dict[Any, Any]) -> None:
    """The sums of two labels add up only if no example has both."""
    if state.label_sets is None:
        return
    counts = state.ledger.counts(len(state.label_sets)).tolist()
    for labels, count in zip(state.label_sets, counts, strict=True):
        if count and len({new_names[label] for label in labels}) < len(labels):
            raise ValueError(
                printable(
                    f"Nothing was changed: {counted(count, 'example')} with the labels "
                    f"{listed(labels)} would count twice. `relabel` those first."
                )
            )


def _convert_label_sets(state: ClassifierState, new_names: dict[Any, Any]) -> None:
    """Renames the labels in each combination. One without a new name is taken off."""
    if state.label_sets is None:
        return
    converted = label_sets(
        [new_names[label] for label in labels if label in new_names] for labels in state.label_sets
    ).tolist()
    state.label_sets = list(dict.fromkeys(converted))
    index = {labels: i for i, labels in enumerate(state.label_sets)}
    state.use_ledger(state.ledger.regrouped(np.array([index[one] for one in converted], int)))


def drop(state: ClassifierState, names: list[Any]) -> None:
    sums = state.sums("`drop`")
    indices = sorted({_index_of(state, name) for name in names})
    if not indices:
        return
    if state.multi_label or len(indices) == len(state.classes):
        examples = sums.examples.copy()
        examples[indices] = 0
        sums = dataclasses.replace(sums, examples=examples)
    else:
        sums = sums.without_classes(indices)
    state.exact("`drop`").hold(sums)
    _settle(state, state.ledger, keeps_inputs=state.multi_label)


def _index_of(state: ClassifierState, name: Any) -> int:
    if not np.isscalar(name) or name not in state.classes:
        near = checks.suggestion(name, [one for one in state.classes if isinstance(one, str)])
        known = listed(state.classes) or "none"
        raise ValueError(printable(f"There is no class {name!r}.{near} The classes are {known}."))
    return state.classes.index(name)


def _settle(state: ClassifierState, ledger: Ledger, *, keeps_inputs: bool = False) -> None:
    """Ends a correction, and removes all that tells of what was taken away.

    A class or a category goes with its last example.
    """
    sums, learner = state.sums("A correction"), state.exact("A correction")
    state.use_ledger(ledger)
    stays = sums.examples > 0
    if not stays.all():
        places = np.where(stays, np.cumsum(stays) - 1, -1)
        learner.regroup(places, int(stays.sum()))
        state.classes = list(itertools.compress(state.classes, stays))
        _convert_label_sets(state, {name: name for name in state.classes})
        if not state.multi_label:
            state.use_ledger(state.ledger.regrouped(places))
    is_empty = not (state.classes or len(state.ledger))
    if is_empty:
        learner.hold(None)
    if state.calibration:
        state.calibration = state.calibration.rounded() if state.classes else None
    if keeps_inputs:
        return
    state.use_ledger(state.ledger.without_contents_of_files())
    schema = state.encoder.schema
    if schema and state.encoder.codes_rows and not schema.is_identity:
        # A flag's total is the weight of its rows, up to rounding.
        is_used = sums.total > (math.inf if is_empty else state.ledger.lightest / 2)
        features = [
            feature
            for feature, used in zip(schema.features, is_used, strict=True)
            if used or not feature.is_flag
        ]
        state.use_schema(dataclasses.replace(schema, features=tuple(features)))
