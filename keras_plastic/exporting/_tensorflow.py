"""Export to SavedModel and TFLite, and running the results."""

import dataclasses
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base.hardware import child_settings
from keras_plastic._base.text import gist
from keras_plastic._base.types import Tensor
from keras_plastic.exporting import _litert
from keras_plastic.exporting._interface import Interface


def write(model: keras.Model, path: Path, interface: Interface) -> None:
    """A TFLite file if `path` ends in .tflite, and otherwise a SavedModel."""
    import tensorflow as tf

    if keras.backend.backend() != "tensorflow":
        _write_in_another_process(model, path, interface)
    elif path.suffix != ".tflite":
        _write_saved_model(model, path, interface)
    elif not _from_tf_lite("TFLiteConverter"):
        path.write_bytes(_litert.converted(model, interface))
    else:
        with tempfile.TemporaryDirectory() as folder:
            _write_saved_model(
                model, Path(folder), dataclasses.replace(interface, class_names=None)
            )
            converter = tf.lite.TFLiteConverter.from_saved_model(folder, ["serving_default"])
            try:
                path.write_bytes(converter.convert())
            except OSError:
                raise
            except Exception as error:  # its class is private
                raise ValueError(f"TFLite cannot run this model: {_missing(error)}") from None


def _from_tf_lite(name: str) -> Any:
    """None once TensorFlow has given it up to LiteRT."""
    import tensorflow as tf

    return getattr(getattr(tf, "lite", None), name, None)


def _missing(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines()]
    listed = [
        line.partition(":")[2]
        for line in lines
        if line.startswith(("TF Select ops:", "Custom ops:"))
    ]
    return f"it has no{','.join(listed)}. Export to SavedModel." if listed else gist(error)


def _write_saved_model(model: keras.Model, path: Path, interface: Interface) -> None:
    import tensorflow as tf

    def serve(*inputs: Tensor) -> dict[str, Tensor]:
        named = dict(zip(interface.taken, inputs, strict=True))
        found = model(named if interface.inputs else inputs[0], training=False)
        outputs: dict[str, Tensor] = found if interface.outputs else {"scores": found}
        if interface.class_names:
            names = [str(name).encode(errors="backslashreplace") for name in interface.class_names]
            outputs["class_name"] = tf.gather(names, tf.argmax(outputs["scores"], axis=-1))
        return outputs

    archive = keras.export.ExportArchive()
    archive.track(model)
    taken = [tf.TensorSpec((None, *own[0]), own[1], name) for name, own in interface.taken.items()]
    archive.add_endpoint("serve", tf.autograph.experimental.do_not_convert(serve), taken)
    archive.write_out(str(path), verbose=False)


def _write_in_another_process(model: keras.Model, path: Path, interface: Interface) -> None:
    """Keras converts to TFLite only on TensorFlow, and a process cannot change its backend."""
    code = (
        "import sys, keras_plastic_launcher as launcher; launcher.prepare()\n"
        "from keras_plastic.exporting._tensorflow import write_saved\n"
        "with launcher.plain_errors(): write_saved(*sys.argv[1:])"
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        Path(folder, "interface.json").write_text(json.dumps(dataclasses.asdict(interface)))
        done = subprocess.run(
            [sys.executable, "-P", "-c", code, folder, path],
            env=child_settings(cpu_only=True) | {"KERAS_BACKEND": "tensorflow"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
        raise RuntimeError(f"{last or 'TensorFlow crashed.'} Try with KERAS_BACKEND=tensorflow.")


def write_saved(folder: str, path: str) -> None:
    """The other process's half."""
    try:
        model = keras.saving.load_model(Path(folder, "model.keras"), compile=False)
    except (TypeError, ValueError) as error:
        raise ValueError(gist(error)) from None
    write(model, Path(path), Interface(**json.loads(Path(folder, "interface.json").read_text())))


def run(path: Path, batches: list[Any]) -> list[Any]:
    """For each batch, the scores, or several outputs by name."""
    import tensorflow as tf

    named = [batch if isinstance(batch, dict) else {"inputs": batch} for batch in batches]
    if path.suffix == ".tflite":
        found = _run_lite(path, named)
    else:
        with tf.device("CPU"):
            loaded = tf.saved_model.load(str(path))
            serve = loaded.signatures["serving_default"]
            found = [serve(**tf.nest.map_structure(tf.constant, batch)) for batch in named]
        found = tf.nest.map_structure(lambda tensor: tensor.numpy(), found)
    return [own["scores"] if set(own) - {"class_name"} == {"scores"} else own for own in found]


def _run_lite(path: Path, batches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    kind = (
        _from_tf_lite("Interpreter") or _litert.imported("ai_edge_litert.interpreter").Interpreter
    )
    with warnings.catch_warnings(action="ignore"):  # TensorFlow's advertises its successor
        interpreter = kind(model_content=path.read_bytes())
    serve = interpreter.get_signature_runner()
    if interpreter.get_input_details()[0]["shape_signature"][0] != 1:
        return [serve(**batch) for batch in batches]

    def one_by_one(batch: dict[str, Any]) -> dict[str, Any]:
        examples = zip(*(x[:, None] for x in batch.values()), strict=True)
        rows = [serve(**dict(zip(batch, example, strict=True))) for example in examples]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    return list(map(one_by_one, batches))
