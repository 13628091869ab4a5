"""Learning from a stream, one row at a time."""

from keras_plastic.online._classifier import OnlineClassifier
from keras_plastic.online._regressor import OnlineRegressor

__all__ = ["OnlineClassifier", "OnlineRegressor"]
