"""From embeddings to probabilities and novelty, for arrays and for Keras's symbols alike."""

import dataclasses
import functools
import math
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic.incremental._sums import Sums


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    """logits = z @ kernel + bias, for the class indices in `classes`."""

    kernel: Array
    bias: Array
    classes: Array

    def logits(self, z: Array) -> Array:
        scores: Array = z @ self.kernel + self.bias
        return scores

    def layer(self, name: str, z: Tensor) -> Tensor:
        """`logits` of a symbol."""
        dense = keras.layers.Dense(len(self.bias), name=name, dtype="float32")
        logits = dense(z)
        dense.set_weights([self.kernel, self.bias])
        return logits

    def arrays(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}.{name}": value for name, value in vars(self).items()}

    @classmethod
    def restored(cls, arrays: dict[str, Array], prefix: str) -> "Linear":
        return cls(*(arrays[f"{prefix}.{field.name}"] for field in dataclasses.fields(cls)))


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: Array = powers / powers.sum(axis=1, keepdims=True)
    return probabilities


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


_LONGEST_SCORES = 2
"""Ridge scores estimate probabilities, so a row much longer than 1 is far from every example."""


@dataclasses.dataclass(frozen=True, eq=False)
class Centres:
    """The classes' means, in units of each feature's spread within the classes.

    Attributes:
        scale, offset: They take a row of features to u, which is centred and in those units.
        distances: From u to ‖u − a class's mean‖² − ‖u‖².
    """

    scale: Array
    offset: Array
    distances: Linear

    @classmethod
    def of(cls, sums: Sums, dtype: str) -> Self:
        means = sums.totals / sums.counts[:, None] - sums.mean
        varies, overall = sums.inverse_spreads() > 0, sums.scatter.diagonal() / sums.weight
        within = np.maximum(overall - sums.counts @ means**2 / sums.weight, 0) + overall / 10
        scale = np.where(varies, within * varies.sum(), np.inf) ** -0.5
        means = (means * scale).astype(dtype)
        distances = Linear(-2 * means.T, np.square(means).sum(axis=1), np.arange(len(means)))
        return cls(scale.astype(dtype), (-scale * sums.mean).astype(dtype), distances)


@dataclasses.dataclass(frozen=True, eq=False)
class Readout:
    """All that follows the encoder.

    Attributes:
        centres: For novelty. Only an exact head has them.
        damped: Whether confidence falls again where the scores grow too long.
        sharpness: What calibration multiplies the logits by.
    """

    linear: Linear
    expansion: Expansion | None = None
    centres: Centres | None = None
    damped: bool = False
    sharpness: float = 1

    def logits(self, z: Array) -> Array:
        logits: Array = self._sharpened(np, self.linear.logits(self._features(z)))
        return logits

    def novelty(self, z: Array) -> Array:
        assert self.centres
        features = self._features(z)
        u = features * self.centres.scale + self.centres.offset
        distances = self.centres.distances.logits(u)
        novelty: Array = self._novelty(np, self.linear.logits(features), u, distances)
        return novelty

    def choices(self, z: Array, threshold: float | None = None) -> Array:
        """The place of the likeliest class, or −1 where the novelty is beyond the `threshold`."""
        places: Array = self.logits(z).argmax(axis=1)
        return places if threshold is None else np.where(self.novelty(z) > threshold, -1, places)

    def outputs(self, z: Array, threshold: float | None = None) -> Array:
        """The probabilities. With a `threshold`, a last column is the largest just beyond it."""
        probabilities = softmax(self.logits(z))
        if threshold is None:
            return probabilities
        outputs: Array = _with_unknown(np, probabilities, self.novelty(z), threshold)
        return outputs

    def layers(self, name: str, z: Tensor, threshold: float | None = None) -> Tensor:
        """`outputs` of a symbol."""
        features = self.expansion.layers(name, z) if self.expansion else z
        raw = self.linear.layer(name, features)
        probabilities = ops.softmax(self._sharpened(ops, raw))
        if threshold is None:
            return probabilities
        assert self.centres
        scale, offset = self.centres.scale.tolist(), self.centres.offset.tolist()
        u = keras.layers.Rescaling(scale, offset, name=f"{name}_units", dtype="float32")(features)
        distances = self.centres.distances.layer(f"{name}_distances", u)
        return _with_unknown(ops, probabilities, self._novelty(ops, raw, u, distances), threshold)

    def _features(self, z: Array) -> Array:
        return self.expansion(z) if self.expansion else z

    def _scores(self, raw: Any) -> Any:
        """Ridge scores sum to 1, so the biases sum to the factor that made logits of them."""
        return raw / (float(self.linear.bias.sum(dtype=np.float64)) or 1.0)

    def _sharpened(self, xp: Any, raw: Any) -> Any:
        if self.damped:
            squares = xp.sum(xp.square(self._scores(raw)), axis=1, keepdims=True)
            excess = xp.maximum(squares / _LONGEST_SCORES**2, 1.0)
            raw = raw / excess / excess
        return raw if self.sharpness == 1 else raw * self.sharpness

    def _novelty(self, xp: Any, raw: Any, u: Any, distances: Any) -> Any:
        """Squared distances: of the scores to a one-hot row, and of the features to a class."""
        scores = self._scores(raw)
        of_scores = xp.sum(xp.square(scores), axis=1) - 2 * xp.max(scores, axis=1) + 1
        of_features = xp.sum(xp.square(u), axis=1) + xp.min(distances, axis=1)
        return xp.maximum(of_scores + of_features, 0.0)


def _with_unknown(xp: Any, probabilities: Any, novelty: Any, threshold: float) -> Any:
    unknown = xp.max(probabilities, axis=1) * 2 * novelty / (novelty + threshold)
    return xp.concatenate([probabilities, xp.expand_dims(unknown, 1)], axis=1)
