"""The voter that looks for similar rows in the memory, and learns what "similar" means."""

from typing import NamedTuple, Self

import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor

_RATE = 0.02
_DECAY = 1e-4  # towards the start, so that a column which once was useless can come back
_LEAST, _MOST = -6, 4  # of each parameter
_SQUARES_RATE = 0.01
_FIRST_RECENCY = 0.5
_FIRST_SHARPNESS = 4
_MASKED = -1e30


class Neighbours(NamedTuple):
    """Attention over the remembered rows, with the score −Σ wᵢ |xᵢ − x'ᵢ| − r log(1 + age).

    After each label, the weights w and the recency r take a step of RMSprop. The gradient is
    written out, so that it can reuse the attention of the prediction.

    Attributes:
        log_weights: One for each feature.
        shared: The logarithm of a factor on all weights, and the recency.
        squares: RMSprop's mean squares: one for `log_weights`, and one for each of `shared`.
        varying: How many features differ between rows.
        attention: That of the latest query, on each remembered row.
    """

    log_weights: Tensor
    shared: Tensor
    squares: Tensor
    varying: Tensor
    attention: Tensor

    @classmethod
    def initial(cls, features: int, rows: int) -> Self:
        shared = np.array([0, _FIRST_RECENCY])
        return cls(np.zeros(features), shared, np.zeros(3), np.ones(()), np.zeros(rows))

    def weights(self) -> Tensor:
        return ops.exp(self.log_weights + self.shared[0]) * (_FIRST_SHARPNESS / self.varying)

    def attending(self, query: Tensor, inputs: Tensor, log_ages: Tensor, usable: Tensor) -> Self:
        """Returns it with the attention of `query`. `inputs` has a column for each row."""
        distances = ops.matmul(self.weights(), ops.abs(inputs - query[:, None]))
        scores = ops.where(usable, -distances - self.shared[1] * log_ages, _MASKED)
        return self._replace(attention=ops.softmax(scores))

    def after(
        self,
        query: Tensor,
        inputs: Tensor,
        log_ages: Tensor,
        for_scores: Tensor,
        *,
        count: Tensor,
        gate: Tensor,
    ) -> Self:
        """Returns it after a step.

        Args:
            query, inputs, log_ages: As they were for `attending`.
            for_scores: The loss's gradient for the score of each row.
            count: How many labels there have been, or any large number.
            gate: 1, or 0 to change nothing.
        """
        for_weights = -self.weights() * ops.matmul(ops.abs(inputs - query[:, None]), for_scores)
        for_shared = ops.stack([ops.sum(for_weights), -ops.sum(for_scores * log_ages)])
        mean_square = ops.sum(ops.square(for_weights), keepdims=True) / self.varying
        new_squares = ops.concatenate([mean_square, ops.square(for_shared)])
        rate = gate * ops.maximum(_SQUARES_RATE, 1 / count)
        squares = self.squares + rate * (new_squares - self.squares)
        steps = gate * _RATE * ops.rsqrt(squares + 1e-12)
        kept = 1 - gate * _DECAY
        return self._replace(
            log_weights=ops.clip(kept * self.log_weights - steps[0] * for_weights, _LEAST, _MOST),
            shared=ops.clip(kept * self.shared - steps[1:] * for_shared, _LEAST, _MOST),
            squares=squares,
        )
