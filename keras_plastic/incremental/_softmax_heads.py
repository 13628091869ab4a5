"""The heads that train a softmax layer on stored embeddings, as in the deep-prior paper."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic._keras.embedding import stacked
from keras_plastic.incremental._head import Head
from keras_plastic.incremental._readout import Linear, softmax

_DECAYS, _EPSILON = (0.9, 0.999), 1e-7


@dataclasses.dataclass(frozen=True)
class Training:
    """The defaults are those of the deep-prior paper."""

    epochs: int = 30
    batch_size: int = 128
    learning_rate: float = 1e-3

    @classmethod
    def checked(cls, epochs: int, batch_size: int, learning_rate: float) -> "Training":
        return cls(
            checks.integer("epochs", epochs),
            checks.integer("batch_size", batch_size),
            checks.number("learning_rate", learning_rate, minimum=1e-30),
        )

    def fit(
        self,
        start: Linear,
        z: Array,
        labels: Array,
        random: np.random.RandomState,
        *,
        balanced: bool = False,
    ) -> Linear:
        """Adam on cross-entropy. `labels` are columns of `start`.

        `balanced` draws each epoch with replacement, so that every class is equally likely.
        """
        weights = np.vstack([start.kernel, start.bias]).astype(np.float32)
        first, second, step = np.zeros_like(weights), np.zeros_like(weights), 0
        rarity = 1 / np.bincount(labels)[labels]
        for _ in range(self.epochs):
            order = random.permutation(len(z))
            if balanced:
                order = random.choice(len(z), len(z), p=rarity / rarity.sum())
            for rows in np.split(order, range(self.batch_size, len(z), self.batch_size)):
                batch, step = z[rows], step + 1
                errors = softmax(batch @ weights[:-1] + weights[-1])
                errors[np.arange(len(rows)), labels[rows]] -= 1
                errors[np.abs(errors) < 1e-12] = 0  # their squares would be slow subnormal numbers
                gradient = np.vstack([batch.T @ errors, errors.sum(axis=0)]) / len(rows)
                first += (1 - _DECAYS[0]) * (gradient - first)
                second += (1 - _DECAYS[1]) * (gradient**2 - second)
                correction = math.sqrt(1 - _DECAYS[1] ** step) / (1 - _DECAYS[0] ** step)
                weights -= self.learning_rate * correction * first / (np.sqrt(second) + _EPSILON)
        if not np.isfinite(weights).all():
            raise FloatingPointError("The softmax head diverged. Lower its `learning_rate`.")
        return Linear(weights[:-1], weights[-1], start.classes)


def zeros(features: int, classes: Array) -> Linear:
    """The loss is convex, so nothing is gained by a random start."""
    kernel = np.zeros((features, len(classes)), np.float32)
    return Linear(kernel, np.zeros(len(classes), np.float32), classes)


class SoftmaxHead(Head):
    """One softmax layer that grows with the classes, and rehearses a core set of embeddings.

    Each call of `learn` is a task. Its embeddings are held in memory while Adam trains on them and
    on the core set. Then a random few of them, equally many of each class, join the core set.

    Args:
        core_set: Embeddings kept from each task. 0 forgets; None keeps them all.
        memory: The most to keep in all. The classes with the most give some up.
        replay: "balanced" draws every class equally often, once there is a core set. "uniform"
            only shuffles the core set in, where the new task drowns it out.
        epochs: Passes over each task.
        batch_size: Embeddings in a step.
        learning_rate: Of Adam.
        seed: Of the batches and the core set.

    Example:

    >>> head = kp.incremental.SoftmaxHead(core_set=4)
    >>> clf = kp.IncrementalClassifier(kp.zoo.deep_prior("lenet"), head=head)
    >>> clf.learn(np.zeros((20, 28, 28)), [0, 1] * 10).head.stored
    4

    Reference: Mundt, Pliushch and Ramesh, "Neural Architecture Search of Deep Priors", 3.3.
    """

    _name = "softmax"

    def __init__(
        self,
        *,
        core_set: int | None = 40,
        memory: int | None = None,
        replay: str = "balanced",
        epochs: int = 30,
        batch_size: int = 128,
        learning_rate: float = 1e-3,
        seed: int = 0,
    ) -> None:
        self._core_set, self._memory = (
            None if size is None else checks.integer(name, size, minimum=0)
            for name, size in (("core_set", core_set), ("memory", memory))
        )
        self._replay = checks.choice("replay", replay, ["balanced", "uniform"])
        self._training = Training.checked(epochs, batch_size, learning_rate)
        self._seed = checks.integer("seed", seed, minimum=0)
        self._linear: Linear | None = None
        self._core: Array = np.empty((0, 0), np.float32)
        self._core_labels: Array = np.empty(0, np.int64)
        self._tasks = 0

    @property
    def stored(self) -> int:
        """The number of embeddings in the core set."""
        return len(self._core)

    def _learn(self, batches: Iterable[Array], labels: Array, num_classes: int) -> None:
        random, old = generator(self._seed, "softmax head", self._tasks), self.stored
        z = stacked(batches, len(labels), before=self._core)
        labels = np.concatenate([self._core_labels, labels])
        start = zeros(z.shape[1], np.arange(num_classes))
        if self._linear:
            start.kernel[:, : len(self._linear.bias)] = self._linear.kernel
            start.bias[: len(self._linear.bias)] = self._linear.bias
        balanced = self._replay == "balanced" and old > 0
        linear = self._training.fit(start, z, labels, random, balanced=balanced)
        kept = np.concatenate([np.arange(old), old + _evenly(labels[old:], self._core_set, random)])
        kept = kept[_evenly(labels[kept], self._memory, random)]
        self._linear, self._core, self._core_labels = linear, z[kept], labels[kept]
        self._tasks += 1

    def _linears(self) -> list[Linear]:
        return [self._linear] if self._linear else []

    def _settings(self) -> dict[str, Any]:
        core = {"core_set": self._core_set, "memory": self._memory, "replay": self._replay}
        return core | dataclasses.asdict(self._training) | {"seed": self._seed}

    def _state(self) -> dict[str, Array]:
        core = {"core": self._core, "core_labels": self._core_labels}
        return core | {"tasks": np.array(self._tasks)} | self._linears()[0].arrays("linear")

    def _restore(self, state: dict[str, Array]) -> None:
        self._linear, self._tasks = Linear.restored(state, "linear"), int(state["tasks"])
        self._core, self._core_labels = state["core"], state["core_labels"]


def _evenly(labels: Array, count: int | None, random: np.random.RandomState) -> Array:
    """The positions of `count` random examples, taken from each class in turn."""
    shuffled, turn = random.permutation(len(labels)), np.empty(len(labels), int)
    for label in np.unique(labels):
        own = labels[shuffled] == label
        turn[own] = np.arange(own.sum())
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:count]])


class MultiHead(Head):
    """A softmax layer of its own for each call of `learn`.

    Predicting needs the task's number.

    Args:
        epochs: Passes over each task.
        batch_size: Embeddings in a step.
        learning_rate: Of Adam.
        seed: Of the batches.

    Example:

    >>> clf = kp.IncrementalClassifier(kp.zoo.deep_prior("lenet"), head="multi")
    >>> x = np.stack([np.zeros((28, 28)), np.ones((28, 28))])
    >>> clf.learn(x, ["night", "day"]).learn(x, ["off", "on"]).predict(x, task=1).tolist()
    ['off', 'on']

    Reference: Mundt, Pliushch and Ramesh, "Neural Architecture Search of Deep Priors", 3.2.
    """

    _name = "multi"

    def __init__(
        self, *, epochs: int = 30, batch_size: int = 128, learning_rate: float = 1e-3, seed: int = 0
    ) -> None:
        self._training = Training.checked(epochs, batch_size, learning_rate)
        self._seed = checks.integer("seed", seed, minimum=0)
        self._heads: list[Linear] = []

    def _learn(self, batches: Iterable[Array], labels: Array, num_classes: int) -> None:
        z = stacked(batches, len(labels))
        classes, columns = np.unique(labels, return_inverse=True)
        random = generator(self._seed, "softmax head", len(self._heads))
        self._heads.append(self._training.fit(zeros(z.shape[1], classes), z, columns, random))

    def _linears(self) -> list[Linear]:
        return self._heads

    def _settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self._training) | {"seed": self._seed}

    def _state(self) -> dict[str, Array]:
        state = {"tasks": np.array(len(self._heads))}
        for task, linear in enumerate(self._heads):
            state |= linear.arrays(f"task{task}")
        return state

    def _restore(self, state: dict[str, Array]) -> None:
        self._heads = [Linear.restored(state, f"task{i}") for i in range(int(state["tasks"]))]
