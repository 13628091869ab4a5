"""From embeddings to probabilities and novelty, for arrays and for Keras's symbols alike."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import DTypeLike

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import shadowed
from keras_plastic.incremental._sums import Sums

TAIL = 2
"""The degrees of freedom of Student's t. So few let a class have stragglers."""
_LONGEST_SCORES = 2
"""Ridge scores estimate probabilities, so a row much longer than 1 is far from every example."""


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    """logits = z @ kernel + bias, for the class indices in `classes`."""

    kernel: Array
    bias: Array
    classes: Array

    @classmethod
    def of(cls, kernel: Array, bias: Array) -> Self:
        return cls(kernel, bias, np.arange(len(bias)))

    def logits(self, z: Array) -> Array:
        scores: Array = z @ self.kernel + self.bias
        return scores

    def shifted(self, origin: Array, dtype: DTypeLike) -> "Linear":
        """Returns what gives for z − origin what this gives for z."""
        bias = self.bias + np.einsum("j,jc->c", origin, self.kernel, dtype=np.float64)
        return Linear(self.kernel.astype(dtype, copy=False), bias.astype(dtype), self.classes)

    def layer(self, name: str, z: Tensor) -> Tensor:
        """`logits` of a symbol."""
        dense = keras.layers.Dense(len(self.bias), name=name, dtype="float32")
        # Assigning to an initialized kernel would hold it twice, and it may be huge.
        with shadowed(dense, "kernel_initializer", lambda *_, **__: self.kernel.astype("f", "C")):
            logits = dense(z)
        dense.bias.assign(self.bias)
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
    return Linear.of(kernel, np.zeros(columns, np.float32))


@dataclasses.dataclass(frozen=True, eq=False)
class Shapes:
    """What each class's own covariance adds to its logit: −weight · log(1 + distance² / TAIL).

    Attributes:
        projection: From the features to a few directions.
        whitening: From those to their deviations from each class in turn.
    """

    projection: Linear
    whitening: Linear
    weight: float

    def arrays(self) -> dict[str, Array]:
        arrays = self.projection.arrays("projection") | self.whitening.arrays("whitening")
        return arrays | {"shapes_weight": np.array(self.weight)}

    @classmethod
    def restored(cls, arrays: dict[str, Array]) -> Self | None:
        if "shapes_weight" not in arrays:
            return None
        return cls(
            projection=Linear.restored(arrays, "projection"),
            whitening=Linear.restored(arrays, "whitening"),
            weight=float(arrays["shapes_weight"]),
        )


class Fit(NamedTuple):
    """Logits of the centred features. `kernel` has a row for each class, and takes scaled ones."""

    kernel: Array
    bias: Array
    shapes: Shapes | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Centres:
    """The classes' means, in units of each feature's spread within the classes.

    Attributes:
        scale: It takes centred features to u, whose squared length is a mean over the features.
    """

    sums: Sums
    scale: Array
    dtype: DTypeLike

    @functools.cached_property
    def distances(self) -> Linear:
        """From u to ‖u − a class's mean‖² − ‖u‖². It is worked out only if novelty is asked for."""
        means = self.sums.right(self.dtype)
        means /= self.sums.counts[:, None]
        means *= -2 * self.scale
        return Linear.of(means.T, np.einsum("cj,cj->c", means, means) / 4)


class Confidence(NamedTuple):
    """What calibration makes of a logit's gap to the best one: reach · log(1 + s · gap / reach).

    Attributes:
        sharpness: The factor s of small gaps.
        reach: Greater gaps than this grow ever more slowly. It may be infinite.
    """

    sharpness: float = 1
    reach: float = math.inf

    def of_gaps(self, xp: Any, gaps: Any) -> Any:
        if math.isinf(self.reach):
            return gaps * self.sharpness
        return self.reach * xp.log(1 + gaps * (self.sharpness / self.reach))


@dataclasses.dataclass(frozen=True, eq=False)
class Readout:
    """All that follows the encoder.

    Attributes:
        scores, centres: The ridge regression and the means, for novelty. An exact head has
            the means, and unless it has thousands of classes the regression.
        exclusive: Whether an example has one class. If not, each logit is of one label's odds.
        damping: The power by which logits shrink where the scores are too long.
    """

    linear: Linear
    expansion: Expansion | None = None
    shapes: Shapes | None = None
    scores: Linear | None = None
    centres: Centres | None = None
    exclusive: bool = True
    damping: int = 0
    confidence: Confidence = Confidence()  # noqa: RUF009

    def of(self, z: Array) -> "Outputs":
        """Returns the outputs for embeddings, each of which is computed when it is first used."""
        return Outputs(self, self.expansion(z) if self.expansion else z)

    def layers(self, name: str, z: Tensor, threshold: float | None = None) -> Tensor:
        """Returns `Outputs.exported` of a symbol."""
        features = self.expansion.layers(name, z) if self.expansion else z
        return _Symbols(self, features, name).exported(threshold)


