"""A regularizer bound to the weights of one model."""

from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import WeightPenaltyLayer
from keras_plastic._keras.parameters import Parameter
from keras_plastic.regularizers._base import ModelRegularizer, full_precision


class _PlainRegularizer(ModelRegularizer):
    """Applies any stateless Keras regularizer to weights and biases."""

    def __init__(self, regularizer: keras.Regularizer) -> None:
        super().__init__(1.0)
        self.regularizer = regularizer

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        return self.regularizer(full_precision(parameter.variable))


class _Term:
    """A parameter and its state, in an object whose contents Keras does not track."""

    def __init__(self, parameter: Parameter, state: keras.Variable | None) -> None:
        self.parameter, self.state = parameter, state


class Penalty(WeightPenaltyLayer):
    """Holds a regularizer's state for `model` as non-trainable weights, so Keras saves it.

    Frozen weights get state too, and count from the moment they are unfrozen.
    """

    def __init__(self, model: keras.Layer, regularizer: keras.Regularizer) -> None:
        if not isinstance(regularizer, keras.Regularizer):
            raise TypeError(
                "Expected a regularizer, such as `kp.regularizers.L2Init(1e-3)`. "
                f"Received: {checks.shown(regularizer)}"
            )
        super().__init__(dtype="float32", autocast=False)
        self.regularizer = regularizer
        self._rule = (
            regularizer
            if isinstance(regularizer, ModelRegularizer)
            else _PlainRegularizer(regularizer)
        )
        covered = self._rule._covered(model)
        if not covered:
            raise ValueError(
                f"The model {model.name!r} has no weight for {regularizer!r} to act on."
            )
        self._terms = [_Term(parameter, self._add_state(parameter)) for parameter in covered]
        self.built = True

    def _add_state(self, parameter: Parameter) -> keras.Variable | None:
        value = self._rule._initial_state(parameter)
        if value is None:
            return None
        return self.add_weight(
            shape=value.shape,
            dtype=value.dtype.name,
            initializer=lambda shape, dtype: ops.convert_to_tensor(value, dtype),
            trainable=False,
            autocast=False,
            aggregation="only_first_replica",
            name=f"{parameter.layer.name}_{parameter.variable.name}",
        )

    def _active(self) -> list[_Term]:
        return [term for term in self._terms if term.parameter.variable.trainable]

    def penalty(self) -> Tensor:
        """The penalty at the current weights. Changes nothing."""
        parts = [self._rule._term(term.parameter, term.state) for term in self._active()]
        return self._rule.strength * sum(parts) if parts else ops.zeros(())

    def advance(self) -> None:
        """Update the state; due once per training step."""
        for term in self._active():
            if term.state is not None:
                value = self._rule._next_state(term.parameter, term.state.value)
                if value is not None:
                    term.state.assign(ops.stop_gradient(value))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Pass `inputs` on. Being called keeps the caller's half precision off the weights."""
        if training:
            self.advance()
        return inputs
