"""What `OnlineClassifier` and `OnlineRegressor` share."""

import collections
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import error_summary
from keras_plastic.data.internal import CellReader, Row, Rows, Table, as_table, heading_in, rows_of
from keras_plastic.online import _storing
from keras_plastic.online._answers import Answer
from keras_plastic.online._ensemble import Ensemble
from keras_plastic.online._settings import Settings, network_arguments

_ROWS_AT_ONCE = 512  # more would live long enough to set off Python's slowest garbage collection


class OnlineLearner:
    """The base of `OnlineClassifier` and `OnlineRegressor`."""

    def __init__(self, **arguments: Any) -> None:
        self._arguments = arguments
        self._ensemble = Ensemble(Settings.of(**{"coverage": None} | arguments))
        self._lock = threading.RLock()

    @property
    def rows_learned(self) -> int:
        """How many labels it has learned."""
        return self._ensemble.schedule.learned

    @property
    def trust(self) -> dict[str, float]:
        """The weight that each voter now has. With several outputs, it is the mean over them."""
        voters = self._ensemble.settings.voters
        with self._lock:
            if not self.rows_learned:
                return dict.fromkeys(voters, 1 / len(voters))
            self._ensemble.catch_up()
            weights = self._ensemble.program.read().mixer.weights.mean(axis=1)
        if not self._ensemble.has_classes:  # they act on the votes' distances from their mean
            weights = weights - weights.mean() + 1 / len(voters)
        return dict(zip(voters, weights.tolist(), strict=True))

    def learn_one(self, x: Any, y: Any) -> None:
        """Learn one row. Its label may come any time after its prediction, or never.

        Args:
            x: A dict from column to cell, a row of a data frame, or a list of cells.
            y: Its label. None or NaN is no label, and then nothing is learned.
        """
        row = _cells(x)
        with self._lock:
            label = self._parse(y)
            if label is not None:
                self._ensemble.teach(row, label)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one file, from which `load` goes on exactly. The file holds the last rows.

        Args:
            path: A name that ends in .npz. An earlier learner there is replaced atomically.
        """
        settings = self._ensemble.settings
        with self._lock:
            header, arrays = _storing.stored(self._ensemble)
            header |= {"arguments": settings.arguments(), "network": settings.network_config()}
            _storing.write(Path(path).expanduser(), header, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str], custom_objects: Any = None) -> Self:
        """Read what `save` wrote. It runs no code from the file.

        Args:
            path: The file.
            custom_objects: Your own layers and methods by name, unless Keras has them registered.
        """
        header, arrays = _storing.read(Path(path).expanduser())
        is_regressor = "coverage" in header["arguments"]
        if is_regressor != hasattr(cls, "predict_interval_one"):
            kind = "OnlineRegressor" if is_regressor else "OnlineClassifier"
            raise ValueError(f"{path} holds an {kind}. Open it with `kp.{kind}.load`.")
        try:
            network = network_arguments(header["network"], custom_objects)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Keras cannot load the network of {path}: {error_summary(error)} Pass classes of "
                "your own as `custom_objects`."
            ) from error
        learner = cls(**header["arguments"], **network)
        _storing.restore(learner._ensemble, header, arrays)
        return learner

    def __getstate__(self) -> dict[str, Any]:
        settings = self._ensemble.settings
        with self._lock:
            stored = _storing.stored(self._ensemble)
        return {"arguments": settings.arguments() | settings.network_copies(), "stored": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        OnlineLearner.__init__(self, **state["arguments"])
        _storing.restore(self._ensemble, *state["stored"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.rows_learned:,} rows>"

    # What River asks of a model.

    def _get_params(self) -> dict[str, Any]:
        return dict(self._arguments)

    @property
    def _raw_memory_usage(self) -> int:
        with self._lock:
            return sum(values.nbytes for values in _storing.stored(self._ensemble)[1].values())

    # For the two subclasses.

    def _parse(self, label: Any, like: Any = None) -> Any:
        """Returns a label in its usual form, or None. It must suit those learned, or else `like`."""
        raise NotImplementedError

    def _label_list(self, y: Any) -> list[Any]:
        """Returns the label of each row, before they are parsed."""
        raise NotImplementedError

    def _answer_one(self, x: Any) -> Answer | None:
        row = _cells(x)
        ensemble = self._ensemble
        with self._lock:
            answer = ensemble.ask(row)
            if answer:
                ensemble.flush()
                ensemble.waiting.add(answer)
        return answer

    def _answers(self, x: Any) -> Iterator[list[Answer]]:
        """Yields the answers to a table's rows, some at a time."""
        if not self.rows_learned:
            raise ValueError(
                "Nothing has been learned yet. Call `partial_fit` or `learn_one` first."
            )
        ensemble = self._ensemble
        table = as_table(x)
        with self._lock:
            rows = rows_of(table, range(len(table.headings)), ensemble.coder.cells)
        for part in _in_parts(rows):
            with self._lock:
                answers: list[Any] = [ensemble.ask(row) for row in part]
                ensemble.flush()
                for answer in answers:
                    ensemble.waiting.add(answer)
            yield answers

    def _labelled_rows(self, x: Any, y: Any) -> tuple[Rows, list[Any]]:
        """Reads all rows and labels, so that a mistake in one is found before any is learned."""
        table = as_table(x)
        if isinstance(y, str):
            held = [table.column(y, "column of labels")]
            y = (
                x[next(key for key in x.columns if heading_in(key) == table.headings[held[0]])]
                if hasattr(x, "columns")
                else [row.get(y) for row in ([x] if isinstance(x, Mapping) else x)]
            )
        else:
            held = _copies_of_labels(table, y)
        labels = self._label_list(y)
        if len(labels) != len(table):
            raise ValueError(f"There are {len(table):,} rows but {len(labels):,} labels.")
        return self._read(table, held, labels)

    def _read(self, table: Table, left_out: list[int], labels: list[Any]) -> tuple[Rows, list[Any]]:
        parsed = []
        first = None
        with self._lock:
            for number, label in enumerate(labels):
                try:
                    parsed.append(self._parse(label, first))
                except (TypeError, ValueError) as error:
                    raise type(error)(f"See {table.where(number)}. {error}") from None
                first = parsed[-1] if first is None else first
            places = [place for place in range(len(table.headings)) if place not in left_out]
            return rows_of(table, places, self._cells), parsed

    @property
    def _cells(self) -> CellReader:
        return self._ensemble.coder.cells

    def _learn_rows(self, rows: Rows, labels: list[Any]) -> None:
        for row, label in zip(rows, labels, strict=True):
            if label is not None:
                with self._lock:
                    self._ensemble.teach(row, label)

    def _progressive(self, x: Any, y: Any, delay: int) -> Iterator[list[Answer | None]]:
        walk = Walk(self, delay)
        yield from walk.take(*self._labelled_rows(x, y))
        walk.finish()


