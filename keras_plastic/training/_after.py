"""Carrying on from where an earlier call of `train` ended."""

import dataclasses
import warnings
import weakref
import zlib
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic._engine import CARRIED_PREFIXES, Engine, assign_state, copied_optimizer, widened
from keras_plastic._keras.objective import Loss
from keras_plastic.methods import Method
from keras_plastic.methods.internal import Regularize
from keras_plastic.streams import Stream
from keras_plastic.training._result import Result

_TRAINED_WITH = weakref.WeakKeyDictionary[keras.Model, tuple[int, list[weakref.ref[Method]]]]()
"""By model, the mark that training left it with, and the methods."""


@dataclasses.dataclass(frozen=True)
class FinalState:
    """Where a call of `train` ended.

    Attributes:
        streams: Its own, after those of the calls that it carried on from.
        unfinished: What training had reached, by the place of each weight that an average or a
            method's stand-in has replaced since.
        mark: Of the model's weights.
        has_state: False for a finished run whose last checkpoint is gone.
    """

    engine: Engine
    optimizer: keras.Optimizer
    loss: Loss
    streams: list[Stream]
    history: list[dict[str, Any]]
    unfinished: dict[int, Array]
    mark: int
    has_state: bool

    @classmethod
    def of(cls, result: Result) -> "FinalState":
        if not isinstance(result, Result) or "_ending" not in vars(result):
            raise TypeError(
                "`after` must be what `train` returned in this process, and no copy of it. "
                f"Received: after={checks.shown(result)}"
            )
        ending: FinalState = vars(result)["_ending"]
        if not ending.has_state:
            raise ValueError(
                "`after` is of a finished run whose checkpoints are gone, and with them the state "
                "of its optimizer and methods. Leave `after` out, or train it in a new `run_dir`."
            )
        return ending

    def optimizer_for(self, model: keras.Model) -> keras.Optimizer:
        """The same one, or for a copy of the model a copy of it."""
        if model is self.engine.model:
            return self.optimizer
        return copied_optimizer(self.optimizer, self.engine.model, model, *self._widths(model))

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
            {name: v for name, v in each.state.named.items() if name.startswith(CARRIED_PREFIXES)}
            for each in (self.engine, engine)
        )
        values = widened({name: v.numpy() for name, v in theirs.items()}, ours, old, new)
        assign_state(ours, values)
        for method in engine.methods if old < new else ():
            method._added_classes(old)
        for place, value in self.unfinished.items():
            weight = engine.model.weights[place]
            weight.assign(widened({"": value}, {"": weight}, old, new)[""])

    def _widths(self, model: keras.Model) -> tuple[int, int]:
        old, new = (getattr(m, "outputs", None) for m in (self.engine.model, model))
        return (old[0].shape[-1], new[0].shape[-1]) if old and new else (1, 1)


def mark_of(model: keras.Model) -> int:
    """A checksum that training changes, and that a copy keeps, even one with added classes."""
    columns = (np.atleast_1d(weight.numpy())[..., :1] for weight in model.weights)
    return zlib.crc32(b"".join(column.tobytes() for column in columns))


def note_use(engine: Engine, mark: int) -> None:
    used = [weakref.ref(_given(method)) for method in engine.methods]
    _TRAINED_WITH[engine.model] = mark, used


def warn_of_lost_state(engine: Engine, mark: int, after: FinalState | None) -> None:
    """Point out state that does not follow on from the weights, which have `mark`."""
    if after:
        if mark != after.mark:
            warnings.warn(
                "The weights have changed since the call that `after` came from, but the methods' "
                "state and the history are from then. Pass the latest result.",
                stacklevel=5,
            )
        return
    before = [
        reference()
        for model, (its_mark, used) in list(_TRAINED_WITH.items())
        if model is engine.model or its_mark == mark
        for reference in used
    ]
    lost = [
        name
        for name, method in zip(engine.state.method_names, engine.methods, strict=True)
        if any(_given(method) is other for other in before)
        if any(key.startswith(f"methods/{name}/") for key in engine.state.named)
    ]
    if lost:
        warnings.warn(
            f"{', '.join(lost)} trained this model before, and now starts without what it had "
            "gathered. To carry on, pass the earlier result as `after=`. To start anew without "
            "this warning, pass new methods.",
            stacklevel=5,
        )


def _given(method: Method) -> Any:
    """The user's own object."""
    return method.regularizer if isinstance(method, Regularize) else method
