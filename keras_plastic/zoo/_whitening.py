"""The frozen layer of `stem="prior"`, which whitens 2×2 patches.

In photos, neighbouring pixels and the three colours are almost equal. Their sums and differences
are almost uncorrelated, so dividing each by its usual size whitens a patch, with no data at hand.
"""

import keras
import numpy as np

from keras_plastic._base.types import Array, Tensor

_SUM_AND_DIFFERENCE = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
_OPPONENT_COLOURS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_MEAN_PIXEL = 0.47
_DEVIATIONS = np.array(
    [
        [0.79, 0.24, 0.11],  # a patch's sum
        [0.15, 0.032, 0.018],  # left against right
        [0.15, 0.032, 0.018],  # top against bottom
        [0.06, 0.012, 0.008],  # one diagonal against the other
    ]
)
"""Of brightness, red against blue, and green against both. They are those of CIFAR-10's training
images in [0, 1], rounded."""


def whitened(images: Tensor) -> Tensor:
    """Applies the layer. Each filter is there with both signs, so that its ReLU loses nothing."""
    channels = images.shape[-1]
    filters = _filters(channels)
    kernel = np.concatenate([filters, -filters]).T
    # As initializers, the weights outlast `clone_model` and any reset.
    return keras.layers.Conv2D(
        kernel.shape[1],
        kernel_size=2,
        activation="relu",
        data_format="channels_last",
        kernel_initializer=_constant(kernel.reshape(2, 2, channels, -1)),
        bias_initializer=_constant(-_MEAN_PIXEL * kernel.sum(axis=0)),
        trainable=False,
        name="prior",
    )(images)


def _constant(values: Array) -> keras.Initializer:
    return keras.initializers.Constant(values.astype("float32"))


def _filters(channels: int) -> Array:
    """Returns a row for each filter. Unless there are three channels, each counts as a grey one."""
    if channels == 3:
        colours, deviations = _OPPONENT_COLOURS, _DEVIATIONS
    else:
        colours = np.eye(channels)
        deviations = np.repeat(_DEVIATIONS[:, :1] / np.sqrt(3), channels, axis=1)
    basis = np.kron(np.kron(_SUM_AND_DIFFERENCE, _SUM_AND_DIFFERENCE), colours)
    filters: Array = basis / deviations.reshape(-1, 1)
    return filters
