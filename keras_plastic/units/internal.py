"""What `units` offers to the other packages. It is not for users, and may change."""

from keras_plastic.units._convert import convert
from keras_plastic.units._map import outputs_of_each, percent, share_of
from keras_plastic.units._observed import observed_calls, with_observed
from keras_plastic.units._rebuild import Edit, copy_trainable, from_own_config, rebuilt
from keras_plastic.units._roles import head_layers, linear_chain, normalized_layers, output_dense
from keras_plastic.units._units import channel_mean, dormancy_scores, relative_scores, unit_mean

__all__ = [
    "Edit",
    "channel_mean",
    "convert",
    "copy_trainable",
    "dormancy_scores",
    "from_own_config",
    "head_layers",
    "linear_chain",
    "normalized_layers",
    "observed_calls",
    "output_dense",
    "outputs_of_each",
    "percent",
    "rebuilt",
    "relative_scores",
    "share_of",
    "unit_mean",
    "with_observed",
]
