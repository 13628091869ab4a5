from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.nests import joined_rows, split_rows
from keras_plastic.methods._classes import fill_new_classes
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._memory import Reservoir
from keras_plastic.methods._replay import Replay

_FOR_LABELS, _FOR_LOGITS = 0, 1  # the two batches that are drawn


@keras.saving.register_keras_serializable(package="keras_plastic")
class DarkReplay(Replay):
    """DER++: replays earlier examples against the logits that they had when they were stored.

    It adds `alpha` × the mean squared error to those logits on one batch from the memory, and
    `beta` × the loss on the labels of another. The memory is as in `Replay`.

    Args:
        capacity: How many examples the memory holds.
        batch_size: Of each of the two batches. By default the step's.
        alpha: The weight of the logits.
        beta: The weight of the labels. 0 is plain DER.

    Example:

    >>> kp.methods.DarkReplay(200, beta=0)
    DarkReplay(capacity=200, batch_size=None, alpha=1.0, beta=0)

    Reference: Buzzega et al., "Dark Experience for General Continual Learning".
    """

    def __init__(
        self,
        capacity: int = 500,
        *,
        batch_size: int | None = None,
        alpha: float = 1.0,
        beta: float = 0.5,
    ) -> None:
        super().__init__(capacity, batch_size=batch_size)
        self.alpha = checks.number("alpha", alpha)
        self.beta = checks.number("beta", beta)

    def build(self, setup: Setup) -> None:
        self._memory = Reservoir(setup, self.capacity, self.batch_size, batches=2, outputs=True)

    def replayed_inputs(self, x: Any) -> Any:
        batches = [self._memory.inputs(x, nth) for nth in self._batches_in_use()]
        return joined_rows(batches) if batches else None

    def loss(self, step: Step) -> Tensor:
        total = ops.zeros(())
        in_use = self._batches_in_use()
        sizes = [self._memory.batch_size] * len(in_use)
        for nth, logits in zip(in_use, split_rows(step.replayed, sizes), strict=True):
            replayed = self._memory.batch(step, nth)
            if nth == _FOR_LOGITS:
                total += self.alpha * self._memory.squared_error_to_stored(replayed, logits)
            else:
                total += self.beta * self._memory.loss_on(replayed, logits)
        return total

    def _batches_in_use(self) -> list[int]:
        weights = {_FOR_LOGITS: self.alpha, _FOR_LABELS: self.beta}
        return [nth for nth, weight in weights.items() if weight]

    def after_add_classes(self, old_count: int) -> None:
        self._memory.change_logits(lambda logits: fill_new_classes(old_count, logits))


def replayed_batches(method: object, x: Any) -> list[Any]:
    """Return the batches that make up what a method's `replayed_inputs` returned."""
    if not isinstance(method, DarkReplay):
        return [x]
    return split_rows(x, [method._memory.batch_size] * len(method._batches_in_use()))
