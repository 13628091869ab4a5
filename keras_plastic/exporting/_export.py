import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._text import gist
from keras_plastic._base._types import Array
from keras_plastic._keras._internals import all_layers, graph_calls
from keras_plastic._keras._models import takes_raw_pixels
from keras_plastic.exporting import _destination, _keras_file, _tensorflow
from keras_plastic.exporting._interface import Interface
from keras_plastic.exporting._plain import HALF_PRECISION, plain
from keras_plastic.exporting._preprocessing import preprocessed
from keras_plastic.layers._intake import intake_of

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
        model: A functional or Sequential model with one input and one output, such as the zoo's.
            Its outputs are kept as they are, so logits stay logits.
        path: A .keras or .tflite file, or else a SavedModel's folder. If something is there, it
            must be an earlier export.
        class_names: One for each output. They are stored in the export, in export.json.
        preprocess: If the model takes (height, width, 1 or 3), the export takes uint8 images of any
            size, crops them at the centre, resizes them and scales them to [0, 1], unless a
            `Rescaling` layer of the model does that. With False it takes what the model takes.

    Returns:
        The largest difference between an output of the export and of the original.

    Example:

    >>> model = kp.zoo.mlp(num_classes=2, width=8, depth=1, activation="fourier")
    >>> kp.export(model, "pets.keras", class_names=["cat", "dog"]) < 1e-4
    True
    >>> keras.saving.load_model("pets.keras").input_shape
    (None, None, None, 1)
    """
    if not isinstance(model, keras.Model):
        raise TypeError(
            "`model` must be a Keras model; a classifier has its own `export`. "
            f"Received: model={_checks.shown(model)}"
        )
    if class_names is not None:
        class_names = _checks.ordered("class_names", class_names)
    interface = _interface(model, None, _checks.flag("preprocess", preprocess))
    if interface.preprocess and interface.dtype != "uint8" and takes_raw_pixels(model):
        inputs = keras.Input(interface.shape)
        raw = keras.layers.Rescaling(255, dtype="float32")(inputs)
        model = keras.Model(inputs, model(_as_input(model, raw)), name=f"{model.name}_scaled")

    def original(x: Array) -> Array:
        (outputs,) = keras.tree.flatten(model(_as_input(model, x), training=False))
        scores: Array = keras.ops.convert_to_numpy(keras.ops.cast(outputs, "float32"))
        return scores

    names = None if class_names is None else list(map(str, class_names))
    return export_checked(model, original, path, names, preprocess)


def export_checked(
    model: keras.Model,
    original: Callable[[Array], Array],
    destination: str | os.PathLike[str],
    class_names: list[Any] | None,
    preprocess: bool,
    columns: list[str] | None = None,
    rows: Array | None = None,
) -> float:
    """`original` computes what the export must reproduce. `rows` replace the generated inputs."""
    path = _destination.checked_destination(destination)
    interface = _interface(model, class_names, _checks.flag("preprocess", preprocess))
    interface = dataclasses.replace(interface, columns=columns)
    x, batches = interface.probes() if rows is None else (rows, [rows[:-2], rows[-2:]])
    expected = original(x)
    if not np.isfinite(expected).all():
        raise ValueError("The model puts out NaN or infinity, so an export cannot be checked.")
    half = any(layer.compute_dtype in HALF_PRECISION for layer in all_layers(model))
    allowed = (_HALF_PRECISION_TOLERANCE if half else _TOLERANCE) * abs(expected).max()
    inputs = keras.Input(interface.input_shape, dtype=interface.input_dtype, name="inputs")
    prepared = _as_input(model, preprocessed(inputs, interface))
    (outputs,) = keras.tree.flatten(plain(model)(prepared, training=False))
    bare = keras.Model(inputs, outputs, name="exported")
    with _destination.replacing(path) as temporary:
        try:
            got = _written_and_run(bare, temporary, interface, batches)
        except (OSError, ImportError):
            raise
        except Exception as error:  # the converters raise errors of every kind, at great length
            raise ValueError(f"{destination} was not written. {gist(error)}") from error
        difference = float(abs(got - expected).max())
        if not difference <= allowed:
            raise ValueError(
                f"{destination} was not written. Its outputs differ from the original's by "
                f"{difference:.3g}, and {allowed:.3g} is allowed. Is the model random at "
                "inference, or does a column lie too far from 0 for float32?"
            )
    return difference


def _written_and_run(
    model: keras.Model, path: Path, interface: Interface, batches: list[Array]
) -> Array:
    in_keras = path.suffix == ".keras"
    if in_keras:
        model.save(path)
    else:
        _tensorflow.write(model, path, interface)
    _destination.attach(path, interface.attachments())
    outputs = _keras_file.run(model, path, batches) if in_keras else _tensorflow.run(path, batches)
    return np.concatenate(outputs)


def _as_input(model: keras.Model, x: Any) -> Any:
    """A model's one input may be wrapped in a list or a dict."""
    return (
        x if isinstance(model, keras.Sequential) else keras.tree.pack_sequence_as(model.input, [x])
    )


def _interface(model: keras.Model, class_names: list[Any] | None, preprocess: bool) -> Interface:
    if graph_calls(model) is None:
        raise ValueError(
            f"The model {model.name!r} does not say what it takes. Export "
            "`keras.Sequential([keras.Input(shape), model])`."
        )
    if (counts := (len(model.inputs), len(model.outputs))) != (1, 1):
        raise ValueError(
            "Only a model with one input and one output can be exported, and this has "
            f"{counts[0]} and {counts[1]}."
        )
    shape, dtype = tuple(model.inputs[0].shape[1:]), model.inputs[0].dtype
    outputs = tuple(model.outputs[0].shape[1:])
    if class_names is not None and outputs != (len(class_names),):
        raise ValueError(
            f"There are {len(class_names)} class names, but the model's output has shape {outputs}."
        )
    dtype = "float32" if "float" in dtype else dtype
    image = len(shape) == 3 and shape[2] in (1, 3) and dtype in ("float32", "uint8")
    intake = intake_of(model)
    stated = (intake.interpolation, intake.tokenizer) if intake else ()
    return Interface(shape, dtype, preprocess and image, class_names, None, *stated)
