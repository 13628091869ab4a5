"""Classifiers with a choice of activation, which put out logits, and frozen encoders."""

from keras_plastic.zoo._deep_prior import deep_prior, prior_cost
from keras_plastic.zoo._encoder import encoder
from keras_plastic.zoo._mlp import mlp
from keras_plastic.zoo._resnet import resnet18
from keras_plastic.zoo._trained import pretrained
from keras_plastic.zoo._vit import vit_tiny
from keras_plastic.zoo._wide_resnet import wide_resnet

__all__ = [
    "deep_prior",
    "encoder",
    "mlp",
    "pretrained",
    "prior_cost",
    "resnet18",
    "vit_tiny",
    "wide_resnet",
]
