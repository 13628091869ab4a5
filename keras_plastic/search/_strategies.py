"""How each learner turns the trials so far into the next one's hyperparameters."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_plastic.search import _progressive_learner, _q_learner
from keras_plastic.search._folder import ARCHITECTURE, SHARE
from keras_plastic.search._space import Space
from keras_plastic.zoo.internal import parse, text_of

_FIRST_SHARE = 0.25
"""The share of the examples on which a new prior is scored."""
_PROMOTION_PERIOD = 8
_FINAL_TRIALS = 0.04
"""The share of the trials, at the end, that all score on every example."""


class TrialOutcome(NamedTuple):
    """What a trial scored.

    Attributes:
        architecture: The prior's string.
        share: The share of the examples that it is scored on.
        reward: None if it failed, or has not ended.
        loss: The validation loss, which breaks ties.
    """

    architecture: str
    share: float
    reward: float | None
    loss: float = math.inf


class Strategy(abc.ABC):
    """A learner and its schedule. Nothing of it is stored: it follows from the ended trials.

    Attributes:
        ended: The outcomes that it has recorded, in their order.
    """

    def __init__(self) -> None:
        self.ended: list[TrialOutcome] = []

    def record(self, outcome: TrialOutcome) -> None:
        """Learns from the next trial that has ended."""
        self.ended.append(outcome)
        self._learn(outcome)

    @abc.abstractmethod
    def _learn(self, outcome: TrialOutcome) -> None: ...

    @abc.abstractmethod
    def epsilon(self, trial: int, trials: int) -> float:
        """Returns the scheduled chance of a random decision, in a search of so many `trials`."""

    @abc.abstractmethod
    def propose(
        self, trial: int, *, trials: int, epsilon: float, started: Sequence[TrialOutcome]
    ) -> dict[str, Any]:
        """Returns a trial's hyperparameters. `started` also has the trials that still run."""


class PaperStrategy(Strategy):
    """Every prior is scored on all the examples, and one that fails earns 0."""

    def __init__(self, space: Space[Any], seed: int) -> None:
        super().__init__()
        self._learner = _q_learner.QLearner(space, seed)

    def _learn(self, outcome: TrialOutcome) -> None:
        reward = 0.0 if outcome.reward is None else outcome.reward
        self._learner.learn(parse(outcome.architecture), reward)

    def epsilon(self, trial: int, trials: int) -> float:
        return _q_learner.scheduled_epsilon(trial, trials)

    def propose(
        self, trial: int, *, trials: int, epsilon: float, started: Sequence[TrialOutcome]
    ) -> dict[str, Any]:
        return {ARCHITECTURE: text_of(self._learner.sample(trial, epsilon))}


class ProgressiveStrategy(Strategy):
    """A new prior is scored on a share of the examples. Now and then the best is promoted to all.

    It learns from the first scores, which every prior has, and grows the priors that are best in
    full.
    """

    def __init__(self, space: Space[Any], seed: int) -> None:
        super().__init__()
        self._learner = _progressive_learner.ProgressiveLearner(space, seed)

    def _learn(self, outcome: TrialOutcome) -> None:
        if outcome.share < 1 and outcome.reward is not None:
            self._learner.learn(parse(outcome.architecture), outcome.reward)

    def epsilon(self, trial: int, trials: int) -> float:
        return _progressive_learner.scheduled_epsilon(trial, trials)

    def propose(
        self, trial: int, *, trials: int, epsilon: float, started: Sequence[TrialOutcome]
    ) -> dict[str, Any]:
        ranked = sorted((o for o in self.ended if o.reward is not None), key=best_first)
        promoted = {outcome.architecture for outcome in started if outcome.share == 1}
        waiting = [o.architecture for o in ranked if o.architecture not in promoted]
        is_final = trials - trial <= max(1, _FINAL_TRIALS * trials)
        if waiting and (is_final or (trial + 1) % _PROMOTION_PERIOD == 0):
            return {ARCHITECTURE: waiting[0], SHARE: 1.0}

        # The leaders are the three best in full, with the best of those that wait in third place.
        leaders = [outcome.architecture for outcome in ranked if outcome.share == 1][:3]
        if waiting:
            leaders.insert(2, waiting[0])
        tried = {outcome.architecture for outcome in started}
        layers = self._learner.sample(trial, epsilon, [parse(text) for text in leaders], tried)
        return {ARCHITECTURE: text_of(layers), SHARE: 1.0 if is_final else _FIRST_SHARE}


def best_first(outcome: TrialOutcome) -> tuple[float, float]:
    """The sort key of outcomes that have a reward: the highest, and then the lowest loss."""
    assert outcome.reward is not None
    return -outcome.reward, outcome.loss
