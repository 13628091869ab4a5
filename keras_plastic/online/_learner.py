"""What `OnlineClassifier` and `OnlineRegressor` share."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from keras_plastic._base.text import error_summary
from keras_plastic.data.internal import Rows, in_lists, text_of
from keras_plastic.online import _storing
from keras_plastic.online._answers import Answer
from keras_plastic.online._ensemble import Ensemble
from keras_plastic.online._inputs import labelled_rows, one_row, unlabelled_rows
from keras_plastic.online._settings import Settings, network_arguments
from keras_plastic.online._walk import ROWS_AT_ONCE, Walk


class OnlineLearner:
    """The base of `OnlineClassifier` and `OnlineRegressor`."""

    def __init__(self, **arguments: Any) -> None:
        self._arguments = arguments
        self._ensemble = Ensemble(Settings.of(**arguments))

    @property
    def rows_learned(self) -> int:
        """How many labels it has learned."""
        return self._ensemble.schedule.learned

    @property
    def trust(self) -> dict[str, float]:
        """The weight that each voter now has. With several outputs, it is the mean over them."""
        voters = self._ensemble.settings.voters
        with self._ensemble.lock:
            if not self.rows_learned:
                return dict.fromkeys(voters, 1 / len(voters))
            self._ensemble.flush()
            weights = self._ensemble.program.read().mixer.weights.mean(axis=1)
        if not self._ensemble.has_classes:  # they act on the votes' distances from their mean
            weights = weights - weights.mean() + 1 / len(voters)
        return dict(zip(voters, weights.tolist(), strict=True))

    def learn_one(self, x: Any, y: Any, *, key: Any = None) -> None:
        """Learn one row. Its label may come any time after its prediction, or never.

        Args:
            x: A dict from column to cell, a row of a data frame, or a list of cells.
            y: Its label. None or NaN is no label, and then nothing is learned.
            key: The one that its prediction was given, such as an order's number. It is needed only
                if labels come late and several rows have the same cells.
        """
        row = one_row(x)
        ensemble = self._ensemble
        with ensemble.lock:
            label = ensemble.labels.parse(y, ensemble.coder.cells)
            if label is not None:
                answer = None if key is None else ensemble.waiting.pop(_named(key))
                ensemble.teach(row, label, answer)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one file, from which `load` goes on exactly. The file holds the last rows.

        Args:
            path: A name that ends in .npz. An earlier learner there is replaced atomically.
        """
        settings = self._ensemble.settings
        with self._ensemble.lock:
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
        is_regressor = _storing.holds_regressor(header)
        if is_regressor != hasattr(cls, "predict_interval_one"):
            kind = "OnlineRegressor" if is_regressor else "OnlineClassifier"
            raise ValueError(f"{path} holds an {kind}. Open it with `kp.{kind}.load`.")
        return restored(cls, (header, arrays), path, custom_objects)

    def __getstate__(self) -> dict[str, Any]:
        settings = self._ensemble.settings
        with self._ensemble.lock:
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
        with self._ensemble.lock:
            return sum(values.nbytes for values in _storing.stored(self._ensemble)[1].values())

    # For the two subclasses.

    def _answer_one(self, x: Any, key: Any) -> Answer:
        row = one_row(x)
        ensemble = self._ensemble
        with ensemble.lock:
            answer = ensemble.ask(row)
            ensemble.flush()
            if key is not None:  # `teach` then reads the row again, which may since have changed
                answer.features, answer.is_complete = _named(key), False
            ensemble.waiting.add(answer)
        return answer

    def _answers(self, x: Any) -> Iterator[list[Answer]]:
        """Yields the answers to a table's rows, some at a time."""
        ensemble = self._ensemble
        for part in in_lists(unlabelled_rows(ensemble, x), ROWS_AT_ONCE):
            with ensemble.lock:
                answers = [ensemble.ask(row) for row in part]
                ensemble.flush()
                for answer in answers:
                    ensemble.waiting.add(answer)
            yield answers

    def _learn_rows(self, rows: Rows, labels: list[Any]) -> None:
        for row, label in zip(rows, labels, strict=True):
            if label is not None:
                with self._ensemble.lock:
                    self._ensemble.teach(row, label)

    def _progressive(self, x: Any, y: Any, delay: int) -> Iterator[list[Answer]]:
        walk = Walk(self._ensemble, delay)
        yield from walk.take(*labelled_rows(self._ensemble, x, y))
        walk.finish()


Learner = TypeVar("Learner", bound=OnlineLearner)


def restored(
    kind: type[Learner],
    stored: _storing.Stored,
    path: str | os.PathLike[str],
    custom_objects: Any = None,
) -> Learner:
    """Returns the learner whose header and arrays were read from `path`."""
    header, arrays = stored
    try:
        network = network_arguments(header["network"], custom_objects)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Keras cannot load the network of {path}: {error_summary(error)} Pass classes of "
            "your own as `custom_objects`."
        ) from error
    learner = kind(**header["arguments"], **network)
    _storing.restore(learner._ensemble, header, arrays)
    return learner


def _named(key: Any) -> bytes:
    return f"key {text_of(key)}.".encode()


def ensemble_of(learner: OnlineLearner) -> Ensemble:
    """Returns what does a learner's work. It is kept out of the users' sight."""
    return learner._ensemble
