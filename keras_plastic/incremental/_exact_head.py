"""The exact head: discriminant analysis from running sums."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data.internal import Schema
from keras_plastic.incremental._head import Head, Learner
from keras_plastic.incremental._ledger import Ledger
from keras_plastic.incremental._linear_algebra import accelerated
from keras_plastic.incremental._readout import Expansion, Readout
from keras_plastic.incremental._regression import Regression, Sizes
from keras_plastic.incremental._solution import Later, Settings, Solution, solve
from keras_plastic.incremental._sums import MOST_FEATURES, MOST_NARROW, Batch, Sums

_USUAL_EXPANSION = 4096
_ROWS_AT_ONCE = 1024
_VALUES_AT_ONCE = 2**19
_MOST_IN_A_SMALL_CHANGE = 128
_MOST_BITS_BY_CHANCE = 14


class ExactHead(Head):
    """A classifier from running sums, which keeps no example and forgets nothing.

    Its result is the same in whatever order or groups the examples came. By default it is a
    regularized discriminant analysis, in which each class has a shape of its own while classes and
    features are few. Its size grows with the square of the number of features.

    Args:
        ridge: With a strength, the head is plain ridge regression instead. That minimizes
            ‖Y − ZW − b‖² + ridge·‖W‖² with one-hot Y, and may miss rare or middle classes.
        balanced: Take all classes as equally likely, however many examples each has.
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

    References: Friedman, "Regularized Discriminant Analysis", 1989; Rahimi and Recht, "Random
    Features for Large-Scale Kernel Machines", 2007.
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
        learner = ExactLearner(
            ridge=ridge,
            balanced=checks.flag("balanced", balanced),
            standardize=standardize,
            width=expansion,
            bandwidth=bandwidth,
            seed=checks.integer("seed", seed, minimum=0),
        )
        super().__init__(learner)

    @property
    def strength(self) -> float:
        """The ridge strength in use."""
        learner = self._learner
        assert isinstance(learner, ExactLearner)
        return learner.solved().strength


