"""Deep priors: frozen convolutional encoders with random weights."""

import re
from collections.abc import Sequence

import keras
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._keras.embedding import checked_inputs
from keras_plastic.zoo._architecture import Cost, ImageShape, LayerSpec, cost_of
from keras_plastic.zoo._named_priors import NAMED, default_input_shape, shipped_statistics
from keras_plastic.zoo._parts import check_image_shape
from keras_plastic.zoo._prior_network import PriorNetwork
from keras_plastic.zoo._prior_string import BARE_KINDS, parse


def deep_prior(
    architecture: str,
    *,
    seed: int = 0,
    input_shape: Sequence[int] | None = None,
    calibration: ArrayLike | None = None,
) -> keras.Model:
    """A frozen convolutional encoder with random weights, which puts out a flat embedding.

    One architecture and seed give the same weights on every machine and backend.

    Args:
        architecture: A name ("mnist", "fashion_mnist", "fashion_mnist_2", "cifar", "photos",
            "photos_2", "lenet", "cnn_2l" or "dp_nas"), or layers: "conv 32 5x5 same, maxpool 4/4".
            docs/deep-priors.md has the grammar.
        seed: The seed of the weights, which are untruncated He normal.
        input_shape: (height, width, channels), by default (28, 28, 1), or (32, 32, 3) for "cifar"
            and the two for photos. The model expects values in [0, 1].
        calibration: Unlabelled images, for layers that take statistics from data. At most
            512 are read. In a continual run, give those of the first task only. They replace the
            statistics that a named prior comes with.

    Example:

    >>> kp.zoo.deep_prior("conv 8 5x5 fourier, avgpool 6/6").output_shape
    (None, 256)

    Reference: Mundt, Pliushch and Ramesh, "Neural Architecture Search of Deep Priors".
    """
    layers = layers_of(architecture)
    shape = _shape_for(architecture, input_shape)
    seed = checks.integer("seed", seed, minimum=0)
    images = None if calibration is None else checked_inputs(calibration, shape, "calibration")
    network = PriorNetwork(layers, shape, seed)
    if images is not None:
        network.calibrate(images)
        return network.model
    statistics = shipped_statistics(architecture, channels=shape[2])
    if statistics:
        network.assign(seed, statistics)
        return network.model
    for layer in layers:
        if layer.needs_calibration:
            raise ValueError(
                f"The layer '{layer}' takes statistics from unlabelled images of shape {shape}. "
                "Pass some as `calibration=`."
            )
    return network.model


def prior_cost(architecture: str, *, input_shape: Sequence[int] | None = None) -> Cost:
    """Work out what a deep prior takes for one image, without building it.

    Args:
        architecture, input_shape: As in `deep_prior`.

    Returns:
        An object with `shape`, that of the last feature map; `features`, the size of the embedding;
        `flops`, two for each multiply-add of convolutions and matrix products; and `parameters`.

    Example:

    >>> cost = kp.zoo.prior_cost("dp_nas")
    >>> cost.shape, cost.features, round(cost.flops / 1e6)
    ((5, 5, 512), 12800, 242)
    """
    return cost_of(layers_of(architecture), _shape_for(architecture, input_shape))


def layers_of(architecture: str) -> tuple[LayerSpec, ...]:
    """Returns the layers of a named prior, or of an architecture string."""
    if not isinstance(architecture, str):
        raise TypeError(
            f"`architecture` must be a string. Received: architecture={checks.shown(architecture)}"
        )
    is_one_word = re.fullmatch(r"[\w-]*", architecture) is not None
    if is_one_word and architecture not in BARE_KINDS:
        if architecture not in NAMED:
            raise ValueError(
                f"`architecture` must be one of {', '.join(NAMED)}, or layers such as "
                f"'conv 32 3x3, maxpool 2/2'. Received: architecture={checks.shown(architecture)}."
                + checks.suggestion(architecture, NAMED)
            )
        architecture = NAMED[architecture]
    return parse(architecture)


def _shape_for(architecture: str, input_shape: Sequence[int] | None) -> ImageShape:
    return image_shape(default_input_shape(architecture) if input_shape is None else input_shape)


def image_shape(input_shape: Sequence[int]) -> ImageShape:
    """Returns `input_shape` as three integers, or refuses it."""
    check_image_shape(input_shape)
    height, width, channels = (checks.integer("input_shape", side) for side in input_shape)
    return height, width, channels
