"""Exporting a model: making it plain, writing it, and checking what was written."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Array
from keras_plastic._keras.inputs import input_profile
from keras_plastic.exporting import (
    _destination,
    _keras_file,
    _onnx,
    _onnx_int8,
    _tensorflow,
    _tflite_int8,
)
from keras_plastic.exporting._check import (
    Probes,
    checked_difference,
    checked_int8_difference,
    int8_probes,
    join_outputs,
    probes_for,
)
from keras_plastic.exporting._examples import example_batches
from keras_plastic.exporting._int8 import Int8Choice
from keras_plastic.exporting._interface import Interface, as_model_input, interface_of
from keras_plastic.exporting._plain import plain_keras
from keras_plastic.exporting._preprocessing import preprocessed


def export(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    class_names: Sequence[str] | None = None,
    preprocess: bool = True,
    int8: bool = False,
    examples: Any = None,
) -> float:
    """Write a model so that it runs without this package, and check it against the original.

    The export is loaded again and run on generated inputs. Only if its outputs agree, within 1% of
    the largest (10% for a mixed-precision model, which becomes float32), does it appear at `path`.

    Args:
        model: A functional or Sequential model, such as the zoo's. Its outputs are kept as they
            are, so logits stay logits. Several inputs or outputs go by their names.
        path: A .keras, .tflite or .onnx file, or else a SavedModel's folder. If something is
            there, it must be an earlier export.
        class_names: One for each output. They are stored in the export, in export.json.
        preprocess: If the model's one input is (height, width, 1 or 3), the export takes uint8
            images of any size, crops them at the centre, resizes them and scales them to [0, 1],
            unless a `Rescaling` layer of the model does that. With False it takes what the model
            takes.
        int8: Whether to quantize a .tflite or .onnx file. Its error on `examples` may then be 15%
            of the outputs' spread between those.
        examples: For `int8`, about a hundred real inputs, without labels: what the export takes,
            an .npz file of that, image files or folders, or texts. A pretrained text encoder can
            do without.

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
        class_names = [str(name) for name in checks.as_list("class_names", class_names)]
    interface = interface_of(model, preprocess=checks.flag("preprocess", preprocess))
    if interface.preprocess and interface.dtype != "uint8" and input_profile(model).wants_raw:
        model = _taking_unit_range(model, interface)
        interface = interface_of(model, preprocess=preprocess)  # its outputs may be reordered

    def original(x: Any) -> Any:
        outputs = model(as_model_input(model, _keras_file.as_keras_input(x)), training=False)
        return keras.tree.map_structure(
            lambda part: keras.ops.convert_to_numpy(keras.ops.cast(part, "float32")),
            interface.pack_outputs(outputs),
        )

    return export_checked(
        model, original, path, class_names, preprocess, int8=int8, examples=examples
    )


def _taking_unit_range(model: keras.Model, interface: Interface) -> keras.Model:
    """Wraps a model for pixels up to 255, so that it takes the [0, 1] that preprocessing gives."""
    inputs = keras.Input(interface.shape)
    raw = keras.layers.Rescaling(255, dtype="float32")(inputs)
    outputs = interface.pack_outputs(model(as_model_input(model, raw)))
    return keras.Model(inputs, outputs, name=f"{model.name}_scaled")


