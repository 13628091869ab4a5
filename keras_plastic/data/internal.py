"""What `data` offers to the other packages. It is not for users, and may change."""

from keras_plastic.data._account import Reading
from keras_plastic.data._dataset import SPLITS, joined, stratified_order
from keras_plastic.data._images import resize
from keras_plastic.data._npz import array_pairs, read_arrays

__all__ = [
    "SPLITS",
    "Reading",
    "array_pairs",
    "joined",
    "read_arrays",
    "resize",
    "stratified_order",
]
