"""The continual training loop, methods under `fit`, and the test for lost plasticity."""

from keras_plastic._diagnose import Diagnosis, diagnose
from keras_plastic._fit import with_methods
from keras_plastic.training._result import DivergedError, Result
from keras_plastic.training._seeds import train_seeds
from keras_plastic.training._train import train

__all__ = [
    "Diagnosis",
    "DivergedError",
    "Result",
    "diagnose",
    "train",
    "train_seeds",
    "with_methods",
]
