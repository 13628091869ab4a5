"""Adding classes to a linear head on a frozen encoder."""

from keras_plastic.incremental._answers import Answers
from keras_plastic.incremental._classifier import IncrementalClassifier
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.incremental._scorecard import MultiLabelScorecard, Scorecard
from keras_plastic.incremental._softmax_heads import MultiHead, SoftmaxHead

__all__ = [
    "Answers",
    "ExactHead",
    "IncrementalClassifier",
    "MultiHead",
    "MultiLabelScorecard",
    "Scorecard",
    "SoftmaxHead",
]
