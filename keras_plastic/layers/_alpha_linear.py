from collections.abc import Callable
from typing import Any, Self

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Shape, Tensor
from keras_plastic._keras.models import at_least_float32
from keras_plastic.layers._base import UnitActivation, outputs_per_unit
from keras_plastic.layers._lookup import named_activation


@keras.saving.register_keras_serializable(package="keras_plastic")
class AlphaLinear(UnitActivation):
    """Mixes an activation φ with the identity: `α z + (1 - α) φ(z)`.

    Args:
        alpha: The share of the identity, from 0 to 1.
        activation: φ. The name of a Keras activation, "sin", "crelu" or "fourier"; a function;
            or a layer. Each half of a concatenating activation is mixed with `z`.
        **kwargs: Those of any Keras layer, such as `name` and `dtype`.

    Example:

    >>> np.array(kp.layers.AlphaLinear(0.25, "relu")(np.array([[-4.0, 4.0]]))).tolist()
    [[-1.0, 4.0]]

    Reference: Definition 2 of "Plastic Learning with Deep Fourier Features".
    """

    def __init__(
        self,
        alpha: float = 0.5,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.alpha = checks.number("alpha", alpha, maximum=1)
        if isinstance(activation, type):
            raise ValueError(
                f"`activation` must be an instance, as in `{activation.__name__}()`. "
                f"Received the class {activation.__name__}."
            )
        self.activation = activation
        if callable(activation):
            self._function = activation
        else:
            self._function = named_activation(activation, dtype=self.variable_dtype)
        self._outputs_per_unit = outputs_per_unit(self._function)

    def build(self, input_shape: Shape) -> None:
        """Create the activation's weights, if it has any, for inputs of `input_shape`."""
        if isinstance(self._function, keras.Layer) and not self._function.built:
            self._function(keras.KerasTensor(input_shape))

    def call(self, inputs: Tensor) -> Tensor:
        """Mix `inputs` with their activations."""
        z = at_least_float32(inputs)
        nonlinear = ops.cast(self._function(z), z.dtype)
        linear = ops.concatenate([z] * self._outputs_per_unit, axis=-1)
        return ops.cast(self.alpha * linear + (1 - self.alpha) * nonlinear, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        activation = keras.saving.serialize_keras_object(self.activation)
        return {**super().get_config(), "alpha": self.alpha, "activation": activation}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make one from the `config` that `get_config` returned."""
        activation = config["activation"]
        if isinstance(activation, dict):
            activation = keras.saving.deserialize_keras_object(activation)
        return cls(**{**config, "activation": activation})
