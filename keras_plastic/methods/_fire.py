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
        projections = _queries_and_keys(setup.model)
        in_attention = [p for p in kernels if p.layer in projections]
        if self.kernels == "auto" and in_attention:
            kernels = in_attention
            setup.notes.append("FIRE takes only queries and keys.")
        else:
            note_others(setup, self, kernels)
        self._kernels = [(p.variable, stacked_shape(p)) for p in kernels]

    def end_task(self, task: Tensor) -> None:
        for kernel, (positions, inputs, outputs) in self._kernels:
            x = ops.reshape(kernel, (positions, inputs, outputs))
            x /= ops.sqrt(ops.sum(ops.square(x), axis=(1, 2), keepdims=True) + 1e-30)
            for _ in range(self.iterations):
                transposed = ops.swapaxes(x, 1, 2)
                # Both are X XᵀX. The order makes the product in the middle the smaller one.
                cubed = x @ (transposed @ x) if inputs > outputs else (x @ transposed) @ x
                x = 1.5 * x - 0.5 * cubed
            scale = math.sqrt(outputs / inputs) / positions
            kernel.assign(ops.reshape(scale * x, tuple(kernel.shape)))


def _queries_and_keys(model: keras.Model) -> list[keras.Layer]:
    """Return the layers inside the model's attention layers that make the queries and keys."""
    projections = []
    for layer in all_layers(model):
        if isinstance(layer, layers.MultiHeadAttention | layers.GroupQueryAttention):
            projections += [part for part in all_layers(layer)[1:] if part.name in ("query", "key")]
    return projections
