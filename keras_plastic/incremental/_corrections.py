"""Changing what an exact head has learned, as if the right examples had come from the start."""

import contextlib
import dataclasses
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
    listed,
    option,
    warn_of_doubts,
)
from keras_plastic.incremental._kept_rows import dense_batches
from keras_plastic.incremental._ledger import AmbiguousError, Ledger
from keras_plastic.incremental._state import ClassifierState, numbered, with_examples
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
        return _each_photo_once(examples.first_split(["train"]))
    examples = examples.first_split(["train"])
    return examples if examples.weights is None else examples.select(examples.weights > 0)


def check_has_ids(state: ClassifierState, examples: Examples) -> None:
    schema = state.encoder.schema
    if schema and schema.id_column and examples.ids is None:
        raise ValueError(
            f"This classifier knows its examples by their column {schema.id_column!r}. Pass a "
            "table that has it."
        )


def _each_photo_once(examples: Examples) -> Examples:
    examples = examples.select(examples.hashes() != 0)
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
    rest = _sums_without(state, _embedded(state, found.examples), found.classes, found.weights)
    _settle(state, rest, state.classes, found.ledger)


@contextlib.contextmanager
def replacing(state: ClassifierState, ids: Array) -> Iterator[None]:
    """Forgets the examples with these IDs, while the block learns their new versions."""
    if not len(ids):
        yield
        return
    assert state.kept_rows
    outdated, schema = state.kept_rows.only(ids), state.encoder.schema
    assert outdated
    state.ledger, classes, weights = state.ledger.taken(outdated.ids, None, photos=False)
    state.kept_rows = state.kept_rows.only(state.ledger.rows["hash"])
    yield
    if state.encoder.codes_rows and schema and state.encoder.schema:  # it may have other features
        outdated = outdated.with_features(state.encoder.schema.places_in(schema))
    rest = _sums_without(state, dense_batches(outdated.features), classes, weights)
    _settle(state, rest, state.classes, state.ledger)


def _embedded(state: ClassifierState, examples: Examples) -> Iterator[Array]:
    """Yields their embeddings. With IDs, those are the ones that were learned."""
    if examples.ids is None or state.kept_rows is None:
        return state.embedded(examples)
    return dense_batches(state.kept_rows.features[state.kept_rows.places(examples.ids)])


def _sums_without(
    state: ClassifierState, batches: Iterator[Array], classes: Array, weights: Array
) -> Sums:
    sums, learner = state.sums("`forget`"), state.exact("`forget`")
    part = Sums.of(learner.features(batches), classes, len(state.classes), weights)
    rest = sums.without(part, state.encoder.noise)
    if (rest.scatter.diagonal() < -rest.rounding - 1e-3 * sums.scatter.diagonal().mean()).any():
        raise ValueError(
            "Nothing was changed: these examples hold more than the classifier has learned, so "
            "they cannot be the ones that it learned."
        )
    if rest.count > 1 and rest.rounding.sum() > abs(np.trace(rest.scatter)) / 10:
        warnings.warn(
            "The forgotten examples were so much larger than the rest that its sums are mostly "
            "rounding now. Learn the rest anew if you can.",
            stacklevel=4,
        )
    return rest


def relabel(state: ClassifierState, examples: Examples, was: Any = None) -> None:
    """Moves examples to their classes. The scatter does not depend on labels, so it stays."""
    sums, learner = state.sums("`relabel`"), state.exact("`relabel`")
    if examples.labels is None:
        raise ValueError("The examples need their right labels: `relabel(x, y)`, or --class NAME.")
    if was is not None:
        was = [was] * len(examples) if np.isscalar(was) else was
        was = checked_labels(was, len(examples), state.classes, "old")
    found = _find(state, examples, was)
    examples = found.examples
    labels = state.labels_of(examples)
    assert labels is not None
    labels = checked_labels(labels, len(examples), state.classes, "given")
    classes, new = numbered(labels, state.classes)
    warn_of_near_names(state.classes, classes)
    moves = found.classes != new
    if not moves.any():
        return
    ledger = with_examples(found.ledger, examples, new, found.weights)
    sums = sums.regrouped(np.arange(len(state.classes)), len(classes))
    batches = learner.features(_embedded(state, examples.select(moves)))
    sums.move(batches, found.classes[moves], new[moves], found.weights[moves])
    _settle(state, sums, classes, ledger)


