"""Quantizing an ONNX file, with ONNX Runtime's own tools.

Matrix products find the range of their inputs at each call. Convolutions are fast only with ranges
that were fixed beforehand, from examples.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.exporting._int8 import Int8Choice, rounded
from keras_plastic.exporting._onnx import import_onnx, inner_values, quiet_logs

_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Clip", "MaxPool", "Pad", "Conv")
"""What can work on a convolution's int8 output, so that the next needs no conversion."""
_LARGEST = 64
"""Weights get 7 bits. With 8, sums overflow on x86 processors without VNNI, so a file that passed
its check on one machine could be wrong on another."""
_MOST_INPUT_ERROR = 0.25
"""A product stays in float if rounding would change a typical row of its input by this share."""


def quantize(path: Path, choice: Int8Choice, calibration: list[dict[str, Any]]) -> bool:
    """Replaces the file by its quantized form, and returns whether it had anything to quantize."""
    proto = import_onnx("onnx").load(path)
    convolutions = _convolution_nodes(proto.graph, choice)
    products = _without_outliers(proto, _product_nodes(proto.graph, choice), calibration[0])
    tools = import_onnx("onnxruntime.quantization")
    weights = {"weight_type": tools.QuantType.QInt8, "per_channel": True, "reduce_range": True}
    with quiet_logs(logging.getLogger()):
        if convolutions:
            _round_kernels(proto.graph, convolutions)
            tools.quantize_static(
                proto,
                path,
                _Batches(calibration),
                nodes_to_quantize=[node.name for node in convolutions],
                activation_type=tools.QuantType.QUInt8,
                **weights,
            )
        if products:
            names = [node.name for node in products]
            tools.quantize_dynamic(path, path, nodes_to_quantize=names, **weights)
    return bool(convolutions or products)


class _Batches:
    """Examples, as ONNX Runtime's calibration reads them."""

    def __init__(self, batches: list[dict[str, Any]]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._batches, None)


def _product_nodes(graph: Any, choice: Int8Choice) -> list[Any]:
    """Returns the products with, and look-ups in, a matrix that is to be int8."""
    matrices = {
        weight.name
        for weight in graph.initializer
        if weight.data_type == weight.FLOAT and choice.takes_matrix(weight.dims)
    }
    place_of_matrix = {"MatMul": 1, "Gather": 0}
    return [
        node
        for node in graph.node
        if node.op_type in place_of_matrix and node.input[place_of_matrix[node.op_type]] in matrices
    ]


def _without_outliers(proto: Any, nodes: list[Any], batch: dict[str, Any]) -> list[Any]:
    """Leaves out the products whose inputs have a few huge values, as some of MPNet's do.

    All rows share one range, so the others would lose their precision.
    """
    names = sorted({node.input[0] for node in nodes if node.op_type == "MatMul"})
    values = inner_values(proto, names, batch) if names else {}
    spoiled = {name for name, x in values.items() if _is_spoiled_by_rounding(x)}
    return [node for node in nodes if node.input[0] not in spoiled]


def _is_spoiled_by_rounding(x: Array) -> bool:
    step = (max(x.max(), 0) - min(x.min(), 0)) / 255
    typical_size = np.median(np.sqrt(np.mean(np.square(x), axis=-1)))
    return bool(step / np.sqrt(12) > _MOST_INPUT_ERROR * typical_size)  # a uniform error's size


def _convolution_nodes(graph: Any, choice: Int8Choice) -> list[Any]:
    """Returns the chosen convolutions, and the nodes that read only int8 values and constants."""
    shapes = {weight.name: weight.dims for weight in graph.initializer}
    nodes = []
    quantized = set(shapes) | {""}  # "" is an optional input that is left out
    for node in graph.node:
        kernel = shapes.get(node.input[1]) if node.op_type == "Conv" else None
        is_chosen = kernel is not None and choice.takes_kernel(channels=kernel[1])
        follows = node.op_type in _BETWEEN_CONVOLUTIONS and quantized.issuperset(node.input)
        if is_chosen or follows:
            nodes.append(node)
            quantized.update(node.output)
    return nodes


def _round_kernels(graph: Any, nodes: list[Any]) -> None:
    """Rounds the kernels beforehand, to values that ONNX Runtime's own rounding leaves alone."""
    arrays = import_onnx("onnx").numpy_helper
    names = {node.input[1] for node in nodes if node.op_type == "Conv"}
    for weight in graph.initializer:
        if weight.name in names:
            kernel = arrays.to_array(weight)
            whole, scales = rounded(kernel.reshape(len(kernel), -1), _LARGEST, carry=True)
            values = (whole * scales[:, None]).reshape(kernel.shape)
            weight.CopyFrom(arrays.from_array(values, weight.name))
