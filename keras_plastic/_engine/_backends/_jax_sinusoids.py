"""Sines and cosines as polynomials, for JAX on a CPU.

XLA calls the C library for one value at a time, and again for the gradient. For arguments of up to
10,000 these are within 3e-7.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from keras_plastic._base._types import Tensor

_PI_PARTS = 3.140625, 1013 / 2**20, math.pi - 3.140625 - 1013 / 2**20
"""The first two have so few bits that their multiples are exact."""
_TAYLOR = np.array([(-1) ** (n // 2) / math.factorial(n) for n in range(14)], np.float32)


@jax.custom_jvp
def sin_and_cos(u: Tensor) -> tuple[Tensor, Tensor]:
    half_turns = jnp.round(u / math.pi)
    for part in _PI_PARTS:
        u = u - half_turns * part
    sign, square = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2)), u * u
    return sign * u * _polynomial(_TAYLOR[1::2], square), sign * _polynomial(_TAYLOR[::2], square)


def _polynomial(coefficients: Any, x: Tensor) -> Tensor:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total


@sin_and_cos.defjvp
def _with_tangents(primals: tuple[Tensor], tangents: tuple[Tensor]) -> Any:
    (sin, cos), (du,) = sin_and_cos(*primals), tangents
    return (sin, cos), (cos * du, -sin * du)
