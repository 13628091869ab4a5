"""Tabular Q-learning with replay, with the settings of the DP-NAS authors."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic.search._space import Space
from keras_plastic.zoo.internal import Layer

_RATE, _INITIAL_VALUE, _REPLAYS = 0.1, 0.15, 50


def scheduled_epsilon(trial: int, trials: int) -> float:
    """1 for three fifths of the trials, and then 0.1 less with each further twenty-fifth."""
    return min(10, 24 - 25 * min(trial, trials - 1) // trials) / 10


class _Decision(NamedTuple):
    values: Array
    allowed: Array
    action: int


class QLearner:
    """Its table depends only on the seed and on the results it was given, in their order.

    Attributes:
        table: For each state met so far, the value of every action.
    """

    def __init__(self, space: Space[Any], seed: int) -> None:
        self._space, self._seed = space, seed
        self.table: dict[Hashable, Array] = {}
        self._episodes: list[tuple[list[_Decision], float]] = []

    def __len__(self) -> int:
        return len(self._episodes)

    def sample(self, trial: int, epsilon: float) -> tuple[Layer, ...]:
        random, point = generator(self._seed, "trial", trial), self._space.start
        while not point.finished:
            allowed = np.array(self._space.allowed(point))
            if random.random_sample() >= epsilon and point.state in self.table:
                values = self.table[point.state][allowed]
                allowed = allowed[values == values.max()]
            following = self._space.after(point, self._space.any_of(allowed, random))
            assert following
            point = following
        layers: tuple[Layer, ...] = point.layers
        return layers

    def learn(self, layers: Sequence[Layer], reward: float) -> None:
        """Replay this result and then earlier ones, each from its last decision to its first."""
        path = []
        for point, action in self._space.path(layers):
            if point.state not in self.table:
                self.table[point.state] = np.full(len(self._space.actions), _INITIAL_VALUE)
            allowed = np.array(self._space.allowed(point), np.int16)
            path.append(_Decision(self.table[point.state], allowed, action))
        self._episodes.append((path, reward))
        drawn = generator(self._seed, "replay", len(self)).randint(len(self), size=_REPLAYS - 1)
        for index in (-1, *drawn):
            decisions, target = self._episodes[index]
            for values, allowed, action in reversed(decisions):
                values[action] += _RATE * (target - values[action])
                target = values[allowed].max()
