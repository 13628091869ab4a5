"""What the methods that work on weights share: finding kernels, and moving averages."""

import math
from collections.abc import Sequence

import keras
from keras import layers, ops

from keras_plastic._base.text import listing
from keras_plastic._base.types import Tensor
from keras_plastic._keras.graph import names_of
from keras_plastic._keras.parameters import Parameter
from keras_plastic.methods._context import Setup
from keras_plastic.methods._method import Method

_LINEAR_MAPS = (
    layers.Dense,
    layers.EinsumDense,
    layers.Conv1D,
    layers.Conv2D,
    layers.Conv3D,
    layers.DepthwiseConv1D,
    layers.DepthwiseConv2D,
)


def layer_kernels(setup: Setup, method: object) -> list[Parameter]:
    """Return the kernels that are a layer's linear map from its inputs to its units.

    A model that has none is refused, since the method would silently do nothing.
    """
    kernels = [
        p
        for p in setup.parameters
        if isinstance(p.layer, _LINEAR_MAPS) and p.variable.name == "kernel" and p.role == "kernel"
    ]
    if not kernels:
        raise ValueError(
            f"{type(method).__name__} finds no trainable dense, attention or convolutional kernel."
        )
    return kernels


def note_others(setup: Setup, method: object, kernels: list[Parameter]) -> None:
    """Tell the user of the layers whose kernels are not among `kernels`."""
    others = [p.layer for p in setup.parameters if p.role == "kernel" and p not in kernels]
    if others:
        names = listing(names_of(setup.model, others))
        setup.notes.append(f"{type(method).__name__} leaves alone the weights of {names}.")


def stacked_shape(kernel: Parameter) -> tuple[int, int, int]:
    """Return the shape (positions, inputs, outputs): a matrix for each position of its window."""
    rows, outputs = kernel.matrix_shape
    positions = math.prod(getattr(kernel.layer, "kernel_size", ()))
    return positions, rows // positions, outputs


class Averages:
    """A bias-corrected moving average for each of the variables `like`.

    They are stored corrected, which loses less to rounding.
    """

    def __init__(self, like: Sequence[keras.Variable], decay: float) -> None:
        self._rate = 1 - decay
        self.mass = Method.state(0.0, dtype="float32")  # 1 - decay ** updates
        self._means = [Method.state(ops.zeros(tuple(w.shape), w.dtype)) for w in like]

    def update(self, values: Sequence[Tensor]) -> list[Tensor]:
        """Take in new values, and return the averages."""
        mass = self.mass + self._rate * (1 - self.mass)
        self.mass.assign(mass)
        share = self._rate / mass
        pairs = zip(self._means, values, strict=True)
        return [mean.assign(mean + share * (value - mean)) for mean, value in pairs]
