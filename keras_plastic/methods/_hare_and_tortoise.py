import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._keras.parameters import batch_statistics
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


@keras.saving.register_keras_serializable(package="keras_plastic")
class HareAndTortoise(Method):
    """Keeps a slow moving average of the model, and periodically restarts the model from it.

    Each step, `slow ← momentum · slow + (1 - momentum) · fast`, batch-norm statistics included. The
    slow copy is the one that is evaluated, and the one that the model holds when training ends.

    Args:
        period: Steps between two restarts. Its authors use 10 epochs.
        momentum: Of the average. By default (1 + steps) / (10 + steps), up to the authors' 0.999.
            A constant 0.999 would leave a short training mostly with its initial weights.

    Example:

    >>> kp.methods.HareAndTortoise(period=2000)
    HareAndTortoise(period=2000, momentum=None)

    Reference: Lee et al., "Slow and Steady Wins the Race: Maintaining Plasticity with Hare and
    Tortoise Networks".
    """

    waits_for_update = True

    def __init__(self, period: int = 2000, *, momentum: float | None = None) -> None:
        self.period = checks.integer("period", period)
        self.momentum = None if momentum is None else checks.decay("momentum", momentum)

    def build(self, setup: Setup) -> None:
        fast = [p.variable for p in [*setup.parameters, *batch_statistics(setup.model)]]
        self._pairs = [(variable, self.state(variable)) for variable in fast]
        setup.evaluate_with.extend(self._pairs)

    def after_set_weights(self) -> None:
        for fast, slow in self._pairs:
            slow.assign(fast.numpy())

    def after_step(self, step: Step) -> None:
        def restart() -> None:
            for fast, slow in self._pairs:
                fast.assign(slow.value)

        momentum = self.momentum
        if momentum is None:
            steps = ops.cast(step.index, "float32")
            momentum = ops.minimum((1 + steps) / (10 + steps), 0.999)
        for fast, slow in self._pairs:
            slow.assign(momentum * slow + (1 - momentum) * fast)
        step.every(self.period, restart)
