"""Labels and weights as the user gives them, and the class indices behind them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import label_vector
from keras_plastic._base.types import Array


def checked_labels(y: ArrayLike, count: int, known: list[Any], split: str) -> Array:
    """A vector of `count` labels of the same kind, names or numbers, as the `known` ones."""
    labels = label_vector(y, split)
    if len(labels) != count:
        raise ValueError(f"There are {count} {split} inputs but {len(labels)} labels.")
    if (
        labels.dtype.kind == "f"
        and (odd := ~np.isfinite(labels) | (labels != labels.round())).any()
    ):
        raise ValueError(
            f"Labels must be names or whole numbers. Example {odd.argmax()} has the label "
            f"{labels[odd.argmax()]}."
        )
    if known and isinstance(known[0], str) != (labels.dtype.kind == "U"):
        raise ValueError(
            f"Labels cannot be names in one call and numbers in another. The first class is "
            f"{known[0]!r}. Received: {labels[0].item()!r}"
        )
    return labels


def numbered(labels: Array, known: list[Any]) -> tuple[list[Any], Array]:
    """(the known classes and then the new ones in sorted order, each label's place among them)."""
    found, places = np.unique(labels, return_inverse=True)
    index = {label: i for i, label in enumerate(dict.fromkeys([*known, *found.tolist()]))}
    return list(index), np.array([index[label] for label in found.tolist()])[places]


def checked_weights(given: Any, count: int) -> Array:
    weights = np.asarray(given)
    if weights.shape != (count,) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"`sample_weight` must be a number for each of the {count} examples, or for a CSV file "
            f"a column's name. Received: {checks.shown(given)}"
        )
    if (odd := ~((weights >= 0) & (weights < 1e30))).any():
        raise ValueError(
            f"A weight must be finite and not negative. Example {odd.argmax()} has "
            f"{weights[odd.argmax()]}."
        )
    return weights.astype(np.float32)


def for_each(labels: Any, count: int) -> Any:
    """One label alone is that of all."""
    return [labels] * count if np.isscalar(labels) else labels
