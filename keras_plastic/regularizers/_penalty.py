"""A regularizer bound to the weights of one model."""

import dataclasses
from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import WeightPenaltyLayer
from keras_plastic._keras.parameters import Parameter
from keras_plastic.regularizers._base import hooks_of


@dataclasses.dataclass(frozen=True, eq=False)
class _Term:
    """A parameter and its state, in an object whose contents Keras does not track."""

    parameter: Parameter
    state: keras.Variable | None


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
        self._hooks = hooks_of(regularizer)
        covered = self._hooks.covered(model)
        if not covered:
            raise ValueError(
                f"The model {model.name!r} has no weight for {regularizer!r} to act on."
            )
        self._terms = [_Term(parameter, self._add_state(parameter)) for parameter in covered]
        self.built = True

    def _add_state(self, parameter: Parameter) -> keras.Variable | None:
        """Add the weight that holds the parameter's state, if the regularizer keeps any."""
        value = self._hooks.initial_state(parameter)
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
        """Return the terms whose weights are not frozen."""
        return [term for term in self._terms if term.parameter.variable.trainable]

    def penalized_layers(self) -> list[keras.Layer]:
        """Return the layer of each weight that the penalty counts now."""
        return [term.parameter.layer for term in self._active()]

    def penalty(self) -> Tensor:
        """Return the penalty at the current weights. It changes nothing."""
        values = [self._hooks.term(term.parameter, term.state) for term in self._active()]
        return self._hooks.total(values) if values else ops.zeros(())

    def advance(self) -> None:
        """Update the state. Call it once per training step."""
        for term in self._active():
            if term.state is not None:
                value = self._hooks.next_state(term.parameter, term.state.value)
                if value is not None:
                    term.state.assign(ops.stop_gradient(value))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Pass `inputs` on. Being called keeps the caller's half precision off the weights."""
        if training:
            self.advance()
        return inputs
