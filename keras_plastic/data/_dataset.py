"""`Dataset` and its splits."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._examples import scaled
from keras_plastic._base._random import generator
from keras_plastic._base._types import Array

SPLITS = ("train", "validation", "test")


class Rows(Protocol):
    """Examples of one shape and type that can be fetched by index: an array, or a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...
    def __getitem__(self, indices: Array, /) -> Array: ...


class Split:
    """Labelled examples, in memory or on disk.

    Get one from a `Dataset`: the constructor is private. `len(split)` counts the examples.

    Attributes:
        labels: The class index of each example.
    """

    def __init__(self, rows: Rows, labels: Array, positions: Array | None = None) -> None:
        self._rows = rows
        self._positions = np.arange(len(labels)) if positions is None else positions
        self.labels: Array = labels.astype(np.int32)
        self.labels.flags.writeable = False

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self, indices: Array | Sequence[int] | slice = slice(None)) -> tuple[Array, Array]:
        """Return (inputs, labels) of some or all examples, as a model sees them.

        Args:
            indices: A slice, a list of positions or a mask. By default every example.
        """
        if not isinstance(indices, slice) and np.ndim(indices) != 1:
            raise ValueError(
                "`indices` must be a slice or a list, such as `[0]` or `slice(100)`. "
                f"Received: indices={_checks.shown(indices)}"
            )
        chosen = np.arange(len(self))[list(indices) if isinstance(indices, tuple) else indices]
        return scaled(self._read(chosen)), self.labels[chosen]

    def _read(self, indices: Array | slice) -> Array:
        """Inputs as they are stored."""
        return self._rows[self._positions[indices]]

    def _select(self, indices: Array) -> "Split":
        return Split(self._rows, self.labels[indices], self._positions[indices])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A classification data set.

    Get one from `load` or `from_arrays`: the constructor is private.

    Attributes:
        name: What it was loaded as.
        train, validation, test: Disjoint splits. One that the data lacks is empty.
        class_names: The name of each class index.
    """

    name: str
    train: Split
    validation: Split
    test: Split
    class_names: list[str]

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one example; (height, width, channels) for images."""
        return tuple(self.train._rows.shape[1:])

    @property
    def num_classes(self) -> int:
        """How many classes there are, and so how many outputs a model needs."""
        return len(self.class_names)

    def subset(self, n: int, *, seed: int = 0) -> Self:
        """Return the same data with fewer training examples, in the same class proportions.

        The validation and test splits stay whole.

        Args:
            n: How many training examples to keep.
            seed: Fixes which ones.
        """
        if _checks.integer("n", n) > len(self.train):
            raise ValueError(
                f"{self.name} has only {len(self.train)} training examples. Received: n={n}"
            )
        seed = _checks.integer("seed", seed, minimum=0)
        order = stratified_order(self.train.labels, seed, "subset")
        return dataclasses.replace(self, train=self.train._select(np.sort(order[:n])))

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name}: {self.num_classes} classes, shape {self.input_shape}, "
            f"{len(self.train)} train, {len(self.validation)} validation, {len(self.test)} test>"
        )


def stratified_order(labels: Array, seed: int, purpose: str) -> Array:
    """A shuffle of the examples in which every prefix has the class proportions of the whole."""
    shuffled = generator(seed, purpose).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    counts = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return by_class[np.argsort((rank + 0.5) / np.repeat(counts, counts), kind="stable")]
