"""What `incremental` offers to the other packages. It is not for users, and may change."""

from keras_plastic.incremental._archive import checked_target, is_classifier
from keras_plastic.incremental._classifier import load_to_answer, state_of
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._exact_head import ExactLearner
from keras_plastic.incremental._head import learner_of
from keras_plastic.incremental._held_out import TooFewError, calibrate, examples_to_score, scored
from keras_plastic.incremental._learning import learn
from keras_plastic.incremental._outliers import warn_of_outliers
from keras_plastic.incremental._ridge import ridge_from_examples
from keras_plastic.incremental._scorecard import checked_picture
from keras_plastic.incremental._softmax_heads import Training, zeros
from keras_plastic.incremental._state import numbered

__all__ = [
    "ExactLearner",
    "FrozenEncoder",
    "TooFewError",
    "Training",
    "calibrate",
    "checked_picture",
    "checked_target",
    "examples_to_score",
    "is_classifier",
    "learn",
    "learner_of",
    "load_to_answer",
    "numbered",
    "ridge_from_examples",
    "scored",
    "state_of",
    "warn_of_outliers",
    "zeros",
]
