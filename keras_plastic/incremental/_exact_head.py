"""The exact head: ridge regression from running sums."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data.internal import Schema
from keras_plastic.incremental._head import Head, Learner
from keras_plastic.incremental._readout import Centres, Expansion, Linear, Readout
from keras_plastic.incremental._ridge import ridge_from_sums
from keras_plastic.incremental._sums import MOST_FEATURES, Sums

_USUAL_EXPANSION = 4096
_LARGEST_SCALE_OF_A_FLAG = 2
"""That of a flag that half of the rows have. Standardizing would blow up a rare category, or the
dates of one short week, and so fit their noise."""


class ExactHead(Head):
    """Ridge regression from running sums, which keeps no example and forgets nothing.

    It minimizes ‖Y − ZW − b‖² + ridge·‖W‖² over all the examples so far, with one-hot Y, in
    whatever order or groups they came. Its size grows with the square of the number of features.

    Args:
        ridge: The strength. By default generalized cross-validation chooses it from the sums.
        balanced: Weigh all classes equally, assuming that they spread alike about their means.
        standardize: Divide each feature by its standard deviation, so that units do not matter.
            By default it does so for a table: if no network, expansion or `ridge` is given.
        expansion: The even number of seeded random Fourier features that replace the embedding,
            or 0 for none. By default an encoder from `kp.zoo.encoder` gets 4,096, and others none.
        bandwidth: The distance over which the expansion takes embeddings as alike. By default
            they are scaled to length 1, so only their directions count, which suits no table.
        seed: Of the expansion.

    Example:

    >>> clf = kp.IncrementalClassifier(None, head=kp.incremental.ExactHead(ridge=0.1))
    >>> clf.learn([[0, 1.0]], ["up"]).learn([[1.0, 0]], ["right"]).predict([[0.1, 0.9]]).tolist()
    ['up']

    Reference: Rahimi and Recht, "Random Features for Large-Scale Kernel Machines", 2007.
    """

    def __init__(
        self,
        *,
        ridge: float | None = None,
        balanced: bool = False,
        standardize: bool | None = None,
        expansion: int | None = None,
        bandwidth: float | None = None,
        seed: int = 0,
    ) -> None:
        if ridge is not None:
            ridge = checks.number("ridge", ridge, minimum=1e-30)
        if standardize is not None:
            standardize = checks.flag("standardize", standardize)
        if expansion is not None:
            expansion = checks.integer("expansion", expansion, minimum=0)
            if expansion % 2 or expansion > MOST_FEATURES:
                raise ValueError(
                    f"`expansion` must be even, and at most {MOST_FEATURES:,}. "
                    f"Received: {expansion=}"
                )
        if bandwidth is not None:
            if not (bandwidth and expansion):
                raise ValueError(
                    f"`bandwidth` must be positive, with an `expansion`. Received: {bandwidth=}"
                )
            bandwidth = checks.number("bandwidth", bandwidth, minimum=1e-30)
        self._exact = ExactLearner(
            ridge=ridge,
            balanced=checks.flag("balanced", balanced),
            standardize=standardize,
            width=expansion,
            bandwidth=bandwidth,
            seed=checks.integer("seed", seed, minimum=0),
        )
        super().__init__(self._exact)

    @property
    def strength(self) -> float:
        """The ridge strength in use."""
        return self._exact.solved()[1]


@dataclasses.dataclass(eq=False)
class ExactLearner(Learner):
    """The sums of an `ExactHead`, and their solution. The first attributes are its settings.

    Attributes:
        width: Of the expansion.
        dtype: Of the solution.
        schema: Which features are flags or parts of dates, if they are a table's.
        solution: The readout and the strength, once they are needed.
    """

    ridge: float | None
    balanced: bool
    standardize: bool | None
    width: int | None
    bandwidth: float | None
    seed: int
    dtype: str = "float32"
    schema: Schema | None = None
    sums: Sums | None = None
    solution: tuple[Readout, float] | None = None

    @property
    def expansion(self) -> Expansion | None:
        return Expansion(self.width, self.bandwidth, self.seed) if self.width else None

    def choose_defaults(self, *, pretrained: bool, table: bool, dtype: str) -> None:
        """Sets what depends on the encoder. A network's rare features must stay small."""
        if self.width is None:
            self.width = _USUAL_EXPANSION if pretrained else 0
        if self.standardize is None:
            self.standardize = table and not self.width and self.ridge is None
        self.dtype = dtype

    def features(self, batches: Iterable[Array]) -> Iterable[Array]:
        return map(self.expansion, batches) if self.expansion else batches

    def learn(
        self, batches: Iterable[Array], labels: Array, num_classes: int, weights: Array
    ) -> None:
        sums = Sums.of(self.features(batches), labels, num_classes, weights)
        if self.sums:
            sums.include(self.sums)
        self.hold(sums)

    def hold(self, sums: Sums | None) -> None:
        self.sums = sums
        self.solution = None

    def solved(self) -> tuple[Readout, float]:
        """Returns the solution.

        It is put off until now, so that many calls of `learn` pay for one.
        """
        if not self.sums:
            raise ValueError("This head has learned nothing yet.")
        if not self.solution:
            self.solution = self._solve(self.sums)
        return self.solution

    def _solve(self, sums: Sums) -> tuple[Readout, float]:
        # In the sums a gap is 0. The regression is of features in which it is its column's mean.
        gap_flags = self.schema.gap_flags if self.schema else {}
        sums, means = sums.with_gaps_filled(gap_flags)
        scales = self._scales(sums) if self.standardize else None
        ridge = ridge_from_sums(sums, self.ridge, scales)
        if self.balanced and np.ptp(sums.counts):
            ridge = ridge_from_sums(sums.balanced(), ridge.strength, scales)
        for place, flag in gap_flags.items():
            ridge.kernel[flag] += means[place] * ridge.kernel[place]
        return self._readout(ridge.linear(dtype=self.dtype)), ridge.strength

    def _scales(self, sums: Sums) -> Array:
        scales = sums.inverse_spreads()
        if self.schema is None:
            return scales
        is_number = [feature.part == "value" for feature in self.schema.features]
        return np.where(is_number, scales, np.minimum(scales, _LARGEST_SCALE_OF_A_FLAG))

    def _readout(self, linear: Linear) -> Readout:
        assert self.sums
        return Readout(linear, self.expansion, Centres.of(self.sums, self.dtype), damped=True)

    def readouts(self) -> list[Readout]:
        return [self.solved()[0]]

    def settings(self) -> dict[str, Any]:
        return {
            "ridge": self.ridge,
            "balanced": self.balanced,
            "standardize": self.standardize,
            "expansion": self.width,
            "bandwidth": self.bandwidth,
            "seed": self.seed,
        }

    def arrays(self) -> dict[str, Array]:
        readout, strength = self.solved()
        assert self.sums
        return {
            **self.sums.arrays(),
            **readout.linear.arrays("linear"),
            "strength": np.array(strength),
        }

    def restore(self, arrays: dict[str, Array]) -> None:
        self.sums = Sums.restored(arrays)
        self.dtype = arrays["linear.kernel"].dtype.name
        readout = self._readout(Linear.restored(arrays, "linear"))
        self.solution = (readout, float(arrays["strength"]))
