"""Hidden units, as groups of slices of weights, and statistics of their activations."""

import dataclasses

import keras
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.taps import VirtualLayer
from keras_plastic.layers.internal import outputs_per_unit

NO_UNIT = -1
"""The owner of an entry that belongs to none of the units in question."""
_TINY = 1e-30


@dataclasses.dataclass(frozen=True, eq=False)
class Slices:
    """The entries of one weight that belong to some units.

    Attributes:
        layer: The layer that has the weight.
        variable: The weight.
        owners: The unit of each entry, or -1, in an array that broadcasts to the weight.
    """

    layer: keras.Layer
    variable: keras.Variable
    owners: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Consumer:
    """A dense or convolutional layer that reads some units.

    Attributes:
        layer: The layer.
        owners: For each input row of its kernel, the unit that feeds it, or -1.
        batch_norm: The batch normalization that alone reads its output, if there is one.
        normalization_before: The normalization between the units and this layer, if there is one.
    """

    layer: keras.Layer
    owners: Array
    batch_norm: keras.Layer | None
    normalization_before: keras.Layer | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Units:
    """The units of one activation, or the heads of one attention layer.

    A Fourier or CReLU unit has two outputs, and a head has many.

    Attributes:
        name: The activation's name, below those of the models and layers that it lies in.
        activation: The layer whose output they are, to give to `setup.watch`; for a bare operation
            or for heads, a stand-in. Output j belongs to unit j % count.
        count: How many there are.
        normalizations: The layers with an entry for each, on the way to the activation.
        consumers: The dense and ordinary convolutional layers that read them.
        incoming: Every weight that makes them, which a reset draws anew.
        outgoing: Every weight that reads them, which a reset zeroes.
        exact: Whether resetting a dead one leaves the model's outputs as they are. It does not
            where a normalization mixes the units.
    """

    name: str
    activation: keras.Layer
    count: int
    normalizations: tuple[keras.Layer, ...] = ()
    consumers: tuple[Consumer, ...] = ()
    incoming: tuple[Slices, ...] = ()
    outgoing: tuple[Slices, ...] = ()
    exact: bool = True

    def mean(self, values: Tensor) -> Tensor:
        """Return each unit's mean over the batch, over space and over its outputs.

        Args:
            values: In the shape of the activation's output, such as the magnitudes of that.
        """
        return unit_mean(channel_mean(values), self.count)


def slices_of(units: Units) -> tuple[Slices, ...]:
    """Return all the slices that a reset of the units writes."""
    return units.incoming + units.outgoing


def are_heads(units: Units) -> bool:
    """Return whether they are the heads of an attention layer, and not an activation's units."""
    return isinstance(units.activation, VirtualLayer) and units.activation.head_width is not None


def channels_per_unit(units: Units) -> int:
    """Return how many of the activation's channels belong to one unit."""
    return units.activation.head_width if are_heads(units) else outputs_per_unit(units.activation)


def channel_mean(values: Tensor) -> Tensor:
    """Return the mean of each channel, over the batch and over space."""
    return ops.mean(values, axis=list(range(len(values.shape) - 1)))


def unit_mean(per_output: Tensor, count: int) -> Tensor:
    """Average a value for each output into one for each of the `count` units."""
    return ops.mean(ops.reshape(per_output, (-1, count)), axis=0)


def relative_scores(activity: Tensor) -> Tensor:
    """Return each unit's activity divided by the layer's mean, or 0 if all are silent."""
    return activity / ops.maximum(ops.mean(activity), _TINY)


def dormancy_scores(activations: Tensor, count: int) -> Tensor:
    """Return the mean magnitude of each of the `count` units, relative to the layer's."""
    return relative_scores(unit_mean(channel_mean(ops.abs(activations)), count))
