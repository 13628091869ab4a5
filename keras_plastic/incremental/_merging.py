"""Adding what one classifier has learned to another."""

import dataclasses
import warnings

import numpy as np

from keras_plastic._base.text import counted
from keras_plastic.data.internal import Schema, checked_labels, label_sets, listed
from keras_plastic.incremental._corrections import without_a_hash
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._state import ClassifierState, numbered

_MOSTLY_DIFFERENT = 0.9


def merge(state: ClassifierState, other: ClassifierState) -> None:
    """Changes `state`, and leaves `other` as it is."""
    learner, their_learner = state.exact("`merge`"), other.exact("`merge`")
    their_sums, their_ledger = other.sums("`merge`"), other.ledger
    if state.multi_label != other.multi_label:
        raise ValueError("One classifier has `multi_label=True`, and one has not.")
    encoder = _common_encoder(state, other)
    if learner.expansion != their_learner.expansion:
        raise ValueError(f"The heads have different expansions: {state.head!r} and {other.head!r}.")
    schema = _common_schema(encoder.schema, other.encoder.schema)
    _refuse_repeats(state, other)
    labels = checked_labels(other.classes, len(other.classes), state.classes, "merged")

    state.encoder = encoder
    if schema:
        state.use_schema(schema)
    if schema and other.encoder.schema and not schema.is_identity and state.encoder.codes_rows:
        features = schema.places_in(other.encoder.schema)
        their_sums = their_sums.with_features(features)
        their_ledger = their_ledger.with_features(features)
    state.classes, places = numbered(labels, state.classes)
    sums = their_sums.regrouped(places, len(state.classes))
    learner.hold(learner.sums.merged(sums) if learner.sums else sums)
    if other.label_sets is not None:
        places = state.number(label_sets(other.label_sets))
    state.use_ledger(state.ledger + their_ledger.regrouped(places))


def _common_encoder(state: ClassifierState, other: ClassifierState) -> FrozenEncoder:
    """Returns the merged classifier's encoder.

    One that has learned nothing takes the other's inputs.
    """
    ours, theirs = state.encoder, other.encoder
    encoder = (
        ours
        if state.classes or len(state.ledger)
        else dataclasses.replace(theirs, model=ours.model)
    )
    if encoder.shape != theirs.shape:
        raise ValueError(
            f"One classifier takes inputs of shape {encoder.shape}, and one {theirs.shape}."
        )
    if not dataclasses.replace(encoder, checksum=ours.checksum).has_encoder_of(theirs):
        raise ValueError(
            "The classifiers have different encoders, or scale their inputs differently, so their "
            "sums do not add up."
        )
    if encoder.pixels != theirs.pixels:
        raise ValueError("The classifiers read deep images with different ranges of pixels.")
    return dataclasses.replace(encoder, ranges_differ=encoder.ranges_differ or theirs.ranges_differ)


def _common_schema(ours: Schema | None, theirs: Schema | None) -> Schema | None:
    """Returns a schema with the features of both. A classifier of arrays has none."""
    if ours is None or theirs is None:
        schema = ours or theirs
        if schema and (schema.id_column or (schema.features and not schema.is_identity)):
            raise ValueError(
                "One classifier has learned arrays, and one a table with gaps, categories, dates "
                "or IDs. Learn tables in both."
            )
        return schema
    if ours.names != theirs.names:
        raise ValueError(
            f"One classifier takes the columns {listed(ours.names)}, and one "
            f"{listed(theirs.names)}. They must be the same, in one order."
        )
    if ours.id_column != theirs.id_column:
        raise ValueError(
            f"One classifier has id_column={ours.id_column!r}, and one {theirs.id_column!r}."
        )
    columns = []
    for our, their in zip(ours.columns, theirs.columns, strict=True):
        if our.kind != their.kind and "empty" not in (our.kind, their.kind):
            raise ValueError(
                f"The column {our.name!r} has the type {our.kind!r} in one classifier, and "
                f"{their.kind!r} in the other. Learn both with the same `column_types`."
            )
        column = their if our.kind == "empty" else our
        columns.append(dataclasses.replace(column, gap_code=our.gap_code or their.gap_code))
    separator = theirs.label_separator if ours.label_separator is None else ours.label_separator
    schema = dataclasses.replace(ours, columns=tuple(columns), label_separator=separator)
    return schema.with_features(theirs.features)


def _refuse_repeats(state: ClassifierState, other: ClassifierState) -> None:
    """Equal rows may be different examples, unless they have one ID, one file or one order."""
    ours, theirs = state.ledger, other.ledger
    equal = int(ours.holds(theirs.rows.all().hashes, photos=False).sum())
    photos = ours.photos.matching(theirs.photos.all().hashes)
    tables = ours.in_order.keys() & theirs.in_order.keys()
    shared = None
    if photos:
        shared = counted(len(photos), "photo")
    elif equal and theirs.keeps_features:
        shared = counted(equal, "ID")
    elif equal and tables:
        shared = counted(len(tables), "CSV file")
    elif ours.shares_a_run(theirs):
        shared = counted(equal, "example")
    elif state.classes and _totals_without_hashes(state) & _totals_without_hashes(other):
        shared = "examples of a whole class"
    if shared:
        raise ValueError(
            f"Nothing was changed: both classifiers have learned the same {shared}, which would "
            "count twice. `forget` them in one first."
        )
    if equal and all(
        len(np.unique(ledger.rows.all().hashes)) > _MOSTLY_DIFFERENT * len(ledger.rows)
        for ledger in (ours, theirs)
    ):
        warnings.warn(
            f"Both classifiers have learned {counted(equal, 'equal example')}, which now count "
            "twice. If they are the same ones, `forget` them once.",
            stacklevel=4,
        )


def _totals_without_hashes(state: ClassifierState) -> set[bytes]:
    """Returns the sum of each class whose examples have no hashes to be compared by."""
    if state.multi_label:
        return set()
    totals = state.sums("`merge`").totals[without_a_hash(state) > 1]
    return {total.tobytes() for total in totals}
