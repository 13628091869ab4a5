from typing import NamedTuple

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


class _Synapse(NamedTuple):
    weight: keras.Variable
    anchor: keras.Variable
    before: keras.Variable  # the weight before the last update
    gradient: keras.Variable  # that update's, without the penalty
    path: keras.Variable  # ω, but for that update
    importance: keras.Variable

    def whole_path(self) -> Tensor:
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

    uses_task_boundaries = _looks_first = _state_by_weight = True

    def __init__(self, strength: float = 1.0, *, damping: float = 1.0) -> None:
        self.strength = checks.number("strength", strength)
        self.damping = checks.number("damping", damping, minimum=1e-12)

    def build(self, setup: Setup) -> None:
        self._synapses = [
            _Synapse(w, *map(self.state, [w, w, *[ops.zeros_like(w.value)] * 3]))
            for w in (parameter.variable for parameter in setup.parameters)
        ]

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        pulled = []
        for s, gradient in zip(self._synapses, gradients, strict=True):
            s.path.assign(s.whole_path())
            s.before.assign(s.weight)
            s.gradient.assign(gradient)
            pulled.append(gradient + 2 * self.strength * s.importance * (s.weight - s.anchor))
        return pulled

    def end_task(self, task: Tensor) -> None:
        for s in self._synapses:
            moved = ops.square(s.weight - s.anchor) + self.damping
            s.importance.assign_add(ops.relu(s.whole_path()) / moved)
            s.anchor.assign(s.weight)
            for spent in (s.path, s.gradient):
                spent.assign(ops.zeros_like(spent.value))
