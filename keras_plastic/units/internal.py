"""What `units` offers to the other packages. It is not for users, and may change."""

from keras_plastic._keras.taps import observed_calls
from keras_plastic.units._convert import convert
from keras_plastic.units._map import percent, share_of
from keras_plastic.units._observed import measurable_units
from keras_plastic.units._rebuild import Edit, copy_trainable, from_own_config, rebuilt
from keras_plastic.units._roles import head_layers, linear_chain, normalized_layers, output_dense
from keras_plastic.units._units import (
    channel_mean,
    dormancy_scores,
    outputs_of_each,
    relative_scores,
    slices_of,
    unit_mean,
)

__all__ = [
    "Edit",
    "channel_mean",
    "convert",
    "copy_trainable",
    "dormancy_scores",
    "from_own_config",
    "head_layers",
    "linear_chain",
    "measurable_units",
    "normalized_layers",
    "observed_calls",
    "output_dense",
    "outputs_of_each",
    "percent",
    "rebuilt",
    "relative_scores",
    "share_of",
    "slices_of",
    "unit_mean",
]
