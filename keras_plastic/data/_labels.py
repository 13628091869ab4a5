"""Labels and weights as a user passes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import is_one_hot, label_vector
from keras_plastic._base.types import Array
from keras_plastic.data._cells import name_in
from keras_plastic.data._label_sets import (
    USE_MULTI_LABEL,
    converted,
    given_label_sets,
    single_labels,
)

_LARGEST_WEIGHT = 1e30


def are_numbers(classes: Sequence[Any]) -> bool:
    return bool(classes) and not isinstance(classes[0], str)


def checked_labels(
    y: Any, count: int, classes: Sequence[Any], split: str, *, multi_label: bool = False
) -> Array:
    """Returns `count` labels of the same kind, names or numbers, as the `classes` so far.

    With `multi_label`, each of them is a sorted tuple of labels.
    """
    if multi_label:
        labels = given_label_sets(y, count, classes, split)
    else:
        labels = _one_label_each(y, count, split)
    if len(labels) != count:
        raise ValueError(f"There are {count} {split} inputs but {len(labels)} labels.")
    if labels.dtype.kind == "f":
        is_bad = ~np.isfinite(labels) | (labels != labels.round())
        if is_bad.any():
            raise ValueError(
                f"Labels must be names or whole numbers. Example {is_bad.argmax()} has the label "
                f"{labels[is_bad.argmax()]}."
            )
    first = next((row for row in labels if row), ()) if multi_label else labels[:1].tolist()
    if classes and first and are_numbers(classes) == isinstance(first[0], str):
        raise ValueError(
            f"Labels cannot be names in one call and numbers in another. The first class is "
            f"{classes[0]!r}. Received: {first[0]!r}"
        )
    return labels


def _one_label_each(y: Any, count: int, split: str) -> Array:
    try:
        return label_vector(y, split)
    except ValueError as error:
        if not are_several(y, count):
            raise
        raise ValueError(f"{str(error).removesuffix('.')}. {USE_MULTI_LABEL}") from None


def are_several(y: Any, count: int) -> bool:
    """Whether `multi_label` would read `y`, and find other than one label for some example."""
    try:
        return any(len(row) != 1 for row in given_label_sets(y, count, (), "given"))
    except ValueError:
        return False


def with_their_names(y: Any, names: Any, classes: Sequence[Any]) -> Any:
    """Returns labels by name, if they are indices of `names`, or one-hot columns with headings.

    Indices mean other classes in every data set. Only a model whose classes are numbers keeps them.
    """
    if are_numbers(classes):
        return y
    if names is None and hasattr(y, "columns") and is_one_hot(np.asarray(y)):
        names = list(y.columns) if len(y.columns) > 1 else None
    if names is None:
        return y
    indices = np.asarray(y)
    if indices.ndim == 2 and indices.shape[1] > 1 and (indices == 1).sum(axis=1).max() > 1:
        return y  # several labels, of which `argmax` would keep one
    if indices.ndim == 2:
        indices = indices.argmax(axis=1) if indices.shape[1] > 1 else indices[:, 0]
    return np.array(list(names))[indices.astype(int)]


def sets_with_their_names(y: Any, names: Any, classes: Sequence[Any], split: str) -> Any:
    """Like `with_their_names`, for several labels an example. A frame keeps its own headings."""
    if names is None or are_numbers(classes):
        return y
    if np.ndim(y) == 2 and np.shape(y)[1] == len(names):
        return converted(given_label_sets(y, len(y), classes, split), list(names).__getitem__)
    return with_their_names(y, names, classes)


def class_for(name: str, classes: Sequence[Any]) -> Any:
    """Returns the class that a text stands for. The folder "7" is the class 7, among numbers."""
    if name.casefold() in ("true", "false") and name not in classes:  # formats differ in case
        if are_numbers(classes):
            return name.casefold() == "true"
        return next((known for known in classes if known.casefold() == name.casefold()), name)
    if are_numbers(classes):
        return int(name) if name.removeprefix("-").isdecimal() else name
    if name in classes:
        return name
    return next((known for known in classes if name_in(known) == name), name)


def classes_for(names: Array, classes: Sequence[Any]) -> Array:
    """Returns `class_for` each name. They stay text unless all become numbers.

    `names` may also be a vector of label sets.
    """
    if names.dtype == object:
        return _classes_for_sets(names, classes)
    different = np.unique(names)
    known = set(classes)
    found = [name if name in known else class_for(name, classes) for name in different.tolist()]
    if found == different.tolist() or len({type(label) for label in found}) != 1:
        return names
    labels: Array = np.array(found)[np.searchsorted(different, names)]
    return labels


def _classes_for_sets(sets: Array, classes: Sequence[Any]) -> Array:
    names = sorted(single_labels(sets))
    if not names or are_numbers(names):
        return sets
    found = classes_for(np.array(names), classes)
    found = found.astype(int) if found.dtype == bool else found
    return converted(sets, dict(zip(names, found.tolist(), strict=True)).__getitem__)


def checked_weights(sample_weight: Any, count: int) -> Array:
    weights = np.asarray(sample_weight)
    if weights.shape != (count,) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"`sample_weight` must be a number for each of the {count} examples, or for a table a "
            f"column's heading. Received: {checks.shown(sample_weight)}"
        )
    is_bad = ~((weights >= 0) & (weights < _LARGEST_WEIGHT))
    if is_bad.any():
        raise ValueError(
            f"A weight must be finite and not negative. Example {is_bad.argmax()} has "
            f"{weights[is_bad.argmax()]}."
        )
    return weights.astype(np.float32)
