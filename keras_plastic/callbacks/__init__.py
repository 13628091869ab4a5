"""Callbacks for Keras's `fit`."""

from keras_plastic.callbacks._monitor import Monitor

__all__ = ["Monitor"]
