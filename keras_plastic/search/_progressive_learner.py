"""Q-learning for a few hundred trials.

A table needs thousands, since one result teaches only the decisions on its own path. Here a
regression splits each result into credit for the traits of its decisions, which similar decisions
share. With that credit as each decision's reward, the Q-update is replayed until it settles.
"""

import collections
import statistics
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic.search._space import Point, Space
from keras_plastic.zoo.internal import LayerSpec, text_of

_RANDOM_TRIALS = 16
_EPSILON = 0.05
_RIDGE_STRENGTH = 6.0
_NOISE = 0.25
"""The spread of the noise in the regression's draws and in mutations, for scores of spread 1."""
_MAX_PARENTS = 4
_ATTEMPTS = 30
"""How often a prior is drawn, in search of one that has not been tried."""
_END = None
"""The state after a prior's last decision."""


def scheduled_epsilon(trial: int, trials: int) -> float:
    """Returns ε: 1 for the first trials, but for at most half of them, and then a small one."""
    return 1.0 if trial < min(_RANDOM_TRIALS, trials / 2) else _EPSILON


class _Visit(NamedTuple):
    """What is known of a state that some result's path went through.

    Attributes:
        point: The first point that was met in it.
        allowed: The actions that are allowed at that point.
        successors: For each action that was taken, the distinct states that it led to.
    """

    point: Point
    allowed: list[int]
    successors: dict[int, list[Hashable]]


class _ActionValues:
    """The settled Q-values: Q(s, a) = credit(s, a) + the mean of max Q(s', ·).

    The mean is over the states s' that have followed. No path meets a state twice, so the
    recursion ends.
    """

    def __init__(
        self, space: Space[Any], visits: dict[Hashable, _Visit], credits: dict[Hashable, float]
    ) -> None:
        self._space = space
        self._visits = visits
        self._credits = credits
        self._state_values: dict[Hashable, float] = {_END: 0.0}
        self._untried_futures: dict[Hashable, float] = {}

    def of(self, point: Point, action: int) -> float:
        """Returns Q for an action at a point."""
        traits = self._space.traits(point, action)
        credit = sum(self._credits.get(trait, 0.0) * amount for trait, amount in traits.items())
        return credit + self._future(point.state, action)

    def _future(self, state: Hashable, action: int) -> float:
        """Returns the value of what follows an action."""
        visit = self._visits.get(state)
        if visit is None:
            return 0.0
        if action in visit.successors:
            return self._mean_value(visit.successors[action])
        # What follows an untried action is taken to be like what has followed the others.
        if state not in self._untried_futures:
            successors = [s for other in visit.allowed for s in visit.successors.get(other, [])]
            self._untried_futures[state] = self._mean_value(successors)
        return self._untried_futures[state]

    def _mean_value(self, states: list[Hashable]) -> float:
        return statistics.fmean(self._state_value(state) for state in states) if states else 0.0

    def _state_value(self, state: Hashable) -> float:
        if state not in self._state_values:
            visit = self._visits[state]
            self._state_values[state] = max(self.of(visit.point, a) for a in visit.allowed)
        return self._state_values[state]


