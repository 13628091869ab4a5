import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic.methods._context import Setup, TaskData, examples_of
from keras_plastic.methods._method import Method
from keras_plastic.methods._weights import layer_kernels, note_others, stacked_shape

_MOST_BATCHES = 20  # at the default decay, earlier ones would make up a thousandth of the average


@keras.saving.register_keras_serializable(package="keras_plastic")
class DASH(Method):
    """Between tasks, shrinks the weights that the next task's data does not pull on.

    It takes a moving average of the negative gradient over up to 20 batches of the data that is
    about to be trained on, in training mode. Each unit's incoming weights are multiplied by their
    cosine with that, or by `floor` if it is larger. In a convolution each filter's window on one
    input channel has its own factor, and a layer's bias has one as a whole. Normalization layers
    are left alone.

    Args:
        floor: λ, the least that is kept of a weight. 1 changes nothing.
        decay: Of the moving average; the paper's 1 - α.
        batch_size: Of those batches.

    Example:

    >>> kp.methods.DASH(0.1)
    DASH(floor=0.1, decay=0.7, batch_size=256)

    Reference: Shin et al., "DASH: Warm-Starting Neural Network Training in Stationary Settings
    without Loss of Plasticity".
    """

    uses_task_boundaries = True

    def __init__(self, floor: float = 0.3, *, decay: float = 0.7, batch_size: int = 256) -> None:
        self.floor = checks.number("floor", floor, maximum=1)
        self.decay = checks.decay("decay", decay)
        self.batch_size = checks.integer("batch_size", batch_size)

    def build(self, setup: Setup) -> None:
        kernels = layer_kernels(setup, self)
        note_others(setup, self, kernels)
        # A closure, since a layer whose weights a method holds is reported as one that it acts on.
        self._values: Callable[[], list[Tensor]] = lambda: [
            ops.convert_to_tensor(p.variable) for p in setup.parameters
        ]
        self._call = setup.call
        self._loss = setup.loss
        self._gradients = setup.gradients
        self._factors = {}  # by a weight's index: one for each group of entries that shrinks as one
        for index, parameter in enumerate(setup.parameters):
            if parameter in kernels:
                _, inputs, outputs = stacked_shape(parameter)
                is_convolution = hasattr(parameter.layer, "kernel_size")
                groups = inputs * outputs if is_convolution else outputs
                self._factors[index] = self.state(ops.ones(groups))
            elif parameter.role == "bias" and any(parameter.layer is p.layer for p in kernels):
                self._factors[index] = self.state(ops.ones(1))
        self._weights = {index: setup.parameters[index].variable for index in self._factors}

    def prepare_next(self, task: TaskData) -> None:
        pulls: dict[int, Any] = dict.fromkeys(self._factors, 0.0)
        examples = examples_of(task, _MOST_BATCHES * self.batch_size)
        for start in range(0, len(examples), self.batch_size):
            batch = examples[start : start + self.batch_size]
            gradients = self._gradients(functools.partial(self._mean_loss, batch))
            for index, pull in pulls.items():
                pulls[index] = self.decay * pull - ops.convert_to_numpy(gradients[index])
        for index, factors in self._factors.items():
            pull = np.reshape(pulls[index], (-1, *factors.shape))
            weight = np.reshape(self._weights[index].numpy(), (-1, *factors.shape))
            factors.assign(np.clip(_cosines(pull, weight), self.floor, 1))

    def _mean_loss(self, batch: ArrayDataset) -> Tensor:
        # Given weights, the pass leaves the batch norms' statistics as they are.
        logits = self._call(batch.x, self._values(), training=True)
        return ops.mean(self._loss(batch.y, logits, batch.sample_weight))

    def end_task(self, task: Tensor) -> None:
        for index, factors in self._factors.items():
            weight = self._weights[index]
            columns = ops.reshape(weight, (-1, *factors.shape))
            weight.assign(ops.reshape(columns * factors, tuple(weight.shape)))
            factors.assign(ops.ones_like(factors.value))


def _cosines(a: Array, b: Array) -> Array:
    """Return the cosine between each pair of their columns; 0 where either is zero."""
    a, b = a.astype(float), b.astype(float)
    lengths = np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)
    cosines: Array = (a * b).sum(axis=0) / np.maximum(lengths, 1e-300)
    return cosines
