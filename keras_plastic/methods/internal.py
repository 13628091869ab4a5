"""What `methods` offers to the other packages. It is not for users, and may change."""

from keras_plastic.methods._classes import with_mean_from
from keras_plastic.methods._context import Storage
from keras_plastic.methods._method import held_by
from keras_plastic.methods._mistakes import has_hook
from keras_plastic.methods._noise import Noise
from keras_plastic.methods._regularize import Regularize, as_methods

__all__ = ["Noise", "Regularize", "Storage", "as_methods", "has_hook", "held_by", "with_mean_from"]
