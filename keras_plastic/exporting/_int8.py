"""Which weights of an int8 export are quantized, and how they are rounded."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Self

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic._keras.internals import all_layers
from keras_plastic.exporting._interface import Interface

_FEWEST_WEIGHTS = 4096
"""A smaller matrix saves less than it costs to quantize its input."""
_FEWEST_CHANNELS = 8
"""A convolution of fewer reads the image. A deep prior's whitens it, which int8 would ruin."""
_HEAD_LAYER = re.compile(r"_head\d")
_SCORING_LAYER = re.compile(r"_head\d+_(angles|logits|scores)$")


@dataclasses.dataclass(frozen=True)
class Int8Choice:
    """The weights to quantize. They go by their shapes, since converters rename and rescale them.

    Attributes:
        float_shapes: The sorted sides of each matrix that stays in float.
    """

    float_shapes: frozenset[tuple[int, ...]]

    @classmethod
    def of(cls, model: keras.Model, interface: Interface) -> Self:
        kept = [
            layer
            for layer in all_layers(model)
            if isinstance(layer, keras.layers.Dense) and _needs_float(layer, interface)
        ]
        return cls(frozenset(tuple(sorted(layer.kernel.shape)) for layer in kept))

    def takes_matrix(self, shape: Sequence[int]) -> bool:
        """Returns whether the matrix of a product, or an embedding table, is quantized."""
        is_large = len(shape) == 2 and math.prod(shape) >= _FEWEST_WEIGHTS
        return is_large and tuple(sorted(shape)) not in self.float_shapes

    def takes_kernel(self, channels: int) -> bool:
        """Returns whether a convolution that reads this many channels is worth quantizing."""
        return channels >= _FEWEST_CHANNELS

    def takes_any_of(self, model: keras.Model) -> bool:
        """Returns whether the model has a weight to quantize."""
        shapes = [tuple(weight.shape) for weight in model.weights]
        return any(
            self.takes_kernel(shape[-2]) if len(shape) > 2 else self.takes_matrix(shape)
            for shape in shapes
        )


def _needs_float(layer: keras.layers.Dense, interface: Interface) -> bool:
    """Returns whether the layer may read features of very different sizes.

    All features of a row share one scale in int8, so the small ones would be lost.
    """
    if _HEAD_LAYER.search(layer.name):
        # A text encoder's embedding has been through such products already. The novelty is a small
        # difference of large sums, so it always stays.
        return not (interface.tokenizer and _SCORING_LAYER.search(layer.name))
    column_counts = [
        shape[-1] for shape, dtype in interface.signature.values() if shape and dtype == "float32"
    ]
    return layer.kernel.shape[0] in column_counts


def rounded(rows: Array, largest: int, *, carry: bool) -> tuple[Array, Array]:
    """Returns each row as whole numbers up to ±`largest`, and the scale of each row.

    Args:
        rows: The weights of each output.
        largest: What a row's largest weight becomes.
        carry: Whether each weight's rounding error passes on to the next. That suits a convolution
            whose rows go pixel by pixel within a channel: neighbours read similar values, so their
            errors cancel.
    """
    scales = np.maximum(abs(rows).max(axis=1), np.float32(1e-12)) / largest
    exact = rows / scales[:, None]
    whole = np.rint(exact)
    if carry:
        carried = np.diff(np.rint(np.cumsum(exact, axis=1, dtype=np.float64)), axis=1, prepend=0)
        whole = np.where(abs(whole) == largest, whole, carried)  # so that the scale stays
    return whole.astype(np.int8), scales
