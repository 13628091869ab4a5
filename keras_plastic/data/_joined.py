"""Several data sets as one, without copying their inputs."""

from collections.abc import Sequence

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data._dataset import SPLITS, Dataset, Split


class _JoinedRows:
    def __init__(self, splits: list[Split]) -> None:
        self._splits, self._starts = splits, np.cumsum([0, *map(len, splits)])
        self.shape = (int(self._starts[-1]), *splits[0]._rows.shape[1:])
        self.dtype = splits[0]._rows.dtype

    def __getitem__(self, indices: Array) -> Array:
        rows = np.empty((len(indices), *self.shape[1:]), self.dtype)
        parts = np.searchsorted(self._starts, indices, "right") - 1
        for part in np.unique(parts).tolist():
            rows[parts == part] = self._splits[part]._read(
                indices[parts == part] - self._starts[part]
            )
        return rows


def joined(datasets: Sequence[Dataset]) -> Dataset:
    """Classes are matched by name, and numbered as they first appear."""
    if not (
        isinstance(datasets, Sequence)
        and datasets
        and all(isinstance(d, Dataset) for d in datasets)
    ):
        raise TypeError(
            f"`datasets` must be a list of data sets. Received: {checks.shown(datasets)}"
        )
    kinds = [
        f"{data.train._rows.dtype} of shape {data.input_shape}"
        + f" with targets of shape {data.train.labels.shape[1:]}" * data.regression
        for data in datasets
    ]
    for position, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise ValueError(f"Data set {position} is {kind}, but data set 0 is {kinds[0]}.")
    names = list(dict.fromkeys(name for data in datasets for name in data.class_names))
    numbers = [np.array([names.index(name) for name in data.class_names]) for data in datasets]

    def join(name: str) -> Split:
        splits = [getattr(data, name) for data in datasets]
        labels = [
            number[split.labels] if names else split.labels
            for number, split in zip(numbers, splits, strict=True)
        ]
        return Split(_JoinedRows(splits), np.concatenate(labels))

    train, validation, test = map(join, SPLITS)
    return Dataset(f"{len(datasets)} data sets", train, validation, test, names)
