"""What `methods` offers to the other packages. It is not for users, and may change."""

from keras_plastic.methods._classes import MASKED, fill_new_classes
from keras_plastic.methods._context import Storage, units_acted_on
from keras_plastic.methods._dark_replay import replayed_batches
from keras_plastic.methods._memory import is_drawn_batch, is_stored_example, is_token_weight
from keras_plastic.methods._method import walk_attributes
from keras_plastic.methods._mistakes import check_state, checking_prepare, checking_trace, has_hook
from keras_plastic.methods._noise import Noise
from keras_plastic.methods._regularize import Regularize, as_methods, unwrapped

__all__ = [
    "MASKED",
    "Noise",
    "Regularize",
    "Storage",
    "as_methods",
    "check_state",
    "checking_prepare",
    "checking_trace",
    "fill_new_classes",
    "has_hook",
    "is_drawn_batch",
    "is_stored_example",
    "is_token_weight",
    "replayed_batches",
    "units_acted_on",
    "unwrapped",
    "walk_attributes",
]
