"""Checks on the inputs and labels that a user passes as arrays."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.types import Array


def scaled(inputs: Array) -> Any:
    """Inputs as a model sees them: uint8 becomes float32 in [0, 1], the rest is unchanged."""
    if inputs.dtype.names:
        return {name: scaled(part) for name, part in by_name(inputs).items()}
    return inputs / np.float32(255) if inputs.dtype == np.uint8 else inputs


def as_records(inputs: Mapping[str, Array]) -> Array:
    """Several inputs as one structured array, which is cut and shuffled like any other."""
    fields = [(name, part.dtype, part.shape[1:]) for name, part in sorted(inputs.items())]
    records = np.empty(len(next(iter(inputs.values()))), fields)
    for name, part in inputs.items():
        records[name] = part
    return records


def by_name(inputs: Array) -> Any:
    """A dict of arrays for what `as_records` made, and any other array as it is."""
    names = inputs.dtype.names
    return {name: np.ascontiguousarray(inputs[name]) for name in names} if names else inputs


def checked_examples(given: ArrayLike, split: str) -> Array:
    """`finite_examples`, for a model whose input is not known. Grey uint8 images get a channel."""
    x = finite_examples(given, split)
    refuse_channels_first(x, split)
    return with_channel(x)


def finite_examples(given: ArrayLike, split: str) -> Array:
    """Finite uint8, int32 or float32 inputs. `split` names them in errors."""
    try:
        x = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"The {split} inputs must all have one shape: {error}") from None
    if x.dtype.kind not in "buif":
        raise ValueError(
            f"The {split} inputs must be an array of numbers. Received: {_kind_of(given, x)}"
        )
    if x.ndim < 2 or x.size == 0:
        raise ValueError(
            f"The {split} inputs must hold at least one example, one per row. "
            f"Received: shape={x.shape}"
        )
    if x.dtype == np.uint8:
        return x
    if x.dtype.kind in "ui" and max(-int(x.min()), int(x.max())) >= 2**31:
        raise ValueError(
            f"The {split} inputs hold integers from {x.min()} to {x.max()}, which do not fit in 32 "
            "bits. Scale them to floats."
        )
    x = x.astype(np.int32 if x.dtype.kind in "ui" else np.float32, copy=False)
    if not np.isfinite([x.min(), x.max()]).all():
        row = np.argmin(np.isfinite(x).reshape(len(x), -1).all(axis=1))
        raise ValueError(f"Example {row} of the {split} inputs holds NaN or infinity.")
    return x


def with_channel(x: Array) -> Array:
    return x[..., None] if x.dtype == np.uint8 and x.ndim == 3 else x


def refuse_channels_first(x: Array, split: str) -> None:
    if x.ndim == 4 and x.shape[1] in (1, 3) and min(x.shape[2:]) > 4:
        raise ValueError(
            f"The {split} images seem to have their channels first; pass "
            f"`x.transpose(0, 2, 3, 1)`. Received: shape={x.shape}"
        )


def label_vector(given: ArrayLike, split: str) -> Array:
    """A vector of numbers or of names."""
    try:
        y = np.asarray(given)
    except ValueError:
        raise ValueError(
            f"The {split} labels must be one class per example. Received rows of different lengths."
        ) from None
    if y.ndim and (y.dtype.kind in "OT" or (y.dtype.kind in "US" and y is not given)):
        y = _of_one_kind(np.array(given, object), split)
    if y.dtype.kind not in "biufUS":
        raise ValueError(
            f"The {split} labels must be names or whole numbers. Received: {_kind_of(given, y)}"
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
    return bool(y.ndim == 2 and y.size and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def _of_one_kind(labels: Array, split: str) -> Array:
    """Among names, NumPy would turn a number or a missing value into a name such as "nan"."""
    named = any(isinstance(label, str | bytes) for label in labels.flat)
    for label in labels.flat:
        if not isinstance(label, (str | bytes) if named else (numbers.Real | np.bool_)):
            raise ValueError(
                f"The {split} labels must be all names or all numbers. Found: {checks.shown(label)}"
            )
    return np.array(labels.tolist())


def _kind_of(given: object, array: Array) -> str:
    return f"dtype={array.dtype}" if array.ndim else f"type={type(given).__name__}"
