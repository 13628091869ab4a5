from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor

_QUINTIC = 3.4445, -4.775, 2.0315
"""Muon's a, b and c. Repeating s → as + bs³ + cs⁵ takes every singular value s to about 1."""
_ITERATIONS = 3
_ADAM_BETA_1 = 0.9
_ADAM_BETA_2 = 0.999
_EPSILON = 1e-7


@keras.saving.register_keras_serializable(package="keras_plastic")
class ConvMuon(keras.optimizers.Optimizer):
    """Muon for the kernels of convolutions, and Adam for all other weights.

    A kernel counts as a matrix with a column for each filter. Its Nesterov momentum is made nearly
    orthogonal, so that rare directions move as far as common ones. Keras's own `Muon` leaves
    convolutions to Adam. The defaults suit networks with batch normalization.

    Args:
        learning_rate: Adam's, as a number or a schedule. It works best if it falls to 0.
        kernel_factor: A filter moves by about `kernel_factor * learning_rate` in each step.
        momentum: That of the kernels.
        **kwargs: Those of any Keras optimizer, such as `weight_decay`.

    Example:

    >>> model = kp.zoo.wide_resnet(depth=10, width_factor=1, stem="prior")
    >>> model.compile(kp.optimizers.ConvMuon(), "sparse_categorical_crossentropy")

    Reference: Jordan et al., "Muon: An optimizer for hidden layers in neural networks".
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        *,
        kernel_factor: float = 8.0,
        momentum: float = 0.6,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, weight_decay=weight_decay, **kwargs)
        self.kernel_factor = checks.number("kernel_factor", kernel_factor)
        self.momentum = checks.number("momentum", momentum, maximum=0.999)

    def build(self, variables: list[keras.Variable]) -> None:
        """Create the moments of `variables`."""
        if self.built:
            return
        super().build(variables)
        self._momentums = self.add_optimizer_variables(variables, "momentum")
        self._velocities = [
            None if _is_kernel(variable) else self.add_variable_from_reference(variable, "velocity")
            for variable in variables
        ]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        """Update `variable` and its moments from its `gradient`, at that `learning_rate`."""
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), variable.dtype)
        index = self._get_variable_index(variable)
        if _is_kernel(variable):
            direction = self._muon_direction(gradient, self._momentums[index])
        else:
            direction = self._adam_direction(
                gradient, self._momentums[index], self._velocities[index]
            )
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * direction)

    def _muon_direction(self, gradient: Tensor, momentum: keras.Variable) -> Tensor:
        self.assign(momentum, self.momentum * momentum + gradient)
        ahead = gradient + self.momentum * momentum
        matrix = ops.reshape(ahead, (-1, momentum.shape[-1]))
        return self.kernel_factor * ops.reshape(_orthogonalized(matrix), momentum.shape)

    def _adam_direction(
        self, gradient: Tensor, momentum: keras.Variable, velocity: keras.Variable
    ) -> Tensor:
        self.assign_add(momentum, (gradient - momentum) * (1 - _ADAM_BETA_1))
        self.assign_add(velocity, (ops.square(gradient) - velocity) * (1 - _ADAM_BETA_2))
        step = ops.cast(self.iterations + 1, momentum.dtype)
        correction = ops.sqrt(1 - _ADAM_BETA_2**step) / (1 - _ADAM_BETA_1**step)
        return correction * momentum / (ops.sqrt(velocity) + _EPSILON)

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {
            **super().get_config(),
            "kernel_factor": self.kernel_factor,
            "momentum": self.momentum,
        }


def _is_kernel(variable: Any) -> bool:
    """Return whether it is a 2D or 3D convolution's kernel, unless that has a single filter."""
    return len(variable.shape) >= 4 and variable.shape[-1] > 1


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved towards 1, by Newton-Schulz iteration."""
    if matrix.shape[0] < matrix.shape[1]:  # the products below are smaller for a tall matrix
        return ops.transpose(_orthogonalized(ops.transpose(matrix)))
    a, b, c = _QUINTIC
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + _EPSILON)
    for _ in range(_ITERATIONS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        matrix = a * matrix + ops.matmul(matrix, b * gram + c * ops.matmul(gram, gram))
    return matrix
