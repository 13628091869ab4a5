"""Sines and cosines as polynomials, for XLA on a CPU.

XLA calls the C library for one value at a time, and again for the gradient. For arguments of up to
10,000 these are within 3e-7.
"""

import math
from typing import Any

import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.layers import BalancedFourier, DeepFourier, RunningFourier, StableFourier

_PI_PARTS = 3.140625, 1013 / 2**20, math.pi - 3.140625 - 1013 / 2**20
"""Three numbers whose sum is π. The first two have so few bits that their multiples are exact."""
_TAYLOR = np.array([(-1) ** (n // 2) / math.factorial(n) for n in range(14)], np.float32)


def suits(layer: Any) -> bool:
    """Return whether it is a layer whose arguments stay within that bound.

    The paper's layer has no bound. But in half precision, a larger argument has lost its phase.
    """
    if type(layer) is DeepFourier:
        return layer.compute_dtype in ("bfloat16", "float16")
    is_normalized = type(layer) in (BalancedFourier, RunningFourier, StableFourier)
    return is_normalized and layer.compute_dtype != "float64"


def sin_and_cos(u: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sine and the cosine. Each backend gives this its derivative."""
    half_turns = ops.round(u / math.pi)
    for part in _PI_PARTS:
        u = u - half_turns * part
    sign = 1 - 2 * (half_turns - 2 * ops.floor(half_turns / 2))  # each half turn flips both
    square = u * u
    return sign * u * _polynomial(_TAYLOR[1::2], square), sign * _polynomial(_TAYLOR[::2], square)


def _polynomial(coefficients: Any, x: Tensor) -> Tensor:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total
