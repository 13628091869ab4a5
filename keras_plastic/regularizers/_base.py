"""The interface between a regularizer and the `Penalty` that keeps its state."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic._keras.parameters import Parameter, parameters


class ModelRegularizer(keras.Regularizer):
    """A regularizer that can cover a whole model, with one array of state per weight.

    It holds settings only. `Penalty` holds the state, so one instance can serve many models. A
    subclass defines `_term`, and overrides the other hooks as it needs.
    """

    _roles: tuple[str, ...] = ("kernel", "bias", "other")
    """The roles of the parameters that it covers."""

    def __init__(self, strength: float) -> None:
        self.strength = checks.number("strength", strength)

    def _covered(self, model: keras.Layer) -> list[Parameter]:
        """Return the parameters that get a term."""
        return [parameter for parameter in parameters(model) if parameter.role in self._roles]

    def _initial_state(self, parameter: Parameter) -> Array | None:
        """Return the state to keep for the parameter, or None if it needs none."""
        return None

    def _next_state(self, parameter: Parameter, state: Tensor) -> Tensor | None:
        """Return the state for the coming training step, or None to leave it as it is."""
        return None

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        """Return the parameter's part of the penalty, before `strength`."""
        raise NotImplementedError

    def _total(self, terms: list[Tensor]) -> Tensor:
        """Return the penalty that the terms add up to."""
        return self.strength * sum(terms)

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        return {"strength": self.strength}

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"


class _PlainRegularizer(ModelRegularizer):
    """Applies any stateless Keras regularizer to weights and biases."""

    def __init__(self, regularizer: keras.Regularizer) -> None:
        super().__init__(strength=1.0)
        self._regularizer = regularizer

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        return self._regularizer(full_precision(parameter.variable))


@dataclasses.dataclass(frozen=True)
class Hooks:
    """The hooks of a `ModelRegularizer`, which users do not see, as `Penalty` gets them."""

    covered: Callable[[keras.Layer], list[Parameter]]
    initial_state: Callable[[Parameter], Array | None]
    next_state: Callable[[Parameter, Tensor], Tensor | None]
    term: Callable[[Parameter, Tensor | None], Tensor]
    total: Callable[[list[Tensor]], Tensor]


def hooks_of(regularizer: keras.Regularizer) -> Hooks:
    """Return the hooks with which any Keras regularizer covers a whole model."""
    if not isinstance(regularizer, ModelRegularizer):
        regularizer = _PlainRegularizer(regularizer)
    return Hooks(
        covered=regularizer._covered,
        initial_state=regularizer._initial_state,
        next_state=regularizer._next_state,
        term=regularizer._term,
        total=regularizer._total,
    )


def full_precision(weight: Tensor) -> Tensor:
    """Return a weight's value in float32 or better. Small penalties vanish in half precision."""
    return at_least_float32(ops.convert_to_tensor(weight))
