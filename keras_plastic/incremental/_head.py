"""What a classifier asks of its head."""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar

from keras_plastic._base.types import Array
from keras_plastic.incremental._readout import Linear, Readout


class Head(abc.ABC):
    """Settings, and what has been learned. `_learn` changes nothing if it raises."""

    _name: ClassVar[str]

    @abc.abstractmethod
    def _learn(self, batches: Iterable[Array], labels: Array, num_classes: int) -> None:
        """From embeddings in batches, and the class index of each of their rows."""

    @abc.abstractmethod
    def _linears(self) -> list[Linear]:
        """One for all classes, or one for each task."""

    def _readouts(self) -> list[Readout]:
        return list(map(Readout, self._linears()))

    @abc.abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments."""

    @abc.abstractmethod
    def _state(self) -> dict[str, Array]: ...

    @abc.abstractmethod
    def _restore(self, state: dict[str, Array]) -> None: ...

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self._settings().items())
        return f"{type(self).__name__}({settings})"
