"""Checks and conversions of the inputs and labels that a user passes as arrays."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.types import Array


def checked_examples(inputs: ArrayLike, split: str) -> Array:
    """Check the inputs for a model whose shape is not known. Grey uint8 images get a channel."""
    x = finite_examples(inputs, split)
    refuse_channels_first(x, split)
    return with_channel(x)


def finite_examples(inputs: ArrayLike, split: str) -> Array:
    """Return the inputs as finite uint8, int32 or float32. `split` names them in errors."""
    try:
        x = np.asarray(inputs)
    except ValueError as error:
        raise ValueError(f"The {split} inputs must all have one shape: {error}") from None
    if x.dtype.kind not in "buif":
        raise ValueError(
            f"The {split} inputs must be an array of numbers. Received: {_describe_type(inputs, x)}"
        )
    if x.ndim < 2 or x.size == 0:
        raise ValueError(
            f"The {split} inputs must hold at least one example, one per row. "
            f"Received: shape={x.shape}"
        )
    if x.dtype == np.uint8:
        return x
    are_integers = x.dtype.kind in "ui"
    if are_integers and max(-int(x.min()), int(x.max())) >= 2**31:
        raise ValueError(
            f"The {split} inputs hold integers from {x.min()} to {x.max()}, which do not fit in 32 "
            "bits. Scale them to floats."
        )
    x = x.astype(np.int32 if are_integers else np.float32, copy=False)
    if not np.isfinite([x.min(), x.max()]).all():
        row = np.argmin(np.isfinite(x).reshape(len(x), -1).all(axis=1))
        raise ValueError(f"Example {row} of the {split} inputs holds NaN or infinity.")
    return x


def refuse_channels_first(x: Array, split: str) -> None:
    """Raise an error for images of shape (examples, channels, height, width)."""
    if x.ndim == 4 and x.shape[1] in (1, 3) and min(x.shape[2:]) > 4:
        raise ValueError(
            f"The {split} images seem to have their channels first; pass "
            f"`x.transpose(0, 2, 3, 1)`. Received: shape={x.shape}"
        )


def with_channel(x: Array) -> Array:
    """Give grey uint8 images an axis for their one channel."""
    return x[..., None] if x.dtype == np.uint8 and x.ndim == 3 else x


def scaled(inputs: Array) -> Any:
    """Return inputs as a model sees them: uint8 as float32 in [0, 1], and the rest unchanged."""
    if inputs.dtype.names:
        return {name: scaled(part) for name, part in by_name(inputs).items()}
    return inputs / np.float32(255) if inputs.dtype == np.uint8 else inputs


def as_records(inputs: Mapping[str, Array]) -> Array:
    """Join several inputs into one structured array, to be cut and shuffled like any other."""
    fields = [(name, part.dtype, part.shape[1:]) for name, part in sorted(inputs.items())]
    count = len(next(iter(inputs.values())))
    records = np.empty(count, fields)
    for name, part in inputs.items():
        records[name] = part
    return records


def by_name(inputs: Array) -> Any:
    """Undo `as_records`: return a dict of its arrays. Any other array is returned as it is."""
    names = inputs.dtype.names
    return {name: np.ascontiguousarray(inputs[name]) for name in names} if names else inputs


def label_vector(labels: ArrayLike, split: str) -> Array:
    """Return the labels as a vector of numbers or of names. They may be a column, or one-hot."""
    try:
        y = np.asarray(labels)
    except ValueError:
        raise ValueError(
            f"The {split} labels must be one class per example. Received rows of different lengths."
        ) from None
    holds_objects = y.dtype.kind in "OT"
    became_text = y.dtype.kind in "US" and y is not labels
    if y.ndim > 0 and (holds_objects or became_text):
        y = _all_names_or_all_numbers(np.array(labels, object), split)
    if y.dtype.kind not in "biufUS":
        raise ValueError(
            f"The {split} labels must be names or whole numbers. "
            f"Received: {_describe_type(labels, y)}"
        )
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif is_one_hot(y):
        y = y.argmax(axis=1)
    if y.ndim != 1:
        raise ValueError(
            f"The {split} labels must be one class per example, as an index, a name or a one-hot "
            f"row. Received: shape={y.shape}"
        )
    return np.char.decode(y) if y.dtype.kind == "S" else y


def is_one_hot(y: Array) -> bool:
    """Return whether `y` is a matrix of zeros with a single 1 in each row."""
    return bool(y.ndim == 2 and y.size and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def _all_names_or_all_numbers(labels: Array, split: str) -> Array:
    """Give an array of objects its proper dtype, and refuse one that mixes names and numbers.

    Among names, NumPy would turn a number or a missing value into a name such as "nan".
    """
    has_names = any(isinstance(label, str | bytes) for label in labels.flat)
    allowed = (str, bytes) if has_names else (numbers.Real, np.bool_)
    for label in labels.flat:
        if not isinstance(label, allowed):
            raise ValueError(
                f"The {split} labels must be all names or all numbers. Found: {checks.shown(label)}"
            )
    return np.array(labels.tolist())


def _describe_type(original: object, array: Array) -> str:
    """Name the dtype of `array`, or the type of `original` if NumPy saw no sequence in it."""
    return f"dtype={array.dtype}" if array.ndim else f"type={type(original).__name__}"
