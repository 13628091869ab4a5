import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step, TaskData, stored_examples_of
from keras_plastic.methods._memory import Memory
from keras_plastic.methods._method import Method


@keras.saving.register_keras_serializable(package="keras_plastic")
class AGEM(Method):
    """A-GEM: removes the part of the gradient that would raise the loss on earlier tasks.

    If the gradient opposes that of a batch from the memory, its component along that one is taken
    out. The memory has a random sample of each task that has ended, in equal shares. It is saved
    with the model, so that file holds training examples.

    Args:
        capacity, batch_size: As in `Replay`.

    Example:

    >>> kp.methods.AGEM(200, batch_size=128)
    AGEM(capacity=200, batch_size=128)

    Reference: Chaudhry et al., "Efficient Lifelong Learning with A-GEM".
    """

    uses_task_boundaries = True
    stores_examples = True
    writes_weights = False
    after_freezing = "keep"

    def __init__(self, capacity: int = 500, *, batch_size: int | None = None) -> None:
        self.capacity = checks.integer("capacity", capacity)
        self.batch_size = None if batch_size is None else checks.integer("batch_size", batch_size)

    def build(self, setup: Setup) -> None:
        self._memory = Memory(setup, self.capacity, self.batch_size)
        self._ages = self.state(np.zeros(self.capacity), dtype="int")  # in tasks, of each example
        self._call = setup.call
        self._gradients = setup.gradients

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        replayed = self._memory.batch(step)
        reference = self._gradients(
            lambda: self._memory.loss_on(replayed, self._call(replayed.x, training=True))
        )
        along = ops.divide_no_nan(_dot(gradients, reference), _dot(reference, reference))
        return [g - ops.minimum(along, 0) * r for g, r in zip(gradients, reference, strict=True)]

    def after_step(self, step: Step) -> None:
        self._memory.draw()

    def prepare(self, task: TaskData) -> None:
        new = stored_examples_of(task, self.capacity)
        old_ages = self._ages.numpy()[: int(self._memory.seen.numpy())] + 1
        ages = np.pad(old_ages, (0, len(new)))  # the new examples have the age 0
        rows = self._memory.hold(self._memory.joined_with(new), groups=ages)
        self._ages.assign(np.pad(ages[rows], (0, self.capacity - len(rows))))
        self._memory.draw()


def _dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return sum(ops.sum(a * b) for a, b in zip(first, second, strict=True))
