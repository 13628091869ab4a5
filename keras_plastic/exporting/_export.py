import dataclasses
import keyword
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import gist
from keras_plastic._base.types import Array
from keras_plastic._keras.inputs import front_of
from keras_plastic._keras.internals import all_layers, graph_calls
from keras_plastic.exporting import _destination, _keras_file, _tensorflow
from keras_plastic.exporting._interface import Interface
from keras_plastic.exporting._plain import HALF_PRECISION, plain
from keras_plastic.exporting._preprocessing import preprocessed
from keras_plastic.layers.internal import intake_of

_TOLERANCE, _HALF_PRECISION_TOLERANCE = 0.01, 0.1
"""As a share of the largest output."""


def export(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    class_names: Sequence[str] | None = None,
    preprocess: bool = True,
) -> float:
    """Write a model so that it runs without this package, and check it against the original.

    The export is loaded again and run on generated inputs. Only if its outputs agree, within 1% of
    the largest (10% for a mixed-precision model, which becomes float32), does it appear at `path`.

    Args:
        model: A functional or Sequential model, such as the zoo's. Its outputs are kept as they
            are, so logits stay logits. Several inputs or outputs go by their names.
        path: A .keras or .tflite file, or else a SavedModel's folder. If something is there, it
            must be an earlier export.
        class_names: One for each output. They are stored in the export, in export.json.
        preprocess: If the model's one input is (height, width, 1 or 3), the export takes uint8
            images of any size, crops them at the centre, resizes them and scales them to [0, 1],
            unless a `Rescaling` layer of the model does that. With False
            it takes what the model takes.

    Returns:
        The largest difference between an output of the export and of the original.

    Example:

    >>> model = kp.zoo.mlp(num_classes=2, width=8, depth=1, activation="fourier")
    >>> kp.export(model, "pets.keras", class_names=["cat", "dog"]) < 0.01
    True
    >>> keras.saving.load_model("pets.keras").input_shape
    (None, None, None, 1)
    """
    if not isinstance(model, keras.Model):
        raise TypeError(
            "`model` must be a Keras model; a classifier has its own `export`. "
            f"Received: model={checks.shown(model)}"
        )
    if class_names is not None:
        class_names = checks.ordered("class_names", class_names)
    interface = _interface(model, None, checks.flag("preprocess", preprocess))
    if interface.preprocess and interface.dtype != "uint8" and front_of(model).wants_raw:
        inputs = keras.Input(interface.shape)
        raw = keras.layers.Rescaling(255, dtype="float32")(inputs)
        outputs = _as_output(model(_as_input(model, raw)), interface)
        model = keras.Model(inputs, outputs, name=f"{model.name}_scaled")
        interface = _interface(model, None, preprocess)

    def original(x: Any) -> Any:
        outputs = model(_as_input(model, _keras_file.tensors(x)), training=False)
        return keras.tree.map_structure(
            lambda part: keras.ops.convert_to_numpy(keras.ops.cast(part, "float32")),
            _as_output(outputs, interface),
        )

    names = None if class_names is None else list(map(str, class_names))
    return export_checked(model, original, path, names, preprocess)


def export_checked(
    model: keras.Model,
    original: Callable[[Any], Any],
    destination: str | os.PathLike[str],
    class_names: list[Any] | None,
    preprocess: bool,
    columns: list[str] | None = None,
    rows: Array | None = None,
) -> float:
    """`original` computes what the export must reproduce. `rows` replace the generated inputs."""
    path = _destination.checked_destination(destination)
    interface = _interface(model, class_names, checks.flag("preprocess", preprocess))
    interface = dataclasses.replace(interface, columns=columns)
    probes = interface.probes(_words(model)) if rows is None else (rows, [rows[:-2], rows[-2:]])
    # Texts are padded to the longest of their batch, so the original gets the same batches.
    has_text = any(dtype == "string" for _, dtype in interface.taken.values())
    batches = probes[1]
    expected = _joined(map(original, batches if has_text else probes[:1]))
    if not all(np.isfinite(part).all() for part in expected):
        raise ValueError("The model puts out NaN or infinity, so an export cannot be checked.")
    half = any(layer.compute_dtype in HALF_PRECISION for layer in all_layers(model))
    share = _HALF_PRECISION_TOLERANCE if half else _TOLERANCE
    named = {k: keras.Input(own[0], dtype=own[1], name=k) for k, own in interface.taken.items()}
    inputs = named if interface.inputs else named["inputs"]
    prepared = _as_input(model, preprocessed(inputs, interface))
    outputs = _as_output(plain(model)(prepared, training=False), interface)
    bare = keras.Model(inputs, outputs, name="exported")
    with _destination.replacing(path) as temporary:
        try:
            got = _written_and_run(bare, temporary, interface, batches)
        except (OSError, ImportError):
            raise
        except Exception as error:  # the converters raise errors of every kind, at great length
            raise ValueError(f"{destination} was not written. {gist(error)}") from error
        differences = [float(abs(a - b).max()) for a, b in zip(got, expected, strict=True)]
        for difference, part in zip(differences, expected, strict=True):
            if not difference <= (allowed := share * abs(part).max()):
                raise ValueError(
                    f"{destination} was not written. Its outputs differ from the original's by "
                    f"{difference:.3g}, and {allowed:.3g} is allowed. Is the model random at "
                    "inference, or does a column lie too far from 0 for float32?"
                )
    return max(differences)


