import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.nests import leaves
from keras_plastic._keras.taps import Taps
from keras_plastic.methods._classes import (
    Teacher,
    check_mean_loss,
    class_count,
    example_weights,
    one_hot,
)
from keras_plastic.methods._context import Setup, Step, TaskData, stored_examples_of
from keras_plastic.methods._memory import Memory
from keras_plastic.methods._method import Method
from keras_plastic.units.internal import output_dense

_BATCH_SIZE = 256  # of the passes that compute features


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

    uses_task_boundaries = True
    ends_task_first = True
    needs_classes = True
    stores_examples = True
    writes_weights = False
    after_freezing = "keep"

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
        self._count = class_count(setup, self)
        self._head = output_dense(setup.model, "ICaRL")
        if self.capacity < self._count or not self._head.use_bias:
            raise ValueError(
                f"ICaRL needs a last layer with a bias, and room for each of its {self._count} "
                f"classes. Received: capacity={self.capacity}, use_bias={self._head.use_bias}"
            )
        self._memory = Memory(setup, self.capacity, self.batch_size)
        self._teacher = Teacher(setup)
        self._call = setup.call
        self._scaled = setup.storage.scaled
        self._known = self.state(ops.zeros(self._count))  # 1 for each class of an earlier task
        # The head's kernel and bias: in the model, as training left them, and as evaluated.
        self._live = [self._head.kernel, self._head.bias]
        self._trained = [self.state(weight) for weight in self._live]
        self._shown = [self.state(weight) for weight in self._live]
        setup.evaluate_with.extend(zip(self._live, self._shown, strict=True))
        self._loss_is_sum = setup.loss_is_sum
        # A function, since methods that are built later add to that list.
        self._evaluated_count: Callable[[], int] = lambda: len(setup.evaluate_with)

    def replayed_inputs(self, x: Any) -> Any:
        return self._memory.inputs(x)

    def loss(self, step: Step) -> Tensor:
        check_mean_loss(self._loss_is_sum(), self)
        if self._evaluated_count() > len(self._live):
            raise ValueError(
                "ICaRL's class means are for the weights that it trains, so it cannot run beside a "
                "method that is evaluated with others, such as HareAndTortoise."
            )
        exemplars = self._memory.batch(step)
        new = example_weights(step.sample_weight)[:, 0] * self._losses(step.x, step.y, step.outputs)
        replayed = leaves(exemplars.weight)[0] * self._losses(
            exemplars.x, exemplars.y, step.replayed
        )
        return ops.mean(new) + ops.mean(replayed) - step.loss

    def _losses(self, x: Any, y: Any, outputs: Any) -> Tensor:
        """Return each example's binary cross-entropy to its label and the teacher's answers."""
        logits = leaves(outputs)[0]
        answers = self._known * ops.sigmoid(self._teacher.logits(x))
        targets = ops.maximum(one_hot(y, self._count), answers)
        reduce = ops.mean if self.reduction == "mean" else ops.sum
        return reduce(ops.softplus(logits) - targets * logits, axis=1)

    def after_step(self, step: Step) -> None:
        self._memory.draw()
        for weight, trained, shown in zip(self._live, self._trained, self._shown, strict=True):
            trained.assign(weight)
            shown.assign(weight)

    def prepare(self, task: TaskData) -> None:
        pool = self._memory.joined_with(stored_examples_of(task, self.candidates))
        labels = ops.convert_to_numpy(one_hot(pool.y, self._count)).argmax(axis=1)
        features = self._features(pool)
        weights = pool.sample_weight[:, 0]
        ranked = _herded_by_class(features, labels, weights, self.capacity)
        exemplars = ranked[self._memory.hold(pool[ranked], groups=labels[ranked])]

        known = np.isin(np.arange(self._count), labels)
        memberships = np.eye(self._count)[labels[exemplars]]
        means = _unit_length(memberships.T @ (weights[:, None] * features)[exemplars])
        # An unseen class is just below the mean of the others: never predicted, yet easily learned.
        means[~known] = means[known].mean(axis=0)
        kernel, bias = self._shown
        kernel.assign(means.T)
        bias.assign(np.where(known, 0.0, -1.0))
        self._known.assign(known.astype("float32"))
        self._memory.draw()

    def end_task(self, task: Tensor) -> None:
        for weight, trained in zip(self._live, self._trained, strict=True):
            weight.assign(trained)
        self._teacher.renew()

    def _features(self, examples: ArrayDataset) -> Array:
        """Return what goes into the head for each example, at unit length."""
        taps = Taps()
        taps.add(self._head, inputs=True)
        parts = []
        with taps.installed():
            for start in range(0, len(examples), _BATCH_SIZE):
                x = self._scaled(examples[start : start + _BATCH_SIZE].x)
                _, (features,) = taps.during(functools.partial(self._call, x))
                parts.append(features)
        return _unit_length(np.concatenate([ops.convert_to_numpy(part) for part in parts]))


def _unit_length(rows: Array) -> Array:
    scaled: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return scaled


def _herded_by_class(features: Array, labels: Array, weights: Array, capacity: int) -> Array:
    """Return the rows of each class's share of `capacity`, class by class, the best first."""
    classes = np.unique(labels)
    share = math.ceil(capacity / len(classes))
    chosen = []
    for label in classes:
        rows = np.flatnonzero(labels == label)
        chosen += rows[_herded(features[rows], weights[rows], share)].tolist()
    return np.array(chosen)


def _herded(features: Array, weights: Array, most: int) -> list[int]:
    """Return up to `most` rows, each of which brings their mean nearest to the mean of all."""
    chosen: list[int] = []
    mean = np.average(features, axis=0, weights=weights)
    total = np.zeros(features.shape[1])
    for count in range(1, min(most, len(features)) + 1):
        distances = np.square(features - (count * mean - total)).sum(axis=1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
        total += features[chosen[-1]]
    return chosen
