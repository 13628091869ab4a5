"""What methods do outside the step: ending a task, and standing in for the weights."""

from typing import Any

import keras

from keras_plastic._fit._runner import Read, Runner


class FitEvents(keras.callbacks.Callback):
    """Runs before the user's callbacks.

    From the end of an epoch's steps to the next epoch, the model has the weights that the methods
    want evaluated. So validation, checkpoints and early stopping see those, and `fit` ends on them.
    If they have been replaced by the next epoch, training goes on from the new ones.
    """

    def __init__(self, runner: Runner, data: Read, *, resumes: bool, verbose: bool) -> None:
        super().__init__()
        self._runner, self._data, self._resumes, self._verbose = runner, data, resumes, verbose

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._resumes:
            self._runner.begin_task(self._data, verbose=self._verbose)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # `BackupAndRestore` resumes too, and only the first epoch's number shows that.
        self._runner.begin_epoch(carries_on=epoch > 0)

    def on_test_begin(self, logs: Any = None) -> None:
        self._runner.end_epoch()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._runner.end_epoch()
