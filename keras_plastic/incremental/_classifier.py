"""`IncrementalClassifier`: the public face of the package."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeAlias

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data import Account
from keras_plastic.data.internal import ReadOptions, paths_in, warn_of_left_out
from keras_plastic.exporting.internal import export_checked
from keras_plastic.incremental import _corrections, _held_out, _learning, _merging, _storing
from keras_plastic.incremental._answers import Answers, answers_of, choices_of
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._exact_head import ExactHead, ExactLearner
from keras_plastic.incremental._head import Head, copy_of, follow, learner_of
from keras_plastic.incremental._scorecard import MultiLabelScorecard
from keras_plastic.incremental._softmax_heads import MultiHead, SoftmaxHead
from keras_plastic.incremental._state import ClassifierState
from keras_plastic.incremental._storing import HEADS

Source: TypeAlias = Any
"""An array, texts, a data frame, dicts, a data set, or paths."""


class IncrementalClassifier:
    """A frozen encoder and a head, to which classes and examples can be added at any time.

    With the exact head, what it has learned can also be corrected, and it can tell what is unlike
    anything learned. A call that raises leaves the classifier as it was.

    Threads may share it. Each call takes effect at one moment, changes take turns, and answers
    come from the last finished change while the next is under way.

    Images of any type reach the encoder in its own range of pixels: [0, 1], or 0 to 255 if it
    scales them itself. Those whose range cannot be told are refused. An encoder that takes
    integers, or looks its input up as token ids, gets it unscaled.

    For rows of numbers the first `learn` decides: if those are no pixels, uint8 rows are never
    scaled. Image files are cropped at the centre and resized to the encoder's input. A table's
    columns count by their headings, and the first table decides their types.

    Args:
        encoder: Any Keras model with one input and one output, such as `kp.zoo.encoder(...)` or
            `kp.zoo.deep_prior(...)`. It is run in inference mode and never trained, and its weights
            must not change. None takes tables, and rows that are features already.
        head: "exact", "softmax" or "multi"; or an `ExactHead`, `SoftmaxHead` or `MultiHead`, of
            which only the settings are taken.
        multi_label: Whether an example may have any number of labels. Each label in `y` is then a
            list, or `y` is a matrix of 0 and 1; `predict` returns lists; and the probabilities of
            an example need not sum to 1.

    Example:

    >>> data = kp.data.load()
    >>> clf = kp.IncrementalClassifier(kp.zoo.deep_prior("lenet"))
    >>> for task in kp.streams.split_classes(data, classes_per_task=5, class_order="sorted"):
    ...     _ = clf.learn(*task.arrays())
    >>> clf.classes, clf.score(*data.test.arrays()) > 0.7
    ([0, 1, 2, 3, 4, 5, 6, 7, 8, 9], True)
    """

    _state: ClassifierState
    _head: Head
    _lock: threading.RLock
    _saving: threading.Lock

    def __init__(
        self,
        encoder: keras.Model | None,
        *,
        head: str | ExactHead | SoftmaxHead | MultiHead = "exact",
        multi_label: bool = False,
    ) -> None:
        frozen = FrozenEncoder.of(encoder)
        if isinstance(head, Head):
            fresh: Head = type(head)(**learner_of(head).settings())
        elif isinstance(head, str):
            fresh = HEADS[checks.choice("head", head, HEADS)]()
        else:
            raise TypeError(
                f"`head` must be a name or an instance, such as `ExactHead()`. Received: {head=}"
            )
        learner = learner_of(fresh)
        if isinstance(learner, ExactLearner):
            dtype = "float64" if encoder is None else "float32"
            learner.choose_defaults(
                pretrained=bool(frozen.source), table=frozen.is_table, dtype=dtype
            )
        state = ClassifierState(frozen, fresh)
        if checks.flag("multi_label", multi_label):
            exact = state.exact("`multi_label`")
            if exact.balanced:
                raise ValueError(
                    "With `multi_label`, each label is judged apart: drop `balanced` (--balanced)."
                )
            exact.exclusive = False
            state.label_sets = []
        self.__setstate__({"encoder": encoder, "state": state})

    @property
    def encoder(self) -> keras.Model:
        """The encoder that was given."""
        return self._encoder

    @property
    def head(self) -> Any:
        """The `ExactHead`, `SoftmaxHead` or `MultiHead` in use."""
        return self._head

    @property
    def multi_label(self) -> bool:
        """Whether an example may have several labels."""
        return self._state.multi_label

    @property
    def classes(self) -> list[Any]:
        """The labels so far, in the order of `predict_proba`'s columns.

        New ones are appended, in sorted order. They move up only if an earlier one is removed.
        """
        return list(self._state.classes)

    @property
    def counts(self) -> dict[Any, int | None]:
        """The number of examples of each class. Only the exact head knows it; others give None."""
        return self._state.counts()

    @property
    def account(self) -> Account:
        """How the last call of `learn` read its source: column types, and what it left out."""
        return self._state.account

    def learn(
        self,
        x: Source,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | str | None = None,
        **options: Any,
    ) -> Self:
        """Add examples of new or known classes, and return the classifier.

        Args:
            x: An array with one example per row, texts, a data frame, a list of dicts, a
                `kp.data.Dataset`, or a `tf.data` set of (x, y) or (x, y, weight). Or one or several
                paths: of folders with one folder per class, or of tables. A table lists photos and
                their labels, or holds features or texts. Only the training split is learned. A
                photo or a file's row that has been learned before is passed over, and one that
                cannot be read is named in a warning.
            y: Names or whole numbers; a one-hot row stands for its column. Paths of image files or
                folders may be given one name, or a name each. A table may have its own labels.
            sample_weight: For the exact head, how many times each example counts. For a table, it
                may be the heading of the column that says so.
            options: For folders and tables, those of `kp.data.load` from `splits` on. A
                `pixel_range` and the columns' types are kept, for all later files. There are two
                more. `id_column` names the column by which examples are known, so that a changed
                row is a correction; the classifier then keeps every row's features. Without one,
                `repeats` says whether to "skip" or to "learn" a file's rows that equal learned
                ones. By default they are skipped, unless chance explains them. With `multi_label`,
                `label_separator` is what parts the labels in a cell, and `label_column` may list a
                column of 0 and 1 for each label.
        """
        read_options = ReadOptions.of(options)
        with self._changing() as state:
            examples = state.read("learn", read_options, x, y, sample_weight)
            _learning.learn(state, examples, read_options)
            warn_of_left_out(examples.account.left_out)
        return self

    def forget(
        self,
        x: Source,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | str | None = None,
        **options: Any,
    ) -> Self:
        """Take examples out, as if they had never been learned, and return the classifier.

        One that was not learned is refused. A class goes with its last example.

        Args:
            x: As for `learn`. An image file is known by its content, wherever it lies now. After
                learning with an `id_column`, a table needs only that column.
            y: The labels that they were learned with, or one for all. Only equal rows in different
                classes need them, and the arrays that release 0.1.0 learned.
            sample_weight: Needed only if some were learned with a weight of 0.
            options: As for `learn`.
        """
        read_options = ReadOptions.of(options)
        with self._changing() as state:
            examples = _corrections.examples_to_correct(state, x, y, sample_weight, read_options)
            _corrections.forget(state, examples, as_labelled=y is not None)
            warn_of_left_out(examples.account.left_out)
        return self

    def relabel(
        self,
        x: Source,
        y: ArrayLike | None = None,
        *,
        was: ArrayLike | None = None,
        sample_weight: ArrayLike | str | None = None,
        **options: Any,
    ) -> Self:
        """Give learned examples their right labels, and return the classifier.

        Args:
            x, sample_weight, options: As for `forget`.
            y: The right labels, or one for all. Folders and tables may bring their own.
            was: The labels that they were learned with, where `forget` would need them.
        """
        read_options = ReadOptions.of(options)
        with self._changing() as state:
            examples = _corrections.examples_to_correct(state, x, y, sample_weight, read_options)
            _corrections.relabel(state, examples, was)
            warn_of_left_out(examples.account.left_out)
        return self

    def rename(self, names: Mapping[Any, Any]) -> Self:
        """Rename classes, and return the classifier. Those that end with one name are joined.

        Args:
            names: From old names to new ones. A joined class has the place of its first part.
        """
        with self._changing() as state:
            _corrections.rename(state, names)
        return self

    def drop(self, *names: Any) -> Self:
        """Remove classes without having their examples, and return the classifier.

        Their names, counts, means and hashes go. With many classes or features, or an expansion,
        the spread of their examples about those means stays in the sums, where it acts as a further
        penalty. `forget` leaves nothing. With `multi_label` the examples stay, without the label.

        Args:
            names: The classes.
        """
        with self._changing() as state:
            _corrections.drop(state, list(names))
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
        if other is self:
            raise ValueError("A classifier cannot be merged with itself: all would count twice.")
        # Both are held, in one order for all threads, so that two may merge each other at once.
        first, second = (self, other) if id(self) < id(other) else (other, self)
        with first._lock, second._lock, self._changing() as state:
            _merging.merge(state, other._state)
        return self

    def calibrate(self, x: Source, y: ArrayLike | None = None, **options: Any) -> Self:
        """Fit the confidence to held-out examples, note their novelty, and return the classifier.

        No prediction changes. The result outlasts later changes: the threshold of "unknown" moves
        with the classifier. Calibrate again after large ones. No example is kept.

        Args:
            x: As for `learn`, with examples of all classes. Of files, the validation split is
                used, or else the test split, or else all.
            y: As for `learn`.
            options: As for `learn`.
        """
        read_options = ReadOptions.of(options)
        with self._changing() as state:
            examples = _held_out.examples_to_score(state, x, y, read_options, prefer="validation")
            _held_out.calibrate(state, examples)
            warn_of_left_out(examples.account.left_out)
        return self

    def embed(self, x: Source, **options: Any) -> Array:
        """What the encoder puts out for each example, as a flat row. For a table, its features.

        Args:
            x, options: As for `predict`.
        """
        return np.concatenate(list(_embedded(self._state, x, options)))

    def predict_proba(self, x: Source, *, task: int | None = None, **options: Any) -> Array:
        """A row of probabilities for each example, with a column for each of `classes`.

        Args:
            x, task, options: As for `predict`.
        """
        state = self._serving()
        readout = state.readout(task)
        parts = [readout.of(z).probabilities() for z in _embedded(state, x, options)]
        probabilities = np.zeros((sum(map(len, parts)), len(state.classes)), np.float32)
        probabilities[:, readout.linear.classes] = np.concatenate(parts)
        return probabilities

    def predict(
        self,
        x: Source,
        *,
        task: int | None = None,
        false_alarms: float | None = None,
        unknown: str | int | None = None,
        **options: Any,
    ) -> Any:
        """An array of each example's likeliest label, as labels were given.

        With `multi_label`, a list with the sorted list of each example's labels.

        Args:
            x: An array, texts, a data frame, dicts or a `tf.data` set; or the paths of image files
                or tables. To a text encoder a string is text, and only a `pathlib.Path` is a file.
            task: Counts the calls of `learn` from 0. A `MultiHead` needs it, and no other takes it.
            false_alarms: After `calibrate`: answer `unknown` to the most novel examples, so that
                this share of those like the held-out ones get that answer too.
            unknown: That answer. By default "unknown", or −1 if the classes are numbers.
            options: `decimal`, `date_order`, `sheet` or `pixel_range`, as for `kp.data.load`.
        """
        state = self._serving()
        readout = state.readout(task)
        names, threshold = state.answers(readout, false_alarms, unknown)
        parts = [choices_of(readout.of(z), names, threshold) for z in _embedded(state, x, options)]
        if state.multi_label:
            return [labels for part in parts for labels in part]
        return np.concatenate(parts)

    def answer(
        self,
        x: Source,
        *,
        top: int = 3,
        false_alarms: float | None = None,
        task: int | None = None,
        **options: Any,
    ) -> Answers:
        """The likeliest labels of each example, their confidences, and whether it is unknown.

        All come from one pass through the encoder, and from the classifier as it was at one moment.

        Args:
            x, task, options: As for `predict`.
            top: How many labels to give, if there are so many classes.
            false_alarms: As for `predict`. Without it, no example is unknown.

        Example:

        >>> clf = kp.IncrementalClassifier(None).learn([[0], [1], [9], [10]], ["a", "a", "b", "b"])
        >>> labels, confidences, unknown = clf.answer([[8]], top=2)
        >>> labels.tolist(), bool(confidences[0, 0] > 0.9), unknown.tolist()
        ([['b', 'a']], True, [False])
        """
        top = checks.integer("top", top)
        state = self._serving()
        readout = state.readout(task)
        names, threshold = state.names(readout), state.threshold(false_alarms)
        embedded = _embedded(state, x, options)
        parts = [answers_of(readout.of(z), names, top, threshold) for z in embedded]
        return Answers(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def novelty(self, x: Source, **options: Any) -> Array:
        """A number for each example. The higher it is, the less it is like anything learned.

        It adds two squared distances: from the ridge's scores to the nearest one-hot row, and from
        the features to the nearest class's mean, in standard deviations and per feature.

        Args:
            x, options: As for `predict`.
        """
        state = self._serving()
        state.sums("`novelty`")
        readout = state.readout(None)
        return np.concatenate([readout.of(z).novelty() for z in _embedded(state, x, options)])

    def score(
        self, x: Source, y: ArrayLike | None = None, *, task: int | None = None, **options: Any
    ) -> float:
        """The accuracy, with an example of a class that has not been learned counted as wrong.

        With `multi_label`, the micro-F1.

        Args:
            x: As for `learn`. Of files, the test split is scored, or else the validation split, or
                else all, whether or not they have been learned.
            y: As for `learn`.
            task: As for `predict`.
            options: As for `learn`.
        """
        card = self.scorecard(x, y, task=task, **options)
        return card.micro_f1 if isinstance(card, MultiLabelScorecard) else float(card.accuracy)

    def scorecard(
        self, x: Source, y: ArrayLike | None = None, *, task: int | None = None, **options: Any
    ) -> Any:
        """`score` in detail: a `Scorecard`, or with `multi_label` a `MultiLabelScorecard`.

        Args:
            x, y, task, options: As for `score`.
        """
        state = self._serving()
        state.readout(task)
        examples = _held_out.examples_to_score(state, x, y, ReadOptions.of(options), prefer="test")
        card = _held_out.scored(state, examples, task)
        warn_of_left_out(examples.account.left_out)
        return card

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        preprocess: bool = True,
        task: int | None = None,
        false_alarms: float | None = None,
        unknown: str | int | None = None,
        int8: bool = False,
        examples: Any = None,
    ) -> float:
        """Write a model that runs without this package, as `kp.export` does, and check it.

        It gives a probability for each class, holds the class names, and cannot learn. For text it
        takes token ids, and holds the tokenizer. For a table it takes `embed`'s rows, in float32.

        Args:
            path: A .keras, .tflite or .onnx file, or else a SavedModel's folder.
            preprocess: For an encoder of images, the export takes uint8 images of any size. With
                False it takes what the encoder takes.
            task: For a `MultiHead`, the one to export.
            false_alarms: As for `predict`. It adds a last output, which is no probability: it is
                the largest exactly where the answer is `unknown`, or with `multi_label` over 0.5.
            unknown: As for `predict`.
            int8, examples: As for `kp.export`.

        Returns:
            The largest difference from `predict_proba` on the inputs of the check.
        """
        state = self._state
        readout = state.readout(task)
        names, threshold = state.answers(readout, false_alarms, unknown)
        with _storing.exportable(state, readout, threshold, preprocess=preprocess) as parts:
            return export_checked(
                destination=path,
                class_names=names,
                preprocess=preprocess,
                int8=int8,
                examples=examples,
                **parts._asdict(),
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .keras file, or replace it atomically.

        `keras.saving.load_model` opens it as a model from the encoder's own inputs (it does not
        scale uint8) to probabilities. Only `load` brings back what is needed to learn more.

        Args:
            path: It must end in .keras, and its folder must exist.
        """
        with self._saving:  # or an earlier state might be written last
            _storing.save(self._state, Path(path).expanduser())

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
        path = Path(path).expanduser()
        state = _storing.load(path, custom_objects=custom_objects, safe_mode=safe_mode)
        loaded = cls.__new__(cls)
        loaded.__setstate__({"encoder": state.encoder.model, "state": state})
        return loaded

    def _serving(self) -> ClassifierState:
        """Returns the state to answer from, which no change touches."""
        self._is_serving = True
        return self._state

    @contextlib.contextmanager
    def _changing(self) -> Iterator[ClassifierState]:
        """Yields a copy of the state, which replaces it if the block ends well."""
        with self._lock:
            was_serving, self._is_serving = self._is_serving, False
            state = self._state.copy()
            yield state
            # Solving here keeps answers from waiting. Where none are asked for, it is put off.
            if state.classes and (was_serving or self._is_serving):
                state.readouts()
            follow(self._head, state.head)
            self._state = state

    def __getstate__(self) -> dict[str, Any]:
        return {"encoder": self._encoder, "state": self._state}

    def __setstate__(self, parts: dict[str, Any]) -> None:
        self._encoder = parts["encoder"]
        self._state = parts["state"]
        self._head = copy_of(self._state.head)
        follow(self._head, self._state.head)
        self._lock = threading.RLock()
        self._saving = threading.Lock()
        self._is_serving = False

    def __repr__(self) -> str:
        return f"<IncrementalClassifier: {len(self.classes)} classes, {self.head!r}>"


def state_of(classifier: IncrementalClassifier) -> ClassifierState:
    """Returns what a classifier holds, for the commands, which show more than its methods do."""
    return classifier._state


def _embedded(state: ClassifierState, x: Source, options: dict[str, Any]) -> Iterator[Array]:
    """Yields an embedding for each row or file, in order."""
    folders = [] if state.encoder.takes_rows else [p for p in paths_in(x) if p.is_dir()]
    if folders:
        raise ValueError(
            f"{folders[0]} is a folder. Pass a list of image files, so that you know whose each "
            "row is."
        )
    names_a_file = isinstance(x, str) and x.endswith(".csv") and os.path.isfile(x)
    if names_a_file and state.encoder.takes_text:
        warnings.warn(f"{x!r} is taken as a text. For the file, pass a `Path`.", stacklevel=3)
    examples = state.read("predict", ReadOptions.of(options), x)
    warn_of_left_out(examples.account.left_out)
    return state.embedded(examples)
