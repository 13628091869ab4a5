import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus

from keras_plastic._base import checks, file_io
from keras_plastic.search import _folder
from keras_plastic.search._faults import stop_for_fault_in, stopping_for_faults
from keras_plastic.search._folder import ARCHITECTURE, LOSS, SHARE
from keras_plastic.search._layer_space import LayerSpace
from keras_plastic.search._space import Space
from keras_plastic.search._strategies import STRATEGIES, Outcome, Strategy
from keras_plastic.search._wide_space import WideSpace

_SPACES: dict[str, type[Space[Any]]] = {
    "extended": WideSpace,
    "layers": LayerSpace,
    "paper": LayerSpace,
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
        seed: Of the search. The weights' seed belongs to the hypermodel.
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
        self.seed = self._seed_state = checks.integer("seed", seed, minimum=0)  # 0 is not random
        self._epsilon = None if epsilon is None else checks.number("epsilon", epsilon, maximum=1)
        self._budget: tuple[Any, ...] = input_shape, max_flops, max_features, max_depth, calibrate
        self._given_space, self._given_learner = space, learner
        self._configure("extended", "paper" if space == "paper" else "progressive")
        self.hyperparameters.Fixed(ARCHITECTURE, "conv 1 1x1")  # each trial replaces the value
        self._opened = False
        self._started_at: dict[str, float] = {}

    def _configure(self, usual_space: str, usual_learner: str) -> None:
        space = usual_space if self._given_space is None else self._given_space
        learner = usual_learner if self._given_learner is None else self._given_learner
        shape, *budget = self._budget
        self._space = _SPACES[checks.choice("space", space, _SPACES)](shape, space, *budget)
        strategy = STRATEGIES[checks.choice("learner", learner, STRATEGIES)]
        self._strategy = strategy(self._space, self.seed)
        self._settings = self._space.settings | {"epsilon": self._epsilon, "seed": self.seed}
        self._settings |= {"objective": self.objective.name, "learner": learner}

    def _updated_strategy(self) -> Strategy:
        """No trial can count twice, since what has been learned follows from `end_order`."""
        for trial_id in self.end_order[len(self._strategy) :]:
            self._strategy.record(_outcome(self.trials[trial_id]))
        return self._strategy

    def _epsilon_of(self, trial_id: str) -> float:
        scheduled = self._strategy.epsilon(int(trial_id), self.max_trials)
        return scheduled if self._epsilon is None else self._epsilon

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Draw the hyperparameters of the trial `trial_id`, for Keras Tuner."""
        started, epsilon = [*map(_outcome, self.trials.values())], self._epsilon_of(trial_id)
        values = self._updated_strategy().values(int(trial_id), self.max_trials, epsilon, started)
        return {"status": TrialStatus.RUNNING, "values": values}

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Trial:
        """Give the tuner `tuner_id` the next trial that has no reward yet."""
        self._open()
        while True:
            start, trial = time.monotonic(), super().create_trial(tuner_id)
            if trial.status != TrialStatus.RUNNING:
                return trial
            self._started_at.setdefault(trial.trial_id, start)
            if not (original := self._originals().get(_outcome(trial)[:2])):
                return trial
            metrics = {self.objective.name: original.score}
            if math.isfinite(loss := _outcome(original).loss):
                metrics[LOSS] = loss
            self.update_trial(trial.trial_id, metrics)
            trial.status = TrialStatus.COMPLETED
            trial.message = f"The reward of trial {original.trial_id} was reused."
            self.end_trial(trial)

    def end_trial(self, trial: Trial) -> None:
        """Record how `trial` ended, unless a full disk or a lack of memory ended it."""
        if trial.status == TrialStatus.INVALID:
            stop_for_fault_in(trial.message or "")
        super().end_trial(trial)

    def _originals(self) -> dict[tuple[str, float], Trial]:
        """For each architecture and share, the first trial to complete it: it has a checkpoint."""
        originals: dict[tuple[str, float], Trial] = {}
        for trial in map(self.get_trial, self.end_order):
            if trial.status == TrialStatus.COMPLETED:
                originals.setdefault(_outcome(trial)[:2], trial)
        return originals

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        """The best `num_trials` trials, with each architecture once and none that failed.

        Those that were scored on all the examples come first. Of equal rewards, the one with the
        lowest validation loss wins.
        """
        best: dict[str, Trial] = {}
        for trial in sorted(self._originals().values(), key=_standing):
            best.setdefault(_outcome(trial).architecture, trial)
        return list(best.values())[:num_trials]

    def get_space(self) -> keras_tuner.HyperParameters:
        """The hyperparameters, for Keras Tuner."""
        self._open()
        return super().get_space()

    def _open(self) -> None:
        """A tuner reloads only if it finds its own file, and would overwrite a chief's trials."""
        if not self._opened and hasattr(self, "_directory"):
            self.reload()

    def get_state(self) -> dict[str, Any]:
        """Keras Tuner's state, and the settings that a resumed search must match."""
        return {"settings": self._settings, **super().get_state()}

    def save(self) -> None:
        """Write the state to the search folder, atomically."""
        with stopping_for_faults():
            _folder.write_oracle(Path(self._project_dir), self.get_state())

    def _save_trial(self, trial: Trial) -> None:
        if not hasattr(trial, "epsilon"):
            trial.epsilon = self._epsilon_of(trial.trial_id)
        own = {"epsilon": trial.epsilon}
        if trial.status in _folder.ENDED and trial.trial_id in self._started_at:
            own["seconds"] = round(time.monotonic() - self._started_at[trial.trial_id], 3)
        with stopping_for_faults():
            path = Path(self._get_trial_dir(trial.trial_id), "trial.json")
            file_io.write_text(path, json.dumps(trial.get_state() | own))

    def reload(self) -> None:
        """Carry on from the search folder, if a search has started there.

        The trials' own files are trusted: a kill may have come between one of those and the state.
        """
        folder, self._opened = Path(self._project_dir), True
        if not (state := _folder.read_oracle(folder)):
            return
        settings = state["settings"]
        self._configure(settings["space"], settings["learner"])
        _folder.require_same(folder, settings, self._settings)
        _folder.mend_tuner_files(folder)
        self.trials = {}
        for stored in _folder.read_trials(folder):
            trial = self.trials[stored["trial_id"]] = Trial.from_state(stored)
            trial.epsilon = stored["epsilon"]
        ended = [i for i, trial in self.trials.items() if trial.status in _folder.ENDED]
        unfinished = [i for i in self.trials if self.trials[i].status not in _folder.ENDED]
        for trial in map(self.get_trial, unfinished):
            trial.metrics = type(trial.metrics)()
        order = [i for i in dict.fromkeys([*state["end_order"], *ended]) if i not in unfinished]
        queues = {"ongoing_trials": {}, "retry_queue": unfinished[::-1], "end_order": order}
        self.set_state(state | queues | {"start_order": list(self.trials)})


def random_architecture(input_shape: Sequence[int], draw: int) -> str:
    """The first trial of a default search with that seed, which is a random one."""
    return str(DeepPriorOracle(input_shape, seed=draw).populate_space("0")["values"][ARCHITECTURE])


def _outcome(trial: Trial) -> Outcome:
    values, completed = trial.hyperparameters.values, trial.status == TrialStatus.COMPLETED
    has_loss = completed and trial.metrics.exists(LOSS)
    return Outcome(
        architecture=values[ARCHITECTURE],
        share=values.get(SHARE, 1.0),
        reward=trial.score if completed else None,
        loss=float(trial.metrics.get_best_value(LOSS)) if has_loss else math.inf,
    )


def _standing(trial: Trial) -> tuple[float, float, float]:
    outcome = _outcome(trial)
    return -outcome.share, -trial.score, outcome.loss
