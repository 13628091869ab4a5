"""What `regularizers` offers to the other packages. It is not for users, and may change."""

from keras_plastic.regularizers._attach import (
    Regularized,
    RegularizedGraph,
    RegularizedModel,
    is_only_a_graph,
    model_from_config,
    plain_model,
)
from keras_plastic.regularizers._l2_init import layer_anchors
from keras_plastic.regularizers._penalty import Penalty

__all__ = [
    "Penalty",
    "Regularized",
    "RegularizedGraph",
    "RegularizedModel",
    "is_only_a_graph",
    "layer_anchors",
    "model_from_config",
    "plain_model",
]
