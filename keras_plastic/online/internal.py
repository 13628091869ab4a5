"""What `online` offers to the other packages. It is not for users, and may change."""

from keras_plastic.online._errors_over_time import ErrorsOverTime, plot
from keras_plastic.online._learner import ensemble_of, restored
from keras_plastic.online._sources import KnownRows
from keras_plastic.online._storing import checked_target, holds_regressor, read
from keras_plastic.online._table_run import TableRun, has_classes, label_headings

__all__ = [
    "ErrorsOverTime",
    "KnownRows",
    "TableRun",
    "checked_target",
    "ensemble_of",
    "has_classes",
    "holds_regressor",
    "label_headings",
    "plot",
    "read",
    "restored",
]
