"""The interface between a regularizer and the state that is kept for it."""

from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic._keras.parameters import Parameter, parameters


class ModelRegularizer(keras.Regularizer):
    """A regularizer that can cover a whole model, with one array of state per weight.

    It holds settings only. `Penalty` holds the state, so one instance can serve many models.
    """

    _roles: tuple[str, ...] = ("kernel", "bias", "other")
    """The parameters that it covers."""

    def __init__(self, strength: float) -> None:
        self.strength = checks.number("strength", strength)

    def _covered(self, model: keras.Layer) -> list[Parameter]:
        return [parameter for parameter in parameters(model) if parameter.role in self._roles]

    def _initial_state(self, parameter: Parameter) -> Array | None:
        return None

    def _next_state(self, parameter: Parameter, state: Tensor) -> Tensor | None:
        """The state for the coming training step; None leaves it as it is."""
        return None

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        """The parameter's part of the penalty, before `strength`."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {"strength": self.strength}

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"


def full_precision(weight: Tensor) -> Tensor:
    """The value of a weight, in float32 or better: small penalties vanish in half precision."""
    return at_least_float32(ops.convert_to_tensor(weight))
