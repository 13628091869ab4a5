"""The Keras Tuner oracle, which proposes priors and keeps the search folder."""

import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus

from keras_plastic._base import checks, file_io
from keras_plastic.search import _folder
from keras_plastic.search._faults import stop_for_fault_in, stopping_for_faults
from keras_plastic.search._folder import ARCHITECTURE, LOSS, SHARE
from keras_plastic.search._layer_space import LayerSpace
from keras_plastic.search._space import Budget, Space
from keras_plastic.search._strategies import (
    PaperStrategy,
    ProgressiveStrategy,
    Strategy,
    TrialOutcome,
    best_first,
)
from keras_plastic.search._wide_space import WideSpace

_SPACES: dict[str, type[Space[Any]]] = {
    "extended": WideSpace,
    "layers": LayerSpace,
    "paper": LayerSpace,
}
_STRATEGIES: dict[str, Callable[[Space[Any], int], Strategy]] = {
    "progressive": ProgressiveStrategy,
    "paper": PaperStrategy,
}


class DeepPriorOracle(keras_tuner.Oracle):
    """DP-NAS: builds deep priors one decision at a time, and learns which by Q-learning.

    A trial's hyperparameters are the string "architecture" and, with the progressive learner, the
    "share" of the examples to score it on. A trial that comes up again reuses its reward and is not
    run. A killed search carries on from its folder, by default with its `space` and `learner`.

    Args:
        input_shape: (height, width, channels).
        max_trials: It can be raised later, which stretches the rest of the schedule.
        space: "extended", the default, has priors of one or two convolutions and a grid, as wide as
            the budget allows. "paper" has ReLU convolutions, residual blocks and max pooling.
            "layers" adds Fourier and CReLU units, average pooling, square roots and calibration to
            the paper's.
        learner: "progressive" is for a few hundred trials: it shares values between similar
            decisions, scores cheaply first, and grows its best priors. "paper" is the paper's
            table, for thousands. By default the first, but the second in the paper's space.
        max_flops: For one image, as `kp.zoo.prior_cost` counts them. None for no budget.
        max_features: The largest embedding.
        max_depth: The most convolutions. A residual block counts as two.
        calibrate: False keeps the space to priors that look at no data.
        epsilon: A constant in place of the schedule. 1 is random search.
        objective: What the hypermodel reports: an accuracy, from 0 to 1.
        seed: The seed of the search. The weights' seed belongs to the hypermodel.
        max_retries_per_trial: How often a trial that fails is run again.
        max_consecutive_failed_trials: After so many the search ends in an error.

    Example:

    >>> import keras_tuner
    >>> tuner = keras_tuner.Tuner(
    ...     kp.search.DeepPriorOracle((28, 28, 1), max_trials=2, max_flops=1e6, max_features=500),
    ...     kp.search.DeepPriorHyperModel((28, 28, 1), num_classes=10, examples=200),
    ...     directory="searches",
    ... )
    >>> tuner.search(*kp.data.load().validation.arrays(), verbose=0)
    >>> kp.zoo.prior_cost(tuner.get_best_hyperparameters()[0]["architecture"]).flops <= 1e6
    True

    Reference: Mundt, Pliushch and Ramesh, "Neural Architecture Search of Deep Priors".
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        *,
        max_trials: int = 200,
        space: str | None = None,
        learner: str | None = None,
        max_flops: float | None = 5e7,
        max_features: int = 8192,
        max_depth: int = 12,
        calibrate: bool = True,
        epsilon: float | None = None,
        objective: str = "val_accuracy",
        seed: int = 0,
        max_retries_per_trial: int = 0,
        max_consecutive_failed_trials: int = 3,
    ) -> None:
        super().__init__(
            keras_tuner.Objective(objective, "max"),
            checks.integer("max_trials", max_trials),
            max_retries_per_trial=max_retries_per_trial,
            max_consecutive_failed_trials=max_consecutive_failed_trials,
        )
        # Keras Tuner's constructor would replace a seed of 0 by a random one.
        self.seed = self._seed_state = checks.integer("seed", seed, minimum=0)
        self._fixed_epsilon = (
            None if epsilon is None else checks.number("epsilon", epsilon, maximum=1)
        )
        self._budget = Budget.checked(
            input_shape,
            max_flops=max_flops,
            max_features=max_features,
            max_depth=max_depth,
            calibrate=calibrate,
        )
        self._given_space = space
        self._given_learner = learner
        self._configure(
            default_space="extended", default_learner="paper" if space == "paper" else "progressive"
        )
        self.hyperparameters.Fixed(ARCHITECTURE, "conv 1 1x1")  # each trial replaces the value
        self._has_reloaded = False
        # By a trial's ID: the ε that it was drawn with, and when this process started it.
        self._epsilons: dict[str, float] = {}
        self._start_times: dict[str, float] = {}

    def _configure(self, *, default_space: str, default_learner: str) -> None:
        """Sets up a new strategy, in the space and with the learner that the user gave, if any."""
        space_name = default_space if self._given_space is None else self._given_space
        learner = default_learner if self._given_learner is None else self._given_learner
        space = _SPACES[checks.choice("space", space_name, _SPACES)](space_name, self._budget)
        strategy_class = _STRATEGIES[checks.choice("learner", learner, _STRATEGIES)]
        self._strategy = strategy_class(space, self.seed)
        self._settings = {
            **space.settings(),
            "epsilon": self._fixed_epsilon,
            "seed": self.seed,
            "objective": self.objective.name,
            "learner": learner,
        }

    def _epsilon_of(self, trial_id: str) -> float:
        if self._fixed_epsilon is not None:
            return self._fixed_epsilon
        return self._strategy.epsilon(int(trial_id), self.max_trials)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Draw the hyperparameters of the trial `trial_id`, for Keras Tuner."""
        # The strategy catches up with `end_order`, so no trial counts twice, even after a kill.
        for ended_id in self.end_order[len(self._strategy.ended) :]:
            self._strategy.record(_outcome(self.trials[ended_id]))
        values = self._strategy.propose(
            int(trial_id),
            trials=self.max_trials,
            epsilon=self._epsilon_of(trial_id),
            started=[_outcome(trial) for trial in self.trials.values()],
        )
        return {"status": TrialStatus.RUNNING, "values": values}

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Trial:
        """Give the tuner `tuner_id` the next trial that has no reward yet."""
        self._reload_once()
        while True:
            start_time = time.monotonic()
            trial = super().create_trial(tuner_id)
            if trial.status != TrialStatus.RUNNING:
                return trial
            self._start_times.setdefault(trial.trial_id, start_time)
            original = self._originals().get(_architecture_and_share(trial))
            if original is None:
                return trial
            self._end_as_repeat(trial, original)

    def _end_as_repeat(self, trial: Trial, original: Trial) -> None:
        """Completes `trial` without running it, with the reward of an equal one."""
        metrics = {self.objective.name: original.score}
        loss = _outcome(original).loss
        if math.isfinite(loss):
            metrics[LOSS] = loss
        self.update_trial(trial.trial_id, metrics)
        trial.status = TrialStatus.COMPLETED
        trial.message = f"The reward of trial {original.trial_id} was reused."
        self.end_trial(trial)

    def end_trial(self, trial: Trial) -> None:
        """Record how `trial` ended, unless a full disk or a lack of memory ended it."""
        if trial.status == TrialStatus.INVALID and trial.message:
            stop_for_fault_in(trial.message)
        super().end_trial(trial)

    def _originals(self) -> dict[tuple[str, float], Trial]:
        """Returns the first trial to complete each architecture and share: it has a checkpoint."""
        originals: dict[tuple[str, float], Trial] = {}
        for trial_id in self.end_order:
            trial = self.trials[trial_id]
            if trial.status == TrialStatus.COMPLETED:
                originals.setdefault(_architecture_and_share(trial), trial)
        return originals

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        """Return the best `num_trials` trials, with each architecture once and none that failed.

        Those that were scored on all the examples come first. Of equal rewards, the one with the
        lowest validation loss wins.
        """
        best: dict[str, Trial] = {}
        for trial in sorted(self._originals().values(), key=_standing):
            best.setdefault(_outcome(trial).architecture, trial)
        return list(best.values())[:num_trials]

    def get_space(self) -> keras_tuner.HyperParameters:
        """Return the hyperparameters, for Keras Tuner."""
        self._reload_once()
        return super().get_space()

    def _reload_once(self) -> None:
        """Reads the search folder, as soon as a tuner has named it.

        A tuner reloads only if it finds its own file, and would else overwrite a chief's trials.
        """
        if not self._has_reloaded and hasattr(self, "_directory"):
            self.reload()

    def get_state(self) -> dict[str, Any]:
        """Return Keras Tuner's state, and the settings that a resumed search must match."""
        return {"settings": self._settings, **super().get_state()}

    def save(self) -> None:
        """Write the state to the search folder, atomically."""
        with stopping_for_faults():
            _folder.write_oracle(Path(self._project_dir), self.get_state())

    def _save_trial(self, trial: Trial) -> None:
        """Overrides Keras Tuner's, to write atomically and to add the trial's ε and its time."""
        trial_id = trial.trial_id
        state = trial.get_state()
        # The first value stays, since raising `max_trials` later changes the schedule.
        state["epsilon"] = self._epsilons.setdefault(trial_id, self._epsilon_of(trial_id))
        if trial.status in _folder.ENDED and trial_id in self._start_times:
            state["seconds"] = round(time.monotonic() - self._start_times[trial_id], 3)
        with stopping_for_faults():
            file_io.write_text(Path(self._get_trial_dir(trial_id), "trial.json"), json.dumps(state))

    def reload(self) -> None:
        """Carry on from the search folder, if a search has started there.

        The trials' own files are trusted: a kill may have come between one of those and the state.
        """
        self._has_reloaded = True
        folder = Path(self._project_dir)
        state = _folder.read_oracle(folder)
        if state is None:
            return
        settings = state["settings"]
        self._configure(default_space=settings["space"], default_learner=settings["learner"])
        _folder.require_same(folder, settings, self._settings)
        _folder.mend_tuner_files(folder)

        self.trials = {}
        self._epsilons = {}
        ended, unfinished = [], []
        for stored in _folder.read_trials(folder):
            trial = Trial.from_state(stored)
            self.trials[trial.trial_id] = trial
            self._epsilons[trial.trial_id] = stored["epsilon"]
            if trial.status in _folder.ENDED:
                ended.append(trial.trial_id)
            else:
                # It runs again, with empty metrics. Keras Tuner does not export their class.
                trial.metrics = type(trial.metrics)()
                unfinished.append(trial.trial_id)
        # Trials that ended after the state was last written come after those that it lists.
        end_order = dict.fromkeys([*state["end_order"], *ended])
        self.set_state(
            {
                **state,
                "ongoing_trials": {},
                "retry_queue": list(reversed(unfinished)),  # Keras Tuner takes from its end
                "end_order": [trial_id for trial_id in end_order if trial_id not in unfinished],
                "start_order": list(self.trials),
            }
        )


def random_architecture(input_shape: Sequence[int], draw: int) -> str:
    """Returns the first prior of a default search with the seed `draw`, which is a random one."""
    return str(DeepPriorOracle(input_shape, seed=draw).populate_space("0")["values"][ARCHITECTURE])


def _outcome(trial: Trial) -> TrialOutcome:
    architecture, share = _architecture_and_share(trial)
    if trial.status != TrialStatus.COMPLETED:
        return TrialOutcome(architecture, share, reward=None)
    loss = float(trial.metrics.get_best_value(LOSS)) if trial.metrics.exists(LOSS) else math.inf
    return TrialOutcome(architecture, share, reward=trial.score, loss=loss)


def _architecture_and_share(trial: Trial) -> tuple[str, float]:
    values = trial.hyperparameters.values
    return values[ARCHITECTURE], values.get(SHARE, 1.0)


def _standing(trial: Trial) -> tuple[float, float, float]:
    """The sort key of completed trials: those on more of the examples first, and then the best."""
    outcome = _outcome(trial)
    return -outcome.share, *best_first(outcome)
