from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.graph import flat_graph, is_hidden
from keras_plastic._keras.parameters import Parameter
from keras_plastic.regularizers._base import ModelRegularizer, full_precision


@keras.saving.register_keras_serializable(package="keras_plastic")
class Parseval(ModelRegularizer):
    """Keeps the incoming weights of a layer's units orthogonal, and of one length.

    `strength * Σ_layers ‖W Wᵀ - scale · I‖²`, where W has a row for each unit. Over a whole model
    it leaves out the output layers, if the model has a graph that shows them.

    Args:
        strength: Usually from 1e-4 to 1e-2. The authors also multiply it by (64 / width)², which
            [measured worse](results.md#parsevals-strength) for wide layers, and better for narrow.
        scale: The squared length of a row. The authors use 2, with weights that start there.

    Example:

    >>> float(kp.regularizers.Parseval(1.0)(np.diag([2.0, 1.0])))  # (2² - 1)²
    9.0

    Reference: Chung et al., "Parseval Regularization for Continual Reinforcement Learning".
    """

    _roles = ("kernel",)

    def __init__(self, strength: float = 1e-3, *, scale: float = 1.0) -> None:
        super().__init__(strength)
        self.scale = checks.number("scale", scale)

    def __call__(self, weight: Tensor) -> Tensor:
        if len(weight.shape) < 2:
            raise ValueError(f"Parseval is for kernels. Received: shape={tuple(weight.shape)}")
        matrix = ops.reshape(full_precision(weight), (-1, weight.shape[-1]))
        return self.strength * self._distance(matrix)

    def _covered(self, model: keras.Layer) -> list[Parameter]:
        heads = set()
        for call in flat_graph(model) or []:
            if isinstance(call.layer, keras.Layer) and not is_hidden(call):
                kernels = super()._covered(call.layer)
                if kernels:  # of a wrapper or a block, only the last kernel is the head
                    heads.add(id(kernels[-1].variable))
        return [kernel for kernel in super()._covered(model) if id(kernel.variable) not in heads]

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        weight = full_precision(parameter.variable)
        return self._distance(ops.reshape(weight, parameter.matrix_shape))

    def _distance(self, matrix: Tensor) -> Tensor:
        """Return `‖W Wᵀ - scale · I‖²` for a matrix of shape (inputs, units).

        It uses the smaller of the two Gram matrices. That lacks only eigenvalues of zero, each of
        which adds `scale²`.
        """
        inputs, units = matrix.shape
        gram = ops.einsum("iu,iv->uv" if units <= inputs else "iu,ju->ij", matrix, matrix)
        gap = gram - self.scale * ops.eye(min(inputs, units), dtype=gram.dtype)
        return ops.sum(ops.square(gap)) + self.scale**2 * max(0, units - inputs)

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {**super().get_config(), "scale": self.scale}
