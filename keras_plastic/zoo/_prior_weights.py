"""A deep prior's weights: the statistics that it measures, and the kernels that it draws."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array
from keras_plastic.zoo._architecture import Layer

_MOST_IMAGES = 512
_PATCHES_PER_IMAGE = 128
_PATCHES_FOR_FILTERS = 32
"""Of each image. Deeper layers have large patches, whose products would take most of a trial."""
_WHITENING_FLOOR = 0.01
"""Added to each variance, as a share of their mean, so that noise is not blown up."""


def sample_of(images: Array) -> Array:
    """Evenly spaced, since images often come sorted by class."""
    count = min(len(images), _MOST_IMAGES)
    sample: Array = scaled(images[np.arange(count) * len(images) // count])
    return sample


def channel_moments(batches: Iterable[Array]) -> dict[str, Array]:
    count, total, squares = 0, np.zeros(1), np.zeros(1)
    for batch in batches:
        rows = batch.reshape(-1, batch.shape[-1]).astype(np.float64)
        count, total, squares = count + len(rows), total + rows.sum(0), squares + (rows**2).sum(0)
    mean = total / count
    return _stored(mean=mean, variance=np.maximum(squares / count - mean**2, 0))


def spread(batches: Iterable[Array]) -> dict[str, Array]:
    """The root mean square distance of an example from the mean one."""
    variances = channel_moments(batch.reshape(len(batch), -1) for batch in batches)["variance"]
    return _stored(spread=np.sqrt(variances.sum(keepdims=True)))


def whitening(batches: Iterable[Array], window: int, padded: bool) -> dict[str, Array]:
    """The mean patch, and the symmetric (ZCA) matrix that decorrelates patches."""
    return _whitening(_patches(batches, window, padded, _PATCHES_PER_IMAGE))


def whitening_and_patches(
    batches: Iterable[Array], window: int, padded: bool, count: int
) -> dict[str, Array]:
    """Also at most `count` different patches, from the half that is the longer once whitened."""
    rows = np.concatenate([*_patches(batches, window, padded, _PATCHES_FOR_FILTERS)])
    found = _whitening([rows])
    rows = rows.astype(np.float32)
    lengths = np.linalg.norm((rows - found["mean"]) @ found["whitening"], axis=1)
    order = np.random.RandomState(0).permutation(len(rows))
    longer = rows[order[lengths[order] > np.median(lengths)][: 2 * count]]
    distinct = list({row.tobytes(): row for row in longer}.values())[:count]
    return found | _stored(patches=np.reshape(distinct, (-1, rows.shape[1])))


def _patches(batches: Iterable[Array], window: int, padded: bool, each: int) -> Iterator[Array]:
    """One per row, in the order of a kernel's entries."""
    random = np.random.RandomState(0)
    for batch in batches:
        margin = ((window - 1) // 2, window // 2) if padded else (0, 0)
        maps = np.pad(batch, [(0, 0), margin, margin, (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(maps, (window, window), (1, 2))
        _, height, width = windows.shape[:3]
        places = [random.permutation(height * width)[:each] for _ in batch]
        chosen = windows[np.arange(len(batch))[:, None], *np.divmod(places, width)]
        yield np.moveaxis(chosen, 2, -1).reshape(np.size(places), -1).astype(np.float64)


def _whitening(patches: Iterable[Array]) -> dict[str, Array]:
    count, total, products = 0, np.zeros(1), np.zeros(1)
    for rows in patches:
        count, total, products = count + len(rows), total + rows.sum(0), products + rows.T @ rows
    mean = total / count
    variances, axes = np.linalg.eigh(products / count - np.outer(mean, mean))
    floor = max(_WHITENING_FLOOR * variances.mean(), 1e-8)
    return _stored(mean=mean, whitening=axes / np.sqrt(np.maximum(variances, 0) + floor) @ axes.T)


def _stored(**statistics: Array) -> dict[str, Array]:
    return {name: value.astype(np.float32) for name, value in statistics.items()}


PATCHES_PER_FILTER = 4
"""So many are kept, for a seed to draw from."""
_FREQUENCY = 0.7
"""The spread of a Fourier feature's phase over the calibration images."""


def filters(
    layer: Layer, fan_in: int, random: np.random.RandomState, statistics: Mapping[str, Array]
) -> list[Array]:
    """A kernel, with one filter per column, and the bias."""
    kernel = random.normal(0, math.sqrt(2 / fan_in), (fan_in, layer.filters))
    bias = random.normal(0, layer.bias, layer.filters)
    if layer.shaping == "centred":
        kernel -= kernel.mean(axis=0)
    if "patches" in statistics:  # where there are too few, the other filters stay Gaussian
        drawn = random.permutation(statistics["patches"])[: layer.filters].astype(np.float64)
        kernel[:, : len(drawn)] = statistics["whitening"] @ (drawn - statistics["mean"]).T
        kernel /= np.linalg.norm(kernel, axis=0)
    if statistics and not layer.contrast:
        kernel = statistics["whitening"] @ kernel
        bias -= statistics["mean"] @ kernel
    return [kernel, bias]


def whitener(fan_in: int, statistics: Mapping[str, Array]) -> list[Array]:
    """Of the convolution that puts out each patch, whitened."""
    kernel = statistics.get("whitening", np.eye(fan_in)).astype(np.float64)
    return [kernel, -statistics.get("mean", np.zeros(fan_in)) @ kernel]


def projection(
    layer: Layer, fan_in: int, random: np.random.RandomState, statistics: Mapping[str, Array]
) -> list[Array]:
    """Of random Fourier features."""
    spread = float(statistics["spread"][0]) if statistics else 0.0
    return [random.normal(0, _FREQUENCY / (spread or 1), (fan_in, layer.filters))]
