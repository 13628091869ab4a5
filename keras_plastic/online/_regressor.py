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
from keras_plastic.online._labels import Outputs
from keras_plastic.online._learner import OnlineLearner
from keras_plastic.online._step import HALF_WIDTH, PREDICTION, VOTERS


class OnlineRegressor(OnlineLearner, *_river.REGRESSOR):  # type: ignore[misc]
    """Predicts one or more numbers for each row of a stream, each with an interval.

    It takes rows as `OnlineClassifier` does. A label is a number, a list of numbers, or a dict of
    them, and a prediction has the same form. Some outputs of a label may be missing.

    Args:
        model, methods, optimizer, voters, update_every, seed: As for `OnlineClassifier`.
        coverage: The share of labels that are to fall within their intervals. It holds over a few
            hundred rows, under drift too, and for each output on its own.
        column_types, decimal, date_order: As for `OnlineClassifier`.

    Example:

    >>> learner = kp.OnlineRegressor()
    >>> for step in range(304):
    ...     learner.learn_one({"volts": step % 10}, 3 * (step % 10) + 5)
    >>> round(learner.predict_one({"volts": 4}))  # the next row
    17
    """

    def __init__(
        self,
        model: keras.Model | None = None,
        *,
        coverage: float = 0.9,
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
            coverage=checks.number("coverage", coverage, minimum=0.01, maximum=0.999),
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
    def outputs_(self) -> list[Any]:
        """The keys of the labels, or their places in a list. They are the columns of `predict`."""
        return list(self._outputs.names)

    def predict_one(self, x: Any, *, key: Any = None) -> Any:
        """The prediction for one row, or None before any label.

        Args:
            x, key: As for `learn_one`.
        """
        answer = self._answer_one(x, key)
        if not answer.names:
            return None
        centre, spread = answer.units
        return self._outputs.shaped((centre + spread * answer.rows[PREDICTION]).tolist())

    def predict_interval_one(self, x: Any, *, key: Any = None) -> tuple[Any, Any, Any] | None:
        """(low, prediction, high) for one row, or None before any label.

        Args:
            x, key: As for `learn_one`.
        """
        answer = self._answer_one(x, key)
        if not answer.names:
            return None
        low, prediction, high = map(self._outputs.shaped, with_intervals([answer])[:, 0].tolist())
        return low, prediction, high

    def progressive(self, x: Any, y: Any, *, delay: int = 0, intervals: bool = False) -> Any:
        """Predict each row of a table and then learn it, as a loop over the rows would, but faster.

        Args:
            x: A data frame, a list of dicts, or an array with a row for each example.
            y: A label for each row, as a column or a table, or the headings of their columns in
                `x`. Labels may be missing.
            delay: A label is learned only after so many further rows. All are learned by the end.
                To forecast h rows ahead without a leak, it is h − 1.
            intervals: Return (low, predictions, high).

        Returns:
            An array with a row for each, and NaN where no label had been learned yet.
        """
        checks.flag("intervals", intervals)
        low, predictions, high = self._joined(self._progressive(x, y, delay))
        return (low, predictions, high) if intervals else predictions

    def partial_fit(self, x: Any, y: Any) -> Self:
        """Learn the rows of a table in their order, and return the learner.

        Args:
            x, y: As for `progressive`.
        """
        self._learn_rows(*labelled_rows(self._ensemble, x, y))
        return self

    def predict(self, x: Any) -> Array:
        """The prediction for each row of a table.

        Args:
            x: As for `progressive`.
        """
        return self.predict_interval(x)[1]

    def predict_interval(self, x: Any) -> tuple[Array, Array, Array]:
        """(low, predictions, high) for the rows of a table.

        Args:
            x: As for `progressive`.
        """
        low, predictions, high = self._joined(self._answers(x))
        return low, predictions, high

    @property
    def _outputs(self) -> Outputs:
        assert isinstance(self._ensemble.labels, Outputs)
        return self._ensemble.labels

    def _joined(self, parts: Iterable[Sequence[Answer]]) -> Array:
        blocks = [with_intervals(answers) for answers in parts]
        joined = side_by_side(blocks, max(1, self._outputs.capacity))
        return joined if self._outputs.form in ("list", "dict") else joined[:, :, 0]


def with_intervals(answers: Sequence[Answer]) -> Array:
    """Returns an array of (low, prediction, high), by answer and by output."""
    blocks = []
    for _, grouped in itertools.groupby(answers, lambda answer: id(answer.units)):
        run = list(grouped)
        centre, spread = run[0].units
        rows = np.array([answer.rows for answer in run])
        predictions = centre + spread * rows[:, PREDICTION]
        reach = spread * rows[:, HALF_WIDTH]
        blocks.append(np.stack([predictions - reach, predictions, predictions + reach]))
    return side_by_side(blocks, max(block.shape[2] for block in blocks))


def side_by_side(blocks: list[Array], outputs: int) -> Array:
    """Joins such arrays, with NaN for the outputs that the earlier ones lack."""
    joined = np.full((3, sum(block.shape[1] for block in blocks), outputs), np.nan)
    start = 0
    for block in blocks:
        joined[:, start : start + block.shape[1], : block.shape[2]] = block
        start += block.shape[1]
    return joined
