import dataclasses
import hashlib
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias, cast

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import _checks
from keras_plastic._base._types import Array, Shape
from keras_plastic._keras._embedding import checked_inputs, embeddings
from keras_plastic._keras._model_files import read_model
from keras_plastic._keras._models import input_dtype, takes_raw_pixels
from keras_plastic.data._account import Account, Reading
from keras_plastic.data._deep_pixels import PixelRange
from keras_plastic.data._folders import Listing
from keras_plastic.data._images import extents
from keras_plastic.data._reading import first_problem, warn_of_skipped
from keras_plastic.exporting._export import export_checked
from keras_plastic.incremental import _archive, _photos
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.incremental._head import Head, Linear, softmax
from keras_plastic.incremental._labels import checked_labels, numbered
from keras_plastic.incremental._multi_head import MultiHead
from keras_plastic.incremental._softmax_head import SoftmaxHead

_KINDS: list[type[ExactHead | SoftmaxHead | MultiHead]] = [ExactHead, SoftmaxHead, MultiHead]
_HEADS = {kind._name: kind for kind in _KINDS}
_PHOTO = np.dtype([("hash", "<u8"), ("class", "<u4")])
Examples: TypeAlias = ArrayLike | _photos.AnyPath | Sequence[_photos.AnyPath]


