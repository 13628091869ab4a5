"""The largest of the sums, kept so that one more example need not copy it."""

import itertools
from typing import Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._linear_algebra import add_products, mirror

_MOST_IN_FLOAT64 = 4096
_MOST_WAITING = 512


def precision(size: int) -> type[np.floating]:
    """Returns the type of a Gram matrix with that many rows.

    A large one costs half the time and space.
    """
    return np.float64 if size <= _MOST_IN_FLOAT64 else np.float32


class Scatter:
    """Σ weight · (z − mean)(z − mean)ᵀ. Its value never changes.

    It is unpacked, and the latest rows are added to it, only when the whole matrix is needed.

    Attributes:
        diagonal: It is always up to date.
    """

    def __init__(
        self, base: Array, diagonal: Array, waiting: tuple[tuple[Array, float], ...] = ()
    ) -> None:
        self._parts = base, waiting  # one attribute, so that any thread sees a pair that fits
        self.diagonal = diagonal
        self.dtype = base.dtype

    @classmethod
    def of(cls, matrix: Array) -> Self:
        return cls(matrix, matrix.diagonal().astype(np.float64))

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls.of(np.zeros((features, features), precision(features)))

    @classmethod
    def of_packed(cls, triangle: Array, features: int) -> Self:
        return cls(triangle, triangle[_column_starts(features)].astype(np.float64))

    def plus(self, rows: Array, sign: float) -> Self:
        """Returns the scatter with sign · rowsᵀ rows added."""
        if sum(len(earlier) for earlier, _ in self._parts[1]) > _MOST_WAITING:
            self.matrix()
        base, waiting = self._parts
        diagonal = self.diagonal + sign * np.square(rows).sum(axis=0)
        return type(self)(base, diagonal, (*waiting, (rows, sign)))

    def matrix(self) -> Array:
        """Returns the whole symmetric matrix, which must not be written to."""
        base, waiting = self._parts
        if waiting or base.ndim == 1:
            base = mirror(self.lower_half())
            self._parts = base, ()
        return base

    def lower_half(self) -> Array:
        """Returns a new matrix that is right on and below its diagonal."""
        base, waiting = self._parts
        matrix = unpacked(base, len(self.diagonal)) if base.ndim == 1 else base.copy()
        for sign in (1, -1):
            rows = [rows for rows, their_sign in waiting if their_sign == sign]
            if rows:
                add_products(matrix, np.concatenate(rows), sign)
        return matrix


def packed(matrix: Array, keeps: Array) -> Array:
    """Returns a symmetric matrix's lower triangle, column by column, with 0 where not `keeps`."""
    triangle = np.zeros(len(matrix) * (len(matrix) + 1) // 2, matrix.dtype)
    for i, start in enumerate(_column_starts(len(matrix))):
        if keeps[i]:
            np.copyto(triangle[start : start + len(matrix) - i], matrix[i, i:], where=keeps[i:])
    return triangle


def unpacked(triangle: Array, size: int) -> Array:
    """Returns the symmetric matrix of what `packed` returned."""
    matrix = np.empty((size, size), triangle.dtype)
    for i, start in enumerate(_column_starts(size)):
        matrix[i, i:] = triangle[start : start + size - i]
    mirror(matrix.T)
    return matrix


def _column_starts(size: int) -> list[int]:
    return list(itertools.accumulate(range(size, 1, -1), initial=0))
