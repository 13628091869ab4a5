"""What the activation layers share."""

from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Shape, Tensor

_MOST_NORM = 1.5  # of a unit's incoming weights, which Glorot and He start at √2 or less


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


class FourierActivation(UnitActivation):
    """An activation that puts out a sine and a cosine for each unit."""

    _outputs_per_unit = 2

    def _sin_and_cos(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Return both. While the engine traces a step, a backend may put a faster one here."""
        return ops.sin(u), ops.cos(u)

    def _joined(self, parts: list[Tensor]) -> Tensor:
        """Concatenate the parts. Casting them first halves what is copied in half precision."""
        return ops.concatenate([ops.cast(part, self.compute_dtype) for part in parts], axis=-1)


class CappedFourierActivation(FourierActivation):
    """Fourier features after a normalization, before which weights would grow without a cap."""

    @staticmethod
    def constraint(rank: int) -> keras.constraints.Constraint:
        """Return the cap on each unit's incoming weights, for the layer before this one.

        Args:
            rank: The rank of that layer's kernel: 2 for `Dense`, 4 for `Conv2D`.
        """
        axes = list(range(checks.integer("rank", rank, minimum=2) - 1))
        return keras.constraints.MaxNorm(_MOST_NORM, axes)


def outputs_per_unit(activation: object) -> int:
    """Return 2 for a concatenating activation, and 1 for any other."""
    return activation._outputs_per_unit if isinstance(activation, UnitActivation) else 1
