"""Methods under Keras's own `fit`."""

from keras_plastic.training._fit._with_methods import with_methods

__all__ = ["with_methods"]
