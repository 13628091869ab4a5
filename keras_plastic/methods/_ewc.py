from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, TaskData, examples_of
from keras_plastic.methods._method import Method


@keras.saving.register_keras_serializable(package="keras_plastic")
class EWC(Method):
    """Online elastic weight consolidation: adds `strength` · Σ F (θ - θ*)² to the loss.

    When a task ends, θ* becomes the weights, and F ← `decay` · F + the mean square of each
    example's own gradient, in inference mode and times its sample weight. It stores no example.

    Args:
        strength: λ. With plain SGD, training diverges once the rate × λ × F passes 1.
        decay: γ, how much of the earlier tasks' F is kept.
        examples: How many of a task's examples F is estimated from. Each takes a backward pass.

    Example:

    >>> kp.methods.EWC(strength=0.7)
    EWC(strength=0.7, decay=1.0, examples=1000)

    Reference: Schwarz et al., "Progress & Compress: A scalable framework for continual learning".
    """

    uses_task_boundaries = True
    after_freezing = "per_weight"

    def __init__(self, strength: float = 1.0, *, decay: float = 1.0, examples: int = 1000) -> None:
        self.strength = checks.number("strength", strength)
        self.decay = checks.number("decay", decay, maximum=1)
        self.examples = checks.integer("examples", examples)

    def build(self, setup: Setup) -> None:
        self._weights = [parameter.variable for parameter in setup.parameters]
        self._anchors = [self.state(weight) for weight in self._weights]
        self._fisher = [self.state(ops.zeros_like(weight.value)) for weight in self._weights]
        self._call = setup.call
        self._loss = setup.loss
        self._gradients = setup.gradients
        self._compile = setup.compile

    def penalty(self) -> Tensor:
        parts = zip(self._fisher, self._weights, self._anchors, strict=True)
        return self.strength * sum(ops.sum(f * ops.square(w - anchor)) for f, w, anchor in parts)

    def prepare(self, task: TaskData) -> None:
        examples = examples_of(task, self.examples)

        def add_to_fisher(x: Any, y: Any, root_weight: Any) -> None:
            gradients = self._gradients(lambda: ops.sum(self._loss(y, self._call(x), root_weight)))
            for fisher, gradient in zip(self._fisher, gradients, strict=True):
                fisher.assign_add(ops.square(gradient) / len(examples))

        for fisher, weight, anchor in zip(self._fisher, self._weights, self._anchors, strict=True):
            fisher.assign(self.decay * fisher)
            anchor.assign(weight)
        compiled = self._compile(add_to_fisher)
        for row in range(len(examples)):
            example = examples[row : row + 1]
            compiled(example.x, example.y, _roots(example.sample_weight))


def _roots(sample_weight: Any) -> Any:
    """Return the weights' square roots, which count as the weights in the squared gradient."""
    if sample_weight is None:
        return None
    return keras.tree.map_structure(lambda w: np.sqrt(np.abs(w), dtype="float32"), sample_weight)
