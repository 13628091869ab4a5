"""What methods do outside the step: ending a task, and standing in for the weights."""

from typing import Any

import keras

from keras_plastic._types import Array
from keras_plastic.training._fit._runner import Runner


class FitEvents(keras.callbacks.Callback):
    """Runs before the user's callbacks.

    From the end of an epoch's steps to the next epoch, the model has the weights that the methods
    want evaluated. So validation, checkpoints and early stopping see those, and `fit` ends on them.
    """

    def __init__(self, runner: Runner, *, resumes: bool) -> None:
        super().__init__()
        self._runner, self._resumes = runner, resumes
        self._put_aside: list[tuple[keras.Variable, Array]] = []

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._resumes:
            self._runner.begin_task()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        while self._put_aside:
            weight, value = self._put_aside.pop()
            weight.assign(value)

    def on_test_begin(self, logs: Any = None) -> None:
        self._stand_in()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._stand_in()

    def _stand_in(self) -> None:
        if not self._put_aside:
            for weight, stand_in in self._runner.built.stand_ins:
                self._put_aside.append((weight, weight.numpy()))
                weight.assign(stand_in.numpy())
