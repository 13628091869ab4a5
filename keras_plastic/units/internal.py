"""What `units` offers to the other packages. It is not for users, and may change."""

from keras_plastic.units._convert import convert
from keras_plastic.units._map import kernel_share, percent
from keras_plastic.units._observed import measurable_units
from keras_plastic.units._rebuild import Edit, copy_trainable, from_own_config, rebuilt
from keras_plastic.units._roles import head_layers, linear_chain, normalized_layers, output_dense
from keras_plastic.units._units import (
    channel_mean,
    channels_per_unit,
    dormancy_scores,
    relative_scores,
    slices_of,
)

__all__ = [
    "Edit",
    "channel_mean",
    "channels_per_unit",
    "convert",
    "copy_trainable",
    "dormancy_scores",
    "from_own_config",
    "head_layers",
    "kernel_share",
    "linear_chain",
    "measurable_units",
    "normalized_layers",
    "output_dense",
    "percent",
    "rebuilt",
    "relative_scores",
    "slices_of",
]
