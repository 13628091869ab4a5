"""Carrying on from where an earlier call of `train` ended."""

import dataclasses
import warnings
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic._engine import (
    Engine,
    assign_state,
    copied_optimizer,
    remembered_methods,
    widened,
    widened_value,
)
from keras_plastic._keras.objective import Loss
from keras_plastic.methods.internal import unwrapped
from keras_plastic.streams import Stream
from keras_plastic.training._kept_trainer import KeptTrainer, Needs
from keras_plastic.training._result import Result, final_state_of

_CALLER = 5  # the stack level of the code that calls `train`, from a warning in `TrainingRun.start`


@dataclasses.dataclass(kw_only=True)
class FinalState:
    """Where a call of `train` ended.

    Attributes:
        streams: Its own, after those of the calls that it carried on from.
        unfinished: What training had reached, by the index of each weight that an average or a
            method's weights for evaluation have replaced since.
        first_columns: Of the model's weights, from `first_columns_of`.
        has_state: False for a finished run whose last checkpoint is gone.
        kept: Its trainer, until a later call has taken that.
        carried: From then on, the state that the engine had.
    """

    engine: Engine
    optimizer: keras.Optimizer
    loss: Loss
    streams: list[Stream]
    history: list[dict[str, Any]]
    unfinished: dict[int, Array]
    first_columns: list[bytes]
    has_state: bool
    kept: KeptTrainer | None
    carried: dict[str, Array] | None = None

    @classmethod
    def of(cls, result: Result) -> "FinalState":
        """Return that of the argument `after`, or refuse one that cannot be carried on from."""
        state = final_state_of(result) if isinstance(result, Result) else None
        if not isinstance(state, FinalState):
            raise TypeError(
                "`after` must be what `train` returned in this process, and no copy of it. "
                f"Received: after={checks.shown(result)}"
            )
        if not state.has_state:
            raise ValueError(
                "`after` is of a finished run whose checkpoints are gone, and with them the state "
                "of its optimizer and methods. Leave `after` out, or train it in a new `run_dir`."
            )
        return state

    def check_model(self, model: keras.Model) -> None:
        """Refuse a model whose weights have other shapes, apart from added classes."""
        old_count, new_count = self._output_counts(model)

        def suits(old: keras.Variable, new: keras.Variable) -> bool:
            if tuple(old.shape) == tuple(new.shape):
                return True
            if old_count >= new_count or tuple(old.shape[-1:]) != (old_count,):
                return False
            return tuple(new.shape) == (*old.shape[:-1], new_count)

        trained = self.engine.model.weights
        if len(trained) != len(model.weights) or not all(map(suits, trained, model.weights)):
            raise ValueError(
                "With `after`, the model must be the one that was trained, a copy of it, or what "
                f"`add_classes` made of it. {model.name!r} has other weights."
            )

    def matches(self, model: keras.Model) -> bool:
        """Return whether a model that passes `check_model` has the weights that training left."""
        return first_columns_of(model) == self.first_columns

    def optimizer_for(self, model: keras.Model) -> keras.Optimizer:
        """Return the same optimizer, or for a copy of the model a copy of it."""
        if model is self.engine.model:
            return self.optimizer
        old_count, new_count = self._output_counts(model)
        return copied_optimizer(
            self.optimizer,
            source=self.engine.model,
            target=model,
            old_count=old_count,
            new_count=new_count,
        )

    def take_trainer(self, needs: Needs) -> KeptTrainer | None:
        """Return its trainer, if that suits. Another call can still carry on from here."""
        kept = self.kept
        if kept is None or not kept.suits(needs):
            return None
        self.carried = self._carried_values()
        self.kept = None
        return kept

    def _carried_values(self) -> dict[str, Array]:
        if self.carried is not None:
            return self.carried
        return {name: variable.numpy() for name, variable in self.engine.state.carried().items()}

    def hand_over(self, engine: Engine) -> None:
        """Give `engine` the state of the methods, by their classes, and the count of steps."""
        old_count, new_count = self._output_counts(engine.model)
        if engine is not self.engine:
            variables = engine.state.carried()
            assign_state(
                variables, widened(self._carried_values(), variables, old_count, new_count)
            )
        if old_count < new_count:
            engine.after_add_classes(old_count)
        for index, value in self.unfinished.items():
            weight = engine.model.weights[index]
            weight.assign(widened_value(value, weight, old_count, new_count))

    def _output_counts(self, model: keras.Model) -> tuple[int, int]:
        """Return how many outputs the trained model has, and how many `model` has."""
        old = getattr(self.engine.model, "outputs", None)
        new = getattr(model, "outputs", None)
        if not (old and new):  # a subclassed model, to which no classes can be added
            return 1, 1
        return old[0].shape[-1], new[0].shape[-1]


def first_columns_of(model: keras.Model) -> list[bytes]:
    """Return a small part of each weight, which training changes and adding classes does not."""
    return [np.atleast_1d(weight.numpy())[..., :1].tobytes() for weight in model.weights]


def warn_of_changed_weights() -> None:
    warnings.warn(
        "The weights have changed since the call that `after` came from, but the methods' state "
        "and the history are from then. Pass the latest result.",
        stacklevel=_CALLER,
    )


def warn_of_lost_state(engine: Engine) -> None:
    """Warn of methods that last trained this model, and whose state has now been built anew."""
    earlier = {id(method) for method in remembered_methods(engine.model)}
    lost = []
    for name, method in zip(engine.state.method_names, engine.methods, strict=True):
        has_state = any(key.startswith(f"methods/{name}/") for key in engine.state.named)
        if has_state and id(unwrapped(method)) in earlier:
            lost.append(name)
    if lost:
        warnings.warn(
            f"{', '.join(lost)} trained this model before, and now starts without what it had "
            "gathered. To carry on, pass the earlier result as `after=`. To start anew without "
            "this warning, pass new methods.",
            stacklevel=_CALLER,
        )
