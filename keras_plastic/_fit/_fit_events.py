"""What methods do outside the step: ending a task, and standing in for the weights."""

from collections.abc import Callable
from typing import Any

import keras

from keras_plastic._fit._runner import Runner


class FitEvents(keras.callbacks.Callback):
    """Runs before the user's callbacks.

    From the end of an epoch's steps to the next epoch, the model has the weights that the methods
    want evaluated. So validation, checkpoints and early stopping see those, and `fit` ends on them.
    """

    def __init__(self, runner: Runner, *, resumes: bool) -> None:
        super().__init__()
        self._runner, self._resumes = runner, resumes
        self._undo: Callable[[], None] | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._runner.begin_fit(resumes=self._resumes)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._undo:
            self._undo()
        self._undo = None

    def on_test_begin(self, logs: Any = None) -> None:
        self._undo = self._undo or self._runner.engine.stand_in()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_test_begin()
