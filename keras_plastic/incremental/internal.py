"""What `incremental` offers to the other packages. It is not for users, and may change."""

from keras_plastic.incremental._columns import warn_of_outliers
from keras_plastic.incremental._labels import checked_weights, numbered
from keras_plastic.incremental._ridge import ridge_from_examples
from keras_plastic.incremental._softmax_heads import Training, zeros

__all__ = [
    "Training",
    "checked_weights",
    "numbered",
    "ridge_from_examples",
    "warn_of_outliers",
    "zeros",
]
