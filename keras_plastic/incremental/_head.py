"""What a classifier asks of its head."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from keras_plastic._base._types import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    """logits = z @ kernel + bias, for the class indices in `classes`."""

    kernel: Array
    bias: Array
    classes: Array

    def logits(self, z: Array) -> Array:
        scores: Array = z @ self.kernel + self.bias
        return scores

    def arrays(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}.{name}": value for name, value in vars(self).items()}

    @classmethod
    def restored(cls, arrays: dict[str, Array], prefix: str) -> "Linear":
        return cls(*(arrays[f"{prefix}.{field.name}"] for field in dataclasses.fields(cls)))


class Head(abc.ABC):
    """Settings, and what has been learned. `_learn` changes nothing if it raises."""

    _name: ClassVar[str]

    @abc.abstractmethod
    def _learn(self, batches: Iterable[Array], labels: Array, num_classes: int) -> None:
        """From embeddings in batches, and the class index of each of their rows."""

    @abc.abstractmethod
    def _linears(self) -> list[Linear]:
        """One for all classes, or one for each task."""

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


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: Array = powers / powers.sum(axis=1, keepdims=True)
    return probabilities
