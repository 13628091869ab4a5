"""Nests of arrays: dicts, lists and tuples of them, in which a part may be None."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
from keras import ops

from keras_plastic._keras.internals import rows_with_mask


def leaves(nested: Any) -> list[Any]:
    """Return the arrays of a nest as a flat list, without any None."""
    return [leaf for leaf in keras.tree.flatten(nested) if leaf is not None]


def replaced_at(nested: Any, places: Iterable[int], values: Iterable[Any]) -> Any:
    """Return the nest with `values` at those places of `keras.tree.flatten(nested)`."""
    flat = keras.tree.flatten(nested)
    for place, value in zip(places, values, strict=True):
        flat[place] = value
    return keras.tree.pack_sequence_as(nested, flat)


def joined_rows(batches: Sequence[Any]) -> Any:
    """Concatenate nested batches of tensors, in the nesting and the types of the first."""
    columns = zip(*(keras.tree.flatten(batch) for batch in batches), strict=True)
    joined = [
        None
        if first is None
        else ops.concatenate([first, *(ops.cast(x, first.dtype) for x in rest)])
        for first, *rest in columns
    ]
    return keras.tree.pack_sequence_as(batches[0], joined)


def split_rows(nested: Any, sizes: Sequence[Any]) -> list[Any]:
    """Cut a nest of tensors into batches of so many examples, with their masks.

    A tensor may have several rows for each example, as it has inside `TimeDistributed`.
    """

    def rows(start: Any, stop: Any, x: Any) -> Any:
        if x is None or not len(x.shape):
            return x
        each = ops.shape(x)[0] // sum(sizes)
        return rows_with_mask(x, start * each, stop * each)

    return [
        keras.tree.map_structure(functools.partial(rows, start, stop), nested)
        for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))
    ]


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    """Return the nest with `function` applied to each part that is not None."""
    flat = [None if leaf is None else function(leaf) for leaf in keras.tree.flatten(nested)]
    return keras.tree.pack_sequence_as(nested, flat)
