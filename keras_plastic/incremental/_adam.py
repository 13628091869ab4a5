"""A softmax layer trained on stored embeddings.

It is NumPy because every task and every trial has new shapes: Keras would compile a program for
each, which takes longer than the training and is never freed.
"""

import dataclasses
import math

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.incremental._linear import Linear, softmax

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
