import keras

from keras_plastic._base import _checks
from keras_plastic._keras._parameters import batch_statistics
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


@keras.saving.register_keras_serializable(package="keras_plastic")
class HareAndTortoise(Method):
    """Keeps a slow moving average of the model, and periodically restarts the model from it.

    Each step, `slow ← momentum · slow + (1 - momentum) · fast`, batch-norm statistics included. The
    slow copy is the one that is evaluated, and the one that the model holds when training ends.

    Args:
        period: Steps between two restarts. Its authors use 10 epochs.
        momentum: Of the average. It must be small enough for the average to keep up with a task.

    Example:

    >>> kp.methods.HareAndTortoise(period=2000)
    HareAndTortoise(period=2000, momentum=0.999)

    Reference: Lee et al., "Slow and Steady Wins the Race: Maintaining Plasticity with Hare and
    Tortoise Networks".
    """

    _follows_updates = True

    def __init__(self, period: int = 2000, *, momentum: float = 0.999) -> None:
        self.period = _checks.integer("period", period)
        self.momentum = _checks.decay("momentum", momentum)

    def build(self, setup: Setup) -> None:
        fast = [p.variable for p in [*setup.parameters, *batch_statistics(setup.model)]]
        self._pairs = [(variable, self.state(variable)) for variable in fast]
        setup.evaluate_with.extend(self._pairs)

    def _weights_were_set(self) -> None:
        for fast, slow in self._pairs:
            slow.assign(fast.numpy())

    def after_step(self, step: Step) -> None:
        def restart() -> None:
            for fast, slow in self._pairs:
                fast.assign(slow.value)

        for fast, slow in self._pairs:
            slow.assign(self.momentum * slow + (1 - self.momentum) * fast)
        step.every(self.period, restart)
