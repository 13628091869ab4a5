"""The heads that train a softmax layer on stored embeddings, as in the deep-prior paper.

The training is NumPy because every task and every trial has new shapes: Keras would compile a
program for each, which takes longer than the training and is never freed.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic._keras.embedding import stacked
from keras_plastic.incremental._head import Head, Learner
from keras_plastic.incremental._readout import Linear, Readout, softmax

_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-7


@dataclasses.dataclass(frozen=True)
class Training:
    """How a softmax layer is trained. The defaults are those of the deep-prior paper."""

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
        """Runs Adam on the cross-entropy. `labels` are columns of `start`.

        `balanced` draws each epoch with replacement, so that every class is equally likely.
        """
        weights = np.vstack([start.kernel, start.bias]).astype(np.float32)
        first, second = np.zeros_like(weights), np.zeros_like(weights)  # Adam's moments
        step = 0
        rarity = 1 / np.bincount(labels)[labels]
        for _ in range(self.epochs):
            order = random.permutation(len(z))
            if balanced:
                order = random.choice(len(z), len(z), p=rarity / rarity.sum())
            for rows in np.split(order, range(self.batch_size, len(z), self.batch_size)):
                step += 1
                batch = z[rows]
                errors = softmax(batch @ weights[:-1] + weights[-1])
                errors[np.arange(len(rows)), labels[rows]] -= 1
                errors[np.abs(errors) < 1e-12] = 0  # their squares would be slow subnormal numbers
                gradient = np.vstack([batch.T @ errors, errors.sum(axis=0)]) / len(rows)
                first += (1 - _BETA_1) * (gradient - first)
                second += (1 - _BETA_2) * (gradient**2 - second)
                correction = math.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step)
                weights -= self.learning_rate * correction * first / (np.sqrt(second) + _EPSILON)
        if not np.isfinite(weights).all():
            raise FloatingPointError("The softmax head diverged. Lower its `learning_rate`.")
        return Linear(weights[:-1], weights[-1], start.classes)


def zeros(features: int, classes: Array) -> Linear:
    """Returns a layer to start from. The loss is convex, so a random one would gain nothing."""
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
        if core_set is not None:
            core_set = checks.integer("core_set", core_set, minimum=0)
        if memory is not None:
            memory = checks.integer("memory", memory, minimum=0)
        learner = _SoftmaxLearner(
            core_set=core_set,
            memory=memory,
            replay=checks.choice("replay", replay, ["balanced", "uniform"]),
            training=Training.checked(epochs, batch_size, learning_rate),
            seed=checks.integer("seed", seed, minimum=0),
        )
        super().__init__(learner)

    @property
    def stored(self) -> int:
        """The number of embeddings in the core set."""
        learner = self._learner
        assert isinstance(learner, _SoftmaxLearner)
        return len(learner.core)


@dataclasses.dataclass(eq=False)
class _SoftmaxLearner(Learner):
    core_set: int | None
    memory: int | None
    replay: str
    training: Training
    seed: int
    linear: Linear | None = None
    core: Array = dataclasses.field(default_factory=lambda: np.empty((0, 0), np.float32))
    core_labels: Array = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    tasks: int = 0

    def learn(
        self, batches: Iterable[Array], labels: Array, num_classes: int, weights: Array
    ) -> None:
        random = generator(self.seed, "softmax head", self.tasks)
        old = len(self.core)
        z = stacked(batches, len(labels), before=self.core)
        labels = np.concatenate([self.core_labels, labels])
        start = zeros(z.shape[1], np.arange(num_classes))
        if self.linear:
            start.kernel[:, : len(self.linear.bias)] = self.linear.kernel
            start.bias[: len(self.linear.bias)] = self.linear.bias
        balanced = self.replay == "balanced" and old > 0
        self.linear = self.training.fit(start, z, labels, random, balanced=balanced)
        kept = np.concatenate([np.arange(old), old + _evenly(labels[old:], self.core_set, random)])
        kept = kept[_evenly(labels[kept], self.memory, random)]
        self.core = z[kept]
        self.core_labels = labels[kept]
        self.tasks += 1

    def readouts(self) -> list[Readout]:
        return [Readout(self.linear)] if self.linear else []

    def settings(self) -> dict[str, Any]:
        return {
            "core_set": self.core_set,
            "memory": self.memory,
            "replay": self.replay,
            **dataclasses.asdict(self.training),
            "seed": self.seed,
        }

    def arrays(self) -> dict[str, Array]:
        assert self.linear
        return {
            "core": self.core,
            "core_labels": self.core_labels,
            "tasks": np.array(self.tasks),
            **self.linear.arrays("linear"),
        }

    def restore(self, arrays: dict[str, Array]) -> None:
        self.linear = Linear.restored(arrays, "linear")
        self.tasks = int(arrays["tasks"])
        self.core = arrays["core"]
        self.core_labels = arrays["core_labels"]


def _evenly(labels: Array, count: int | None, random: np.random.RandomState) -> Array:
    """Returns the positions of `count` random examples, taken from each class in turn."""
    shuffled = random.permutation(len(labels))
    turn = np.empty(len(labels), int)
    for label in np.unique(labels):
        members = labels[shuffled] == label
        turn[members] = np.arange(members.sum())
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

    def __init__(
        self, *, epochs: int = 30, batch_size: int = 128, learning_rate: float = 1e-3, seed: int = 0
    ) -> None:
        training = Training.checked(epochs, batch_size, learning_rate)
        super().__init__(_MultiLearner(training, checks.integer("seed", seed, minimum=0)))


@dataclasses.dataclass(eq=False)
class _MultiLearner(Learner):
    training: Training
    seed: int
    layers: tuple[Linear, ...] = ()

    def learn(
        self, batches: Iterable[Array], labels: Array, num_classes: int, weights: Array
    ) -> None:
        z = stacked(batches, len(labels))
        classes, columns = np.unique(labels, return_inverse=True)
        random = generator(self.seed, "softmax head", len(self.layers))
        self.layers += (self.training.fit(zeros(z.shape[1], classes), z, columns, random),)

    def readouts(self) -> list[Readout]:
        return [Readout(layer) for layer in self.layers]

    def settings(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self.training), "seed": self.seed}

    def arrays(self) -> dict[str, Array]:
        arrays = {"tasks": np.array(len(self.layers))}
        for task, layer in enumerate(self.layers):
            arrays |= layer.arrays(f"task{task}")
        return arrays

    def restore(self, arrays: dict[str, Array]) -> None:
        tasks = range(int(arrays["tasks"]))
        self.layers = tuple(Linear.restored(arrays, f"task{task}") for task in tasks)
