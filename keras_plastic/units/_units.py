"""Hidden units, as groups of slices of weights, and statistics of their activations."""

import dataclasses
from typing import Any

import keras
from keras import ops

from keras_plastic._base.types import Array, Tensor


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
    """

    layer: keras.Layer
    owners: Array
    batch_norm: keras.Layer | None
    _behind: Any = None  # the batch normalization that makes a constant of a dead unit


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

    @property
    def _slices(self) -> tuple[Slices, ...]:
        """All that a reset writes."""
        return (*self.incoming, *self.outgoing)


def channel_mean(values: Tensor) -> Tensor:
    """The mean over the batch and over space."""
    return ops.mean(values, axis=list(range(len(values.shape) - 1)))


def unit_mean(per_output: Tensor, count: int) -> Tensor:
    """From a value per output to one per unit."""
    return ops.mean(ops.reshape(per_output, (-1, count)), axis=0)


def relative_scores(activity: Tensor) -> Tensor:
    """Each unit's activity over the layer's mean. 0 if all are silent."""
    return activity / ops.maximum(ops.mean(activity), 1e-30)


def dormancy_scores(activations: Tensor, count: int) -> Tensor:
    """By each unit's mean |h|."""
    return relative_scores(unit_mean(channel_mean(ops.abs(activations)), count))