class ProgressiveLearner:
    """The default learner. What it proposes depends only on the seed, the trial and the results."""

    def __init__(self, space: Space[Any], seed: int) -> None:
        self._space = space
        self._seed = seed
        # The regression's data: for each result, the summed traits of its path, and its reward.
        self._traits: list[collections.Counter[Hashable]] = []
        self._rewards: list[float] = []
        self._visits: dict[Hashable, _Visit] = {}

    def learn(self, layers: Sequence[LayerSpec], reward: float) -> None:
        """Records the reward of a prior, and the states that its path went through."""
        path = list(self._space.path(layers))
        next_states = [point.state for point, _ in path[1:]] + [_END]
        traits = collections.Counter[Hashable]()
        for (point, action), next_state in zip(path, next_states, strict=True):
            traits.update(self._space.traits(point, action))
            if point.state not in self._visits:
                self._visits[point.state] = _Visit(point, self._space.allowed(point), {})
            successors = self._visits[point.state].successors.setdefault(action, [])
            if next_state not in successors:
                successors.append(next_state)
        self._traits.append(traits)
        self._rewards.append(reward)

    def sample(
        self,
        trial: int,
        epsilon: float,
        leaders: Sequence[Sequence[LayerSpec]],
        tried: Collection[str],
    ) -> tuple[LayerSpec, ...]:
        """Returns a prior that is not in `tried`, if one can be found.

        Every other trial grows its prior from one of the `leaders`, which come best first.
        """
        random = generator(self._seed, "trial", trial)
        values = self._draw_values(random) if epsilon < 1 and self._rewards else None
        for attempt in range(_ATTEMPTS):
            if values is not None and leaders and trial % 2 == 1:
                planned = self._mutated(_draw_parent(leaders, random), values, random)
                chance = 0.0
            else:
                planned = {}
                chance = epsilon
            chance += (1 - epsilon) * attempt / _ATTEMPTS  # each repeat makes the walk more random
            layers = self._walk(values, chance, planned, random)
            if text_of(layers) not in tried:
                break
        return layers

    def _mutated(
        self, parent: Sequence[LayerSpec], values: _ActionValues, random: np.random.RandomState
    ) -> dict[Hashable, int]:
        """Returns the parent's action at each place, with one or two of them changed.

        The changes that gain the most value, or lose the least, are the likeliest.
        """
        planned = {}
        changes = []
        for point, action in self._space.path(parent):
            planned[point.place] = action
            for other in self._space.allowed(point):
                if other != action:
                    gain = values.of(point, other) - values.of(point, action)
                    changes.append((gain + _NOISE * random.gumbel(), point.place, other))
        changes.sort(key=lambda change: change[0], reverse=True)
        for _, place, other in changes[: random.randint(1, 3)]:
            planned[place] = other
        return planned

    def _walk(
        self,
        values: _ActionValues | None,
        epsilon: float,
        planned: dict[Hashable, int],
        random: np.random.RandomState,
    ) -> tuple[LayerSpec, ...]:
        """Returns the prior of an ε-greedy walk, which takes a `planned` action where it may."""
        point: Any = self._space.start
        while not point.finished:
            candidates = np.array(self._space.allowed(point))
            if values is not None and random.random_sample() >= epsilon:
                if point.place in planned and planned[point.place] in candidates:
                    candidates = np.array([planned[point.place]])
                else:
                    scores = np.array([values.of(point, action) for action in candidates])
                    candidates = candidates[scores == scores.max()]
            point = self._space.after(point, self._space.random_action(candidates, random))
        layers: tuple[LayerSpec, ...] = point.layers
        return layers

    def _draw_values(self, random: np.random.RandomState) -> _ActionValues:
        return _ActionValues(self._space, self._visits, self._draw_credits(random))

    def _draw_credits(self, random: np.random.RandomState) -> dict[Hashable, float]:
        """Returns each trait's credit, drawn from the posterior of a ridge regression.

        That is Thompson sampling: traits about which the results say little get tried.
        """
        from scipy.linalg import cho_solve, cholesky, solve_triangular
        from scipy.stats import rankdata

        names = list(dict.fromkeys(name for traits in self._traits for name in traits))
        x = np.array([[traits[name] for name in names] for traits in self._traits], np.float64)
        x -= x.mean(axis=0)
        # Ranks stand in for rewards, or a few hopeless priors would drown the small differences.
        quantiles = (rankdata(self._rewards) - 0.5) / len(x)
        scores = np.array([statistics.NormalDist().inv_cdf(quantile) for quantile in quantiles])
        upper = cholesky(x.T @ x + _RIDGE_STRENGTH * np.eye(len(names)))
        mean = cho_solve((upper, False), x.T @ scores)
        noise = solve_triangular(upper, random.normal(0, _NOISE, len(names)))
        return dict(zip(names, mean + noise, strict=True))


def _draw_parent(
    leaders: Sequence[Sequence[LayerSpec]], random: np.random.RandomState
) -> Sequence[LayerSpec]:
    """Returns the better of two random leaders."""
    ranks = random.randint(min(_MAX_PARENTS, len(leaders)), size=2)
    return leaders[int(ranks.min())]
