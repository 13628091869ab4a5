"""Deep priors by name. An entry never changes: a better prior gets a new name."""

from importlib import resources

import numpy as np

from keras_plastic._base.types import Array

NAMED = {
    "fashion_mnist": "conv 128 4x4 crelu whitened, avgpool 5/4, sqrt",
    "lenet": "conv 6 5x5 same, avgpool 2/2, conv 16 5x5, avgpool 2/2, conv 120 5x5",
    "cnn_2l": "conv 32 5x5, maxpool 2/2, conv 128 3x3, maxpool 2/2",
    "dp_nas": "conv 32 5x5 same, maxpool 4/4, residual 32, conv 1024 1x1, conv 512 3x3",
    "photos": "conv 64 4x4 crelu whitened, avgpool 9/4, sqrt",
    "photos_2": "conv 224 5x5 crelu patches contrast threshold=1, gridpool 3, sqrt, mirror",
    "cifar": "conv 455 4x4 same patches contrast fourier, gridpool 3, mirror",
    "mnist": "conv 455 5x5 threshold=0.25, gridpool 3, sqrt, unit | "
    "conv 455 7x7 threshold=0.25, gridpool 3, sqrt, unit",
    "fashion_mnist_2": "conv 122 5x5 patches contrast crelu, gridpool 5, sqrt, mirror, unit | "
    "conv 341 5x5 patches contrast crelu threshold=0.5, gridpool 3, sqrt, mirror, unit",
}
INPUT_SHAPES = dict.fromkeys(["photos", "photos_2", "cifar"], (32, 32, 3))
"""Of those that are not for (28, 28, 1)."""
_CALIBRATED_CHANNELS = {"fashion_mnist": 1, "fashion_mnist_2": 1} | dict.fromkeys(INPUT_SHAPES, 3)


def shipped_statistics(name: str, channels: int) -> dict[str, Array]:
    """Empty if there are none. They are of a first layer, so they hold for every seed."""
    if _CALIBRATED_CHANNELS.get(name) != channels:
        return {}
    path = resources.files("keras_plastic.zoo") / "statistics" / f"{name}.npz"
    with path.open("rb") as file, np.load(file) as arrays:
        return dict(arrays)
