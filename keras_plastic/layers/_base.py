"""What the activation layers share."""

from typing import Any

import keras

from keras_plastic._base.types import Shape


class UnitActivation(keras.Layer):
    """An activation that turns each input on the last axis into `_outputs_per_unit` outputs.

    It casts for itself, so a float32 input is not rounded before a sinusoid sees it.
    """

    _outputs_per_unit = 1

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of the outputs for inputs of `input_shape`."""
        *leading, units = input_shape
        return (*leading, None if units is None else units * self._outputs_per_unit)


def outputs_per_unit(activation: object) -> int:
    """Return 2 for a concatenating activation, and 1 for any other."""
    return activation._outputs_per_unit if isinstance(activation, UnitActivation) else 1
