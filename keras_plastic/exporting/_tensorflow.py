"""Writing the formats that need TensorFlow, which are all but .keras, and running the results."""

import dataclasses
import importlib
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base.hardware import child_environment
from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Tensor
from keras_plastic.exporting import _litert, _onnx, _tf2onnx
from keras_plastic.exporting._fusable import fusable
from keras_plastic.exporting._interface import INPUTS, SCORES, Interface

_CLASS_NAME = "class_name"
"""A SavedModel's further output, if it has class names."""


def write(model: keras.Model, path: Path, interface: Interface) -> None:
    """Writes a .tflite or .onnx file if `path` ends so, and otherwise a SavedModel."""
    if keras.backend.backend() != "tensorflow":
        _write_in_another_process(model, path, interface)
    elif path.suffix == ".onnx":
        _onnx.save_simplified(_tf2onnx.convert(fusable(model), interface), path)
    elif path.suffix != ".tflite":
        _write_saved_model(model, path, interface)
    elif _from_tf_lite("TFLiteConverter") is None:
        path.write_bytes(_litert.convert(model, interface))
    else:
        path.write_bytes(_convert_with_tf_lite(fusable(model), interface))


def _from_tf_lite(name: str) -> Any:
    """Returns `tf.lite.NAME`, or None once TensorFlow has given it up to LiteRT."""
    import tensorflow as tf

    return getattr(getattr(tf, "lite", None), name, None)


def lite_schema() -> Any:
    """Returns the module with the classes of a .tflite file's parts."""
    if _from_tf_lite("TFLiteConverter") is None:
        return _litert.import_litert("ai_edge_litert.schema_py_generated")
    return importlib.import_module("tensorflow.lite.python.schema_py_generated")


def _convert_with_tf_lite(model: keras.Model, interface: Interface) -> bytes:
    """Returns the content of a .tflite file, which has only the scores as its output."""
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        _write_saved_model(model, Path(folder), dataclasses.replace(interface, class_names=None))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, ["serving_default"])
        try:
            return bytes(converter.convert())
        except OSError:
            raise
        except Exception as error:  # its class is private
            raise ValueError(f"TFLite cannot run this model: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """Returns the gist of the converter's error: the ops that TFLite lacks, if it lists any."""
    missing = []
    for line in str(error).splitlines():
        heading, _, names = line.strip().partition(":")
        if heading in ("TF Select ops", "Custom ops"):
            missing.append(names.strip())
    return (
        f"it has no {', '.join(missing)}. Export to SavedModel."
        if missing
        else error_summary(error)
    )


def _write_saved_model(model: keras.Model, path: Path, interface: Interface) -> None:
    import tensorflow as tf

    def serve(*inputs: Tensor) -> dict[str, Tensor]:
        result = model(interface.pack_inputs(inputs), training=False)
        outputs: dict[str, Tensor] = {SCORES: result} if interface.outputs is None else result
        if interface.class_names:
            names = [str(name).encode(errors="backslashreplace") for name in interface.class_names]
            outputs[_CLASS_NAME] = tf.gather(names, tf.argmax(outputs[SCORES], axis=-1))
        return outputs

    specs = [
        tf.TensorSpec((None, *shape), dtype, name)
        for name, (shape, dtype) in interface.signature.items()
    ]
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", tf.autograph.experimental.do_not_convert(serve), specs)
    archive.write_out(str(path), verbose=False)


def _write_in_another_process(model: keras.Model, path: Path, interface: Interface) -> None:
    """Runs `write` on the TensorFlow backend, which a running process cannot change to."""
    code = (
        "import sys, keras_plastic_launcher as launcher; launcher.prepare()\n"
        "from keras_plastic.exporting._tensorflow import write_from_folder\n"
        "with launcher.plain_errors(): write_from_folder(*sys.argv[1:])"
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        Path(folder, "interface.json").write_text(interface.to_json())
        process = subprocess.run(
            [sys.executable, "-P", "-c", code, folder, path],
            env=child_environment(cpu_only=True) | {"KERAS_BACKEND": "tensorflow"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    if process.returncode != 0:
        last_line = process.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
        cause = last_line if last_line else "TensorFlow crashed."
        raise RuntimeError(f"{cause} Try with KERAS_BACKEND=tensorflow.")


def write_from_folder(folder: str, path: str) -> None:
    """Exports what `_write_in_another_process` left in `folder`. It runs in that other process."""
    try:
        model = keras.saving.load_model(Path(folder, "model.keras"), compile=False)
    except (TypeError, ValueError) as error:
        raise ValueError(error_summary(error)) from None
    write(model, Path(path), Interface.from_json(Path(folder, "interface.json").read_text()))


def run(path: Path, batches: list[Any]) -> list[Any]:
    """Loads an export, and returns for each batch the scores, or several outputs by name."""
    named = [batch if isinstance(batch, dict) else {INPUTS: batch} for batch in batches]
    runner = {".tflite": _run_lite, ".onnx": _onnx.run}.get(path.suffix, _run_saved_model)
    results = runner(path, named)
    return [
        outputs[SCORES] if set(outputs) - {_CLASS_NAME} == {SCORES} else outputs
        for outputs in results
    ]


def _run_saved_model(path: Path, batches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    import tensorflow as tf

    with tf.device("CPU"):
        loaded = tf.saved_model.load(str(path))  # it owns the weights, so it must outlive the calls
        serve = loaded.signatures["serving_default"]
        results = [serve(**tf.nest.map_structure(tf.constant, batch)) for batch in batches]
    return [{name: tensor.numpy() for name, tensor in outputs.items()} for outputs in results]


def _run_lite(path: Path, batches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    interpreter_class = _from_tf_lite("Interpreter")
    if interpreter_class is None:
        interpreter_class = _litert.import_litert("ai_edge_litert.interpreter").Interpreter
    with warnings.catch_warnings(action="ignore"):  # TensorFlow's advertises its successor
        interpreter = interpreter_class(model_content=path.read_bytes())
    serve = interpreter.get_signature_runner()
    batch_size = interpreter.get_input_details()[0]["shape_signature"][0]
    if batch_size == 1:  # as LiteRT's converter fixes it
        return [_run_one_by_one(serve, batch) for batch in batches]
    return [serve(**batch) for batch in batches]


def _run_one_by_one(serve: Callable[..., dict[str, Any]], batch: dict[str, Any]) -> dict[str, Any]:
    count = len(next(iter(batch.values())))
    rows = [serve(**{name: x[i : i + 1] for name, x in batch.items()}) for i in range(count)]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
