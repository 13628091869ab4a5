"""What methods do outside the step: ending a task, and standing in for the weights."""

from collections.abc import Callable
from typing import Any

import keras

from keras_plastic._fit._runner import Runner


class FitEvents(keras.callbacks.Callback):
    """Runs before the user's callbacks.

    From the end of an epoch's steps to the next epoch, the model has the weights that the methods
    want evaluated. So validation, checkpoints and early stopping see those, and `fit` ends on them.
    If they have been replaced by the next epoch, training goes on from the new ones.
    """

    def __init__(self, runner: Runner, *, resumes: bool, verbose: bool) -> None:
        super().__init__()
        self._runner, self._resumes, self._verbose = runner, resumes, verbose
        self._is_first_epoch = True
        self._undo: Callable[[], None] | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._runner.begin_fit(resumes=self._resumes, verbose=self._verbose)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._undo and self._runner.engine.stand_ins_hold():
            self._undo()
        elif self._undo or self._is_first_epoch:
            self._runner.follow_weights()
        self._is_first_epoch = False
        self._undo = None

    def on_test_begin(self, logs: Any = None) -> None:
        self._undo = self._undo or self._runner.engine.stand_in()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_test_begin()
