"""Tabular Q-learning with replay, with the settings of the DP-NAS authors."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.search._space import Space
from keras_plastic.zoo.internal import LayerSpec

_LEARNING_RATE = 0.1
_INITIAL_VALUE = 0.15
_EARLIER_REPLAYS = 49
"""After each new result, so many are drawn from all so far and replayed."""
_STAGES = 25


def scheduled_epsilon(trial: int, trials: int) -> float:
    """Returns ε. Of 25 equal stages, the first 15 have 1, and each later one has 0.1 less."""
    stage = _STAGES * min(trial, trials - 1) // trials
    stages_left = _STAGES - 1 - stage
    return min(1.0, stages_left / 10)


class _Decision(NamedTuple):
    """One step of an episode. `values` is its state's row of the table itself, and no copy."""

    values: Array
    allowed: Array
    action: int


class _Episode(NamedTuple):
    """The decisions that built a prior, and its reward."""

    decisions: list[_Decision]
    reward: float


class QLearner:
    """The paper's learner. Its table depends only on the seed and the results, in their order.

    Attributes:
        table: For each state met so far, the value of every action.
    """

    def __init__(self, space: Space[Any], seed: int) -> None:
        self._space = space
        self._seed = seed
        self._episodes: list[_Episode] = []
        self.table: dict[Hashable, Array] = {}

    def sample(self, trial: int, epsilon: float) -> tuple[LayerSpec, ...]:
        """Returns the prior of an ε-greedy walk. Ties between the best actions are drawn."""
        random = generator(self._seed, "trial", trial)
        point: Any = self._space.start
        while not point.finished:
            candidates = np.array(self._space.allowed(point))
            if random.random_sample() >= epsilon and point.state in self.table:
                values = self.table[point.state][candidates]
                candidates = candidates[values == values.max()]
            point = self._space.after(point, self._space.random_action(candidates, random))
        layers: tuple[LayerSpec, ...] = point.layers
        return layers

    def learn(self, layers: Sequence[LayerSpec], reward: float) -> None:
        """Replays this result, and then some of all so far."""
        decisions = []
        for point, action in self._space.path(layers):
            if point.state not in self.table:
                self.table[point.state] = np.full(len(self._space.actions), _INITIAL_VALUE)
            allowed = np.array(self._space.allowed(point), np.int16)
            decisions.append(_Decision(self.table[point.state], allowed, action))
        self._episodes.append(_Episode(decisions, reward))
        _replay(self._episodes[-1])
        count = len(self._episodes)
        for index in generator(self._seed, "replay", count).randint(count, size=_EARLIER_REPLAYS):
            _replay(self._episodes[index])


def _replay(episode: _Episode) -> None:
    """Applies the Q-update, without discount, from the last decision to the first."""
    target = episode.reward
    for values, allowed, action in reversed(episode.decisions):
        values[action] += _LEARNING_RATE * (target - values[action])
        target = values[allowed].max()
