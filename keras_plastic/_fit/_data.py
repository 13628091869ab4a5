"""What methods need of the data that `fit` is given."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_plastic._keras.batches import ArrayDataset, as_arrays, batches_of, holds_arrays
from keras_plastic._keras.nests import leaves

_DEFAULT_BATCH_SIZE = 32  # that of `fit`


class FitData:
    """Reads the `arguments` of `fit`. Where it takes a generator's batch, it puts that back."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments

    @property
    def batch_size(self) -> int:
        return int(self._arguments.get("batch_size") or _DEFAULT_BATCH_SIZE)

    def plain_arrays(self) -> ArrayDataset | None:
        """Return an epoch's x and y, if it goes through all of some NumPy arrays of numbers."""
        arguments = self._arguments
        parts = [part for key in ("x", "y") for part in leaves(arguments.get(key))]
        if not all(isinstance(part, np.ndarray) and part.dtype.kind in "biuf" for part in parts):
            return None
        has_limit = arguments.get("steps_per_epoch") or keras.config.max_steps_per_epoch()
        if has_limit or arguments.get("shuffle") == "batch" or len({len(p) for p in parts}) != 1:
            return None
        return self._without_validation(ArrayDataset(arguments["x"], arguments.get("y")))

    def batch_spec(self) -> Any:
        """Return the shapes and types of the first batch's (x, y), serialized."""
        arguments = self._arguments
        if holds_arrays(arguments["x"]):
            first = self._training_part()[: self.batch_size]
        else:
            batch = next(iter(batches_of(arguments["x"])), None)
            if batch is None:
                raise ValueError("The data set has no batches.")
            if isinstance(arguments["x"], Iterator):
                arguments["x"] = _put_back(batch, arguments["x"])
            first = _unpacked(batch)
        return spec_of(first.x, first.y)

    def check_readable_again(self, method: object) -> None:
        """Refuse data that `method` could not read a second time."""
        if isinstance(self._arguments["x"], Iterator):
            raise ValueError(
                f"{type(method).__name__} reads each task's data again, which a generator cannot "
                "give. Pass arrays, a `tf.data.Dataset` or a `PyDataset`."
            )

    def read(self, most: int) -> ArrayDataset:
        """Return at most `most` examples, weighted as `fit` does, without those of weight 0."""
        arguments = self._arguments
        if holds_arrays(arguments["x"]):
            part = self._weighted(self._training_part())
            return ArrayDataset.read(
                part.x, part.y, part.sample_weight, most=most, skip_weightless=True
            )
        epoch = itertools.islice(batches_of(arguments["x"]), arguments.get("steps_per_epoch"))
        batches = (self._weighted(_unpacked(batch)) for batch in epoch)
        triples = ((batch.x, batch.y, batch.sample_weight) for batch in batches)
        return ArrayDataset.read(triples, most=most, skip_weightless=True)

    def _training_part(self) -> ArrayDataset:
        """Return the arrays, without the end that `validation_split` holds out."""
        arguments = self._arguments
        examples = ArrayDataset(
            *(as_arrays(arguments.get(key)) for key in ("x", "y", "sample_weight"))
        )
        return self._without_validation(examples)

    def _without_validation(self, examples: ArrayDataset) -> ArrayDataset:
        arguments = self._arguments
        split = arguments.get("validation_split")
        if not split or arguments.get("validation_data") is not None:
            return examples
        return examples[: math.floor(len(examples) * (1 - split))]

    def _weighted(self, examples: ArrayDataset) -> ArrayDataset:
        """Turn `class_weight` into sample weights. Keras takes only one of the two."""
        class_weight = self._arguments.get("class_weight")
        if not class_weight:
            return examples
        (y,) = keras.tree.flatten(examples.y)
        is_one_hot = y.ndim > 1 and y.shape[-1] > 1
        labels = y.argmax(axis=-1) if is_one_hot else y.reshape(len(y)).round()
        weights = np.ones(labels.shape, "float32")
        for label, weight in class_weight.items():
            weights[labels == int(label)] = weight
        return ArrayDataset(examples.x, examples.y, weights)


def _put_back(batch: Any, rest: Iterator[Any]) -> Iterator[Any]:
    """Yield both, from a generator, since `fit` takes no other kind of iterator."""
    yield from itertools.chain([batch], rest)


def _unpacked(batch: Any) -> ArrayDataset:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
    return ArrayDataset(as_arrays(x), as_arrays(y), as_arrays(sample_weight))


def spec_of(x: Any, y: Any) -> Any:
    """Return the shapes and types of a batch's (x, y), serialized."""
    specs = [part if part is None else keras.tree.map_structure(_spec, part) for part in (x, y)]
    return keras.saving.serialize_keras_object(specs)


def _spec(array: Any) -> keras.KerasTensor:
    """Return its shape, with a type that every backend has. `fit` narrows floats too."""
    narrower = {"float64": keras.config.floatx(), "int64": "int32", "object": "string"}
    name = array.dtype.name
    return keras.KerasTensor(array.shape, narrower.get(name, name))
