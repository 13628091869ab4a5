"""Examples in any of the forms that `fit` takes, as arrays."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, Self

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array

_MOST_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class Examples:
    """Each part is an array, a dict or list of arrays, or None. Values are never scaled."""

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
        """At most `most`, shuffled: a fixed sample of arrays, or the first of some batches.

        With `skip_weightless`, those of weight 0 are left out.
        """
        if isinstance(x, str | bytes) or not isinstance(x, Iterable | keras.utils.PyDataset):
            raise TypeError(
                "`x` must be an array, a dict or list of arrays, or a data set of batches. "
                f"Received: x={checks.shown(x)}"
            )
        if is_whole(x):
            examples = cls(*map(as_arrays, (x, y, sample_weight)))
        elif y is None and sample_weight is None:
            examples = cls(*_joined(x, most))
        else:
            raise ValueError("`x` is a data set, so its batches must hold the targets and weights.")
        sizes = {
            name: [v.shape[:1] for v in _leaves(part)] for name, part in vars(examples).items()
        }
        lengths = set(itertools.chain(*sizes.values()))
        if len(lengths) != 1 or lengths & {(), (0,)}:
            shapes = {k: _each(np.shape, v) for k, v in vars(examples).items() if v is not None}
            raise ValueError(
                "Every array must have one row per example, and at least one. "
                f"Received the shapes: {', '.join(f'{k}={v}' for k, v in shapes.items())}"
            )
        rows = examples.weighted_rows() if skip_weightless else np.arange(len(examples))
        if not len(rows):
            raise ValueError("Every sample weight is 0, so there is no example to learn from.")
        examples = examples[rows[sample_of(len(rows), most)]]
        for name, part in vars(examples).items():
            if any(v.dtype.kind == "f" and not np.isfinite(v).all() for v in _leaves(part)):
                raise ValueError(f"`{name}` holds NaN or infinity.")
        return examples

    def weighted_rows(self) -> Array:
        """The positions of the examples that have a weight other than 0, for any output."""
        if self.sample_weight is None:
            return np.arange(len(self))
        counts = [w.any(axis=tuple(range(1, w.ndim))) for w in _leaves(self.sample_weight)]
        return np.flatnonzero(np.any(counts, axis=0))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for part in vars(self).values() for array in _leaves(part))

    def __len__(self) -> int:
        return len(_leaves(self.x)[0])

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(_each(lambda v: v[rows], part) for part in vars(self).values()))


def sample_of(count: int, most: int) -> Array:
    """The same shuffled positions every time."""
    return generator(0, "examples").permutation(count)[:most]


def is_whole(x: Any) -> bool:
    """Whether `x` holds arrays of examples, and not batches."""
    return isinstance(x, dict | list | tuple) or hasattr(x, "shape")


def batches_of(source: Any) -> Iterable[Any]:
    if not isinstance(source, keras.utils.PyDataset):
        batches: Iterable[Any] = source
        return batches
    indices = itertools.count() if source.num_batches is None else range(source.num_batches)
    return (source[index] for index in indices)


def _each(function: Any, part: Any) -> Any:
    return None if part is None else keras.tree.map_structure(function, part)


def _leaves(part: Any) -> list[Array]:
    return [] if part is None else list(keras.tree.flatten(part))


def as_arrays(part: Any) -> Any:
    """A list of arrays is several inputs or outputs; a list of numbers, or of lists, is one."""
    if isinstance(part, dict):
        return {key: as_arrays(value) for key, value in part.items()}
    if isinstance(part, list | tuple) and part and all(map(_is_whole_input, part)):
        return tuple(map(as_arrays, part))
    if part is None:
        return None
    array = np.asarray(keras.ops.convert_to_numpy(part) if keras.ops.is_tensor(part) else part)
    return array.astype(object) if array.dtype.kind in "US" else array


def _is_whole_input(value: Any) -> bool:
    return isinstance(value, dict) or len(getattr(value, "shape", ())) > 0


def _joined(batches: Any, most: int) -> list[Any]:
    taken, count, size = [], 0, 0
    for batch in batches_of(batches):
        parts = keras.utils.unpack_x_y_sample_weight(batch)
        taken.append(Examples(*map(as_arrays, parts)))
        count += len(taken[-1].weighted_rows())
        size += taken[-1].nbytes
        if count >= most or size >= _MOST_BYTES:
            break
    if not taken:
        raise ValueError("The data set has no batches.")
    try:
        return [
            None if parts[0] is None else keras.tree.map_structure(_concatenated, *parts)
            for parts in zip(*(vars(batch).values() for batch in taken), strict=True)
        ]
    except ValueError as error:
        raise ValueError(f"The batches must differ only in their length: {error}") from None


def _concatenated(*arrays: Array) -> Array:
    return np.concatenate(arrays)
