from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.parameters import Parameter
from keras_plastic.regularizers._base import ModelRegularizer, full_precision

_TINY = 1e-30
_SQUARINGS = 8  # as good as 256 power iterations


@keras.saving.register_keras_serializable(package="keras_plastic")
class Spectral(ModelRegularizer):
    """Keeps each layer's largest singular value near 1.

    `strength * Σ_layers [(σ₁(W)^k - 1)² + ‖b‖^(2k)]`, the head included. A convolution's kernel is
    read as an (in·height·width, out) matrix. Over a whole model, normalization scales add
    `Σ (γ^k - 1)²`, and their shifts count as biases.

    Through `attach()`, the zoo or `train(methods=)`, σ₁ costs one power iteration per step, from a
    vector that starts exact and is saved with the model. As a layer's `kernel_regularizer` it
    keeps no state and finds σ₁ anew each time, which costs several matrix products. In that form
    every vector counts as a bias, so do not pass it as a `gamma_regularizer`.

    Args:
        strength: Usually from 1e-4 to 1e-2.
        exponent: k.

    Example:

    >>> round(float(kp.regularizers.Spectral(1.0)(np.diag([2.0, 1.0]))), 3)  # (2² - 1)²
    9.0

    Reference: Lewandowski et al., "Learning Continually by Spectral Regularization".
    """

    _roles = ("kernel", "bias", "scale", "shift")

    def __init__(self, strength: float = 1e-4, *, exponent: int = 2) -> None:
        super().__init__(strength)
        self.exponent = checks.integer("exponent", exponent)

    def __call__(self, weight: Tensor) -> Tensor:
        weight = full_precision(weight)
        if len(weight.shape) < 2:
            return self.strength * self._bias_term(weight)
        matrix = ops.reshape(weight, (-1, weight.shape[-1]))
        if matrix.shape[0] < matrix.shape[1]:
            matrix = ops.transpose(matrix)
        return self.strength * self._kernel_term(matrix, _top_vector(ops.stop_gradient(matrix)))

    def _initial_state(self, parameter: Parameter) -> Array | None:
        """Return a kernel's first right singular vector, as a column."""
        if parameter.role != "kernel":
            return None
        matrix = ops.convert_to_numpy(_tall_matrix(parameter))
        vector: Array = np.linalg.eigh(matrix.T @ matrix).eigenvectors[:, -1:]
        return vector

    def _next_state(self, parameter: Parameter, state: Tensor) -> Tensor:
        """Return the vector after one more power iteration."""
        matrix = _tall_matrix(parameter)
        # As a row times the matrix: for the matrix's transpose times a column, XLA copies it.
        left = ops.reshape(ops.matmul(matrix, state), (-1,))
        vector = ops.reshape(ops.matmul(left[None], matrix), (-1, 1))
        length = ops.sqrt(ops.sum(ops.square(vector)))
        # A zero kernel must not wipe out the vector, which could never recover.
        return ops.where(length > 0, vector / ops.maximum(length, _TINY), state)

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        if parameter.role == "kernel":
            return self._kernel_term(_tall_matrix(parameter), state)
        weight = full_precision(parameter.variable)
        if parameter.role == "scale":
            return ops.sum(ops.square(weight**self.exponent - 1))
        return self._bias_term(weight)

    def _kernel_term(self, matrix: Tensor, vector: Tensor) -> Tensor:
        sigma_squared = ops.sum(ops.square(ops.matmul(matrix, vector)))
        return ops.square((sigma_squared + _TINY) ** (self.exponent / 2) - 1)

    def _bias_term(self, bias: Tensor) -> Tensor:
        return ops.sum(ops.square(bias)) ** self.exponent

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {**super().get_config(), "exponent": self.exponent}


def _tall_matrix(parameter: Parameter) -> Tensor:
    """Return the kernel as a matrix, turned so that its right singular vectors are the shorter."""
    rows, columns = parameter.matrix_shape
    matrix = ops.reshape(full_precision(parameter.variable), (rows, columns))
    return matrix if rows >= columns else ops.transpose(matrix)


def _top_vector(matrix: Tensor) -> Tensor:
    """Return the first right singular vector, the direction that powers of the Gram matrix keep."""
    power = ops.matmul(ops.transpose(matrix), matrix)
    for _ in range(_SQUARINGS):
        power = power / ops.maximum(ops.max(ops.abs(power)), _TINY)
        power = ops.matmul(power, power)
    longest = ops.argmax(ops.sum(ops.square(power), axis=0))
    vector = ops.expand_dims(ops.take(power, longest, axis=1), -1)
    return vector * ops.rsqrt(ops.sum(ops.square(vector)) + _TINY)