class IncrementalClassifier:
    """A frozen encoder and a linear head, to which classes and examples can be added at any time.

    uint8 images are scaled to [0, 1], and other types are not. An encoder that takes integers, or
    looks its input up as token ids, gets it unscaled. For rows of numbers the first `learn`
    decides: if those are no pixels, uint8 rows are never scaled. Image files are cropped at the
    centre and resized to the encoder's input.

    Args:
        encoder: Any Keras model with one input and one output, such as `kp.zoo.deep_prior(...)`.
            It is run in inference mode and never trained, and its weights must not change.
        head: "exact", "softmax" or "multi"; or an `ExactHead`, `SoftmaxHead` or `MultiHead`, of
            which only the settings are taken.

    Example:

    >>> data = kp.data.load()
    >>> clf = kp.IncrementalClassifier(kp.zoo.deep_prior("lenet"))
    >>> for task in kp.streams.split_classes(data, classes_per_task=5, class_order="sorted"):
    ...     _ = clf.learn(*task.arrays())
    >>> clf.classes, clf.score(*data.test.arrays()) > 0.7
    ([0, 1, 2, 3, 4, 5, 6, 7, 8, 9], True)
    """

    def __init__(
        self, encoder: keras.Model, *, head: str | ExactHead | SoftmaxHead | MultiHead = "exact"
    ) -> None:
        if not isinstance(encoder, keras.Model):
            raise TypeError(
                "`encoder` must be a Keras model, such as `kp.zoo.deep_prior('cnn_2l')`. "
                f"Received: encoder={_checks.shown(encoder)}"
            )
        if len(inputs := getattr(encoder, "inputs", None) or []) > 1:
            raise ValueError(f"An encoder must have one input, and this has {len(inputs)}.")
        if not isinstance(head, str | Head):
            raise TypeError(
                f"`head` must be a name or an instance, such as `ExactHead()`. Received: {head=}"
            )
        self._encoder = encoder
        self._head = (
            type(head)(**head._settings())
            if isinstance(head, Head)
            else _HEADS[_checks.choice("head", head, _HEADS)]()
        )
        self._shape: Shape | None = tuple(inputs[0].shape[1:]) if inputs else None
        self._classes: list[Any] = []
        self._features, self._checksum = 0, ""
        self._hashes: dict[int, Any] = {}
        self._scales, self._pixels = True, PixelRange()

    @property
    def encoder(self) -> keras.Model:
        """The encoder that was given."""
        return self._encoder

    @property
    def head(self) -> Any:
        """The `ExactHead`, `SoftmaxHead` or `MultiHead` in use."""
        return self._head

    @property
    def classes(self) -> list[Any]:
        """The labels so far, in the order of `predict_proba`'s columns.

        New ones are appended, in sorted order; none ever moves.
        """
        return list(self._classes)

    def learn(self, x: Examples, y: ArrayLike | None = None, **options: Any) -> Self:
        """Add examples of new or known classes, and return the classifier.

        If this raises, the classifier is as it was.

        Args:
            x: An array with one example per row. Or the path of a folder with one folder per class
                or a CSV of labels, or several such paths. Of `train/`, `val/` and `test/`, only the
                first is learned. A file that has been learned before is passed over, and one that
                cannot be read is named in a warning.
            y: For an array, names or whole numbers; a one-hot row stands for the number of its
                column. Paths of image files or folders may be given one name, or a name each.
            options: For paths, those of `kp.data.load` from `splits` on. A `pixel_range` is kept,
                for all later image files.
        """
        reading = Reading.of(options)
        if paths := _photos.paths_in(x):
            listing = _photos.listed(paths, y, self._classes, reading)
            self._learn_files(listing, reading)
            warn_of_skipped(listing.left_out)
        elif y is None:
            raise ValueError("An array of examples needs its labels: `learn(x, y)`.")
        else:
            reading.refuse("an array")
            inputs = self._checked_inputs(x, "train")
            self._learn(iter([inputs]), checked_labels(y, len(inputs), self._classes, "train"))
        return self

    def predict_proba(self, x: Examples, *, task: int | None = None) -> Array:
        """A row of probabilities for each example, with a column for each of `classes`.

        Args:
            x: An array with one example per row, an image file's path, or a list of such paths.
            task: Counts the calls of `learn` from 0. A `MultiHead` needs it, and no other takes it.
        """
        linear, logits = self._logits(x, task)
        probabilities = np.zeros((len(logits), len(self._classes)), np.float32)
        probabilities[:, linear.classes] = softmax(logits)
        return probabilities

    def predict(self, x: Examples, *, task: int | None = None) -> Array:
        """The likeliest label of each example, as labels were given.

        Args:
            x: An array with one example per row, an image file's path, or a list of such paths.
            task: Counts the calls of `learn` from 0. A `MultiHead` needs it, and no other takes it.
        """
        linear, logits = self._logits(x, task)
        labels: Array = np.array(self._classes)[linear.classes[logits.argmax(axis=1)]]
        return labels

    def score(
        self, x: Examples, y: ArrayLike | None = None, *, task: int | None = None, **options: Any
    ) -> float:
        """The accuracy, with an example of a class that has not been learned counted as wrong.

        Args:
            x: As for `learn`. Of a folder, `test/` is scored, or else `val/`, or else all of it,
                whether or not its files have been learned.
            y: As for `learn`.
            task: As for `predict`.
            options: As for `learn`.
        """
        reading = Reading.of(options)
        if not (paths := _photos.paths_in(x)):
            reading.refuse("an array")
            if y is None:
                raise ValueError("An array of examples needs its labels: `score(x, y)`.")
            predicted = self.predict(x, task=task)
            labels = checked_labels(y, len(predicted), self._classes, "test")
            return float(np.mean(predicted == labels))
        listing = _photos.listed(paths, y, self._classes, reading)
        listing._warn_of_doubts()
        splits = {"train", *(split for split, _, _ in listing.files)}
        names = _photos.names_in(listing, min(splits, key=["test", "validation", "train"].index))
        right = self._marks(names, task, listing.left_out, reading.pixel_range)
        if not right:
            raise ValueError(f"No image could be read.{first_problem(listing.left_out)}")
        warn_of_skipped(listing.left_out)
        return float(np.mean(right))

    def export(
        self, path: str | os.PathLike[str], *, preprocess: bool = True, task: int | None = None
    ) -> float:
        """Write a model that runs without this package, as `kp.export` does, and check it.

        It gives a probability for each class, holds the class names, and cannot learn.

        Args:
            path: A .keras or .tflite file, or else a SavedModel's folder.
            preprocess: For an encoder of images, the export takes uint8 images of any size. With
                False it takes what the encoder takes.
            task: For a `MultiHead`, the one to export.

        Returns:
            The largest difference from `predict_proba` on generated inputs.
        """
        linear = self._linear(task)
        self._checked_weights()
        if preprocess and len(self._shape or ()) == 3:
            self._warn_if_scaled_twice()

        def original(x: Array) -> Array:
            return self.predict_proba(x, task=task)[:, linear.classes]

        names = [self._classes[index] for index in linear.classes]
        return export_checked(self._as_model([linear]), original, path, names, preprocess)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .keras file, or replace it atomically.

        `keras.saving.load_model` opens it as a model from the encoder's own inputs (it does not
        scale uint8) to probabilities. Only `load` brings back what is needed to learn more.

        Args:
            path: It must end in .keras, and its folder must exist.
        """
        model = self._as_model(self._linears())
        self._checked_weights()
        header = {"classes": self._classes, "head": self.head._name, "input_shape": self._shape}
        header |= {"settings": self.head._settings(), "scales_uint8": self._scales}
        header["pixel_range"] = dataclasses.asdict(self._pixels)
        index = {label: i for i, label in enumerate(self._classes)}
        rows = [(digest, index[label]) for digest, label in sorted(self._hashes.items())]
        state = self.head._state() | {"photos": np.array(rows, _PHOTO)}
        _archive.write(Path(path).expanduser(), model, header, state)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        custom_objects: dict[str, Any] | None = None,
        safe_mode: bool = True,
    ) -> Self:
        """Open what `save` wrote.

        Args:
            path: The .keras file.
            custom_objects: The encoder's own classes and functions, as for Keras's `load_model`.
            safe_mode: False lets Keras run the code of a `Lambda` layer. Only for trusted files.
        """
        header, state = _archive.read(path := Path(path).expanduser())
        model = read_model(path, custom_objects=custom_objects, safe_mode=safe_mode)
        loaded = cls(model.layers[1], head=_HEADS[header["head"]](**header["settings"]))
        loaded.head._restore(state)
        loaded._classes, loaded._shape = header["classes"], tuple(header["input_shape"])
        loaded._scales = header.get("scales_uint8", True)  # version 1 has neither of these
        loaded._pixels = PixelRange(**header.get("pixel_range", {}))
        loaded._hashes = {digest: loaded._classes[i] for digest, i in state["photos"].tolist()}
        loaded._features = len(loaded.head._linears()[0].kernel)
        loaded._checksum = loaded._checked_weights()
        return loaded

    def _linears(self) -> list[Linear]:
        if not self._classes:
            raise ValueError("This classifier has learned nothing yet. Call `learn` first.")
        return list(self.head._linears())

    def _linear(self, task: int | None) -> Linear:
        linears = self._linears()
        if not isinstance(self.head, MultiHead):
            if task is not None:
                raise ValueError(f"Only a `MultiHead` takes a `task`. Received: {task=}")
        elif task is None or _checks.integer("task", task, minimum=0) >= len(linears):
            raise ValueError(
                f"A `MultiHead` needs the `task`, from 0 to {len(linears) - 1}. Received: {task=}"
            )
        return linears[task or 0]

    def _learn(self, batches: Iterator[Array], labels: Array) -> None:
        first = next(batches)
        if first.dtype == np.uint8:
            self._warn_if_scaled_twice()
        scales = self._scales if self._classes else _may_be_pixels(first)
        classes, indices = numbered(labels, self._classes)
        features, checksum = self._checked_width(first), self._checked_weights()
        embedded = (
            z for x in itertools.chain([first], batches) for z in embeddings(self.encoder, x)
        )
        self.head._learn(embedded, indices, len(classes))
        self._classes, self._features, self._checksum = classes, features, checksum
        self._shape, self._scales = self._shape or first.shape[1:], scales

    def _form(self, paths: Sequence[Path], given: Any, account: Account) -> _photos.Form:
        """What has been learned keeps its range of pixels, unless another is `given`."""
        pixels = (PixelRange(given) if given else self._pixels).decided(extents(paths), account)
        return _photos.Form(_photos.image_shape(self._shape), pixels)

    def _learn_files(self, listing: Listing, reading: Reading) -> _photos.NewPhotos:
        form = self._form([path for _, path, _ in listing.files], reading.pixel_range, listing)
        listing.doubts += listing.held_out
        listing._warn_of_doubts()
        new = _photos.NewPhotos.read(listing, self._hashes, form)
        with new.pixels:
            if new.hashes:
                names = _photos.labels_like(list(new.hashes.values()), self._classes)
                labels = checked_labels(names, len(names), self._classes, "train")
                if not any(old == name for old, name in (reading.relabel or {}).items()):
                    _photos.warn_of_near_names(self._classes, numbered(labels, self._classes)[0])
                self._learn(new.batches(), labels)
                self._hashes |= zip(new.hashes, labels.tolist(), strict=True)
                self._pixels = form.pixels
            elif not new.repeated:
                raise ValueError(f"There is no image to learn.{first_problem(listing.left_out)}")
        return new

    def _predictions(
        self, paths: Sequence[Path], task: int | None, skipped: list[str], pixel_range: Any = None
    ) -> Iterator[tuple[Path, Any, float]]:
        """(file, label, probability) of each file that can be read."""
        self._linear(task)
        for read, images in _photos.decoded(
            paths, self._form(paths, pixel_range, Account()), skipped
        ):
            for path, row in zip(read, self.predict_proba(images, task=task), strict=True):
                yield path, self._classes[row.argmax()], float(row.max())

    def _marks(
        self, names: dict[Path, str], task: int | None, skipped: list[str], pixel_range: Any = None
    ) -> list[bool]:
        """Whether each readable file is predicted to have its name."""
        predictions = self._predictions(list(names), task, skipped, pixel_range)
        return [_photos.is_named(label, names[path]) for path, label, _ in predictions]

    def _logits(self, x: Examples, task: int | None) -> tuple[Linear, Array]:
        linear = self._linear(task)
        logits: list[Array] = []
        if paths := _photos.paths_in(x):
            batches = _photos.all_decoded(paths, self._form(paths, None, Account()))
        else:
            batches = iter([self._checked_inputs(x, "test")])
        for inputs in batches:
            if inputs.dtype == np.uint8 and not logits:
                self._warn_if_scaled_twice()
            self._checked_width(inputs)
            logits += [linear.logits(z) for z in embeddings(self.encoder, inputs)]
        return linear, np.concatenate(logits)

    def _checked_inputs(self, x: Examples, split: str) -> Array:
        raw = "int" in input_dtype(self.encoder) or takes_raw_pixels(self.encoder)
        inputs = checked_inputs(cast(ArrayLike, x), self._shape, split, any_range=raw)
        unscaled = inputs.dtype == np.uint8 and not self._scales
        return inputs.astype(np.float32) if unscaled else inputs

    def _warn_if_scaled_twice(self) -> None:
        if "int" not in input_dtype(self.encoder) and takes_raw_pixels(self.encoder):
            warnings.warn(
                "uint8 images and image files are scaled to [0, 1], and the encoder's `Rescaling` "
                "layer divides them again. Put `keras.layers.Rescaling(255)` in front of it.",
                stacklevel=4,
            )

    def _checked_width(self, inputs: Array) -> int:
        """An encoder that takes any size of image may put out another width for each."""
        if self._features and self._shape == inputs.shape[1:]:
            return self._features
        features = int(next(embeddings(self.encoder, inputs[:1])).shape[1])
        if self._features not in (0, features):
            raise ValueError(
                f"The head has {self._features} features, and inputs of shape {inputs.shape[1:]} "
                f"give {features}."
            )
        return features

    def _checked_weights(self) -> str:
        digest = hashlib.sha256()
        for weight in self.encoder.get_weights():
            digest.update(weight.tobytes())
        if self._checksum not in ("", digest.hexdigest()):
            raise ValueError(
                "The encoder's weights have changed since the head learned from it. Restore "
                "them, or start a new classifier."
            )
        return digest.hexdigest()

    def _as_model(self, linears: list[Linear]) -> keras.Model:
        name, inputs = self.encoder.name, keras.Input(self._shape, dtype=input_dtype(self.encoder))
        (z,) = keras.tree.flatten(self.encoder(inputs, training=False))
        z = keras.layers.Reshape((self._features,), name=f"{name}_flat", dtype="float32")(z)
        outputs = []
        for task, linear in enumerate(linears):
            options = {"name": f"{name}_head{task}", "dtype": "float32"}
            dense = keras.layers.Dense(len(linear.bias), "softmax", **options)
            outputs.append(dense(z))
            dense.set_weights([linear.kernel, linear.bias])
        return keras.Model(inputs, outputs if isinstance(self.head, MultiHead) else outputs[0])

    def __repr__(self) -> str:
        return f"<IncrementalClassifier: {len(self._classes)} classes, {self.head!r}>"


def _may_be_pixels(x: Array) -> bool:
    """Rows of numbers may be flattened images only if they are bytes, or fractions from 0 to 1."""
    if x.dtype == np.uint8 or x.ndim > 2:
        return True
    return bool(x.min() >= 0 and x.max() <= 1 and (x % 1).any())
