"""What `layers` offers to the other packages. It is not for users, and may change."""

from keras_plastic.layers._base import (
    CappedFourierActivation,
    FourierActivation,
    UnitActivation,
    outputs_per_unit,
)
from keras_plastic.layers._intake import (
    Intake,
    intake_of,
    load_tokenizer,
    pad_id_and_max_length,
    token_ids,
)
from keras_plastic.layers._lookup import activation_names, named_activation
from keras_plastic.layers._pooled_filters import PooledFilters, grid_pooled
from keras_plastic.layers._tokens import ClassAndPositions

__all__ = [
    "CappedFourierActivation",
    "ClassAndPositions",
    "FourierActivation",
    "Intake",
    "PooledFilters",
    "UnitActivation",
    "activation_names",
    "grid_pooled",
    "intake_of",
    "load_tokenizer",
    "named_activation",
    "outputs_per_unit",
    "pad_id_and_max_length",
    "token_ids",
]