@dataclasses.dataclass(eq=False)
class ExactLearner(Learner):
    """The sums of an `ExactHead`, and their solution. The first attributes are its settings.

    Attributes:
        width: Of the expansion.
        dtype: Of the solution.
        exclusive: Whether each example has one class. If not, a label is a tuple of indices.
        schema: Which features are flags or parts of dates, if they are a table's.
        ledger: That of the examples in the sums, which tells how many are copies of others.
        regressions: Those that the last solution needed, kept up to date through small changes.
    """

    ridge: float | None
    balanced: bool
    standardize: bool | None
    width: int | None
    bandwidth: float | None
    seed: int
    dtype: str = "float32"
    exclusive: bool = True
    schema: Schema | None = None
    sums: Sums | None = None
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    regressions: dict[float, Regression] = dataclasses.field(default_factory=dict)
    solution: Later = dataclasses.field(default_factory=Later)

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

    # Changes.

    def learn(
        self, batches: Iterable[Array], labels: Array, num_classes: int, weights: Array
    ) -> None:
        self.change(batches, num_classes, weights, add=labels)

    def change(
        self,
        batches: Iterable[Array],
        num_classes: int,
        weights: Array,
        *,
        add: Array | None = None,
        remove: Array | None = None,
        noise: float = 0,
    ) -> None:
        """Adds embeddings with the labels `add`, and takes them away with the labels `remove`.

        Args:
            noise: The share by which the embeddings may differ from those that were learned.
        """
        blocks = self._blocks(batches, weights.astype(np.float64), {1: add, -1: remove})
        first = next(blocks)
        features = first.z.shape[1]
        has_shapes = self.exclusive and not self.width
        sums = self.sums or Sums.empty(features, with_spreads=has_shapes)
        is_small = features > MOST_NARROW and len(weights) <= _MOST_IN_A_SMALL_CHANGE
        sums, steps = sums.changed(
            itertools.chain([first], blocks),
            num_classes,
            noise,
            small=is_small,
            bounded=bool(self.width),
        )
        earlier = self._regressions() if is_small else {}
        self.hold(sums)
        for strength, regression in earlier.items():
            updated = regression.after(steps)
            if updated:
                self.regressions[strength] = updated

    def _blocks(
        self, batches: Iterable[Array], weights: Array, labels: dict[int, Array | None]
    ) -> Iterator[Batch]:
        done = 0
        for z in _in_large_batches(batches, self.width):
            rows = slice(done, done + len(z))
            done += len(z)
            coarse = np.where(_may_recur_by_chance(z), np.maximum(weights[rows], 1), 0)
            features = self.expansion(z) if self.expansion else z
            for sign, own_labels in labels.items():
                if own_labels is not None:
                    yield Batch(features, own_labels[rows], weights[rows], coarse, sign)

    def regroup(self, places: Array, num_classes: int) -> None:
        """Makes class i `places[i]`, or for −1 no class."""
        assert self.sums
        earlier = self._regressions()
        self.hold(self.sums.regrouped(places, num_classes))
        for strength, regression in earlier.items():
            self.regressions[strength] = regression.regrouped(places, num_classes)

    def hold(self, sums: Sums | None) -> None:
        self.sums = sums
        self.regressions = {}
        self.solution = Later()

    def _regressions(self) -> dict[float, Regression]:
        solution = self.solution.value
        return solution.regressions if solution else self.regressions

    # The solution.

    def solved(self) -> Solution:
        """Returns the solution.

        It is put off until now, so that many calls of `learn` pay for one.
        """
        if not self.sums:
            raise ValueError("This head has learned nothing yet.")
        return self.solution.get(self._solve)

    def _solve(self) -> Solution:
        assert self.sums
        return solve(self.sums, self._sizes(self.sums), self._solving(), self.regressions)

    def _solving(self) -> Settings:
        return Settings(
            ridge=self.ridge,
            balanced=self.balanced,
            standardize=bool(self.standardize),
            exclusive=self.exclusive,
            expansion=self.expansion,
            schema=self.schema,
            dtype=self.dtype,
        )

    def _sizes(self, sums: Sums) -> Sizes:
        """Copies and weights give an example more say, but tell nothing new about the others.

        Equal rows count apart only if they are so simple as to recur by chance.
        """
        copies = self.ledger.copies
        if not self.exclusive:
            count = max(len(self.ledger) - copies.sum(), sums.coarse.max(initial=1))
            return Sizes(float(count), np.minimum(sums.examples, count))
        different = sums.examples.copy()
        different[: len(copies)] -= copies[: len(different)]
        by_class = np.maximum(different, sums.coarse)
        return Sizes(float(by_class.sum()) + sums.unowned, by_class)

    def readouts(self) -> list[Readout]:
        return [self.solved().readout]

    # Storing.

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
        solution = self.solved()
        assert self.sums
        return self.sums.arrays() | solution.arrays()

    def restore(self, arrays: dict[str, Array]) -> None:
        self.sums = Sums.restored(arrays)
        self.dtype = arrays["linear.kernel"].dtype.name
        self.solution = Later(Solution.restored(arrays, self.sums, self._solving()))

    def __getstate__(self) -> dict[str, Any]:
        """Regressions hold the latest examples, which a pickle must not."""
        return vars(self) | {"regressions": {}}

    def __copy__(self) -> "ExactLearner":
        return dataclasses.replace(self)


def _in_large_batches(batches: Iterable[Array], width: int | None) -> Iterator[Array]:
    """Each update passes over the whole matrix, so it pays to make few."""
    held: list[Array] = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += len(batch)
        features = width or batch.shape[1]
        enough = max(_ROWS_AT_ONCE, _VALUES_AT_ONCE // features)
        if count >= enough * (8 if accelerated(features) else 1):
            yield np.concatenate(held)
            held, count = [], 0
    if held:
        yield np.concatenate(held)


def _may_recur_by_chance(z: Array) -> Array:
    """Whether each row is whole numbers, and takes so few bits to write that others will equal it.

    That is so in a table of a few categories.
    """
    is_coarse: Array = z[:, -1] == np.rint(z[:, -1])  # which rules most rows out cheaply
    rows = z[is_coarse]
    used = np.count_nonzero(rows, axis=1)
    bits = np.log2(1 + abs(rows)).sum(axis=1) + used * np.log2(z.shape[1] / np.maximum(used, 1))
    is_coarse[is_coarse] = (rows == np.rint(rows)).all(axis=1) & (bits <= _MOST_BITS_BY_CHANCE)
    return is_coarse
