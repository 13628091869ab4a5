"""The `data` that a recipe is given."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import data, search, streams, zoo
from keras_plastic.incremental import IncrementalClassifier
from keras_plastic.training import train


class RecipeData:
    """The size's `usual` data set, a name or a table, unless the user has `chosen` another."""

    def __init__(self, usual: Any, chosen: str | os.PathLike[str] | None, *, paper: bool) -> None:
        source = os.fspath(chosen) if chosen else usual
        self._table = source if isinstance(source, dict) else {"name": source or ""}
        self.name: str = self._table["name"]
        self._paper, self._unread = paper, paper and not chosen  # so that it needs no download

    @functools.cached_property
    def loaded(self) -> data.Dataset:
        return data.load(self.name)

    @property
    def kind(self) -> str:
        """One of "cifar", "tiny imagenet" and "". A path is judged by what it holds."""
        if not Path(self.name).expanduser().exists():
            return "cifar" if re.fullmatch("cifar-?100?", self.name.lower()) else ""
        size: Any = self.loaded.input_shape, len(self.loaded.train) + len(self.loaded.validation)
        return {((32, 32, 3), 50000): "cifar", ((64, 64, 3), 100000): "tiny imagenet"}.get(size, "")

    @property
    def held_out(self) -> str | None:
        """The split to report on: "test", "val" or none."""
        if self._paper or len(self.loaded.test):
            return "test"
        return "val" if len(self.loaded.validation) else None

    def table(self, examples: int | None = None) -> dict[str, Any]:
        """A sweep's `data`, with at most that many training examples."""
        table = dict(self._table)
        if self._paper and self.kind:  # the paper trains on every training image
            table |= {"validation": 1000, "validation_from": "test"}
        elif self.kind == "cifar":  # a tenth would take as long to evaluate as a small run to train
            table["validation"] = 2000
        if examples and (self._unread or len(self.loaded.train) > examples):
            table["subset"] = examples
        return table

    def search(self, folder: str, flags: Any, **options: Any) -> search.SearchResult:
        """In a folder below the recipe's. `SEARCH_FLAGS` that are given replace their options."""
        options |= {key: vars(flags)[key] for key in ("space", "learner") if vars(flags)[key]}
        return search.run(self.loaded, flags.out / folder, calibrate=not flags.pure, **options)

    def encoder(self, prior: str, seed: int, classes: Sequence[int] | None = None) -> keras.Model:
        """A deep prior. If it needs calibrating, that sees only those classes."""
        labels = self.loaded.train.labels
        rows = np.flatnonzero(np.isin(labels, labels if classes is None else classes))
        images, _ = self.loaded.train.arrays(rows[:: max(1, len(rows) // 512)])
        return zoo.deep_prior(prior, seed=seed, input_shape=images.shape[1:], calibration=images)

    def accuracy(self, encoder: keras.Model, head: Any = "exact") -> float:
        """On the test split, once the head has learned all classes at once."""
        clf = IncrementalClassifier(encoder, head=head).learn(*self.loaded.train.arrays())
        return clf.score(*self.loaded.test.arrays())

    def trained_accuracy(self, prior: str, seed: int, epochs: int) -> float:
        """The same, with every weight of the prior trained by Adam, in batches of 128."""
        encoder = self.encoder(prior, seed)
        encoder.trainable = True
        head = keras.layers.Dense(self.loaded.num_classes, kernel_initializer="zeros")
        stream = streams.stationary(self.loaded, epochs_per_task=epochs, batch_size=128, seed=seed)
        model = keras.Model(encoder.input, head(encoder.output))
        return float(train(model, stream, verbose=False).tasks[-1]["test_accuracy"])