def export_checked(
    model: keras.Model,
    original: Callable[[Any], Any],
    destination: str | os.PathLike[str],
    class_names: list[Any] | None,
    preprocess: bool,
    columns: list[str] | None = None,
    rows: Array | None = None,
    int8: bool = False,
    examples: Any = None,
) -> float:
    """Exports `model` if the written file reproduces `original`, and returns their difference.

    Args:
        model, destination, class_names, preprocess, int8, examples: As for `export`.
        original: A function from a batch of the model's inputs to the right outputs, in NumPy.
        columns: The names of a table's features.
        rows: Inputs to check on, in place of generated ones.
    """
    path = _destination.checked_destination(destination, int8=checks.flag("int8", int8))
    if examples is not None and not int8:
        raise ValueError("`examples` (--examples) are only for `int8=True` (--int8).")
    preprocess = checks.flag("preprocess", preprocess)
    interface = interface_of(model, preprocess=preprocess, class_names=class_names, columns=columns)
    if path.suffix in _destination.INT8_SUFFIXES:
        interface = interface.without_rounded_padding()
    if path.suffix == ".onnx":
        _onnx.check_possible(interface)
    probes = probes_for(model, interface, rows)
    expected = _expected_outputs(original, probes)
    choice = Int8Choice.of(model, interface)
    rounding_probes = None
    if int8 and choice.takes_any_of(model):
        batches = None if examples is None else example_batches(examples, interface)
        rounding_probes = int8_probes(interface, batches)
    exported = _exported_model(model, interface)

    with _destination.replacing(path) as temporary:
        # The float file is checked first, so that rounding cannot hide a converter's mistake.
        with _naming_in_errors(destination):
            actual = _write_and_run(exported, temporary, interface, probes.for_export)
        difference = checked_difference(actual, expected, model=model, destination=destination)
        is_quantized = False
        if rounding_probes is not None:
            with _naming_in_errors(destination):
                is_quantized = _quantize(temporary, choice, interface, rounding_probes.for_export)
                actual = join_outputs(_tensorflow.run(temporary, rounding_probes.for_export))
            expected = _expected_outputs(original, rounding_probes)
            difference = checked_int8_difference(
                actual, expected, are_real=examples is not None, destination=destination
            )
        _destination.attach(temporary, interface.attachments(int8=is_quantized))
    if int8 and not is_quantized:
        warnings.warn(
            f"{destination} is all in float: the model has no weights that int8 would speed up "
            "and not spoil.",
            stacklevel=3,
        )
    return difference


def _expected_outputs(original: Callable[[Any], Any], probes: Probes) -> list[Array]:
    expected = join_outputs(original(batch) for batch in probes.for_original)
    if not all(np.isfinite(output).all() for output in expected):
        raise ValueError("The model puts out NaN or infinity, so an export cannot be checked.")
    return expected


@contextlib.contextmanager
def _naming_in_errors(destination: str | os.PathLike[str]) -> Iterator[None]:
    """Shortens the converters' errors, which are of every kind and of great length."""
    try:
        yield
    except (OSError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"{destination} was not written. {error_summary(error)}") from error


def _quantize(path: Path, choice: Int8Choice, interface: Interface, batches: list[Any]) -> bool:
    """Replaces a float file by its int8 form, and returns whether any weight was quantized."""
    if path.suffix == ".tflite":
        return _tflite_int8.quantize(path, choice)
    # The check also sees examples that did not set the ranges.
    calibration = [interface.named_inputs(batch) for batch in batches[::2]]
    return _onnx_int8.quantize(path, choice, calibration)


def _exported_model(model: keras.Model, interface: Interface) -> keras.Model:
    """Returns the model to write: the preprocessing, and then `model` in plain Keras."""
    inputs = interface.pack_inputs(
        [
            keras.Input(shape, dtype=dtype, name=name)
            for name, (shape, dtype) in interface.signature.items()
        ]
    )
    x = as_model_input(model, preprocessed(inputs, interface))
    outputs = interface.pack_outputs(plain_keras(model)(x, training=False))
    return keras.Model(inputs, outputs, name="exported")


def _write_and_run(
    model: keras.Model, path: Path, interface: Interface, batches: list[Any]
) -> list[Array]:
    """Writes the export, loads it again, and returns its outputs for `batches`."""
    if path.suffix == ".keras":
        model.save(path)
        return join_outputs(_keras_file.run(model, path, batches))
    _tensorflow.write(model, path, interface)
    return join_outputs(_tensorflow.run(path, batches))
