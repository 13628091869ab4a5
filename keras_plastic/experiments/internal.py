"""What `experiments` offers to the other packages. It is not for users, and may change."""

from keras_plastic.experiments._entries import check_entries, own_entries
from keras_plastic.experiments._experiment import result_settings
from keras_plastic.experiments._recipes import find_recipe, run_recipe, seeds_from_flag

__all__ = [
    "check_entries",
    "find_recipe",
    "own_entries",
    "result_settings",
    "run_recipe",
    "seeds_from_flag",
]
