"""What `streams` offers to the other packages. It is not for users, and may change."""

from keras_plastic.streams._augment import Augment, compiled_crop_and_flip, own_augmentation
from keras_plastic.streams._mixture import Mixture
from keras_plastic.streams._stream import DISJOINT, DOMAINS, MEMORIZED, OVERLAPPING, joint_groups

__all__ = [
    "DISJOINT",
    "DOMAINS",
    "MEMORIZED",
    "OVERLAPPING",
    "Augment",
    "Mixture",
    "compiled_crop_and_flip",
    "joint_groups",
    "own_augmentation",
]
