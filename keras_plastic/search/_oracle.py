import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus

from keras_plastic._base import _checks, _files
from keras_plastic.search import _folder
from keras_plastic.search._folder import ARCHITECTURE
from keras_plastic.search._q_learner import QLearner, scheduled_epsilon
from keras_plastic.search._space import Space
from keras_plastic.zoo._architecture import text_of
from keras_plastic.zoo._prior_string import parse


class DeepPriorOracle(keras_tuner.Oracle):
    """DP-NAS: builds deep priors layer by layer, and learns which by tabular Q-learning.

    A trial has one hyperparameter, the string "architecture". The first three fifths of the trials
    are random; then ε falls to 0 in ten steps. An architecture that comes up again counts as a
    trial, but reuses its reward and is not run. A killed search carries on from its folder.

    Args:
        input_shape: (height, width, channels).
        max_trials: It can be raised later, which stretches the rest of the schedule.
        space: "paper" has ReLU convolutions, residual blocks and max pooling. "extended" adds
            Fourier and CReLU units, average pooling, square roots and calibration.
        max_flops: For one image, as `kp.zoo.prior_cost` counts them. None for no budget.
        max_features: The largest embedding.
        max_depth: The most convolutions. A residual block counts as two.
        calibrate: False keeps the extended space to priors that look at no data.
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
        space: str = "extended",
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
            _checks.integer("max_trials", max_trials),
            max_retries_per_trial=max_retries_per_trial,
            max_consecutive_failed_trials=max_consecutive_failed_trials,
        )
        self.seed = self._seed_state = _checks.integer("seed", seed, minimum=0)  # 0 is not random
        self._epsilon = None if epsilon is None else _checks.number("epsilon", epsilon, maximum=1)
        self._space = Space(input_shape, space, max_flops, max_features, max_depth, calibrate)
        self._settings = self._space.settings | {"epsilon": self._epsilon, "seed": self.seed}
        self._settings["objective"] = objective
        self._learner = QLearner(self._space, self.seed)
        self._opened = False

    def _updated_learner(self) -> QLearner:
        """The table is never stored, and no trial can count twice: it follows from `end_order`."""
        for trial_id in self.end_order[len(self._learner) :]:
            trial = self.trials[trial_id]
            reward = trial.score if trial.status == TrialStatus.COMPLETED else 0.0
            self._learner.learn(parse(trial.hyperparameters.values[ARCHITECTURE]), reward)
        return self._learner

    def _epsilon_of(self, trial_id: str) -> float:
        scheduled = scheduled_epsilon(int(trial_id), self.max_trials)
        return scheduled if self._epsilon is None else self._epsilon

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Draw the architecture of the trial `trial_id`, for Keras Tuner."""
        layers = self._updated_learner().sample(int(trial_id), self._epsilon_of(trial_id))
        return {"status": TrialStatus.RUNNING, "values": {ARCHITECTURE: text_of(layers)}}

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Trial:
        """Give the tuner `tuner_id` the next trial whose architecture has no reward yet."""
        self._open()
        while (trial := super().create_trial(tuner_id)).status == TrialStatus.RUNNING:
            if not (original := self._originals().get(trial.hyperparameters.values[ARCHITECTURE])):
                break
            self.update_trial(trial.trial_id, {self.objective.name: original.score})
            trial.status = TrialStatus.COMPLETED
            trial.message = f"The reward of trial {original.trial_id} was reused."
            self.end_trial(trial)
        return trial

    def _originals(self) -> dict[str, Trial]:
        """For each architecture, the first trial to complete it, which has its checkpoint."""
        originals: dict[str, Trial] = {}
        for trial in map(self.get_trial, self.end_order):
            if trial.status == TrialStatus.COMPLETED:
                originals.setdefault(trial.hyperparameters.values[ARCHITECTURE], trial)
        return originals

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        """The best `num_trials` trials, with each architecture once and none that failed."""
        return sorted(self._originals().values(), key=lambda trial: -trial.score)[:num_trials]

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
        _folder.write_oracle(Path(self._project_dir), self.get_state())

    def _save_trial(self, trial: Trial) -> None:
        if not hasattr(trial, "epsilon"):
            trial.epsilon = self._epsilon_of(trial.trial_id)
        path = Path(self._get_trial_dir(trial.trial_id), "trial.json")
        _files.write_text(path, json.dumps(trial.get_state() | {"epsilon": trial.epsilon}))

    def reload(self) -> None:
        """Carry on from the search folder, if a search has started there.

        The trials' own files are trusted: a kill may have come between one of those and the state.
        """
        folder, self._opened = Path(self._project_dir), True
        if not (state := _folder.read_oracle(folder, self._settings)):
            return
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
        self._learner = QLearner(self._space, self.seed)
