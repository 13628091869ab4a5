"""How each learner turns the trials so far into the next one's hyperparameters."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_plastic.search import _progressive_learner, _q_learner
from keras_plastic.search._folder import ARCHITECTURE, SHARE
from keras_plastic.search._space import Space
from keras_plastic.zoo.internal import parse, text_of

_FIRST_SHARE, _PROMOTE_EVERY, _LAST_TO_PROMOTE = 0.25, 8, 0.04


class Outcome(NamedTuple):
    """Of a trial. It has no reward if it failed, or has not ended. Its loss breaks ties."""

    architecture: str
    share: float
    reward: float | None
    loss: float = math.inf


class Strategy(abc.ABC):
    """Nothing of it is stored: it follows from the ended trials, in their order."""

    def __init__(self, space: Space[Any], seed: int) -> None:
        self.learner = self._learner(space, seed)
        self._ended: list[Outcome] = []

    def __len__(self) -> int:
        return len(self._ended)

    def record(self, outcome: Outcome) -> None:
        self._ended.append(outcome)
        self._learn(outcome)

    @staticmethod
    @abc.abstractmethod
    def _learner(space: Space[Any], seed: int) -> Any: ...

    @staticmethod
    @abc.abstractmethod
    def epsilon(trial: int, trials: int) -> float: ...

    @abc.abstractmethod
    def _learn(self, outcome: Outcome) -> None: ...

    @abc.abstractmethod
    def values(
        self, trial: int, trials: int, epsilon: float, started: Sequence[Outcome]
    ) -> dict[str, Any]: ...


class Paper(Strategy):
    _learner = _q_learner.QLearner
    epsilon = staticmethod(_q_learner.scheduled_epsilon)

    def _learn(self, outcome: Outcome) -> None:
        self.learner.learn(parse(outcome.architecture), outcome.reward or 0.0)

    def values(
        self, trial: int, trials: int, epsilon: float, started: Sequence[Outcome]
    ) -> dict[str, Any]:
        return {ARCHITECTURE: text_of(self.learner.sample(trial, epsilon))}


class Progressive(Strategy):
    """A new prior is scored on a share of the examples. Now and then the best is promoted to all.

    It learns from the first scores, which every prior has, and grows the priors that are best in
    full.
    """

    _learner = _progressive_learner.ProgressiveLearner
    epsilon = staticmethod(_progressive_learner.scheduled_epsilon)

    def _learn(self, outcome: Outcome) -> None:
        if outcome.share < 1 and outcome.reward is not None:
            self.learner.learn(parse(outcome.architecture), outcome.reward)

    def values(
        self, trial: int, trials: int, epsilon: float, started: Sequence[Outcome]
    ) -> dict[str, Any]:
        scored = [outcome for outcome in self._ended if outcome.reward is not None]
        scored.sort(key=lambda outcome: (-(outcome.reward or 0), outcome.loss))
        promoted = {outcome.architecture for outcome in started if outcome.share == 1}
        waiting = [o.architecture for o in scored if o.architecture not in promoted]
        last = trials - trial <= max(1, _LAST_TO_PROMOTE * trials)
        if waiting and (last or (trial + 1) % _PROMOTE_EVERY == 0):
            return {ARCHITECTURE: waiting[0], SHARE: 1.0}
        full = [outcome.architecture for outcome in scored if outcome.share == 1]
        leaders = [*map(parse, [*full[:2], *waiting[:1], *full[2:3]])]
        tried = {outcome.architecture for outcome in started}
        layers = self.learner.sample(trial, epsilon, leaders, tried)
        return {ARCHITECTURE: text_of(layers), SHARE: 1.0 if last else _FIRST_SHARE}


STRATEGIES: dict[str, type[Strategy]] = {"progressive": Progressive, "paper": Paper}
