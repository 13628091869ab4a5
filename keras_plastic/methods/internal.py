"""What `methods` offers to the other packages. It is not for users, and may change."""

from keras_plastic.methods._classes import fill_new_classes
from keras_plastic.methods._context import Storage
from keras_plastic.methods._method import walk_attributes
from keras_plastic.methods._mistakes import has_hook
from keras_plastic.methods._noise import Noise
from keras_plastic.methods._regularize import Regularize, as_methods

__all__ = [
    "Noise",
    "Regularize",
    "Storage",
    "as_methods",
    "fill_new_classes",
    "has_hook",
    "walk_attributes",
]
