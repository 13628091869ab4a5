"""All that a classifier holds, and adding examples to it."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import printable
from keras_plastic._base.types import Array
from keras_plastic.data import Account
from keras_plastic.data.internal import (
    Examples,
    InputSpec,
    Purpose,
    ReadOptions,
    Schema,
    checked_labels,
    class_for,
    classes_for,
    label_sets,
    precise_hashes_of,
    read_examples,
    single_labels,
)
from keras_plastic.incremental._calibration import Calibration
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._entries import Entries, sparse
from keras_plastic.incremental._exact_head import ExactHead, ExactLearner
from keras_plastic.incremental._head import Head, Learner, copy_of, learner_of
from keras_plastic.incremental._ledger import Ledger
from keras_plastic.incremental._outliers import check_outliers
from keras_plastic.incremental._readout import Outputs, Readout
from keras_plastic.incremental._softmax_heads import MultiHead
from keras_plastic.incremental._sums import Sums

_TYPICAL_ROWS = 6
_LARGE = 1e4


def numbered(labels: Array, known: list[Any]) -> tuple[list[Any], Array]:
    """Returns the known classes followed by the new ones, sorted, and each label's index."""
    different = np.unique(labels)
    places = np.searchsorted(different, labels)  # which takes less memory than `return_inverse`
    classes = list(dict.fromkeys(known + different.tolist()))
    index = {label: i for i, label in enumerate(classes)}
    return classes, np.array([index[label] for label in different.tolist()], int)[places]


def entries_of(
    examples: Examples, kinds: Array, weights: Array, rows: Array | None = None
) -> Entries:
    """Returns what the ledger is to know of these examples, whose values are any `rows`."""
    hashes, precise = examples.hashes(), None
    if examples.files is not None or examples.ids is not None:
        precise = examples.precise_hashes()
    elif rows is not None and rows.dtype == np.float64:
        # In float32, rows with timestamps or the like would pass for copies of each other.
        is_large = (abs(rows) > _LARGE) & (rows != rows.astype(np.float32))
        if is_large.any():
            precise = np.where(is_large.any(axis=1), precise_hashes_of(rows), hashes)
    return Entries.of(hashes, kinds, weights, precise)


def _with_rows_of_a_text_joined(examples: Examples) -> Examples:
    """Makes one example of a text that has a row for each of its labels, as a database gives it.

    Apart, each row would count against the text's other labels.
    """
    assert examples.labels is not None
    if any(len(labels) > 1 for labels in examples.labels):
        return examples
    splits = [""] * len(examples) if examples.splits is None else examples.splits.tolist()
    texts = list(zip(examples.hashes().tolist(), splits, strict=True))
    united: dict[tuple[int, str], set[Any]] = {}
    first: dict[tuple[int, str], int] = {}
    for place, (text, labels) in enumerate(zip(texts, examples.labels, strict=True)):
        united.setdefault(text, set()).update(labels)
        first.setdefault(text, place)
    stays = np.array([len(united[text]) < 2 or first[text] == i for i, text in enumerate(texts)])
    if stays.all():
        return examples
    examples.account.notes.append("Rows with one text and different labels are one example.")
    joined = label_sets(
        united[text] if len(united[text]) > 1 else labels
        for text, labels in zip(texts, examples.labels, strict=True)
    )
    return dataclasses.replace(examples, labels=joined).select(stays)