class Walk:
    """Predicts each row, and learns its label `delay` rows later. It may go over several tables."""

    def __init__(self, learner: OnlineLearner, delay: int) -> None:
        self._ensemble = learner._ensemble
        self._lock = learner._lock
        self._delay = checks.integer("delay", delay, minimum=0)
        self._held: collections.deque[tuple[Row, Any, Answer | None]] = collections.deque()

    def take(self, rows: Rows, labels: list[Any]) -> Iterator[list[Answer | None]]:
        """Yields the answers, some at a time."""
        ensemble, held = self._ensemble, self._held
        for part in _in_parts(zip(rows, labels, strict=True)):
            answers = []
            for row, label in part:
                with self._lock:
                    answers.append(ensemble.ask(row))
                    held.append((row, label, answers[-1]))
                    if len(held) > self._delay:
                        self._teach_oldest()
            with self._lock:
                ensemble.flush()
            yield answers

    def finish(self) -> None:
        """Learns the labels that are still held back."""
        while self._held:
            with self._lock:
                self._teach_oldest()

    def _teach_oldest(self) -> None:
        row, label, answer = self._held.popleft()
        if label is not None:
            self._ensemble.teach(row, label, answer)


def _cells(x: Any) -> Row:
    if isinstance(x, (dict, Mapping)):
        return tuple(x), x.values()
    if hasattr(x, "_asdict"):  # a named tuple, as from `itertuples`
        return _cells(x._asdict())
    if hasattr(x, "items"):  # a row of a data frame
        return _cells(dict(x.items()))
    if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.ndim == 1):
        return tuple(range(len(x))), x.tolist() if isinstance(x, np.ndarray) else x
    raise TypeError(
        "`x` must be one row: a dict from column to cell, or a list of cells. For a table, use "
        f"`predict`, `partial_fit` or `progressive`. Received: x={checks.shown(x)}"
    )


def _in_parts(items: Iterable[Any]) -> Iterator[list[Any]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, _ROWS_AT_ONCE)), [])


def _copies_of_labels(table: Table, y: Any) -> list[int]:
    return []
