"""A deep prior's weights: the statistics that it measures, and the kernels that it draws.

Statistics follow from unlabelled images alone, so they hold for every seed of a first layer.
Kernels follow from a layer's random generator and its statistics.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array
from keras_plastic.zoo._architecture import LayerSpec

_MAX_IMAGES = 512
_PATCHES_PER_IMAGE = 128
_PATCHES_PER_IMAGE_FOR_FILTERS = 32
"""Fewer, since deeper layers have large patches, whose products would take most of a trial."""
_STORED_PATCHES_PER_FILTER = 4
"""So that different seeds have different patches to draw."""
_WHITENING_FLOOR = 0.01
"""Added to each variance, as a share of their mean, so that noise is not blown up."""
_FOURIER_PHASE_SPREAD = 0.7
"""The spread of a Fourier feature's phase over the calibration images."""


def calibration_sample(images: Array) -> Array:
    """Returns the images to measure on, scaled. They are evenly spaced, as many come sorted."""
    count = min(len(images), _MAX_IMAGES)
    sample: Array = scaled(images[np.arange(count) * len(images) // count])
    return sample


def measure_statistics(layer: LayerSpec, batches: Iterable[Array]) -> dict[str, Array]:
    """Returns what `layer` needs to know of its inputs. If that is nothing, they are not read."""
    if layer.shaping == "patches":
        return _whitening_and_patches(layer, batches)
    if layer.shaping == "whitened":
        return _whitening(_sample_patches(layer, batches, _PATCHES_PER_IMAGE))
    if layer.kind == "norm":
        return _channel_moments(batches)
    if layer.kind == "fourier":
        return _spread(batches)
    return {}


def _channel_moments(batches: Iterable[Array]) -> dict[str, Array]:
    """Returns the "mean" and the "variance" of each channel."""
    count = 0
    total = squares = np.zeros(1)
    for batch in batches:
        rows = batch.reshape(-1, batch.shape[-1]).astype(np.float64)
        count += len(rows)
        total = total + rows.sum(axis=0)
        squares = squares + (rows**2).sum(axis=0)
    mean = total / count
    return _as_float32(mean=mean, variance=np.maximum(squares / count - mean**2, 0))


def _spread(batches: Iterable[Array]) -> dict[str, Array]:
    """Returns the "spread": the root mean square distance of an example from the mean one."""
    variances = _channel_moments(batch.reshape(len(batch), -1) for batch in batches)["variance"]
    return _as_float32(spread=np.sqrt(variances.sum(keepdims=True)))


def _whitening(batches_of_patches: Iterable[Array]) -> dict[str, Array]:
    """Returns the "mean" patch, and the symmetric (ZCA) "whitening" that decorrelates patches."""
    count = 0
    total = products = np.zeros(1)
    for patches in batches_of_patches:
        count += len(patches)
        total = total + patches.sum(axis=0)
        products = products + patches.T @ patches
    mean = total / count
    variances, axes = np.linalg.eigh(products / count - np.outer(mean, mean))
    floor = max(_WHITENING_FLOOR * variances.mean(), 1e-8)
    deviations = np.sqrt(np.maximum(variances, 0) + floor)
    return _as_float32(mean=mean, whitening=(axes / deviations) @ axes.T)


def _whitening_and_patches(layer: LayerSpec, batches: Iterable[Array]) -> dict[str, Array]:
    """Returns the whitening, and distinct "patches" from the half with more contrast."""
    patches = np.concatenate(list(_sample_patches(layer, batches, _PATCHES_PER_IMAGE_FOR_FILTERS)))
    statistics = _whitening([patches])
    patches = patches.astype(np.float32)
    contrasts = np.linalg.norm((patches - statistics["mean"]) @ statistics["whitening"], axis=1)
    shuffled = np.random.RandomState(0).permutation(len(patches))
    high_contrast = shuffled[contrasts[shuffled] > np.median(contrasts)]
    count = _STORED_PATCHES_PER_FILTER * layer.filters
    candidates = patches[high_contrast[: 2 * count]]  # with room for duplicates
    distinct = list({patch.tobytes(): patch for patch in candidates}.values())
    return statistics | _as_float32(patches=np.reshape(distinct[:count], (-1, patches.shape[1])))


def _sample_patches(layer: LayerSpec, batches: Iterable[Array], per_image: int) -> Iterator[Array]:
    """Yields random patches of each batch, one per row, in the order of a kernel's entries."""
    random = np.random.RandomState(0)
    window = layer.window
    margin = ((window - 1) // 2, window // 2) if layer.padding == "same" else (0, 0)
    for batch in batches:
        maps = np.pad(batch, [(0, 0), margin, margin, (0, 0)])
        # The axes are (image, top, left, channel, row, column).
        windows = np.lib.stride_tricks.sliding_window_view(maps, (window, window), axis=(1, 2))
        _, height, width = windows.shape[:3]
        positions = np.array([random.permutation(height * width)[:per_image] for _ in batch])
        tops, lefts = np.divmod(positions, width)
        patches = windows[np.arange(len(batch))[:, None], tops, lefts]
        channels_last = np.moveaxis(patches, 2, -1)
        yield channels_last.reshape(positions.size, -1).astype(np.float64)


def _as_float32(**statistics: Array) -> dict[str, Array]:
    return {name: value.astype(np.float32) for name, value in statistics.items()}


def convolution_weights(
    layer: LayerSpec, fan_in: int, random: np.random.RandomState, statistics: Mapping[str, Array]
) -> list[Array]:
    """Returns a convolution's kernel, with one filter per column, and its bias if it has one."""
    kernel = random.normal(0, math.sqrt(2 / fan_in), (fan_in, layer.filters))
    bias = random.normal(0, layer.bias, layer.filters)
    if layer.shaping == "centred":
        kernel -= kernel.mean(axis=0)
    if "patches" in statistics:  # where there are too few, the other filters stay Gaussian
        drawn = random.permutation(statistics["patches"])[: layer.filters].astype(np.float64)
        kernel[:, : len(drawn)] = statistics["whitening"] @ (drawn - statistics["mean"]).T
        kernel /= np.linalg.norm(kernel, axis=0)
    if statistics and not layer.contrast:  # whitening is linear, so it folds into the filters
        kernel = statistics["whitening"] @ kernel
        bias -= statistics["mean"] @ kernel
    return [kernel, bias] if layer.has_bias else [kernel]


def whitening_weights(fan_in: int, statistics: Mapping[str, Array]) -> list[Array]:
    """Returns the kernel and the bias of the convolution that puts out each patch, whitened."""
    kernel = statistics.get("whitening", np.eye(fan_in)).astype(np.float64)
    mean = statistics.get("mean", np.zeros(fan_in))
    return [kernel, -mean @ kernel]


def fourier_weights(
    layer: LayerSpec, fan_in: int, random: np.random.RandomState, statistics: Mapping[str, Array]
) -> list[Array]:
    """Returns the kernel that projects the inputs of random Fourier features."""
    deviation = _FOURIER_PHASE_SPREAD
    if statistics and statistics["spread"][0] != 0:
        deviation /= float(statistics["spread"][0])
    return [random.normal(0, deviation, (fan_in, layer.filters))]