class Outputs:
    """What a readout makes of a batch of features."""

    xp: Any = np

    def __init__(self, readout: Readout, features: Any) -> None:
        self._readout = readout
        self._features = features
        self._known: dict[str, Any] = {}

    @property
    def exclusive(self) -> bool:
        return self._readout.exclusive

    def _affine(self, name: str, linear: Linear, x: Any) -> Any:
        return linear.logits(x)

    def _of_features(self, name: str, linear: Linear) -> Any:
        return linear.logits(self._features)

    def _squared_lengths(self, x: Any) -> Any:
        return np.einsum("ncj,ncj->nc", x, x)

    def _in_units(self, centres: Centres) -> Any:
        units = (self._features - centres.sums.mean) * centres.scale
        return units.astype(centres.dtype, copy=False)

    def ranks(self) -> Any:
        """Returns logits that are in the right order, but give no confidence yet."""
        if "ranks" not in self._known:
            logits = self._of_features("logits", self._readout.linear)
            shapes = self._readout.shapes
            if shapes:
                projected = self._of_features("projection", shapes.projection)
                deviations = self._affine("whitening", shapes.whitening, projected)
                by_class = self.xp.reshape(deviations, (-1, logits.shape[1], projected.shape[1]))
                distances = self._squared_lengths(by_class)
                logits = logits - shapes.weight * self.xp.log(1 + distances / TAIL)
            self._known["ranks"] = logits
        return self._known["ranks"]

    def _scores(self) -> Any:
        assert self._readout.scores
        if "scores" not in self._known:
            self._known["scores"] = self._of_features("scores", self._readout.scores)
        return self._known["scores"]

    def gaps(self) -> Any:
        """Returns how far each logit lies below the best, or for a label from even odds."""
        xp, logits = self.xp, self.ranks()
        if not self._readout.exclusive:
            return xp.abs(logits)
        gaps = xp.max(logits, axis=1, keepdims=True) - logits
        if self._readout.scores is None:
            return gaps
        # Far from every example, confidence falls again.
        squares = xp.sum(xp.square(self._scores()), axis=1, keepdims=True)
        excess = xp.maximum(squares / _LONGEST_SCORES**2, 1.0)
        for _ in range(self._readout.damping):  # one at a time, or the power would overflow
            gaps = gaps / excess
        return gaps

    def probabilities(self) -> Any:
        xp = self.xp
        odds = xp.exp(-self._readout.confidence.of_gaps(xp, self.gaps()))
        if self._readout.exclusive:
            return odds / xp.sum(odds, axis=1, keepdims=True)
        return xp.where(self.ranks() > 0, 1.0, odds) / (1 + odds)

    def novelty(self) -> Any:
        """Returns two squared distances added: of the scores to labels, and to a class's mean."""
        xp, centres = self.xp, self._readout.centres
        assert centres
        u = self._in_units(centres)
        nearest = xp.min(self._affine("distances", centres.distances, u), axis=1)
        return xp.maximum(self._off_labels() + xp.sum(xp.square(u), axis=1) + nearest, 0.0)

    def _off_labels(self) -> Any:
        if self._readout.scores is None:
            return 0.0
        xp, scores = self.xp, self._scores()
        if self._readout.exclusive:
            return xp.sum(xp.square(scores), axis=1) - 2 * xp.max(scores, axis=1) + 1
        return xp.sum(xp.square(xp.minimum(scores, 1 - scores)), axis=1)

    def exported(self, threshold: float | None) -> Any:
        """Returns the probabilities, and with a `threshold` one more column for "unknown".

        Just beyond the threshold, that is the largest, or among several labels more than a half.
        """
        xp, probabilities = self.xp, self.probabilities()
        if threshold is None:
            return probabilities
        novelty = self.novelty()
        unknown = novelty / (novelty + threshold)
        if self._readout.exclusive:
            unknown = 2 * unknown * xp.max(probabilities, axis=1)
        return xp.concatenate([probabilities, xp.expand_dims(unknown, 1)], axis=1)


class _Symbols(Outputs):
    """The same as Keras layers.

    The features are centred first. A GPU keeps only 10 bits of each factor in a product, and a
    latitude would spend them all on its city.
    """

    xp = ops

    def __init__(self, readout: Readout, features: Tensor, name: str) -> None:
        self._name = name
        self._origin = np.zeros(features.shape[1], np.float32)
        if readout.centres:
            self._origin = readout.centres.sums.mean.astype(np.float32)
            features = self._rescaled("centred", features, 1.0, (-self._origin).tolist())
        super().__init__(readout, features)

    def _rescaled(self, name: str, x: Tensor, scale: Any, offset: Any) -> Tensor:
        name = f"{self._name}_{name}"
        return keras.layers.Rescaling(scale, offset, name=name, dtype="float32")(x)

    def _affine(self, name: str, linear: Linear, x: Tensor) -> Tensor:
        return linear.layer(f"{self._name}_{name}", x)

    def _of_features(self, name: str, linear: Linear) -> Tensor:
        return self._affine(name, linear.shifted(self._origin, np.float32), self._features)

    def _squared_lengths(self, x: Tensor) -> Tensor:
        return ops.sum(ops.square(x), axis=2)

    def _in_units(self, centres: Centres) -> Tensor:
        offset = (self._origin - centres.sums.mean) * centres.scale
        return self._rescaled("units", self._features, centres.scale.tolist(), offset.tolist())
