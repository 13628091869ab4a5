"""From a Keras model on TensorFlow to an ONNX graph, through tf2onnx.

Keras's own export calls the same converter, but gives it no way to convert a GELU.
"""

import logging
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Tensor
from keras_plastic.exporting._interface import SCORES, Interface
from keras_plastic.exporting._onnx import import_onnx, quiet_logs

_OPSET = 18
"""With an earlier one, tf2onnx turns a layer norm's means into poolings, and it is not fused."""
_LARGE_WEIGHT = 4096
_BATCH_AXIS = "batch"


def convert(model: keras.Model, interface: Interface) -> Any:
    """Returns an `onnx.ModelProto`, whose inputs and outputs have the names of `interface`."""
    import tensorflow as tf

    onnx = import_onnx("onnx")
    # tf2onnx copies its graph many times, and took 45 times the memory of a model's weights. So
    # it gets the large ones as inputs, and their values are put in afterwards.
    large = [weight for weight in model.weights if math.prod(weight.shape) >= _LARGE_WEIGHT]
    weights = {f"weight.{number}": weight for number, weight in enumerate(large)}
    count = len(interface.signature)

    def serve(*tensors: Tensor) -> dict[str, Tensor]:
        with keras.StatelessScope(list(zip(large, tensors[count:], strict=True))):
            result = model(interface.pack_inputs(tensors[:count]), training=False)
        return {SCORES: result} if interface.outputs is None else dict(result)

    specs = [
        tf.TensorSpec((None, *shape), dtype, name)
        for name, (shape, dtype) in interface.signature.items()
    ]
    specs += [tf.TensorSpec(weight.shape, weight.dtype, name) for name, weight in weights.items()]
    function = tf.function(serve, autograph=False)
    # tf2onnx also makes an input of each tensor that a layer holds, as Normalization does.
    captures = function.get_concrete_function(*specs).graph.captures
    values = weights | {placeholder.name: tensor for tensor, placeholder in captures}
    with quiet_logs(logging.getLogger("tf2onnx")), quiet_logs(tf.get_logger()):
        try:
            proto, _ = import_onnx("tf2onnx").convert.from_function(
                function,
                specs,
                opset=_OPSET,
                custom_op_handlers={"Erfc": (_convert_erfc, []), "SelectV2": (_convert_where, [])},
            )
        except Exception as error:
            raise ValueError(f"tf2onnx cannot convert it: {error_summary(error)}") from error
    graph = proto.graph
    missing = {node.op_type for node in _all_nodes(graph) if not onnx.defs.has(node.op_type)}
    if missing:
        raise ValueError(
            f"ONNX cannot run this model: it has no {', '.join(sorted(missing))}. "
            "Export to SavedModel."
        )
    _drop_needless_padding(graph)
    for value in list(graph.input):
        if value.name in values:
            graph.input.remove(value)
            array = np.asarray(values[value.name].numpy())
            graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        else:
            value.type.tensor_type.shape.dim[0].dim_param = _BATCH_AXIS
    return proto


def _all_nodes(graph: Any) -> Iterator[Any]:
    """Yields a graph's nodes, with those inside its loops and branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_nodes(attribute.g)


def _drop_needless_padding(graph: Any) -> None:
    """Mends each strided pooling of single pixels, to which ONNX Runtime gives negative padding."""
    for node in _all_nodes(graph):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        is_pooling = node.op_type in ("MaxPool", "AveragePool")
        if is_pooling and "auto_pad" in attributes and max(attributes["kernel_shape"].ints) == 1:
            attributes["auto_pad"].s = b"VALID"


def _convert_where(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """A handler for `where`. tf2onnx's own multiplies by 0, which lets an unchosen NaN through."""
    if graph.get_dtype(node.output[0]) != import_onnx("onnx").TensorProto.BOOL:
        node.type = "Where"
        return
    condition, chosen, other = node.input  # ONNX Runtime has no Where for truth values
    first = graph.make_node("And", [condition, chosen])
    second = graph.make_node("And", [graph.make_node("Not", [condition]).output[0], other])
    node.type = "Or"
    graph.replace_inputs(node, [first.output[0], second.output[0]])


def _convert_erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites erfc(u), which ONNX lacks, as erf(−u) + 1. It is a handler of tf2onnx's."""
    dtype = import_onnx("onnx").helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.output[0]))

    def constant(role: str, value: float) -> str:
        return str(graph.make_const(f"{name}/{role}", np.array(value, dtype)).output[0])

    x = _gelu_input(node.inputs[0])
    if x is None:
        negated = graph.make_node("Neg", node.input)
    else:  # ONNX Runtime knows a GELU only by x / √2
        negated = graph.make_node("Div", [x, constant("root_of_two", math.sqrt(2))])
    erf = graph.make_node("Erf", negated.output)
    node.type = "Add"
    graph.replace_inputs(node, [erf.output[0], constant("one", 1)])


def _gelu_input(node: Any) -> str | None:
    """Returns the name of x if `node` is −x · √½, as in TensorFlow's GELU."""
    if node.type != "Mul":
        return None
    negation, factor = node.inputs
    if negation.type != "Neg" or not factor.is_const():
        return None
    value = factor.get_tensor_value(as_list=False)
    return str(negation.input[0]) if value.ndim == 0 and np.isclose(value, 0.5**0.5) else None
