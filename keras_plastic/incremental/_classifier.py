import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic._keras.models import read_model
from keras_plastic.data._account import Reading
from keras_plastic.data._reading import warn_of_skipped
from keras_plastic.exporting.internal import export_checked
from keras_plastic.incremental import _archive, _corrections, _held_out, _photos, _sources
from keras_plastic.incremental._calibration import Calibration
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.incremental._head import Head
from keras_plastic.incremental._learning_files import learn_files
from keras_plastic.incremental._ledger import Ledger
from keras_plastic.incremental._readout import Readout, softmax
from keras_plastic.incremental._scorecard import Scorecard, scored
from keras_plastic.incremental._softmax_heads import MultiHead, SoftmaxHead
from keras_plastic.incremental._state import State
from keras_plastic.incremental._sums import with_diagonal_only

_KINDS: list[type[ExactHead | SoftmaxHead | MultiHead]] = [ExactHead, SoftmaxHead, MultiHead]
_HEADS = {kind._name: kind for kind in _KINDS}
Examples: TypeAlias = ArrayLike | _photos.AnyPath | Sequence[_photos.AnyPath]


class IncrementalClassifier:
    """A frozen encoder and a linear head, to which classes and examples can be added at any time.

    With the exact head, what it has learned can also be corrected, and it can tell what is unlike
    anything learned. A call that raises leaves the classifier as it was.

    Images of any type reach the encoder in its own range of pixels: [0, 1], or 0 to 255 if it
    scales them itself. Those whose range cannot be told are refused. An encoder that takes
    integers, or looks its input up as token ids, gets it unscaled.

    For rows of numbers the first `learn` decides: if those are no pixels, uint8 rows are never
    scaled. Image files are cropped at the centre and resized to the encoder's input. A data frame's
    columns count by their names.

    Args:
        encoder: Any Keras model with one input and one output, such as `kp.zoo.encoder(...)` or
            `kp.zoo.deep_prior(...)`. It is run in inference mode and never trained, and its weights
            must not change. None takes rows that are features already.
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
        self,
        encoder: keras.Model | None,
        *,
        head: str | ExactHead | SoftmaxHead | MultiHead = "exact",
    ) -> None:
        frozen = FrozenEncoder.of(encoder)
        if not isinstance(head, str | Head):
            raise TypeError(
                f"`head` must be a name or an instance, such as `ExactHead()`. Received: {head=}"
            )
        own = (
            type(head)(**head._settings())
            if isinstance(head, Head)
            else _HEADS[checks.choice("head", head, _HEADS)]()
        )
        if isinstance(own, ExactHead):
            own._settle(pretrained=bool(frozen.source), table=frozen.is_table)
            own._dtype = "float64" if encoder is None else "float32"
        self._encoder, self._state = encoder, State(frozen, own)

    @property
    def encoder(self) -> keras.Model:
        """The encoder that was given."""
        return self._encoder

    @property
    def head(self) -> Any:
        """The `ExactHead`, `SoftmaxHead` or `MultiHead` in use."""
        return self._state.head

    @property
    def classes(self) -> list[Any]:
        """The labels so far, in the order of `predict_proba`'s columns.

        New ones are appended, in sorted order. They move up only if an earlier one is removed.
        """
        return list(self._state.classes)

    def learn(
        self,
        x: Examples,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | str | None = None,
        **options: Any,
    ) -> Self:
        """Add examples of new or known classes, and return the classifier.

        Args:
            x: An array or data frame with one example per row, texts, or a `tf.data` set of (x, y)
                or (x, y, weight). Or one or several paths: of a folder with one folder per class,
                of a CSV of photos' labels, or for a classifier of tables or texts, of a CSV of
                those. Only the training split is learned. A file that has been learned before is
                passed over, and one that cannot be read is named in a warning.
            y: Names or whole numbers; a one-hot row stands for the number of its column. Paths of
                image files or folders may be given one name, or a name each.
            sample_weight: For the exact head, how many times each example counts. For a CSV of
                features or texts, the heading of the column that says so.
            options: For paths, those of `kp.data.load` from `splits` on, and `columns`, the
                headings of a CSV's features or text. A `pixel_range` is kept, for all later files.
        """
        state = self._state
        if paths := _sources.paths_for(state.frozen, x, bare=y is None):
            warn_of_skipped(learn_files(state, paths, y, sample_weight, options).account.left_out)
        else:
            Reading.of(options).refuse("an array")
            state.learn(
                _sources.in_memory(state.frozen, x, y, sample_weight, state.classes, "train")
            )
        return self

    def forget(
        self,
        x: Examples,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | str | None = None,
        **options: Any,
    ) -> Self:
        """Take examples out, as if they had never been learned, and return the classifier.

        One that was not learned is refused. A class goes with its last example.

        Args:
            x: As for `learn`. An image file is known by its content, wherever it lies now.
            y: The labels that they were learned with, or one for all. Only equal rows in different
                classes need them, and the arrays that release 0.1.0 learned.
            sample_weight: Needed only if some were learned with a weight of 0.
            options: As for `learn`.
        """
        examples = _sources.learned(self._state.frozen, x, y, self.classes, options, sample_weight)
        _corrections.forget(self._state, examples, as_labelled=y is not None)
        warn_of_skipped(list(dict.fromkeys(examples.account.left_out)))
        return self

    def relabel(
        self,
        x: Examples,
        y: ArrayLike | None = None,
        *,
        was: ArrayLike | None = None,
        sample_weight: ArrayLike | str | None = None,
        **options: Any,
    ) -> Self:
        """Give learned examples their right labels, and return the classifier.

        Args:
            x, sample_weight, options: As for `forget`.
            y: The right labels, or one for all. Folders and CSV files may bring their own.
            was: The labels that they were learned with, where `forget` would need them.
        """
        examples = _sources.learned(self._state.frozen, x, y, self.classes, options, sample_weight)
        _corrections.relabel(self._state, examples, was)
        warn_of_skipped(list(dict.fromkeys(examples.account.left_out)))
        return self

    def rename(self, names: Mapping[Any, Any]) -> Self:
        """Rename classes, and return the classifier. Those that end with one name are joined.

        Args:
            names: From old names to new ones. A joined class has the place of its first part.
        """
        _corrections.rename(self._state, names)
        return self

    def drop(self, *names: Any) -> Self:
        """Remove classes without having their examples, and return the classifier.

        Their names, counts, means and hashes go. The spread of their examples about those means
        stays in the sums, where it acts as a further penalty. `forget` leaves nothing.

        Args:
            names: The classes.
        """
        _corrections.drop(self._state, list(names))
        return self

    def merge(self, other: "IncrementalClassifier") -> Self:
        """Add all that another classifier has learned, and return this one.

        Args:
            other: It must have the same encoder and expansion, and no file in common with this
                one. It is not changed. Classes of one name are joined.
        """
        if not isinstance(other, IncrementalClassifier):
            raise TypeError(
                "`other` must be a classifier; open a file with `IncrementalClassifier.load`. "
                f"Received: other={checks.shown(other)}"
            )
        _corrections.merge(self._state, other._state)
        return self

    def calibrate(self, x: Examples, y: ArrayLike | None = None, **options: Any) -> Self:
        """Fit the confidence to held-out examples, note their novelty, and return the classifier.

        No prediction changes. Learning or correcting anything undoes it.

        Args:
            x: As for `learn`, with examples of all classes. Of files, the validation split is
                used, or else the test split, or else all.
            y: As for `learn`.
            options: As for `learn`.
        """
        examples = self._labelled(x, y, options, _sources.VALIDATION_FIRST)
        _held_out.calibrate(self._state, examples)
        warn_of_skipped(examples.account.left_out)
        return self

    def embed(self, x: Examples) -> Array:
        """What the encoder puts out for each example, as a flat row.

        Args:
            x: As for `predict`.
        """
        return np.concatenate(list(self._embedded(x)))

    def predict_proba(self, x: Examples, *, task: int | None = None) -> Array:
        """A row of probabilities for each example, with a column for each of `classes`.

        Args:
            x: As for `predict`.
            task: As for `predict`.
        """
        readout = self._state.readout(task)
        logits = np.concatenate(list(map(readout.logits, self._embedded(x))))
        probabilities = np.zeros((len(logits), len(self.classes)), np.float32)
        probabilities[:, readout.linear.classes] = softmax(logits)
        return probabilities

    def predict(
        self,
        x: Examples,
        *,
        task: int | None = None,
        false_alarms: float | None = None,
        unknown: str | int | None = None,
    ) -> Array:
        """The likeliest label of each example, as labels were given.

        Args:
            x: An array, a data frame, texts or a `tf.data` set; or the paths of image files or CSV
                files. To a text encoder a string is text, and only a `pathlib.Path` is a file.
            task: Counts the calls of `learn` from 0. A `MultiHead` needs it, and no other takes it.
            false_alarms: After `calibrate`: answer `unknown` to the most novel examples, so that
                this share of those like the held-out ones get that answer too.
            unknown: That answer. By default "unknown", or −1 if the classes are numbers.
        """
        readout = self._state.readout(task)
        names, threshold = self._state.answers(readout, false_alarms, unknown)
        choices = [readout.choices(z, threshold) for z in self._embedded(x)]
        labels: Array = np.array(names)[np.concatenate(choices)]
        return labels

    def novelty(self, x: Examples) -> Array:
        """A number for each example. The higher it is, the less it is like anything learned.

        It adds two squared distances: from the ridge's scores to the nearest one-hot row, and from
        the features to the nearest class's mean, in standard deviations and per feature.

        Args:
            x: As for `predict`.
        """
        self._state.sums("`novelty`")
        return np.concatenate(list(map(self._state.readout(None).novelty, self._embedded(x))))

    def score(
        self, x: Examples, y: ArrayLike | None = None, *, task: int | None = None, **options: Any
    ) -> float:
        """The accuracy, with an example of a class that has not been learned counted as wrong.

        Args:
            x: As for `learn`. Of files, the test split is scored, or else the validation split, or
                else all, whether or not they have been learned.
            y: As for `learn`.
            task: As for `predict`.
            options: As for `learn`.
        """
        return self.scorecard(x, y, task=task, **options).accuracy

    def scorecard(
        self, x: Examples, y: ArrayLike | None = None, *, task: int | None = None, **options: Any
    ) -> Scorecard:
        """`score` in detail: by class, with the confusions and the worst mistakes.

        Args:
            x, y, task, options: As for `score`.
        """
        self._state.readout(task)
        examples = self._labelled(x, y, options, _sources.HELD_OUT_FIRST)
        card = scored(self._state, examples, task)
        warn_of_skipped(examples.account.left_out)
        assert card
        return card

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        preprocess: bool = True,
        task: int | None = None,
        false_alarms: float | None = None,
        unknown: str | int | None = None,
    ) -> float:
        """Write a model that runs without this package, as `kp.export` does, and check it.

        It gives a probability for each class, holds the class names, and cannot learn. For text it
        takes token ids, and holds the tokenizer.

        Args:
            path: A .keras or .tflite file, or else a SavedModel's folder.
            preprocess: For an encoder of images, the export takes uint8 images of any size. With
                False it takes what the encoder takes.
            task: For a `MultiHead`, the one to export.
            false_alarms: As for `predict`. It adds a last output, which is no probability: it is
                the largest exactly where the answer is `unknown`.
            unknown: As for `predict`.

        Returns:
            The largest difference from `predict_proba` on generated inputs.
        """
        frozen, readout = self._state.frozen, self._state.readout(task)
        names, threshold = self._state.answers(readout, false_alarms, unknown)
        frozen.checked_weights()
        # An export's own preprocessing gives pixels in [0, 1].
        is_image = (frozen.shape or ())[2:] in ((1,), (3,))
        white = 255 if preprocess and is_image and frozen.input_range == "raw" else 1

        def original(x: Array) -> Array:
            embedded = frozen.embed(x if white == 1 else white * x)
            return np.concatenate([readout.outputs(z, threshold) for z in embedded])

        model = self._as_model([readout], threshold)
        if white != 1:
            pixels = keras.Input(frozen.shape)
            model = keras.Model(
                pixels, model(keras.layers.Rescaling(white, dtype="float32")(pixels))
            )
        return export_checked(
            model, original, path, names, preprocess, frozen.columns, self._state.typical_rows()
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .keras file, or replace it atomically.

        `keras.saving.load_model` opens it as a model from the encoder's own inputs (it does not
        scale uint8) to probabilities. Only `load` brings back what is needed to learn more.

        Args:
            path: It must end in .keras, and its folder must exist.
        """
        state = self._state
        model = self._as_model(state.readouts())
        state.frozen.checked_weights()
        header = {"classes": state.classes, "head": self.head._name}
        header |= {"settings": self.head._settings()} | state.frozen.header()
        arrays = self.head._state() | state.ledger.arrays()
        arrays |= state.calibration.arrays() if state.calibration else {}
        _archive.write(Path(path).expanduser(), model, header, arrays)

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
        return cls._load(path, {"custom_objects": custom_objects, "safe_mode": safe_mode})

    @classmethod
    def _load(
        cls, path: str | os.PathLike[str], options: dict[str, Any], *, to_answer: bool = False
    ) -> Self:
        """`to_answer` is quicker, but the result must not be changed or saved."""
        header, arrays = _archive.read(path := Path(path).expanduser())
        model = read_model(path, **options)
        arrays = with_diagonal_only(arrays) if to_answer else arrays
        frozen, head = (
            FrozenEncoder.restored(model, header),
            _HEADS[header["head"]](**header["settings"]),
        )
        head._restore(arrays)
        loaded = cls(None)
        loaded._encoder = frozen.model
        later = Ledger.restored(arrays), Calibration.restored(arrays)
        loaded._state = State(frozen, head, header["classes"], *later)
        return loaded

    def _labelled(
        self, x: Examples, y: Any, options: dict[str, Any], splits: Sequence[str]
    ) -> _sources.Examples:
        return _sources.labelled(self._state.frozen, x, y, self.classes, options, splits)

    def _embedded(self, x: Examples) -> Iterator[Array]:
        frozen = self._state.frozen
        examples = _sources.unlabelled(frozen, x)
        if frozen.takes_text and isinstance(x, str) and x.endswith(".csv") and os.path.isfile(x):
            warnings.warn(f"{x!r} is taken as a text. For the file, pass a `Path`.", stacklevel=3)
        return examples.embedded(frozen)

    def _as_model(self, readouts: list[Readout], threshold: float | None = None) -> keras.Model:
        name, inputs, z = self._state.frozen.symbols()
        outputs = [one.layers(f"{name}_head{i}", z, threshold) for i, one in enumerate(readouts)]
        return keras.Model(inputs, outputs if isinstance(self.head, MultiHead) else outputs[0])

    def __repr__(self) -> str:
        return f"<IncrementalClassifier: {len(self.classes)} classes, {self.head!r}>"
