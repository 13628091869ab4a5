"""Examples in any of the forms that `fit` takes, as arrays."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Self

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array

_MOST_BYTES = 2**30
"""No more batches of a data set are read once they take this much memory."""


@dataclasses.dataclass(frozen=True)
class ArrayDataset:
    """Inputs, targets and sample weights in memory. Their values are never scaled.

    Each of these three parts is an array, a dict or tuple of arrays, or None.
    """

    x: Any
    y: Any = None
    sample_weight: Any = None

    @classmethod
    def read(
        cls,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        most: int,
        skip_weightless: bool = False,
    ) -> Self:
        """Read and check at most `most` examples from the arguments of `fit`, and shuffle them.

        Of arrays they are a fixed sample, and of a data set they come from the first batches. With
        `skip_weightless`, those of weight 0 are left out.
        """
        if isinstance(x, str | bytes) or not isinstance(x, Iterable | keras.utils.PyDataset):
            raise TypeError(
                "`x` must be an array, a dict or list of arrays, or a data set of batches. "
                f"Received: x={checks.shown(x)}"
            )
        if holds_arrays(x):
            examples = cls(as_arrays(x), as_arrays(y), as_arrays(sample_weight))
        elif y is None and sample_weight is None:
            examples = cls._from_batches(x, most)
        else:
            raise ValueError("`x` is a data set, so its batches must hold the targets and weights.")
        examples._check_lengths()
        rows = examples.weighted_rows() if skip_weightless else np.arange(len(examples))
        if len(rows) == 0:
            raise ValueError("Every sample weight is 0, so there is no example to learn from.")
        examples = examples[rows[fixed_sample(len(rows), most)]]
        examples._check_finite()
        return examples

    @classmethod
    def _from_batches(cls, source: Any, count: int) -> Self:
        """Join the first batches, until `count` of their examples have a weight other than 0."""
        batches = []
        examples_read = 0
        bytes_read = 0
        for data in batches_of(source):
            x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
            batch = cls(as_arrays(x), as_arrays(y), as_arrays(sample_weight))
            batches.append(batch)
            examples_read += len(batch.weighted_rows())
            bytes_read += batch.nbytes
            if examples_read >= count or bytes_read >= _MOST_BYTES:
                break
        if not batches:
            raise ValueError("The data set has no batches.")
        try:
            return cls(
                x=_concatenate([batch.x for batch in batches]),
                y=_concatenate([batch.y for batch in batches]),
                sample_weight=_concatenate([batch.sample_weight for batch in batches]),
            )
        except ValueError as error:
            raise ValueError(f"The batches must differ only in their length: {error}") from None

    def weighted_rows(self) -> Array:
        """Return the positions of the examples that have a weight other than 0, for any output."""
        if self.sample_weight is None:
            return np.arange(len(self))
        is_weighted = [
            weights.any(axis=tuple(range(1, weights.ndim)))
            for weights in _arrays_in(self.sample_weight)
        ]
        return np.flatnonzero(np.any(is_weighted, axis=0))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def __len__(self) -> int:
        return len(_arrays_in(self.x)[0])

    def __getitem__(self, rows: Array | slice) -> Self:
        parts = self._parts().items()
        return type(self)(**{name: _map(lambda array: array[rows], part) for name, part in parts})

    def _parts(self) -> dict[str, Any]:
        return {"x": self.x, "y": self.y, "sample_weight": self.sample_weight}

    def _arrays(self) -> list[Array]:
        return [array for part in self._parts().values() for array in _arrays_in(part)]

    def _check_lengths(self) -> None:
        lengths = {len(array) if array.ndim else 0 for array in self._arrays()}
        if len(lengths) == 1 and 0 not in lengths:
            return
        shapes = [
            f"{name}={_map(np.shape, part)}"
            for name, part in self._parts().items()
            if part is not None
        ]
        raise ValueError(
            "Every array must have one row per example, and at least one. "
            f"Received the shapes: {', '.join(shapes)}"
        )

    def _check_finite(self) -> None:
        for name, part in self._parts().items():
            for array in _arrays_in(part):
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise ValueError(f"`{name}` holds NaN or infinity.")


def fixed_sample(count: int, most: int) -> Array:
    """Return at most `most` of the positions below `count`: shuffled, and the same every time."""
    return generator(0, "examples").permutation(count)[:most]


def holds_arrays(x: Any) -> bool:
    """Return whether `x` holds arrays of examples, and not batches."""
    return isinstance(x, dict | list | tuple) or hasattr(x, "shape")


def batches_of(source: Any) -> Iterable[Any]:
    """Return the batches of a data set. A `PyDataset` is read by index, and may be endless."""
    if not isinstance(source, keras.utils.PyDataset):
        batches: Iterable[Any] = source
        return batches
    indices = itertools.count() if source.num_batches is None else range(source.num_batches)
    return (source[index] for index in indices)


def as_arrays(part: Any) -> Any:
    """Convert inputs, targets or weights to NumPy, and keep their structure.

    A list of arrays is several inputs or outputs. A list of numbers, or of lists, is one array.
    """
    if part is None:
        return None
    if isinstance(part, dict):
        return {key: as_arrays(value) for key, value in part.items()}
    if isinstance(part, list | tuple) and part and all(_is_array_or_dict(item) for item in part):
        return tuple(as_arrays(item) for item in part)
    array = np.asarray(keras.ops.convert_to_numpy(part) if keras.ops.is_tensor(part) else part)
    return array.astype(object) if array.dtype.kind in "US" else array


def _is_array_or_dict(value: Any) -> bool:
    return isinstance(value, dict) or len(getattr(value, "shape", ())) > 0


def _arrays_in(part: Any) -> list[Array]:
    return [] if part is None else list(keras.tree.flatten(part))


def _map(function: Callable[[Array], Any], part: Any) -> Any:
    return None if part is None else keras.tree.map_structure(function, part)


def _concatenate(parts: list[Any]) -> Any:
    """Join the same part of several batches, array by array."""
    if parts[0] is None:
        return None
    return keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *parts)


def zero_padded(batches: Array, size: int) -> Array:
    """Return a stack of batches, filled up with zeros to `size` of them."""
    if len(batches) == size:
        return batches
    padded = np.zeros((size, *batches.shape[1:]), batches.dtype)
    padded[: len(batches)] = batches
    return padded
