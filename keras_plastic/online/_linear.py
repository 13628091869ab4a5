"""The linear voter: ridge regression, solved now and then and kept current in between."""

from typing import NamedTuple, Self

import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor

_MOST_FEATURES = 1024  # a row costs the square of their number
_MEMORY = 0.998  # what a row's weight is multiplied by with each later one
_FEW_GAPS = 0.75  # the share of rows that an output must have, or it is solved on its own
_FILLS = 5
_STRENGTHS = 10.0 ** np.arange(-2, 5)


class Linear(NamedTuple):
    """Recursive least squares on the first features and a constant.

    Attributes:
        weights: A row for each output.
        inverse: Of the regularized Gram matrix.
    """

    weights: Tensor
    inverse: Tensor

    @classmethod
    def initial(cls, features: int, outputs: int) -> Self:
        size = 1 + min(features, _MOST_FEATURES)
        return cls(np.zeros((outputs, size)), np.eye(size))

    @classmethod
    def solved(cls, x: Array, y: Array, has_label: Array) -> Self:
        """Returns it for these rows, of which the latest is last. `y` is 0 where it has no label.

        Solving anew follows a change of scale, and ends what float32 has rounded off since.
        """
        x = np.column_stack([np.ones(len(x)), x[:, :_MOST_FEATURES]])
        inverse, projection = _ridge(x, y)
        weights = projection @ y
        if not has_label.all():  # a few gaps are filled from the fit, which needs no further solve
            for _ in range(_FILLS):
                weights = projection @ np.where(has_label, y, x @ weights)
            shares = has_label.mean(axis=0)
            for output in np.flatnonzero((shares > 0) & (shares < _FEW_GAPS)):
                rows = has_label[:, output]
                weights[:, output] = _ridge(x[rows], y[rows, output, None])[1] @ y[rows, output]
        return cls(weights.T, inverse)

    def _inputs(self, query: Tensor) -> Tensor:
        return ops.concatenate([ops.ones(1, "float32"), query[:_MOST_FEATURES]])

    def vote(self, query: Tensor) -> Tensor:
        return ops.sum(self.weights * self._inputs(query), axis=1)

    def after(self, query: Tensor, error: Tensor, *, gate: Tensor) -> Self:
        """Returns it after a row whose label is `error` above its vote; as it is if `gate` is 0."""
        x = self._inputs(query)
        direction = ops.sum(self.inverse * x, axis=1)
        gain = gate / (_MEMORY + ops.maximum(ops.sum(x * direction), 0))
        inverse = self.inverse - gain * (direction[:, None] * direction)
        return self._replace(
            weights=self.weights + gain * error[:, None] * direction,
            inverse=inverse * ops.where(gate > 0, 1 / _MEMORY, 1.0),
        )


def _ridge(x: Array, y: Array) -> tuple[Array, Array]:
    """Returns the inverse, and the matrix from labels to weights, at the best strength for `y`.

    That has the least leave-one-out error.
    """
    roots = np.sqrt(_MEMORY ** np.arange(len(x))[::-1, None])
    x, y = roots * x, roots * y
    eigenvalues, axes = np.linalg.eigh(x.T @ x)
    rotated = x @ axes
    products = rotated.T @ y
    inverses = 1 / (np.maximum(eigenvalues, 0) + _STRENGTHS[:, None])
    leverages = inverses @ np.square(rotated).T
    errors = [
        np.square((y - rotated @ (inverse[:, None] * products)) / (1 - leverage[:, None])).sum()
        for inverse, leverage in zip(inverses, leverages, strict=True)
    ]
    scaled_axes = axes * inverses[np.argmin(errors)]
    return scaled_axes @ axes.T, scaled_axes @ (roots * rotated).T
