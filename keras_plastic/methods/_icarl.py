import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import Examples
from keras_plastic._keras.taps import Taps
from keras_plastic.methods._classes import (
    Teacher,
    check_mean_loss,
    class_count,
    example_weights,
    one_hot,
)
from keras_plastic.methods._context import Setup, Step, TaskData
from keras_plastic.methods._memory import Memory, leaves
from keras_plastic.methods._method import Method
from keras_plastic.units.internal import output_dense

_BATCH = 256


@keras.saving.register_keras_serializable(package="keras_plastic")
class ICaRL(Method):
    """iCaRL: keeps exemplars of each class, distils, and predicts the nearest mean of exemplars.

    Its loss replaces the usual one, on the step's batch and on one of exemplars. Each output has a
    sigmoid. Its target is 1 for the example's class, the last task's network's answer for other
    earlier classes, and otherwise 0. When a task ends, exemplars are chosen by herding.

    From then until training goes on, the last layer holds the class means at unit length, so the
    model itself predicts the nearest. The exemplars are saved with the model, so that file holds
    training examples.

    Args:
        capacity, batch_size: As in `Replay`. The classes share the capacity equally.
        candidates: How many of a task's examples the exemplars are chosen from.
        reduction: "mean" averages the loss over the classes, as the authors do, so with SGD the
            rate must grow with their number. "sum" suits a rate that was tuned for cross-entropy.

    Example:

    >>> kp.methods.ICaRL(200)
    ICaRL(capacity=200, batch_size=None, candidates=5000, reduction='mean')

    Reference: Rebuffi et al., "iCaRL: Incremental Classifier and Representation Learning".
    """

    uses_task_boundaries = _looks_first = _outlasts_freezing = _remembers = _classifies = True
    _writes_weights = False

    def __init__(
        self,
        capacity: int = 500,
        *,
        batch_size: int | None = None,
        candidates: int = 5000,
        reduction: str = "mean",
    ) -> None:
        self.capacity = checks.integer("capacity", capacity)
        self.batch_size = None if batch_size is None else checks.integer("batch_size", batch_size)
        self.candidates = checks.integer("candidates", candidates)
        self.reduction = checks.choice("reduction", reduction, ["mean", "sum"])

    def build(self, setup: Setup) -> None:
        self._count, self._head = class_count(setup, self), output_dense(setup.model, "ICaRL")
        if self.capacity < self._count or not self._head.use_bias:
            raise ValueError(
                f"ICaRL needs a last layer with a bias, and room for each of its {self._count} "
                f"classes. Received: capacity={self.capacity}, use_bias={self._head.use_bias}"
            )
        self._memory, self._teacher = Memory(setup, self.capacity, self.batch_size), Teacher(setup)
        self._call, self._scaled = setup.call, setup._storage.scaled
        self._known = self.state(ops.zeros(self._count))
        self._live = [self._head.kernel, self._head.bias]
        self._trained, self._shown = ([self.state(w) for w in self._live] for _ in range(2))
        setup.evaluate_with.extend(zip(self._live, self._shown, strict=True))
        self._sums, self._evaluation_weights = setup._sums, setup.evaluate_with.__len__

    def loss(self, step: Step) -> Tensor:
        check_mean_loss(self._sums(), self)
        if self._evaluation_weights() > len(self._live):  # known only once every method is built
            raise ValueError(
                "ICaRL's class means are for the weights that it trains, so it cannot run beside a "
                "method that is evaluated with others, such as HareAndTortoise."
            )
        old = self._memory.batch(step)
        new = example_weights(step.sample_weight)[:, 0] * self._losses(step.x, step.y, step.outputs)
        replayed = leaves(old.weight)[0] * self._losses(old.x, old.y, self._call(old.x, None, True))
        return ops.mean(new) + ops.mean(replayed) - step.loss

    def _losses(self, x: Any, y: Any, logits: Any) -> Tensor:
        answers = self._known * ops.sigmoid(self._teacher.logits(x))
        targets = ops.maximum(one_hot(y, self._count), answers)
        reduce = ops.mean if self.reduction == "mean" else ops.sum
        return reduce(ops.softplus(leaves(logits)[0]) - targets * leaves(logits)[0], axis=1)

    def after_step(self, step: Step) -> None:
        self._memory.draw()
        for weight, trained, shown in zip(self._live, self._trained, self._shown, strict=True):
            trained.assign(weight)
            shown.assign(weight)

    def prepare(self, task: TaskData) -> None:
        pool = self._memory.joined_with(task._stored(self.candidates))
        labels = ops.convert_to_numpy(one_hot(pool.y, self._count)).argmax(axis=1)
        features, classes = self._features(pool), np.unique(labels)
        weights = pool.sample_weight[:, 0]
        most, chosen = math.ceil(self.capacity / len(classes)), []
        for rows in (np.flatnonzero(labels == label) for label in classes):
            chosen += rows[_herded(features[rows], weights[rows], most)].tolist()
        kept = np.array(chosen)[self._memory.hold(pool[np.array(chosen)], labels[chosen])]
        known = np.isin(np.arange(self._count), classes)
        means = _unit(np.eye(self._count)[labels[kept]].T @ (weights[:, None] * features)[kept])
        # An unseen class is just below the mean of the others: never predicted, yet easily learned.
        means[~known] = means[known].mean(axis=0)
        self._shown[0].assign(means.T)
        self._shown[1].assign(np.where(known, 0.0, -1.0))
        self._known.assign(known.astype("float32"))
        self._memory.draw()

    def end_task(self, task: Tensor) -> None:
        for weight, trained in zip(self._live, self._trained, strict=True):
            weight.assign(trained)
        self._teacher.renew()

    def _features(self, examples: Examples) -> Array:
        taps, parts = Taps(), []
        taps.add(self._head, inputs=True)
        with taps.installed():
            for start in range(0, len(examples), _BATCH):
                x = self._scaled(examples[start : start + _BATCH].x)
                parts += taps.during(lambda x=x: self._call(x))[1]  # type: ignore[misc]
        return _unit(np.concatenate([ops.convert_to_numpy(part) for part in parts]))


def _unit(rows: Array) -> Array:
    scaled: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return scaled


def _herded(features: Array, weights: Array, most: int) -> list[int]:
    """Rows in the order in which each brings the mean of those so far nearest to that of all."""
    chosen: list[int] = []
    mean, total = np.average(features, axis=0, weights=weights), np.zeros(features.shape[1])
    for count in range(1, min(most, len(features)) + 1):
        distances = np.square(features - (count * mean - total)).sum(axis=1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
        total += features[chosen[-1]]
    return chosen
