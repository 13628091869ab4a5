"""A model's diagnostics, per layer and as a whole."""

import functools
import sys
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_plastic._base import pixel_ranges
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.inputs import input_profile, takes_whole_numbers
from keras_plastic._keras.models import check_model, preserving_state, resized_to_fixed_batch
from keras_plastic._keras.parameters import Parameter, parameters
from keras_plastic._keras.taps import Taps
from keras_plastic.diagnostics._statistics import effective_rank, mean_entropy, rank_99
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units.internal import (
    channel_mean,
    dormancy_scores,
    kernel_share,
    linear_chain,
    measurable_units,
)

_DORMANCY_THRESHOLD = 0.1


def measure(model: keras.Model, x: ArrayLike) -> dict[str, Any]:
    """Measure a model's units and weights, without changing it.

    Args:
        model: Any model.
        x: Examples, which pass through it as one batch: an array, or a dict or list of arrays for
            a model with several inputs. Images are brought into the model's range, as in `train`.

    Returns:
        The figures of docs/diagnostics.md by name, and those of each layer under "layers".
        "coverage" is the share of the kernels' weights whose activations were not missed, and each
        of the other kernels has the key "unseen".

    Example:

    >>> x, _ = kp.data.load().test.arrays()
    >>> figures = kp.diagnostics.measure(kp.zoo.mlp(activation="fourier", seed=0), x)
    >>> figures["dead_fraction"], figures["layers"]["hidden1_activation"]["dormant_fraction"]
    (0.0, 0.0)
    """
    check_model(model)
    for parameter in parameters(model):
        if not np.isfinite(parameter.variable.numpy()).all():
            raise ValueError(f"The weight {parameter.variable.path} holds NaN or infinity.")
    has_several_inputs = len(getattr(model, "inputs", None) or []) > 1
    if isinstance(x, list) and not has_several_inputs:
        x = np.asarray(x)  # a list of examples, and not of inputs
    inputs = ArrayDataset.read(x, most=sys.maxsize).x
    parts = [
        _in_model_range(model, part, place) for place, part in enumerate(keras.tree.flatten(inputs))
    ]
    return measure_unscaled(model, keras.tree.pack_sequence_as(inputs, parts))


def _in_model_range(model: keras.Model, x: Array, place: int) -> Any:
    """Scale the pixels of the input at `place` as the model wants them. Token ids stay."""
    if takes_whole_numbers(model, x.shape[1:], place):
        return x
    if pixel_ranges.are_unit_pixels(x) and input_profile(model, x.shape[1:], place).wants_raw:
        return 255 * scaled(x)
    return scaled(x)


def measure_unscaled(model: keras.Model, inputs: Any) -> dict[str, Any]:
    """Do what `measure` does, on inputs that reach the model as they are, as in `fit`."""
    model = plain_model(model)
    if not model.built:
        model(inputs, training=False)
    inputs = resized_to_fixed_batch(model, inputs)
    with preserving_state(model):
        probe = Probe(model, inputs)
        with probe.taps.installed():
            _, activations = probe.taps.during(lambda: model(inputs, training=False))
    return probe.report(probe.summaries(activations))


def unseen_kernels(figures: dict[str, Any]) -> list[str]:
    """Name the kernels whose activations were missed, given what `measure` returned."""
    return [name for name, of_layer in figures["layers"].items() if "unseen" in of_layer]


class _Summary(NamedTuple):
    """One layer's activations on a batch, reduced to what its figures need.

    Attributes:
        positive_share: For each channel, how often it is positive.
        largest: For each unit, its largest magnitude.
        dormancy: For each unit, its mean magnitude relative to the layer's.
        features: A row for each example, averaged over space.
    """

    positive_share: Tensor
    largest: Tensor
    dormancy: Tensor
    features: Tensor