@dataclasses.dataclass
class ClassifierState:
    """What `IncrementalClassifier` and the commands work on.

    A change replaces attributes, and alters none in place. So a `copy` is cheap, and a change that
    raises, or that is still under way, does not touch the state that it was copied from.

    Attributes:
        label_sets: With several labels for an example, each combination of `classes` so far.
    """

    encoder: FrozenEncoder
    head: Head
    classes: list[Any] = dataclasses.field(default_factory=list)
    label_sets: list[tuple[Any, ...]] | None = None
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    calibration: Calibration | None = None
    account: Account = dataclasses.field(default_factory=Account)

    def copy(self) -> Self:
        return dataclasses.replace(self, head=copy_of(self.head))

    @property
    def learner(self) -> Learner:
        return learner_of(self.head)

    @property
    def multi_label(self) -> bool:
        return self.label_sets is not None

    @property
    def kinds(self) -> list[Any]:
        """All that an example may be labelled as. The ledger knows examples by their kinds."""
        return self.classes if self.label_sets is None else self.label_sets

    def use_ledger(self, ledger: Ledger) -> None:
        self.ledger = ledger
        if isinstance(self.learner, ExactLearner):
            self.learner.ledger = ledger

    # Reading and embedding.

    def read(
        self, purpose: Purpose, options: ReadOptions, x: Any, y: Any = None, weights: Any = None
    ) -> Examples:
        """Returns the examples of any source, as this classifier takes them."""
        encoder = self.encoder
        spec = InputSpec(
            takes=self._takes,
            classes=self.classes,
            multi_label=self.multi_label,
            schema=encoder.schema,
            rank=None if encoder.shape is None else len(encoder.shape),
            checked=encoder.checked,
            image_form=encoder.image_form,
        )
        examples = read_examples(x, y, weights, spec=spec, purpose=purpose, options=options)
        if self.multi_label and encoder.takes_text and examples.labels is not None:
            return _with_rows_of_a_text_joined(examples)
        return examples

    @property
    def _takes(self) -> Literal["images", "texts", "numbers", "features"]:
        """What a table may hold. Unlike "numbers", "features" may have gaps and any type."""
        if self.encoder.takes_text:
            return "texts"
        if not self.encoder.takes_rows:
            return "images"
        # Features can be added only to sums that are linear in them, and whose columns have names.
        learned_arrays = self.encoder.features and not self.encoder.schema
        if self.encoder.model is None and self._linear_learner and not learned_arrays:
            return "features"
        return "numbers"

    @property
    def _linear_learner(self) -> ExactLearner | None:
        """The exact head's learner, unless it expands the features."""
        learner = self.learner
        return learner if isinstance(learner, ExactLearner) and not learner.expansion else None

    def labels_of(self, examples: Examples) -> Array | None:
        """Returns their labels, with text turned into numbers if the classes are numbers."""
        if examples.labels is None or not examples.labels_are_text:
            return examples.labels
        return classes_for(examples.labels, self.classes)

    def kind_for(self, text: Any) -> Any:
        """Returns what one example's label, or its set of labels, stands for if it is text."""
        if self.multi_label:
            return classes_for(label_sets([text]), self.classes)[0]
        return class_for(text, self.classes)

    def embed(self, x: Array) -> Iterator[Array]:
        """Yields embeddings in batches. A gap in a column that has never had one gets its mean."""
        learner = self._linear_learner
        for z in self.encoder.embed(x):
            if self.encoder.codes_rows and learner and learner.sums and np.isnan(z).any():
                z = np.where(np.isnan(z), learner.sums.mean, z)
            yield z

    def embedded(self, examples: Examples) -> Iterator[Array]:
        """Yields the embeddings of all these examples, none of which may be unreadable."""
        count = 0
        for _, x in examples.batches():
            count += len(x)
            yield from self.embed(x)
        if count < len(examples):
            raise ValueError(f"Cannot read {printable(examples.account.left_out[0])}.")

    def outputs(
        self, readout: Readout, examples: Examples
    ) -> Iterator[tuple[Array, Array, Outputs]]:
        """Yields the places, inputs and outputs of the readable examples, in batches."""
        for places, x in examples.batches():
            start = 0
            for z in self.embed(x):
                part = slice(start, start + len(z))
                start += len(z)
                yield places[part], x[part], readout.of(z)

    # Learning.

    def checked(self, labels: Any, count: int, split: str) -> Array:
        """Returns labels that fit this classifier's."""
        return checked_labels(labels, count, self.classes, split, multi_label=self.multi_label)

    def number(self, labels: Array) -> Array:
        """Returns each one's index in `kinds`, to which new ones are added."""
        if self.label_sets is None:
            self.classes, indices = numbered(labels, self.classes)
            return indices
        self.label_sets, indices = numbered(labels, self.label_sets)
        self.classes = self.classes + sorted(single_labels(labels) - set(self.classes))
        return indices

    def for_learner(self, kinds: Array) -> Array:
        """Returns for indices in `kinds` those in `classes`: one each, or else a tuple each."""
        if self.label_sets is None:
            return kinds
        index = {label: i for i, label in enumerate(self.classes)}
        used, places = np.unique(kinds, return_inverse=True)
        sets = (self.label_sets[kind] for kind in used.tolist())
        labels: Array = label_sets(map(index.__getitem__, labels) for labels in sets)[places]
        return labels

    def add(self, examples: Examples) -> dict[Any, int]:
        """Learns all these examples. Returns their counts by class."""
        labels = self.labels_of(examples)
        assert labels is not None
        if examples.labels_are_text or not self.multi_label:
            labels = self.checked(labels, len(examples), "train")
        weights = examples.weights
        if weights is None:
            weights = np.ones(len(examples), np.float32)
        elif (weights != 1).any():
            self.exact("`sample_weight`")

        first = next(examples.batches()).x  # of a table, all its rows
        if examples.table:
            self.use_schema(examples.table.schema.extended(first, examples.table.categories))
        if self.encoder.is_table:
            self._check_outliers(first, examples)
        self.encoder = self.encoder.fitted(first, pool=self._linear_learner is not None)
        kinds = self.number(labels)

        batches = self.embedded(examples)
        if examples.are_image_files or isinstance(self.head, ExactHead):
            rows = first.reshape(len(first), -1) if len(first) == len(examples) else None
            entries = entries_of(examples, kinds, weights, rows)
            if examples.ids is not None:
                entries = dataclasses.replace(entries, features=sparse(batches))
                batches = entries.dense_batches()
            self.use_ledger(self.ledger.added(entries, photos=examples.are_image_files))
        indices = self.for_learner(kinds)
        self.learner.learn(batches, indices, len(self.classes), weights)
        if self.multi_label:
            indices = np.array([index for labels in indices for index in labels], int)
        added, counts = np.unique(indices, return_counts=True)
        return dict(zip([self.classes[index] for index in added], counts.tolist(), strict=True))

    def use_schema(self, schema: Schema) -> None:
        """Takes a schema whose features may be more, fewer, or in another order."""
        earlier = self.encoder.schema
        self.encoder = self.encoder.with_schema(schema)
        learner = self._linear_learner
        if not (learner and self.encoder.codes_rows):
            return
        learner.schema = schema
        if earlier and earlier.features != schema.features:
            places = schema.places_in(earlier)
            learner.hold(learner.sums.with_features(places) if learner.sums else None)
            self.use_ledger(self.ledger.with_features(places))

    def _check_outliers(self, x: Array, examples: Examples) -> None:
        learner, schema = self._linear_learner, self.encoder.schema
        earlier = learner.sums if learner else None
        names = schema.names if schema else None
        if schema and not schema.is_identity:
            numbers = [i for i, column in enumerate(schema.columns) if column.kind == "number"]
            if not numbers:
                return
            x, earlier = x[:, numbers], None
            names = [schema.names[i] for i in numbers]
        check_outliers(x, names, earlier, examples.where)

    # What has been learned.

    def readouts(self) -> list[Readout]:
        self._check_learned()
        if not self.calibration:
            return self.learner.readouts()
        solution = self.exact("Calibration").solved()
        confidence = self.calibration.confidence(solution)
        return [dataclasses.replace(solution.readout, confidence=confidence)]

    def readout(self, task: int | None) -> Readout:
        readouts = self.readouts()
        if not isinstance(self.head, MultiHead):
            if task is not None:
                raise ValueError(f"Only a `MultiHead` takes a `task`. Received: {task=}")
        elif task is None or checks.integer("task", task, minimum=0) >= len(readouts):
            raise ValueError(
                f"A `MultiHead` needs the `task`, from 0 to {len(readouts) - 1}. Received: {task=}"
            )
        return readouts[task or 0]

    def exact(self, purpose: str) -> ExactLearner:
        """Returns the exact head's learner. `purpose` starts the error if the head is another."""
        if not isinstance(self.learner, ExactLearner):
            raise ValueError(
                f"{purpose} needs an `ExactHead`, and this classifier has a "
                f"`{type(self.head).__name__}`."
            )
        return self.learner

    def sums(self, purpose: str) -> Sums:
        sums = self.exact(purpose).sums
        if not sums:
            self._check_learned()
        assert sums
        return sums

    def names(self, readout: Readout) -> list[Any]:
        """Returns the class of each output."""
        return [self.classes[index] for index in readout.linear.classes.tolist()]

    def threshold(self, false_alarms: float | None) -> float | None:
        """Returns the novelty beyond which an example is unknown."""
        if false_alarms is None:
            return None
        solution = self.exact("`false_alarms`").solved()
        if not self.calibration:
            raise ValueError(
                "A false-alarm rate needs held-out examples. Run `calibrate` with some."
            )
        return self.calibration.threshold(false_alarms, solution)

    def answers(
        self, readout: Readout, false_alarms: float | None, unknown: Any
    ) -> tuple[list[Any], float | None]:
        """Returns the name of each output, and the novelty beyond which the last is the answer."""
        names, threshold = self.names(readout), self.threshold(false_alarms)
        if threshold is None:
            if unknown is not None:
                raise ValueError("`unknown` is answered only at a rate of `false_alarms`.")
            return names, None
        if unknown is None:
            unknown = "unknown" if isinstance(names[0], str) else -1
        if checked_labels([unknown], 1, names, "unknown").item() in names:
            raise ValueError(f"{unknown!r} is a class. Choose another answer with `unknown`.")
        return [*names, unknown], threshold

    def counts(self) -> dict[Any, int | None]:
        """Returns the number of examples of each class. Only the exact head knows it."""
        learner = self.learner
        if isinstance(learner, ExactLearner) and learner.sums:
            return dict(zip(self.classes, learner.sums.examples.tolist(), strict=True))
        return dict.fromkeys(self.classes)

    def typical_rows(self) -> Array | None:
        """Returns a table's rows between the class means, where the head is not saturated."""
        learner, encoder = self._linear_learner, self.encoder
        if not (learner and learner.sums and encoder.is_table):
            return None
        if encoder.model_input_shape != (encoder.features,):
            return None
        means = learner.sums.totals / learner.sums.counts[:, None]
        shares = np.random.RandomState(0).dirichlet(np.full(len(means), 0.5), _TYPICAL_ROWS)
        rows: Array = shares @ means
        return rows

    def _check_learned(self) -> None:
        if not self.classes and len(self.ledger):
            raise ValueError("No example of this classifier has a label. `learn` some that do.")
        if not self.classes:
            raise ValueError("This classifier has learned nothing yet. Call `learn` first.")
