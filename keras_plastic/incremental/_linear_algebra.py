"""The costly steps of a regression, on the accelerator where there is one with room.

All is NumPy's. SciPy's routines hold Python's lock, so that no other thread could answer meanwhile.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic._keras import devices

_FEWEST_FOR_ACCELERATOR = 1024
_PANEL = 256
"""Rows of a triangle that are worked on at once. So many stay in the processor's cache."""
_ROWS_AT_ONCE = 512


def accelerated(size: int) -> bool:
    """Whether a Gram matrix with that many rows is worth the transfer."""
    return size >= _FEWEST_FOR_ACCELERATOR and devices.has_accelerator()


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def add_products(gram: Array, rows: Array, sign: float = 1) -> None:
    """Adds sign · rowsᵀ rows to the lower half of `gram`. `mirror` completes it."""
    if accelerated(len(gram)):
        with devices.in_float64() as device:
            there = device.array(rows)
            gram += np.asarray(sign * device.transpose(there) @ there)
            return
    rows = rows.astype(gram.dtype, copy=False)
    add = np.add if sign > 0 else np.subtract
    for part in slices(len(gram), 2 * _PANEL):
        panel = gram[part, : part.stop]
        add(panel, rows[:, part].T @ rows[:, : part.stop], out=panel)


def mirror(gram: Array) -> Array:
    """Copies the lower half onto the upper half, in place."""
    for part in slices(len(gram), _PANEL):
        corner = gram[part, part]
        corner[:] = np.tril(corner) + np.tril(corner, -1).T
        gram[: part.start, part] = gram[part, : part.start].T
    return gram


def dot(a: Array, b: Array) -> float:
    """Returns the sum of the elements' products, added up in float64."""
    if a.dtype == b.dtype == np.float64:
        return float(np.vdot(a, b))
    return float(np.einsum("ij,ij->", a, b, dtype=np.float64))


def spanning_rows(gram: Array, most: int) -> Array:
    """Returns rows with rowsᵀ rows = gram, whose rank is at `most` that, by Nyström's method."""
    probes = generator(0, "probes").standard_normal((most + most // 4 + 8, len(gram)))
    images = np.vstack([gram[part] @ probes.T for part in slices(len(gram), _PANEL)]).T
    values, axes = np.linalg.eigh(images @ probes.T)
    values, axes = values[-most:], axes[:, -most:]
    is_real = values > 10 * np.finfo(gram.dtype).eps * max(values[-1], 0)
    rows: Array = (axes[:, is_real] / np.sqrt(values[is_real])).T @ images
    return rows


class _Term(NamedTuple):
    """sign · rowsᵀ rows. Rows that are shorter than the matrix end in zeros."""

    rows: Array
    sign: float


@dataclasses.dataclass(frozen=True, eq=False)
class Inverse:
    """The inverse of a Gram matrix plus λI, as a multiple of I and a sum of products.

    In that form it takes a further example by one more term, and no term ever changes.
    """

    diagonal: float
    terms: tuple[_Term, ...]
    trace: float

    @classmethod
    def of(cls, gram: Array, strength: float) -> Self | None:
        """Returns None if gram + λI is not positive definite. It reads the lower half."""
        if accelerated(len(gram)):
            with devices.in_float64() as device:
                identity = device.eye(len(gram))
                factor = device.cholesky(device.array(gram) + strength * identity)
                whole = np.asarray(device.solve_lower(factor, identity))
                trace = dot(whole, whole)
                return cls(0, (_Term(whole, 1),), trace) if math.isfinite(trace) else None
        # The terms are panels of the inverse of Cholesky's factor. Each needs the earlier ones.
        inverse = cls(0, (), 0)
        for part in slices(len(gram), _PANEL):
            beside = gram[part, : part.start].astype(np.float64)
            explained = inverse.after(beside)
            corner = gram[part, part] + strength * np.eye(len(beside)) - explained @ beside.T
            root = _inverse_factor(corner)
            if root is None:
                return None
            inverse = inverse._with(np.hstack([-root @ explained, root]), 1)
        return inverse

    @classmethod
    def of_nothing(cls, size: int, strength: float) -> Self:
        """Returns the inverse of λI."""
        return cls(1 / strength, (), size / strength)

    def after(self, rows: Array) -> Array:
        """Returns rows @ inverse, in their type."""
        result = np.empty_like(rows)
        for part in slices(len(rows), _ROWS_AT_ONCE):
            some = rows[part].astype(np.float64, copy=False)
            total = self.diagonal * some
            for term, sign in self.terms:
                width = term.shape[1]
                total[:, :width] += (sign * (some[:, :width] @ term.T)) @ term
            result[part] = total
        return result

    def updated(self, rows: Array, sign: float) -> tuple[Self, Array] | None:
        """Returns the inverse after sign · rowsᵀ rows is added, and rows @ that inverse.

        This is Woodbury's identity. Returns None if the matrix is no longer positive definite.
        """
        solved = self.after(rows)
        root = _inverse_factor(np.eye(len(rows)) + sign * solved @ rows.T)
        if root is None:
            return None
        term = root @ solved
        return self._with(term, -sign), root.T @ term

    def _with(self, rows: Array, sign: float) -> Self:
        terms = (*self.terms, _Term(rows, sign))
        return type(self)(self.diagonal, terms, self.trace + sign * dot(rows, rows))


def _inverse_factor(matrix: Array) -> Array | None:
    """Returns the inverse of Cholesky's factor, or None if there is no such factor."""
    try:
        root: Array = np.linalg.inv(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        return None
    return root if np.isfinite(root).all() else None
