from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._memory import Reservoir
from keras_plastic.methods._method import Method


@keras.saving.register_keras_serializable(package="keras_plastic")
class Replay(Method):
    """Experience replay: each step also trains on a batch from a memory of earlier examples.

    The mean loss of that batch is added to the step's own. The memory is a uniform sample of all
    that was trained on. It is saved with the model, so that file holds training examples.

    Args:
        capacity: How many examples the memory holds.
        batch_size: How many are replayed in each step. By default as many as the step has.

    Example:

    >>> kp.methods.Replay(200)
    Replay(capacity=200, batch_size=None)

    Reference: Chaudhry et al., "On Tiny Episodic Memories in Continual Learning".
    """

    stores_examples = True
    writes_weights = False
    after_freezing = "keep"

    def __init__(self, capacity: int = 500, *, batch_size: int | None = None) -> None:
        self.capacity = checks.integer("capacity", capacity)
        self.batch_size = None if batch_size is None else checks.integer("batch_size", batch_size)

    def build(self, setup: Setup) -> None:
        self._memory = Reservoir(setup, self.capacity, self.batch_size)

    def replayed_inputs(self, x: Any) -> Any:
        return self._memory.inputs(x)

    def loss(self, step: Step) -> Tensor:
        return self._memory.loss_on(self._memory.batch(step), step.replayed)

    def after_step(self, step: Step) -> None:
        self._memory.add(step)