class Probe:
    """Measures a model in two stages, of which the first can be compiled.

    Run the model within `taps`, and pass their values to `summaries`, which reduces them on the
    device. `report` then computes the figures in NumPy. With `inputs`, the probe first watches a
    pass for the activations that the graph does not show.
    """

    def __init__(self, model: keras.Model, inputs: Any = None) -> None:
        self._model = model
        self._units, unseen_weights = measurable_units(model, inputs)
        self._unseen_ids = {id(weight) for weight in unseen_weights}
        self._coverage = 1 - kernel_share(model, unseen_weights)
        self._linear_chain = linear_chain(model)
        self.taps = Taps()
        for units in self._units:
            self.taps.add(units.activation)

    def summaries(self, activations: list[Tensor]) -> list[Any]:
        """Reduce the values of `taps` to a few small tensors for each layer."""
        return [
            _summarize(h, units.count) for h, units in zip(activations, self._units, strict=True)
        ]

    def report(self, summaries: list[Any]) -> dict[str, Any]:
        """Return the figures of `measure`, from the summaries and the model's present weights."""
        layers = {
            units.name: _unit_figures(summary)
            for units, summary in zip(self._units, summaries, strict=True)
        }
        figures = self._over_all_units(layers)
        kernels = [p for p in parameters(self._model) if p.role == "kernel"]
        of_kernels = [self._kernel_figures(kernel) for kernel in kernels]
        for number, (kernel, of_kernel) in enumerate(zip(kernels, of_kernels, strict=True), 1):
            name = kernel.variable.path
            layers[f"{name} {number}" if name in layers else name] = of_kernel
        figures.update(_over_all_kernels(kernels, of_kernels))
        if self._linear_chain:
            figures["smallest_singular_value"] = _smallest_singular_value(self._linear_chain)
        return {**figures, "coverage": self._coverage, "layers": layers}

    def _over_all_units(self, layers: dict[str, dict[str, float]]) -> dict[str, float]:
        """Return the means over all units, and the ranks of the last hidden layer."""
        if not layers:
            return {}
        counts = [units.count for units in self._units]
        figures = {}
        for key in ("sign_entropy", "dead_fraction", "dormant_fraction"):
            values = [of_layer[key] for of_layer in layers.values()]
            figures[key] = float(np.average(values, weights=counts))
        for key in ("effective_rank", "rank_99"):
            figures[key] = layers[self._units[-1].name][key]
        return figures

    def _kernel_figures(self, kernel: Parameter) -> dict[str, float]:
        matrix = kernel.variable.numpy().reshape(kernel.matrix_shape)
        # The smaller Gram matrix has the squares of the singular values as its eigenvalues.
        tall = (matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T).astype(float)
        largest = np.linalg.eigvalsh(tall.T @ tall)[-1]
        figures = {
            "weight_magnitude": float(np.abs(tall).mean()),
            "spectral_norm": float(max(largest, 0) ** 0.5),
        }
        if id(kernel.variable) in self._unseen_ids:
            figures["unseen"] = 1.0
        return figures


def _summarize(h: Tensor, unit_count: int) -> _Summary:
    spatial_axes = list(range(1, len(h.shape) - 1))
    return _Summary(
        positive_share=channel_mean(ops.cast(h > 0, "float32")),
        largest=ops.max(ops.reshape(ops.abs(h), (-1, unit_count)), axis=0),
        dormancy=dormancy_scores(h, unit_count),
        features=ops.mean(h, axis=spatial_axes) if spatial_axes else h,
    )


def _unit_figures(summary: _Summary) -> dict[str, float]:
    positive_share, largest, dormancy, features = (ops.convert_to_numpy(part) for part in summary)
    return {
        "sign_entropy": mean_entropy(positive_share.astype(float)),
        "dead_fraction": float(np.mean(largest == 0)),
        "dormant_fraction": float(np.mean(dormancy <= _DORMANCY_THRESHOLD)),
        "effective_rank": effective_rank(features),
        "rank_99": rank_99(features),
    }


def _over_all_kernels(
    kernels: list[Parameter], figures: list[dict[str, float]]
) -> dict[str, float]:
    """Return the mean magnitude over all weights, and the mean spectral norm over the kernels."""
    if not kernels:
        return {}
    sizes = [np.prod(kernel.matrix_shape) for kernel in kernels]
    magnitudes = [of_kernel["weight_magnitude"] for of_kernel in figures]
    return {
        "weight_magnitude": float(np.average(magnitudes, weights=sizes)),
        "spectral_norm": float(np.mean([of_kernel["spectral_norm"] for of_kernel in figures])),
    }


def _smallest_singular_value(chain: list[keras.Layer]) -> float:
    """Return that of the product of the dense layers' kernels."""
    product = functools.reduce(np.matmul, [dense.kernel.numpy().astype(float) for dense in chain])
    return float(np.linalg.svdvals(product)[-1])
