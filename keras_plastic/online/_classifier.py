import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.methods import Method
from keras_plastic.online import _river
from keras_plastic.online._answers import Answer
from keras_plastic.online._inputs import labelled_rows
from keras_plastic.online._labels import Classes
from keras_plastic.online._learner import OnlineLearner
from keras_plastic.online._step import PREDICTION, VOTERS


class OnlineClassifier(OnlineLearner, *_river.CLASSIFIER):  # type: ignore[misc]
    """Predicts the class of each row of a stream, and learns it when its label comes.

    It needs no tuning and no preparation of the data. A row has numbers on any scale, categories,
    dates, times and gaps. Columns, categories and classes may come and go. It is safe to use from
    several threads. [The guide](streams.md) says how it works.

    Args:
        model: The network's architecture: a Sequential or functional model from a vector to a
            `Dense` layer. It is copied with fresh weights, and both ends are resized to the stream.
            By default `kp.zoo.mlp(width=64, depth=2, activation="stable_fourier")`.
        methods: Methods and regularizers for the network, as for `train`. By default those that
            your model has.
        optimizer: The network's. By default the one that your model is compiled with, or Adam.
        voters: Some of "network", "neighbours", "linear", "last" and "average".
        update_every: After so many labels, the network takes a step for every 8 of them. The other
            voters learn at every label.
        seed: Of the network's weights and its replay.
        column_types: For a heading, "number", "category", "date" or "ignore". By default each cell
            is what it looks like.
        decimal: "." or ",", if numbers in text such as "1,200" do not show it.
        date_order: "dmy" or "mdy", if dates such as "01/02/2024" do not show it.

    Example:

    >>> learner = kp.OnlineClassifier()
    >>> for hour in range(200):
    ...     row = {"hour": hour % 24, "sky": "rain" if hour % 7 < 3 else "clear"}
    ...     learner.learn_one(row, "bus" if row["sky"] == "rain" else "bike")
    >>> learner.predict_one({"hour": 9, "sky": "rain"})
    'bus'
    """

    _multiclass = True  # for River

    def __init__(
        self,
        model: keras.Model | None = None,
        *,
        methods: Iterable[Method | keras.Regularizer] | None = None,
        optimizer: keras.Optimizer | str | None = None,
        voters: Sequence[str] = VOTERS,
        update_every: int = 64,
        seed: int = 0,
        column_types: Mapping[str, str] | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> None:
        super().__init__(
            model=model,
            methods=methods,
            optimizer=optimizer,
            voters=voters,
            update_every=update_every,
            seed=seed,
            column_types=column_types,
            decimal=decimal,
            date_order=date_order,
        )

    @property
    def classes_(self) -> Array:
        """The classes, sorted. They are the columns of `predict_proba`."""
        return np.array(sorted(self._classes.names))

    def predict_one(self, x: Any, *, key: Any = None) -> Any:
        """The likeliest class of one row, or None before any label.

        Args:
            x, key: As for `learn_one`.
        """
        answer = self._answer_one(x, key)
        return answer.names[answer.rows[PREDICTION].argmax()] if answer.names else None

    def predict_proba_one(self, x: Any, *, key: Any = None) -> dict[Any, float]:
        """The probability of each class for one row. It is empty before any label.

        Args:
            x, key: As for `learn_one`.
        """
        answer = self._answer_one(x, key)
        return dict(zip(answer.names, answer.rows[PREDICTION].tolist(), strict=False))

    def progressive(self, x: Any, y: Any, *, delay: int = 0, probabilities: bool = False) -> Any:
        """Predict each row of a table and then learn it, as a loop over the rows would, but faster.

        Args:
            x: A data frame, a list of dicts, or an array with a row for each example.
            y: A label for each row, or the heading of their column. Labels may be missing.
            delay: A label is learned only after so many further rows. All are learned by the end.
            probabilities: Also return a row of probabilities for each, as `predict_proba` does.

        Returns:
            An array of classes, with None where no label had been learned yet.
        """
        checks.flag("probabilities", probabilities)
        classes: list[Any] = []
        blocks = []
        for answers in self._progressive(x, y, delay):
            classes += likeliest(answers)
            if probabilities:
                blocks += _by_names(answers)
        predicted = np.array(classes, object)
        return (predicted, self._in_columns(blocks)) if probabilities else predicted

    def partial_fit(self, x: Any, y: Any, classes: Any = None) -> Self:
        """Learn the rows of a table in their order, and return the learner.

        Args:
            x, y: As for `progressive`.
            classes: To list in `classes_` before any row has them. It is never needed.
        """
        rows, labels = labelled_rows(self._ensemble, x, y)
        first = next((label for label in labels if label is not None), None)
        listed = [] if classes is None else checks.as_list("classes", classes)
        with self._ensemble.lock:
            cells = self._ensemble.coder.cells
            names = dict.fromkeys(self._classes.parse(label, cells, first) for label in listed)
            new = [name for name in names if name is not None and self._classes.is_new(name)]
            if new:
                self._ensemble.extend(new, [])
        self._learn_rows(rows, labels)
        return self

    def predict(self, x: Any) -> Array:
        """The likeliest class of each row of a table.

        Args:
            x: As for `progressive`.
        """
        return np.array([name for answers in self._answers(x) for name in likeliest(answers)])

    def predict_proba(self, x: Any) -> Array:
        """A row of probabilities for each row of a table, with a column for each of `classes_`.

        Args:
            x: As for `progressive`.
        """
        return self._in_columns(
            [part for answers in self._answers(x) for part in _by_names(answers)]
        )

    @property
    def _classes(self) -> Classes:
        assert isinstance(self._ensemble.labels, Classes)
        return self._ensemble.labels

    def _in_columns(self, blocks: list[tuple[tuple[Any, ...], Array]]) -> Array:
        """Joins (names, probabilities), in the columns of `classes_`. No answer gives NaN."""
        columns = {name: column for column, name in enumerate(sorted(self._classes.names))}
        joined = np.zeros((sum(len(block) for _, block in blocks), len(columns)))
        start = 0
        for names, block in blocks:
            slots = [slot for slot, name in enumerate(names) if name in columns]
            rows = joined[start : start + len(block)]
            rows[:, [columns[names[slot]] for slot in slots]] = block[:, slots]
            if not names:
                rows[:] = np.nan
            start += len(block)
        return joined


def likeliest(answers: Sequence[Answer]) -> list[Any]:
    """Returns the class of each answer, or None."""
    classes = []
    for names, block in _by_names(answers):
        classes += [names[slot] for slot in block.argmax(axis=1)] if names else [None] * len(block)
    return classes


def _by_names(answers: Sequence[Answer]) -> list[tuple[tuple[Any, ...], Array]]:
    """Returns (classes, probabilities) for each run of answers that knew the same classes."""
    runs = itertools.groupby(answers, lambda answer: answer.names)
    return [
        (names, np.array([answer.rows for answer in run])[:, PREDICTION]) for names, run in runs
    ]
