"""The two costly steps of ridge regression, on the accelerator where there is one with room."""

import math

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic._keras import devices

_FEWEST_FOR_ACCELERATOR = 1024


def accelerated(size: int) -> bool:
    """Whether a Gram matrix with that many rows is worth the transfer."""
    return size >= _FEWEST_FOR_ACCELERATOR and devices.has_accelerator()


def add_products(gram: Array, rows: Array, sign: float = 1) -> Array:
    """gram + sign · rowsᵀ rows, in place if it is in Fortran order. Only the lower half counts."""
    from scipy.linalg import get_blas_funcs

    if accelerated(len(gram)):
        with devices.in_float64() as device:
            there = device.array(rows)
            gram += np.asarray(sign * device.transpose(there) @ there).T
            return gram
    columns, syrk = rows.astype(gram.dtype, copy=False).T, get_blas_funcs("syrk", [gram])
    total: Array = syrk(sign, columns, 1.0, gram, lower=True, overwrite_c=True)
    return total


def solved(gram: Array, right: Array, strength: float) -> tuple[Array, float] | None:
    """(A⁻¹ right, the trace of A⁻¹) for A = gram + λI, or None if that is not positive definite."""
    from scipy.linalg import cho_solve, lapack

    if accelerated(len(gram)):
        with devices.in_float64() as device:
            identity = device.eye(len(gram))
            factor = device.cholesky(device.array(gram) + strength * identity)
            inverse = device.solve_lower(factor, identity)
            solution = np.asarray(device.transpose(inverse) @ (inverse @ device.array(right)))
            trace = float(device.sum(inverse * inverse))
            return (solution, trace) if math.isfinite(trace) else None
    work = np.array(gram, np.float64, order="F")
    work[np.diag_indices(len(work))] += strength
    factor, failed = lapack.dpotrf(work, lower=True, overwrite_a=True)
    if failed:
        return None
    solution = cho_solve((factor, True), right, check_finite=False)
    inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].ravel("K")
    return solution, float(inverse @ inverse)
