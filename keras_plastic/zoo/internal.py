"""What `zoo` offers to the other packages. It is not for users, and may change."""

from keras_plastic.zoo._applications import names
from keras_plastic.zoo._architecture import (
    BESIDE,
    LIMITS,
    POOLS,
    Cost,
    ImageShape,
    Layer,
    branches_of,
    cost_of,
    text_of,
)
from keras_plastic.zoo._deep_prior import image_shape, layers_of
from keras_plastic.zoo._encoder import is_pretrained
from keras_plastic.zoo._named_priors import NAMED
from keras_plastic.zoo._parts import Parts
from keras_plastic.zoo._prior_network import PriorNetwork
from keras_plastic.zoo._prior_string import parse

__all__ = [
    "BESIDE",
    "LIMITS",
    "NAMED",
    "POOLS",
    "Cost",
    "ImageShape",
    "Layer",
    "Parts",
    "PriorNetwork",
    "branches_of",
    "cost_of",
    "image_shape",
    "is_pretrained",
    "layers_of",
    "names",
    "parse",
    "text_of",
]
