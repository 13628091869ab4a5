"""What `training` offers to the other packages. It is not for users, and may change."""

from keras_plastic.training._folders._checkpoints import newest_usable
from keras_plastic.training._folders._description import (
    data_checksum,
    describe_environment,
    describe_stream,
)
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._inputs import model_and_stream
from keras_plastic.training._measures import Measures, Scores, check_matrix, overlapping
from keras_plastic.training._plan import choose_plan
from keras_plastic.training._progress import Display, Progress
from keras_plastic.training._result import METRICS, TRANSFER, matrix_of, task_rows

__all__ = [
    "METRICS",
    "TRANSFER",
    "Display",
    "HeldSignals",
    "Measures",
    "Progress",
    "Scores",
    "check_matrix",
    "choose_plan",
    "data_checksum",
    "describe_environment",
    "describe_stream",
    "matrix_of",
    "model_and_stream",
    "newest_usable",
    "overlapping",
    "task_rows",
]
