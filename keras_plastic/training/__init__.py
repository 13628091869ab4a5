"""The continual training loop."""

from keras_plastic.training._result import DivergedError, Result
from keras_plastic.training._seeds import train_seeds
from keras_plastic.training._train import train

__all__ = ["DivergedError", "Result", "train", "train_seeds"]
