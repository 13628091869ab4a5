"""What `incremental` offers to the other packages. It is not for users, and may change."""

from keras_plastic.incremental._answers import answers_of, choices_of
from keras_plastic.incremental._archive import is_classifier
from keras_plastic.incremental._classifier import state_of
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._entries import Entries
from keras_plastic.incremental._exact_head import ExactLearner
from keras_plastic.incremental._head import learner_of
from keras_plastic.incremental._held_out import TooFewError, calibrate, examples_to_score, scored
from keras_plastic.incremental._learning import learn
from keras_plastic.incremental._outliers import check_outliers
from keras_plastic.incremental._ridge import ridge_from_examples
from keras_plastic.incremental._scorecard import checked_picture
from keras_plastic.incremental._softmax_heads import Training, zeros
from keras_plastic.incremental._state import numbered
from keras_plastic.incremental._summary import summary_of

__all__ = [
    "Entries",
    "ExactLearner",
    "FrozenEncoder",
    "TooFewError",
    "Training",
    "answers_of",
    "calibrate",
    "check_outliers",
    "checked_picture",
    "choices_of",
    "examples_to_score",
    "is_classifier",
    "learn",
    "learner_of",
    "numbered",
    "ridge_from_examples",
    "scored",
    "state_of",
    "summary_of",
    "zeros",
]
