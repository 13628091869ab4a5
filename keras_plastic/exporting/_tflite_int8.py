"""Quantizing a TFLite file: weights become int8, and inputs are quantized at each call.

It is TFLite's "dynamic range" scheme. The converter's own switch for that cannot leave some
weights in float, so this rewrites the converted file.
"""

import collections
import importlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.exporting._int8 import Int8Choice, rounded
from keras_plastic.exporting._tensorflow import lite_schema

_LARGEST = 127
_ALIGNMENT = 16
"""In bytes. The interpreter maps aligned weights, and copies any others."""
_VERSIONS = {"FULLY_CONNECTED": 12, "CONV_2D": 5, "GATHER": 2, "DEQUANTIZE": 2}
"""The first version of each operator that takes such weights."""


def quantize(path: Path, choice: Int8Choice) -> bool:
    """Replaces the file by its quantized form, and returns whether it had anything to quantize."""
    file = _File(path)
    changed = False
    for operator in list(file.graph.operators):
        kind = file.kind_of(operator)
        if kind not in ("FULLY_CONNECTED", "CONV_2D", "GATHER"):
            continue
        index = operator.inputs[0 if kind == "GATHER" else 1]
        weights = file.own_weights(index)
        if weights is None:
            continue
        if kind == "CONV_2D":
            is_chosen = choice.takes_kernel(channels=weights.shape[-1])
        else:
            is_chosen = choice.takes_matrix(weights.shape)
        if is_chosen:
            file.quantize(operator, index, weights)
            changed = True
    if changed:
        path.write_bytes(file.packed())
    return changed


def _rounded_for(kind: str, weights: Array) -> tuple[Array, Array]:
    """Returns an operator's int8 weights, and a scale for each output, or for a table just one."""
    if kind != "CONV_2D":
        rows = weights.reshape(1, -1) if kind == "GATHER" else weights
        return rounded(rows, _LARGEST, carry=False)
    by_channel = weights.transpose(0, 3, 1, 2)
    whole, scales = rounded(by_channel.reshape(len(weights), -1), _LARGEST, carry=True)
    return whole.reshape(by_channel.shape).transpose(0, 2, 3, 1), scales


class _File:
    """The content of a .tflite file, to be changed."""

    def __init__(self, path: Path) -> None:
        self._schema = lite_schema()
        self._model = self._schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
        self.graph = self._model.subgraphs[0]
        self._readers = collections.Counter(
            index for operator in self.graph.operators for index in operator.inputs
        )
        self._kinds = {getattr(self._schema.BuiltinOperator, kind): kind for kind in _VERSIONS}

    def kind_of(self, operator: Any) -> str | None:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return self._kinds.get(max(code.builtinCode, code.deprecatedBuiltinCode))

    def own_weights(self, index: int) -> Array | None:
        """Returns a tensor's values, if they are float constants that only one operator reads."""
        tensor = self.graph.tensors[index]
        data = self._model.buffers[tensor.buffer].data
        is_float = tensor.type == self._schema.TensorType.FLOAT32
        if data is None or not is_float or self._readers[index] > 1:
            return None
        return np.frombuffer(data, "<f4").reshape(tensor.shape)

    def quantize(self, operator: Any, index: int, weights: Array) -> None:
        """Makes the tensor at `index`, which has these `weights`, int8."""
        kind = str(self.kind_of(operator))
        whole, scales = _rounded_for(kind, weights)
        buffer = self._schema.BufferT()
        buffer.data = whole.ravel().view(np.uint8)
        tensor = self.graph.tensors[index]
        tensor.buffer = len(self._model.buffers)  # other tensors may share the old one
        self._model.buffers.append(buffer)
        tensor.type = self._schema.TensorType.INT8
        tensor.quantization = self._schema.QuantizationParametersT()
        tensor.quantization.scale = scales
        tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)
        operator.opcodeIndex = self._code_index(kind)
        if kind == "GATHER":
            self._dequantize_after(operator, tensor.quantization)
        elif kind == "FULLY_CONNECTED":
            operator.builtinOptions.asymmetricQuantizeInputs = True

    def _dequantize_after(self, gather: Any, quantization: Any) -> None:
        result = self.graph.tensors[gather.outputs[0]]
        rows = self._schema.TensorT()
        rows.name = result.name + b"_int8"
        rows.type = self._schema.TensorType.INT8
        rows.shape = result.shape
        rows.shapeSignature = result.shapeSignature
        rows.quantization = quantization
        self.graph.tensors.append(rows)
        dequantize = self._schema.OperatorT()
        dequantize.opcodeIndex = self._code_index("DEQUANTIZE")
        dequantize.inputs = [len(self.graph.tensors) - 1]
        dequantize.outputs = gather.outputs
        gather.outputs = dequantize.inputs
        self.graph.operators.insert(self.graph.operators.index(gather) + 1, dequantize)

    def _code_index(self, kind: str) -> int:
        """Returns the place of an operator's int8 version in the file's list, and may add it."""
        number = getattr(self._schema.BuiltinOperator, kind)
        codes = self._model.operatorCodes
        for index, code in enumerate(codes):
            if (code.builtinCode, code.version) == (number, _VERSIONS[kind]):
                return index
        code = self._schema.OperatorCodeT()
        code.builtinCode = number
        code.deprecatedBuiltinCode = number
        code.version = _VERSIONS[kind]
        codes.append(code)
        return len(codes) - 1

    def packed(self) -> bytes:
        """Returns the file's content, without the float weights that nothing reads any more."""
        used = {tensor.buffer for graph in self._model.subgraphs for tensor in graph.tensors}
        used |= {entry.buffer for entry in self._model.metadata or []}
        for index, buffer in enumerate(self._model.buffers):
            if index not in used:
                buffer.data = None
        builder = _aligning_builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _aligning_builder() -> Any:
    """Returns a builder of flatbuffers that starts each array at a multiple of `_ALIGNMENT`."""
    base: Any = importlib.import_module("flatbuffers").Builder

    class AligningBuilder(base):
        def CreateNumpyVector(self, x: Array) -> Any:
            self.Prep(_ALIGNMENT, x.nbytes)
            return super().CreateNumpyVector(x)

    return AligningBuilder()
