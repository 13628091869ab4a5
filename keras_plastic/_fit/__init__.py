"""Methods under Keras's own `fit`."""

from keras_plastic._fit._add_classes import add_classes
from keras_plastic._fit._with_methods import with_methods

__all__ = ["add_classes", "with_methods"]