def _words(model: keras.Model) -> list[str]:
    """Some that it knows, so that the check goes through its vocabularies."""
    kinds = keras.layers.TextVectorization, keras.layers.StringLookup
    known = (layer.get_vocabulary() for layer in all_layers(model) if isinstance(layer, kinds))
    return [str(word) for words in known for word in words[-20:]]


def _written_and_run(
    model: keras.Model, path: Path, interface: Interface, batches: list[Any]
) -> list[Array]:
    in_keras = path.suffix == ".keras"
    if in_keras:
        model.save(path)
    else:
        _tensorflow.write(model, path, interface)
    _destination.attach(path, interface.attachments())
    outputs = _keras_file.run(model, path, batches) if in_keras else _tensorflow.run(path, batches)
    return _joined(outputs)


def _joined(batches: Iterable[Any]) -> list[Array]:
    return [np.concatenate(parts) for parts in zip(*map(keras.tree.flatten, batches), strict=True)]


def _as_input(model: keras.Model, x: Any) -> Any:
    """From the export's one input, or its several by name, to the model's own structure."""
    if isinstance(model, keras.Sequential):
        return x
    parts = [x[name] for name in _input_names(model)] if isinstance(x, dict) else [x]
    return keras.tree.pack_sequence_as(model.input, parts)


def _as_output(outputs: Any, interface: Interface) -> Any:
    parts = keras.tree.flatten(outputs)
    return dict(zip(interface.outputs, parts, strict=True)) if interface.outputs else parts[0]


def _input_names(model: keras.Model) -> list[str]:
    return _names(model.input, [tensor.name for tensor in model.inputs])


def _names(structure: Any, layers: list[str]) -> list[str]:
    """A dict's keys or else the layers' names, as a signature can take them."""
    paths = [path for path, _ in keras.tree.flatten_with_path(structure)]
    keyed = ["_".join(map(str, path)) for path in paths] if isinstance(structure, dict) else layers
    names = [re.sub(r"^(?=[\d_])", "x", re.sub(r"\W", "_", n, flags=re.ASCII)) for n in keyed]
    names = [name + "_" * keyword.iskeyword(name) for name in names]
    return [f"{name}_{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _interface(model: keras.Model, class_names: list[Any] | None, preprocess: bool) -> Interface:
    if graph_calls(model) is None:
        raise ValueError(
            f"The model {model.name!r} does not say what it takes. Export "
            "`keras.Sequential([keras.Input(shape), model])`."
        )
    if any(tensor.dtype == "string" for tensor in model.outputs):
        raise ValueError(
            "A model that puts out strings cannot be exported. Export its scores, with "
            "`class_names`."
        )
    kinds = [(t.shape[1:], "float32" if "float" in t.dtype else t.dtype) for t in model.inputs]
    several = dict(zip(_input_names(model), kinds, strict=True)) if len(kinds) > 1 else None
    names = _names(model.output, model.output_names) if len(model.outputs) > 1 else None
    if names and class_names is not None:
        raise ValueError(f"`class_names` are for one output, and the model has {len(names)}.")
    shape, dtype = kinds[0]
    outputs = tuple(model.outputs[0].shape[1:])
    if class_names is not None and outputs != (len(class_names),):
        raise ValueError(
            f"There are {len(class_names)} class names, but the model's output has shape {outputs}."
        )
    image = not several and len(shape) == 3 and shape[2] in (1, 3) and dtype in ("float32", "uint8")
    found = Interface(
        shape, dtype, preprocess and image, class_names, inputs=several, outputs=names
    )
    if several or not (intake := intake_of(model)):
        return found
    return dataclasses.replace(
        found, interpolation=intake.interpolation, tokenizer=intake.tokenizer
    )
