import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.parameters import Parameter
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._weights import layer_kernels, note_others
from keras_plastic.units.internal import head_layers


@keras.saving.register_keras_serializable(package="keras_plastic")
class WeightCap(Method):
    """Keeps each hidden unit's incoming weights from growing beyond a norm.

    Weights before a normalization grow without end, and then learn ever more slowly. The cap stops
    that. A unit that is already above it is not cut back, but can only shrink. So adding the cap to
    a trained model does not change its predictions. On a fresh one it acts as Keras's `MaxNorm`.

    It acts on dense, attention and convolutional kernels, apart from the head. Without a
    normalization after them it does not keep units from dying.

    Args:
        norm: The Euclidean norm. Glorot's and He's initializers start at about √2 or less.
        cut_back: Also cut units that are above the cap back to it, as `MaxNorm` does. That revives
            a worn model with batch normalization, whose predictions are off until it has trained.

    Example:

    >>> kp.methods.WeightCap()
    WeightCap(norm=1.5, cut_back=False)
    """

    def __init__(self, norm: float = 1.5, *, cut_back: bool = False) -> None:
        self.norm = checks.number("norm", norm, minimum=1e-6)
        self.cut_back = checks.flag("cut_back", cut_back)

    def build(self, setup: Setup) -> None:
        kernels = layer_kernels(setup, self)
        note_others(setup, self, kernels)
        heads = head_layers(setup.model)
        self.kernels = [kernel for kernel in kernels if kernel.layer not in heads]
        if not self.kernels:
            raise ValueError("WeightCap finds no trainable kernel but the head's.")
        # Filled and emptied within each step, so it is no state, and follows weights that are set.
        self._squares_before: list[Tensor] = []

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        self._squares_before[:] = [_squared_norms(kernel) for kernel in self.kernels]
        return gradients

    def after_step(self, step: Step) -> None:
        for kernel, before in zip(self.kernels, self._squares_before, strict=True):
            most = self.norm**2 if self.cut_back else ops.maximum(before, self.norm**2)
            factors = ops.sqrt(most / ops.maximum(_squared_norms(kernel), most))
            capped = ops.reshape(kernel.variable, kernel.matrix_shape) * factors
            kernel.variable.assign(ops.reshape(capped, kernel.variable.shape))
        self._squares_before.clear()


def _squared_norms(kernel: Parameter) -> Tensor:
    return ops.sum(ops.square(ops.reshape(kernel.variable, kernel.matrix_shape)), axis=0)