def warn_of_near_names(known: list[Any], classes: list[Any]) -> None:
    """Warns of a new class that looks like a slip for a known one."""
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
    ledger: Ledger


def _find(state: ClassifierState, examples: Examples, labels: Array | None) -> _Found:
    """Finds examples in the ledger, with these labels if there are any, or refuses them all."""
    state.encoder.checked_weights()
    if not len(examples):
        raise ValueError("Nothing was changed: none of these examples has been learned.")
    hashes, photos = examples.hashes(), examples.are_image_files
    wanted = None
    if labels is not None:
        index = {label: i for i, label in enumerate(state.classes)}
        wanted = np.array([index.get(label, _NO_SUCH_CLASS) for label in labels.tolist()])
    try:
        ledger, classes, weights = state.ledger.taken(hashes, wanted, photos=photos, sure=True)
    except AmbiguousError as error:
        raise ValueError(
            f"Nothing was changed: {examples.where(error.example)} was learned several times, with "
            "different labels or weights. Pass the whole batch or file in the order in which it "
            "was learned, or the labels that it was learned with."
        ) from None

    counts = np.ones(len(examples), bool)
    if photos and (classes < 0).any():  # `learn` skipped the unreadable ones too
        counts = classes >= 0
        for places, _ in examples.batches():
            counts[places] = True
    trusted = 0
    if wanted is not None and not photos:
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
    return _Found(examples.select(counts), classes[counts], weights[counts], ledger)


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
        reason = f"was learned as {state.classes[learned_as]!r}"
    else:
        reason = "is given more often than it was learned"
    if is_wrong.sum() > 1:
        reason += f", and {is_wrong.sum() - 1:,} more cannot be found"
    return ValueError(printable(f"Nothing was changed: {examples.where(first)} {reason}."))


def without_a_hash(state: ClassifierState) -> Array:
    """Returns how many examples of each class have no hash, as in a file of format version 1."""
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
    if len(classes) == len(renamed):
        state.classes = classes
        return
    places = np.array([classes.index(name) for name in renamed])
    sums = state.sums("Joining classes").regrouped(places, len(classes))
    _settle(state, sums, classes, state.ledger.regrouped(places))


def drop(state: ClassifierState, names: list[Any]) -> None:
    sums = state.sums("`drop`")
    indices = sorted({_index_of(state, name) for name in names})
    if len(indices) < len(state.classes):
        for index in indices:
            sums = sums.without_class(index)
    examples = sums.examples.copy()
    examples[indices] = 0
    _settle(state, dataclasses.replace(sums, examples=examples), state.classes, state.ledger)


def _index_of(state: ClassifierState, name: Any) -> int:
    if not np.isscalar(name) or name not in state.classes:
        near = checks.suggestion(name, [one for one in state.classes if isinstance(one, str)])
        known = listed(state.classes) or "none"
        raise ValueError(printable(f"There is no class {name!r}.{near} The classes are {known}."))
    return state.classes.index(name)


def _settle(state: ClassifierState, sums: Sums, classes: list[Any], ledger: Ledger) -> None:
    """Stores a correction's result.

    A class, a category or a kept row goes with its last example.
    """
    stays = sums.examples > 0
    places = np.where(stays, np.cumsum(stays) - 1, -1)
    sums = sums.regrouped(places, int(stays.sum()))
    state.exact("A correction").hold(sums if stays.any() else None)
    state.classes = [name for name, is_left in zip(classes, stays, strict=True) if is_left]
    state.ledger = ledger.regrouped(places)
    state.calibration = None
    if state.kept_rows:
        state.kept_rows = state.kept_rows.only(state.ledger.rows["hash"])
    schema = state.encoder.schema
    if schema and state.encoder.codes_rows and not schema.is_identity:
        # A flag's total is the weight of its rows, up to rounding.
        lightest = state.ledger.rows["weight"].min(initial=1)
        is_used = sums.totals.sum(axis=0) > lightest / 2
        features = [
            feature
            for feature, used in zip(schema.features, is_used, strict=True)
            if used or not feature.is_flag
        ]
        state.use_schema(dataclasses.replace(schema, features=tuple(features)))
