from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.incremental._head import Head
from keras_plastic.incremental._readout import Centres, Expansion, Linear, Readout
from keras_plastic.incremental._ridge import ridge_from_sums
from keras_plastic.incremental._sums import MOST_FEATURES, Sums

_USUAL_EXPANSION = 4096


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

    _name = "exact"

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
        self._ridge = None if ridge is None else checks.number("ridge", ridge, minimum=1e-30)
        self._balanced = checks.flag("balanced", balanced)
        self._standardize = None if standardize is None else checks.flag("standardize", standardize)
        self._width = (
            None if expansion is None else checks.integer("expansion", expansion, minimum=0)
        )
        if self._width and (self._width % 2 or self._width > MOST_FEATURES):
            raise ValueError(
                f"`expansion` must be even, and at most {MOST_FEATURES:,}. Received: {expansion=}"
            )
        self._bandwidth = bandwidth and checks.number("bandwidth", bandwidth, minimum=1e-30)
        if bandwidth is not None and not (bandwidth and self._width):
            raise ValueError(
                f"`bandwidth` must be positive, with an `expansion`. Received: {bandwidth=}"
            )
        self._seed = checks.integer("seed", seed, minimum=0)
        self._dtype = "float32"
        self._sums: Sums | None = None
        self._solution: tuple[Readout, float] | None = None

    @property
    def strength(self) -> float:
        """The ridge strength in use."""
        return self._solved()[1]

    @property
    def _expansion(self) -> Expansion | None:
        return Expansion(self._width, self._bandwidth, self._seed) if self._width else None

    def _settle(self, *, pretrained: bool, table: bool) -> None:
        """The defaults that depend on the encoder. A network's rare features must stay small."""
        if self._width is None:
            self._width = _USUAL_EXPANSION * pretrained
        if self._standardize is None:
            self._standardize = table and not self._width and self._ridge is None

    def _features(self, batches: Iterable[Array]) -> Iterable[Array]:
        return map(self._expansion, batches) if self._expansion else batches

    def _learn(
        self,
        batches: Iterable[Array],
        labels: Array,
        num_classes: int,
        weights: Array | None = None,
    ) -> None:
        sums = Sums.of(self._features(batches), labels, num_classes, weights)
        if self._sums:
            sums.include(self._sums)
        self._hold(sums)

    def _hold(self, sums: Sums | None) -> None:
        self._sums, self._solution = sums, None

    def _solved(self) -> tuple[Readout, float]:
        """Put off until it is needed, so that many calls of `learn` pay for one."""
        if not self._sums:
            raise ValueError("This head has learned nothing yet.")
        if not self._solution:
            scales = self._sums.inverse_spreads() if self._standardize else None
            ridge = ridge_from_sums(self._sums, self._ridge, scales)
            if self._balanced and np.ptp(self._sums.counts):
                ridge = ridge_from_sums(self._sums.balanced(), ridge.strength, scales)
            linear = ridge.linear(dtype=self._dtype)
            self._solution = self._readout(linear), ridge.strength
        return self._solution

    def _readout(self, linear: Linear) -> Readout:
        assert self._sums
        return Readout(linear, self._expansion, Centres.of(self._sums, self._dtype), damped=True)

    def _readouts(self) -> list[Readout]:
        return [self._solved()[0]]

    def _linears(self) -> list[Linear]:
        return [self._solved()[0].linear]

    def _settings(self) -> dict[str, Any]:
        own = {"ridge": self._ridge, "balanced": self._balanced, "standardize": self._standardize}
        return own | {"expansion": self._width, "bandwidth": self._bandwidth, "seed": self._seed}

    def _state(self) -> dict[str, Array]:
        readout, strength = self._solved()
        assert self._sums
        solution = {"strength": np.array(strength)}
        return self._sums.arrays() | readout.linear.arrays("linear") | solution

    def _restore(self, state: dict[str, Array]) -> None:
        self._sums = Sums.restored(state)
        self._dtype = state["linear.kernel"].dtype.name
        readout = self._readout(Linear.restored(state, "linear"))
        self._solution = readout, float(state["strength"])
