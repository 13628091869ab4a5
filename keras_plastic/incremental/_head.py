"""What a classifier asks of its head."""

import abc
import copy
from collections.abc import Iterable
from typing import Any

from keras_plastic._base.types import Array
from keras_plastic.incremental._readout import Readout


class Learner(abc.ABC):
    """The working part of a head: its settings, and what it has learned."""

    @abc.abstractmethod
    def learn(
        self, batches: Iterable[Array], labels: Array, num_classes: int, weights: Array
    ) -> None:
        """Learns embeddings in batches, given each row's class index.

        If it raises, nothing changes.
        """

    @abc.abstractmethod
    def readouts(self) -> list[Readout]:
        """Returns one for all classes, or one for each task."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """Returns the arguments of its head's constructor."""

    @abc.abstractmethod
    def arrays(self) -> dict[str, Array]:
        """Returns what it has learned, to be stored."""

    @abc.abstractmethod
    def restore(self, arrays: dict[str, Array]) -> None:
        """Takes back what `arrays` returned."""


class Head:
    """What users see of a head. Its `Learner` does the work, and stays out of their way."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self._learner.settings().items())
        return f"{type(self).__name__}({settings})"


def learner_of(head: Head) -> Learner:
    return head._learner


def copy_of(head: Head) -> Head:
    """Returns a head that can learn on without changing this one. Learners only replace parts."""
    twin = copy.copy(head)
    twin._learner = copy.copy(head._learner)
    return twin


def follow(head: Head, other: Head) -> None:
    """Makes `head`, which a user may hold, show what `other` has learned."""
    head._learner = other._learner
