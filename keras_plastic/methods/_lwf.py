import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._classes import MASKED, Teacher, class_count, example_weights, present
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._memory import leaves
from keras_plastic.methods._method import Method


@keras.saving.register_keras_serializable(package="keras_plastic")
class LwF(Method):
    """Learning without forgetting: on new inputs, keeps the answers of the last task's network.

    It adds `strength` × the cross-entropy to that network's softmax at `temperature`, over the
    classes of earlier tasks. If the model was trained before the method joined, those are all its
    outputs. It stores a copy of the weights, and no example.

    Args:
        strength: α.
        temperature: Both networks' logits are divided by it.

    Example:

    >>> kp.methods.LwF()
    LwF(strength=1.0, temperature=2.0)

    Reference: Li and Hoiem, "Learning without Forgetting".
    """

    uses_task_boundaries = _looks_first = _outlasts_freezing = _classifies = True
    _writes_weights = False

    def __init__(self, strength: float = 1.0, *, temperature: float = 2.0) -> None:
        self.strength = checks.number("strength", strength)
        self.temperature = checks.number("temperature", temperature, minimum=1e-3)

    def build(self, setup: Setup) -> None:
        self._count, self._teacher = class_count(setup, self), Teacher(setup)
        self._seen, self._earlier = (self.state(ops.zeros(self._count)) for _ in range(2))

    def loss(self, step: Step) -> Tensor:
        then, now = (
            ops.log_softmax(ops.where(self._earlier > 0, logits / self.temperature, MASKED))
            for logits in (self._teacher.logits(step.x), *leaves(step.outputs))
        )
        terms = example_weights(step.sample_weight) * self._earlier * ops.exp(then) * now
        return -self.strength * ops.mean(ops.sum(terms, axis=1))

    def after_step(self, step: Step) -> None:
        classes = present(step.y, step.sample_weight, self._count)
        self._seen.assign(ops.maximum(self._seen, classes))

    def end_task(self, task: Tensor) -> None:
        self._seen.assign(ops.maximum(self._seen, 1 - ops.max(self._seen)))
        self._earlier.assign(self._seen)
        self._teacher.renew()
