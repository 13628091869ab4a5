"""Ridge regression on thousands of examples, without their Gram matrix.

Block Lanczos builds one subspace that serves every strength. It takes a few dozen passes over the
examples, each as wide as the classes are many. Random probes in the same block estimate the trace
that generalized cross-validation needs.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array

PROBES = 6
_VALUES_IN_CACHE = 2**18
_PASSES_BETWEEN_CHECKS = 4


@dataclasses.dataclass(frozen=True)
class Subspace:
    """Where G = rowsᵀ rows is nearly known, for solving (G + λI) x = right.

    Attributes:
        basis: Orthonormal, one vector per row.
        values, axes: The eigenvalues and eigenvectors of G in that basis.
        right, probes: Along those axes.
        overflow: For each axis, the part of G times it that lies outside the basis.
    """

    basis: Array
    values: Array
    axes: Array
    right: Array
    probes: Array
    overflow: Array

    def coordinates(self, strength: float) -> Array:
        """Returns the solution, along the axes."""
        solution: Array = self.right / (self.values + strength)[:, None]
        return solution

    def expanded(self, coordinates: Array) -> Array:
        solution: Array = self.basis.T @ (self.axes @ coordinates).astype(self.basis.dtype)
        return solution

    def trace(self, strength: float) -> float:
        """Returns an estimate of the trace of (G + λI)⁻¹."""
        return float(np.sum(self.probes**2 / (self.values + strength)[:, None])) / PROBES

    def shortfall(self, strength: float) -> float:
        """Returns the length of the solution's residual, as a share of that of `right`."""
        missed = np.linalg.norm(self.overflow @ self.coordinates(strength))
        return float(missed / (np.linalg.norm(self.right) or 1))


def subspaces(rows: Array, right: Array, largest: int) -> Iterator[Subspace]:
    """Yields ever larger subspaces, of at most `largest` dimensions.

    All is NumPy's: SciPy has threads of its own, and taking turns with them is three times slower.
    """
    signs = generator(0, "probes").choice([-1.0, 1.0], (len(right), PROBES))
    block, start = np.linalg.qr(np.hstack([right, signs]).astype(rows.dtype))
    width = block.shape[1]
    chunks = np.array_split(rows, 1 + rows.size // _VALUES_IN_CACHE)
    basis = np.empty((largest, len(right)), rows.dtype)
    small = np.zeros((largest, largest))  # G in that basis
    for number, size in enumerate(range(width, largest + 1, width), 1):
        known, new = basis[:size], slice(size - width, size)
        basis[new] = block.T
        image = np.zeros_like(basis[new])
        for chunk in chunks:
            image += (chunk @ block).T @ chunk
        overflow = np.eye(width)
        for _ in range(2):  # once leaves too much rounding, above all where G has a low rank
            shares = image @ known.T
            image -= shares @ known
            small[new, :size] += overflow.T @ shares
            block, triangle = np.linalg.qr(image.T)
            image, overflow = block.T, triangle @ overflow
        if number % _PASSES_BETWEEN_CHECKS == 0:
            values, axes = np.linalg.eigh(small[:size, :size], "L")
            along, probes = np.split(axes[:width].T @ start, [width - PROBES], axis=1)
            yield Subspace(known, np.maximum(values, 0), axes, along, probes, overflow @ axes[new])
