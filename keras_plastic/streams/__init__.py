"""Sequences of tasks, one builder for each way in which data can change."""

from keras_plastic.streams._class_incremental import class_incremental
from keras_plastic.streams._class_pairs import class_pairs
from keras_plastic.streams._from_datasets import from_datasets
from keras_plastic.streams._label_noise import label_noise
from keras_plastic.streams._permuted_labels import permuted_labels
from keras_plastic.streams._permuted_pixels import permuted_pixels
from keras_plastic.streams._random_labels import random_labels
from keras_plastic.streams._recovery import recovery
from keras_plastic.streams._rotated_images import rotated_images
from keras_plastic.streams._separable_random_labels import separable_random_labels
from keras_plastic.streams._slowly_changing_regression import slowly_changing_regression
from keras_plastic.streams._split_classes import split_classes
from keras_plastic.streams._stationary import stationary
from keras_plastic.streams._stream import Stream
from keras_plastic.streams._task import Task
from keras_plastic.streams._warm_start import warm_start

__all__ = [
    "Stream",
    "Task",
    "class_incremental",
    "class_pairs",
    "from_datasets",
    "label_noise",
    "permuted_labels",
    "permuted_pixels",
    "random_labels",
    "recovery",
    "rotated_images",
    "separable_random_labels",
    "slowly_changing_regression",
    "split_classes",
    "stationary",
    "warm_start",
]
