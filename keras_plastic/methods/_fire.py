import math

import keras
from keras import layers, ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers
from keras_plastic.methods._context import Setup
from keras_plastic.methods._method import Method
from keras_plastic.methods._weights import layer_kernels, note_others, stacked_shape


@keras.saving.register_keras_serializable(package="keras_plastic")
class FIRE(Method):
    """Between tasks, moves each kernel towards the nearest orthogonal matrix.

    X starts as the kernel over its Frobenius norm, takes Newton-Schulz steps
    `X ← 1.5 X - 0.5 X XᵀX`, and is scaled by √(outputs / inputs). A convolution does that at each
    position of its kernel, and divides by their number. Biases and the optimizer are left alone.

    Args:
        iterations: More bring small singular values nearer to 1, and keep less of the old weights.
        kernels: "all", or "auto", which in a model with attention takes only queries and keys, as
            the authors do. That [did not revive](diagnose.md#which-remedies-help) worn ones.

    Example:

    >>> kp.methods.FIRE()
    FIRE(iterations=10, kernels='all')

    Reference: Han et al., "FIRE: Frobenius-Isometry Reinitialization for Balancing the
    Stability-Plasticity Tradeoff".
    """

    uses_task_boundaries = True

    def __init__(self, iterations: int = 10, *, kernels: str = "all") -> None:
        self.iterations = checks.integer("iterations", iterations)
        self.kernels = checks.choice("kernels", kernels, ["auto", "all"])

    def build(self, setup: Setup) -> None:
        kernels = layer_kernels(setup, self)
        attention = layers.MultiHeadAttention, layers.GroupQueryAttention
        blocks = [layer for layer in all_layers(setup.model) if isinstance(layer, attention)]
        inner = [p for b in blocks for p in all_layers(b)[1:] if p.name in ("query", "key")]
        if self.kernels == "auto" and (chosen := [p for p in kernels if p.layer in inner]):
            kernels = chosen
            setup.notes.append("FIRE takes only queries and keys.")
        else:
            note_others(setup, self, kernels)
        self._kernels = [(p.variable, stacked_shape(p)) for p in kernels]

    def end_task(self, task: Tensor) -> None:
        for kernel, (positions, inputs, outputs) in self._kernels:
            x = ops.reshape(kernel, (positions, inputs, outputs))
            x /= ops.sqrt(ops.sum(ops.square(x), axis=(1, 2), keepdims=True) + 1e-30)
            for _ in range(self.iterations):
                turned = ops.swapaxes(x, 1, 2)
                x = 1.5 * x - 0.5 * (x @ (turned @ x) if inputs > outputs else (x @ turned) @ x)
            scale = math.sqrt(outputs / inputs) / positions
            kernel.assign(ops.reshape(scale * x, tuple(kernel.shape)))
