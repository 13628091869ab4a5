"""All that a classifier holds, and adding examples to it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import printable
from keras_plastic._base.types import Array
from keras_plastic.data.internal import (
    Examples,
    InputSpec,
    Purpose,
    ReadOptions,
    Schema,
    checked_labels,
    classes_for,
    read_examples,
)
from keras_plastic.incremental._calibration import Calibration
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._exact_head import ExactHead, ExactLearner
from keras_plastic.incremental._head import Head, Learner, learner_of
from keras_plastic.incremental._kept_rows import KeptRows, dense_batches, sparse
from keras_plastic.incremental._ledger import Ledger
from keras_plastic.incremental._outliers import warn_of_outliers
from keras_plastic.incremental._readout import Readout
from keras_plastic.incremental._softmax_heads import MultiHead
from keras_plastic.incremental._sums import Sums

_TYPICAL_ROWS = 6


def numbered(labels: Array, known: list[Any]) -> tuple[list[Any], Array]:
    """Returns the known classes followed by the new ones, sorted, and each label's index."""
    different = np.unique(labels)
    places = np.searchsorted(different, labels)  # which takes less memory than `return_inverse`
    classes = list(dict.fromkeys(known + different.tolist()))
    index = {label: i for i, label in enumerate(classes)}
    return classes, np.array([index[label] for label in different.tolist()], int)[places]


def with_examples(ledger: Ledger, examples: Examples, classes: Array, weights: Array) -> Ledger:
    """Returns the ledger with these examples too."""
    are_known_by_value = examples.files is not None and examples.ids is None
    return ledger.added(
        examples.hashes(),
        classes,
        weights,
        photos=examples.are_image_files,
        precise=examples.precise_hashes() if are_known_by_value else None,
    )


@dataclasses.dataclass
class ClassifierState:
    """What `IncrementalClassifier` and the commands work on.

    Attributes:
        kept_rows: Only if examples were learned with IDs.
    """

    encoder: FrozenEncoder
    head: Head
    classes: list[Any] = dataclasses.field(default_factory=list)
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    calibration: Calibration | None = None
    kept_rows: KeptRows | None = None

    @property
    def learner(self) -> Learner:
        return learner_of(self.head)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes a change that raises. Changes replace attributes, and alter none in place."""
        saved = [(part, dict(vars(part))) for part in (self, self.learner)]
        try:
            yield
        except BaseException:
            for part, attributes in saved:
                vars(part).update(attributes)
            raise

    # Reading and embedding.

    def read(
        self, purpose: Purpose, options: ReadOptions, x: Any, y: Any = None, weights: Any = None
    ) -> Examples:
        """Returns the examples of any source, as this classifier takes them."""
        encoder = self.encoder
        spec = InputSpec(
            takes=self._takes,
            classes=self.classes,
            schema=encoder.schema,
            rank=None if encoder.shape is None else len(encoder.shape),
            checked=encoder.checked,
            image_form=encoder.image_form,
        )
        return read_examples(x, y, weights, spec=spec, purpose=purpose, options=options)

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

    # Learning.

    def add(self, examples: Examples) -> dict[Any, int]:
        """Learns all these examples, inside a `transaction`. Returns their counts by class."""
        labels = self.labels_of(examples)
        assert labels is not None
        labels = checked_labels(labels, len(examples), self.classes, "train")
        weights = examples.weights
        if weights is None:
            weights = np.ones(len(examples), np.float32)
        elif (weights != 1).any():
            self.exact("`sample_weight`")

        first = next(examples.batches()).x  # of a table, all its rows
        if examples.table:
            self.use_schema(examples.table.schema.extended(first, examples.table.categories))
        if self.encoder.is_table:
            self._warn_of_outliers(first, examples)
        self.encoder = self.encoder.fitted(first, pool=self._linear_learner is not None)
        self.classes, indices = numbered(labels, self.classes)

        batches = self.embedded(examples)
        if examples.ids is not None:
            rows = KeptRows(examples.ids, examples.precise_hashes(), sparse(batches))
            self.kept_rows = self.kept_rows + rows if self.kept_rows else rows
            batches = dense_batches(rows.features)
        if examples.are_image_files or isinstance(self.head, ExactHead):
            self.ledger = with_examples(self.ledger, examples, indices, weights)
        self.calibration = None
        self.learner.learn(batches, indices, len(self.classes), weights)
        counts = np.bincount(indices).tolist()
        return {name: count for name, count in zip(self.classes, counts, strict=False) if count}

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
            self.kept_rows = self.kept_rows.with_features(places) if self.kept_rows else None

    def _warn_of_outliers(self, x: Array, examples: Examples) -> None:
        learner, schema = self._linear_learner, self.encoder.schema
        earlier = learner.sums if learner else None
        names = schema.names if schema else None
        if schema and not schema.is_identity:
            numbers = [i for i, column in enumerate(schema.columns) if column.kind == "number"]
            if not numbers:
                return
            x, earlier = x[:, numbers], None
            names = [schema.names[i] for i in numbers]
        warn_of_outliers(x, names, earlier, examples.where)

    # What has been learned.

    def readouts(self) -> list[Readout]:
        self._check_learned()
        sharpness = self.calibration.sharpness if self.calibration else 1
        return [dataclasses.replace(one, sharpness=sharpness) for one in self.learner.readouts()]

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
        self._check_learned()
        assert sums
        return sums

    def answers(
        self, readout: Readout, false_alarms: float | None, unknown: Any
    ) -> tuple[list[Any], float | None]:
        """Returns the name of each output, and the novelty beyond which the last is the answer."""
        names = [self.classes[index] for index in readout.linear.classes]
        if false_alarms is None:
            if unknown is not None:
                raise ValueError("`unknown` is answered only at a rate of `false_alarms`.")
            return names, None
        self.sums("`false_alarms`")
        if not self.calibration:
            raise ValueError(
                "A false-alarm rate needs held-out examples. Run `calibrate` with some, after the "
                "last change to the classifier."
            )
        if unknown is None:
            unknown = "unknown" if isinstance(names[0], str) else -1
        if checked_labels([unknown], 1, names, "unknown").item() in names:
            raise ValueError(f"{unknown!r} is a class. Choose another answer with `unknown`.")
        return [*names, unknown], self.calibration.threshold(false_alarms)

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
        rows: Array = (shares @ means).astype(np.float32)
        return rows

    def _check_learned(self) -> None:
        if not self.classes:
            raise ValueError("This classifier has learned nothing yet. Call `learn` first.")
