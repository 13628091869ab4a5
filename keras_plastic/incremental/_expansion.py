"""Random Fourier features, with which a linear head acts as a Gaussian kernel machine."""

import dataclasses
import functools
import math

import keras
import numpy as np
from keras import ops

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic.incremental._linear import Linear


@dataclasses.dataclass(frozen=True)
class Expansion:
    """z ↦ [sin zR, cos zR] / √(width / 2), for a standard normal R.

    It depends on no data, so that sums can be added and taken away in any order.

    Attributes:
        bandwidth: What z is divided by. None is its own length.
    """

    width: int
    bandwidth: float | None
    seed: int

    def __call__(self, z: Array) -> Array:
        if self.bandwidth is None:
            z = z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-6)
        angles = _angles(self, z.shape[1]).logits(z)
        waves: Array = np.hstack([np.sin(angles), np.cos(angles)]) * math.sqrt(2 / self.width)
        return waves

    def layers(self, name: str, z: Tensor) -> Tensor:
        """The same of a symbol."""
        if self.bandwidth is None:
            z = keras.layers.UnitNormalization(name=f"{name}_length", dtype="float32")(z)
        angles = _angles(self, z.shape[1]).layer(f"{name}_angles", z)
        return ops.concatenate([ops.sin(angles), ops.cos(angles)], 1) * math.sqrt(2 / self.width)


@functools.lru_cache(2)
def _angles(expansion: Expansion, features: int) -> Linear:
    columns = expansion.width // 2
    matrix = generator(expansion.seed, "expansion").standard_normal((features, columns))
    kernel = (matrix / (expansion.bandwidth or 1)).astype(np.float32)
    return Linear(kernel, np.zeros(columns, np.float32), np.arange(columns))
