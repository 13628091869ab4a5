"""What `streams` offers to the other packages. It is not for users, and may change."""

from keras_plastic.streams._augment import (
    Augment,
    compiled_crop_and_flip,
    shift_of,
    user_augmentation,
)
from keras_plastic.streams._mixture import Mixture
from keras_plastic.streams._stream import (
    DISJOINT,
    DOMAINS,
    MEMORIZED,
    OVERLAPPING,
    description_of,
    design_of,
    joint_groups,
    with_data,
)
from keras_plastic.streams._task import TaskExamples, examples_of

__all__ = [
    "DISJOINT",
    "DOMAINS",
    "MEMORIZED",
    "OVERLAPPING",
    "Augment",
    "Mixture",
    "TaskExamples",
    "compiled_crop_and_flip",
    "description_of",
    "design_of",
    "examples_of",
    "joint_groups",
    "shift_of",
    "user_augmentation",
    "with_data",
]
