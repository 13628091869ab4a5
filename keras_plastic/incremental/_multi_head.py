import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic._keras.embedding import stacked
from keras_plastic.incremental._adam import Training, zeros
from keras_plastic.incremental._head import Head
from keras_plastic.incremental._linear import Linear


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
