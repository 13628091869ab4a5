"""Carrying on from where an earlier call of `train` ended."""

import dataclasses
import warnings
import weakref
from typing import Any

import keras

from keras_plastic._base import _checks
from keras_plastic._base._types import Array
from keras_plastic._engine import Engine
from keras_plastic._engine._carry import CARRIED, carry_optimizer, take_over, widened
from keras_plastic._keras._objective import Loss
from keras_plastic._keras._optimizers import new_optimizer
from keras_plastic.methods import Method
from keras_plastic.methods._regularize import Regularize
from keras_plastic.streams import Stream
from keras_plastic.training._result import Result

_TRAINED_WITH = weakref.WeakKeyDictionary[keras.Model, list[weakref.ref[Method]]]()


@dataclasses.dataclass(frozen=True)
class Ending:
    """Where a call of `train` ended.

    Attributes:
        streams: Its own, after those of the calls that it carried on from.
        unfinished: What training had reached, by the place of each weight that an average or a
            method's stand-in has replaced since.
    """

    engine: Engine
    optimizer: keras.Optimizer
    loss: Loss
    streams: list[Stream]
    history: list[dict[str, Any]]
    unfinished: dict[int, Array]

    @classmethod
    def of(cls, result: Result) -> "Ending":
        if not isinstance(result, Result) or "_ending" not in vars(result):
            raise TypeError(
                "`after` must be what `train` returned in this process, and no copy of it. "
                f"Received: after={_checks.shown(result)}"
            )
        ending: Ending = vars(result)["_ending"]
        return ending

    def optimizer_for(self, model: keras.Model) -> keras.Optimizer:
        """The same one, or for a copy of the model a copy of it."""
        if model is self.engine.model:
            return self.optimizer
        source, optimizer = (self.engine.model, self.optimizer), new_optimizer(self.optimizer)
        carry_optimizer(source, (model, optimizer), *self._widths(model))
        return optimizer

    def check_model(self, model: keras.Model) -> None:
        theirs, ours = ([tuple(w.shape) for w in m.weights] for m in (self.engine.model, model))
        old, new = self._widths(model)
        if len(theirs) != len(ours) or not all(
            a == b or (a[:-1] == b[:-1] and (a[-1], b[-1]) == (old, new) and old < new)
            for a, b in zip(theirs, ours, strict=True)
        ):
            raise ValueError(
                "With `after`, the model must be the one that was trained, a copy of it, or what "
                f"`add_classes` made of it. {model.name!r} has other weights."
            )

    def hand_over(self, engine: Engine) -> None:
        """Give `engine` the state of the methods, by their classes, and the count of steps."""
        old, new = self._widths(engine.model)
        theirs, ours = (
            {name: v for name, v in each.state.named.items() if name.startswith(CARRIED)}
            for each in (self.engine, engine)
        )
        values = widened({name: v.numpy() for name, v in theirs.items()}, ours, old, new)
        take_over(ours, values)
        for method in engine.methods if old < new else ():
            method._added_classes(old)
        for place, value in self.unfinished.items():
            weight = engine.model.weights[place]
            weight.assign(widened({"": value}, {"": weight}, old, new)[""])

    def _widths(self, model: keras.Model) -> tuple[int, int]:
        old, new = (getattr(m, "outputs", None) for m in (self.engine.model, model))
        return (old[0].shape[-1], new[0].shape[-1]) if old and new else (1, 1)


def warn_of_lost_state(engine: Engine, *, starts_anew: bool) -> None:
    """Point out methods that have trained this model before, and note these for the next call."""
    before = [reference() for reference in _TRAINED_WITH.get(engine.model, [])]
    lost = [
        name
        for name, method in zip(engine.state.method_names, engine.methods, strict=True)
        if any(_given(method) is other for other in before)
        if any(key.startswith(f"methods/{name}/") for key in engine.state.named)
    ]
    _TRAINED_WITH[engine.model] = [weakref.ref(_given(method)) for method in engine.methods]
    if lost and starts_anew:
        warnings.warn(
            f"{', '.join(lost)} trained this model before, and now starts without what it had "
            "gathered. To carry on, pass the earlier result as `after=`. To start anew without "
            "this warning, pass new methods.",
            stacklevel=5,
        )


def _given(method: Method) -> Any:
    """The user's own object."""
    return method.regularizer if isinstance(method, Regularize) else method
