from typing import NamedTuple

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


class _Synapse(NamedTuple):
    """A weight, and the state that SI keeps for it."""

    weight: keras.Variable
    anchor: keras.Variable
    before: keras.Variable  # the weight before the last update
    gradient: keras.Variable  # that update's, without the penalty
    path: keras.Variable  # ω, but for that update
    importance: keras.Variable

    def whole_path(self) -> Tensor:
        """Return ω with the last update, whose size is known only after it."""
        return self.path - self.gradient * (self.weight - self.before)


@keras.saving.register_keras_serializable(package="keras_plastic")
class SI(Method):
    """Synaptic intelligence: holds each weight by how much it has lowered earlier tasks' losses.

    During a task it sums ω = -Σ g Δθ. When the task ends, Ω grows by ω / ((θ - θ*)² + `damping`),
    unless that is negative, and θ* becomes the weights. The gradient gains that of
    `strength` · Σ Ω (θ - θ*)². It stores no example. It protects only what was learned with it.

    Args:
        strength: c. With plain SGD, training diverges once the rate × c × Ω passes 1.
        damping: ξ.

    Example:

    >>> kp.methods.SI(0.5)
    SI(strength=0.5, damping=1.0)

    Reference: Zenke et al., "Continual Learning Through Synaptic Intelligence".
    """

    uses_task_boundaries = True
    ends_task_first = True
    after_freezing = "per_weight"

    def __init__(self, strength: float = 1.0, *, damping: float = 1.0) -> None:
        self.strength = checks.number("strength", strength)
        self.damping = checks.number("damping", damping, minimum=1e-12)

    def build(self, setup: Setup) -> None:
        self._synapses = [self._synapse(parameter.variable) for parameter in setup.parameters]

    def _synapse(self, weight: keras.Variable) -> _Synapse:
        zeros = ops.zeros_like(weight.value)
        return _Synapse(
            weight=weight,
            anchor=self.state(weight),
            before=self.state(weight),
            gradient=self.state(zeros),
            path=self.state(zeros),
            importance=self.state(zeros),
        )

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        pulled = []
        for synapse, gradient in zip(self._synapses, gradients, strict=True):
            synapse.path.assign(synapse.whole_path())
            synapse.before.assign(synapse.weight)
            synapse.gradient.assign(gradient)
            pull = 2 * self.strength * synapse.importance * (synapse.weight - synapse.anchor)
            pulled.append(gradient + pull)
        return pulled

    def end_task(self, task: Tensor) -> None:
        for synapse in self._synapses:
            moved = ops.square(synapse.weight - synapse.anchor) + self.damping
            synapse.importance.assign_add(ops.relu(synapse.whole_path()) / moved)
            synapse.anchor.assign(synapse.weight)
            for spent in (synapse.path, synapse.gradient):
                spent.assign(ops.zeros_like(spent.value))
