"""Q-learning for a few hundred trials.

A table needs thousands, since one result teaches only the decisions on its own path. Here a
regression splits each result into credit for the traits of its decisions, which similar decisions
share. With that credit as each decision's reward, the Q-update is replayed until it settles.
"""

import collections
import functools
import statistics
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic.search._space import Space
from keras_plastic.zoo.internal import Layer, text_of

_RANDOM_TRIALS, _EPSILON = 16, 0.05
_SHRINKAGE, _DOUBT = 6.0, 0.25
"""The regression's ridge strength, and the noise of its draws, for scores of spread 1."""
_PARENTS, _REDRAWS = 4, 30
_Value: TypeAlias = Callable[[Any, int], float]


def scheduled_epsilon(trial: int, trials: int) -> float:
    return 1.0 if trial < min(_RANDOM_TRIALS, trials / 2) else _EPSILON


class ProgressiveLearner:
    """What it proposes depends only on the seed, the trial's number and the results so far."""

    def __init__(self, space: Space[Any], seed: int) -> None:
        self._space, self._seed = space, seed
        self._traits: list[collections.Counter[Hashable]] = []
        self._rewards: list[float] = []
        self._next_states: dict[tuple[Hashable, int], dict[Hashable, None]] = {}
        self._met: dict[Hashable, tuple[Any, list[int]]] = {}
        """For each state, a point in it and the actions allowed there."""

    def learn(self, layers: Sequence[Layer], reward: float) -> None:
        path, traits = list(self._space.path(layers)), collections.Counter[Hashable]()
        following = [point.state for point, _ in path[1:]] + [None]
        for (point, action), state in zip(path, following, strict=True):
            traits.update(self._space.traits(point, action))
            self._next_states.setdefault((point.state, action), {})[state] = None
            if point.state not in self._met:
                self._met[point.state] = point, self._space.allowed(point)
        self._traits.append(traits)
        self._rewards.append(reward)

    def sample(
        self, trial: int, epsilon: float, leaders: Sequence[Sequence[Layer]], tried: Collection[str]
    ) -> tuple[Layer, ...]:
        """A prior that is not in `tried`, if one can be found. Every other one is grown from one
        of the `leaders`, which are the best first."""
        random = generator(self._seed, "trial", trial)
        value = self._values(random) if epsilon < 1 and self._rewards else None
        for redraw in range(_REDRAWS):
            kept: dict[Hashable, int] = {}
            changed: dict[Hashable, int] = {}
            if value and leaders and trial % 2:
                parent = leaders[min(random.randint(min(_PARENTS, len(leaders)), size=2))]
                kept = {point.place: action for point, action in self._space.path(parent)}
                changed = self._changes(parent, value, random)
            chance = epsilon * (not kept) + (1 - epsilon) * redraw / _REDRAWS
            layers = self._walk(value, chance, kept | changed, random)
            if text_of(layers) not in tried:
                break
        return layers

    def _changes(
        self, parent: Sequence[Layer], value: _Value, random: np.random.RandomState
    ) -> dict[Hashable, int]:
        """One or two other decisions, most likely those that gain the most or lose the least."""
        options = [
            (value(point, other) - value(point, action) + _DOUBT * random.gumbel(), point, other)
            for point, action in self._space.path(parent)
            for other in self._space.allowed(point)
            if other != action
        ]
        options.sort(key=lambda option: -option[0])
        return {point.place: other for _, point, other in options[: random.randint(1, 3)]}

    def _walk(
        self,
        value: _Value | None,
        epsilon: float,
        given: dict[Hashable, int],
        random: np.random.RandomState,
    ) -> tuple[Layer, ...]:
        point: Any = self._space.start
        while not point.finished:
            allowed = np.array(self._space.allowed(point))
            if value and random.random_sample() >= epsilon:
                values = np.array([value(point, action) for action in allowed])
                inherited = allowed[allowed == given.get(point.place)]
                allowed = inherited if len(inherited) else allowed[values == values.max()]
            point = self._space.after(point, self._space.any_of(allowed, random))
        layers: tuple[Layer, ...] = point.layers
        return layers

    def _credits(self, random: np.random.RandomState) -> dict[Hashable, float]:
        """A draw from what the results leave plausible, so doubtful traits get tried.

        Ranks stand for rewards: a few hopeless priors would drown the differences among good ones.
        """
        from scipy.linalg import cho_solve, cholesky, solve_triangular
        from scipy.stats import rankdata

        names = list({name: None for traits in self._traits for name in traits})
        x = np.array([[traits[name] for name in names] for traits in self._traits], np.float64)
        quantiles = (rankdata(self._rewards) - 0.5) / len(x)
        scores = np.array([*map(statistics.NormalDist().inv_cdf, quantiles)])
        x -= x.mean(axis=0)
        upper = cholesky(x.T @ x + _SHRINKAGE * np.eye(len(names)))
        noise = solve_triangular(upper, random.normal(0, _DOUBT, len(names)))
        return dict(zip(names, cho_solve((upper, False), x.T @ scores) + noise, strict=True))

    def _values(self, random: np.random.RandomState) -> _Value:
        """Q(s, a) = credit(s, a) + max Q(s', ·), over the states s' that have followed."""
        credits = self._credits(random)

        @functools.cache
        def best(state: Hashable) -> float:
            if state is None:
                return 0.0
            point, allowed = self._met[state]
            return max(value(point, action) for action in allowed)

        @functools.cache
        def usual(state: Hashable) -> float:
            """What follows an untried action is taken to be like what has followed the others."""
            _, allowed = self._met.get(state, (None, []))
            seen = [s for action in allowed for s in self._next_states.get((state, action), ())]
            return statistics.fmean([*map(best, seen)] or [0.0])

        def value(point: Any, action: int) -> float:
            traits = self._space.traits(point, action).items()
            seen = self._next_states.get((point.state, action))
            rest = statistics.fmean(map(best, seen)) if seen else usual(point.state)
            return sum(credits.get(name, 0.0) * amount for name, amount in traits) + rest

        return value
