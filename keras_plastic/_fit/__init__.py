"""Methods under Keras's own `fit`."""

from keras_plastic._fit._with_methods import with_methods

__all__ = ["with_methods"]
