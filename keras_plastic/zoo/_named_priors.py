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
    "mnist": (
        "conv 455 5x5 threshold=0.25, gridpool 3, sqrt, unit | "
        "conv 455 7x7 threshold=0.25, gridpool 3, sqrt, unit"
    ),
    "fashion_mnist_2": (
        "conv 122 5x5 patches contrast crelu, gridpool 5, sqrt, mirror, unit | "
        "conv 341 5x5 patches contrast crelu threshold=0.5, gridpool 3, sqrt, mirror, unit"
    ),
}
"""The architecture string of each name."""

_DEFAULT_INPUT_SHAPE = (28, 28, 1)
_INPUT_SHAPES = {"photos": (32, 32, 3), "photos_2": (32, 32, 3), "cifar": (32, 32, 3)}
_WITH_STATISTICS = {"fashion_mnist", "fashion_mnist_2", "photos", "photos_2", "cifar"}


def default_input_shape(architecture: str) -> tuple[int, int, int]:
    """Returns the shape of images that a name, or any other string, is built for by default."""
    return _INPUT_SHAPES.get(architecture, _DEFAULT_INPUT_SHAPE)


def shipped_statistics(name: str, channels: int) -> dict[str, Array]:
    """Returns the statistics that come with a name; none for another number of channels.

    They are those of a first layer, so they hold for every seed.
    """
    if name not in _WITH_STATISTICS or channels != default_input_shape(name)[2]:
        return {}
    path = resources.files("keras_plastic.zoo") / "statistics" / f"{name}.npz"
    with path.open("rb") as file, np.load(file) as arrays:
        return dict(arrays)
