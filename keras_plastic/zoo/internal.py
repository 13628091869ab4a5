"""What `zoo` offers to the other packages. It is not for users, and may change."""

from keras_plastic.zoo._applications import application_names
from keras_plastic.zoo._architecture import (
    LIMITS,
    POOLS,
    Cost,
    ImageShape,
    LayerSpec,
    branches_of,
    cost_of,
    join_branches,
    text_of,
)
from keras_plastic.zoo._deep_prior import image_shape, layers_of
from keras_plastic.zoo._encoder import is_pretrained
from keras_plastic.zoo._named_priors import NAMED
from keras_plastic.zoo._parts import Parts
from keras_plastic.zoo._prior_network import PriorNetwork
from keras_plastic.zoo._prior_string import parse
from keras_plastic.zoo._trained import TRAINED, learned_weights

__all__ = [
    "LIMITS",
    "NAMED",
    "POOLS",
    "TRAINED",
    "Cost",
    "ImageShape",
    "LayerSpec",
    "Parts",
    "PriorNetwork",
    "application_names",
    "branches_of",
    "cost_of",
    "image_shape",
    "is_pretrained",
    "join_branches",
    "layers_of",
    "learned_weights",
    "parse",
    "text_of",
]
