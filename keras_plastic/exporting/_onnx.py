"""ONNX files: simplifying and storing a graph, its metadata, and running it."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.exporting._interface import Interface

_ONLY_FATAL_LOGS = 4


def import_onnx(name: str) -> Any:
    """Returns a module of the extra `onnx`, or says how to install it."""
    return checks.import_optional(name, "onnx", "An .onnx file")


def check_possible(interface: Interface) -> None:
    """Refuses an export that lacks a package, or that ONNX cannot express."""
    for name in ("onnx", "onnxruntime", "tf2onnx"):
        import_onnx(name)
    if any(kind.dtype == "string" for kind in interface.signature.values()):
        raise ValueError("ONNX lacks the string operations that Keras uses. Export to SavedModel.")
    for name in interface.output_names:
        if name in interface.signature:
            raise ValueError(f"In ONNX an input and an output cannot both be named {name!r}.")


@contextlib.contextmanager
def quiet_logs(logger: logging.Logger) -> Iterator[None]:
    """Drops what `logger` says meanwhile. A failure is raised, or found by the check."""
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def save_simplified(proto: Any, path: Path) -> None:
    """Writes a graph with its constants folded, and its norms fused. It keeps to standard ops."""
    runtime = import_onnx("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    # Products stay MatMul nodes, which are what is quantized. A runtime fuses the bias itself.
    _session(proto.SerializeToString(), options, disabled_optimizers=["MatMulAddFusion"])
    onnx = import_onnx("onnx")
    simplified = onnx.load(path)
    _keep_norms_apart(simplified.graph)
    onnx.save(simplified, path)


def _keep_norms_apart(graph: Any) -> None:
    """Turns each Add before a layer norm into a Sum, which computes the same.

    ONNX Runtime fuses the former pair into a kernel that on a CPU takes six times as long.
    """
    normalized = {node.input[0] for node in graph.node if node.op_type == "LayerNormalization"}
    constants = {weight.name for weight in graph.initializer}
    for node in graph.node:
        adds_bias = not constants.isdisjoint(node.input)  # that is fused with its product
        if node.op_type == "Add" and node.output[0] in normalized and not adds_bias:
            node.op_type = "Sum"


def attach(path: Path, texts: dict[str, str]) -> None:
    """Stores text files in the metadata, by their names."""
    onnx = import_onnx("onnx")
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, texts)
    # ONNX Runtime lists every set of operators that it has, and other runtimes would refuse those.
    standard = [opset for opset in proto.opset_import if not opset.domain]
    del proto.opset_import[:]
    proto.opset_import.extend(standard)
    onnx.save(proto, path)


def has_attachment(path: Path, name: str) -> bool:
    """Returns whether `path` is an ONNX file with that entry in its metadata."""
    onnx = import_onnx("onnx")
    try:
        proto = onnx.load(path, load_external_data=False)
    except (import_onnx("google.protobuf.message").DecodeError, OSError):
        return False
    return any(entry.key == name for entry in proto.metadata_props)


def run(path: Path, batches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Loads an export, and returns its outputs by name for each batch of inputs by name."""
    session = _session(str(path), import_onnx("onnxruntime").SessionOptions())
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, batch), strict=True)) for batch in batches]


def inner_values(proto: Any, names: list[str], batch: dict[str, Any]) -> dict[str, Array]:
    """Runs a graph on a batch, and returns the values of these tensors inside it."""
    outputs = proto.graph.output
    count = len(outputs)
    outputs.extend(import_onnx("onnx").ValueInfoProto(name=name) for name in names)
    serialized = proto.SerializeToString()
    del outputs[count:]
    session = _session(serialized, import_onnx("onnxruntime").SessionOptions())
    return dict(zip(names, session.run(names, batch), strict=True))


def _session(model: str | bytes, options: Any, **settings: Any) -> Any:
    options.log_severity_level = _ONLY_FATAL_LOGS  # errors are raised too
    return import_onnx("onnxruntime").InferenceSession(
        model, options, providers=["CPUExecutionProvider"], **settings
    )
