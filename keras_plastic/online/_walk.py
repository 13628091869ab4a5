"""Going through tables: each row is predicted, and later its label is learned."""

import collections
import warnings
from collections.abc import Iterator
from typing import Any

from keras_plastic._base import checks
from keras_plastic.data.internal import Row, Rows, in_lists
from keras_plastic.online._answers import Answer
from keras_plastic.online._ensemble import Ensemble

ROWS_AT_ONCE = 512  # more would live long enough to set off Python's slowest garbage collection


class Walk:
    """Learns each label `delay` rows after its prediction. It may go over several tables.

    It holds the ensemble's lock for one row at a time, so other threads can be served meanwhile.
    """

    def __init__(self, ensemble: Ensemble, delay: int) -> None:
        self._ensemble = ensemble
        self._delay = checks.integer("delay", delay, minimum=0)
        self._held: collections.deque[tuple[Row, Any, Answer]] = collections.deque()

    def take(self, rows: Rows, labels: list[Any]) -> Iterator[list[Answer]]:
        """Yields the answers, some at a time. The labels have been parsed."""
        backward = rows.backward_column()
        if backward:
            warnings.warn(
                f"The dates in {backward!r} run backwards, so the past is predicted from the "
                "future. Put the oldest row first.",
                stacklevel=4,
            )
        ensemble, held = self._ensemble, self._held
        for part in in_lists(zip(rows, labels, strict=True), ROWS_AT_ONCE):
            answers = []
            for row, label in part:
                with ensemble.lock:
                    answer = ensemble.ask(row)
                    held.append((row, label, answer))
                    if len(held) > self._delay:
                        self._teach_oldest()
                answers.append(answer)
            with ensemble.lock:
                ensemble.flush()
            yield answers

    @property
    def held(self) -> int:
        """How many rows have been predicted, and not yet learned."""
        return len(self._held)

    def finish(self) -> None:
        """Learns the labels that are still held back."""
        while self._held:
            with self._ensemble.lock:
                self._teach_oldest()

    def _teach_oldest(self) -> None:
        row, label, answer = self._held.popleft()
        if label is not None:
            self._ensemble.teach(row, label, answer)
