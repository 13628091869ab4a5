"""Write a classifier or a model as plain Keras, SavedModel, TFLite or ONNX, and check it."""

import argparse
import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from ._printing import say
from ._reading_flags import add_unknown_flags, unknown_answer

_DEFAULT_OUTPUTS = ("model.keras", "saved_model", "model.tflite")
_DEFAULT_INT8_OUTPUTS = ("model_int8.tflite",)


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("model", metavar="MODEL.keras", help="a classifier, or any Keras model")
    parser.add_argument(
        "outputs",
        nargs="*",
        metavar="OUT",
        help="NAME.keras, NAME.tflite, NAME.onnx, or a SavedModel's folder (default: all but "
        "ONNX, in MODEL-export/)",
    )
    parser.add_argument(
        "--class-names", nargs="+", metavar="NAME", help="for a model; a classifier has its own"
    )
    parser.add_argument(
        "--no-preprocess",
        dest="preprocess",
        action="store_false",
        help="take what the model takes, not uint8 images of any size",
    )
    parser.add_argument("--int8", action="store_true", help="quantize a .tflite or .onnx file")
    parser.add_argument(
        "--examples",
        metavar="PATH",
        help="real inputs for --int8: a folder of images, a table of texts, or an .npz file",
    )
    parser.add_argument("--task", type=int, help="only for a classifier with a MultiHead")
    add_unknown_flags(parser)


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.exporting.internal import checked_destination

    source = Path(options.model).expanduser()
    export = _exporter(source, options)
    folder = source.with_name(f"{source.stem}-export")
    names = _DEFAULT_INT8_OUTPUTS if options.int8 else _DEFAULT_OUTPUTS
    outputs = options.outputs or [folder / name for name in names]
    for output in outputs:
        checked_destination(output, int8=options.int8)
    for output in outputs:
        with _quietly():
            difference = export(
                output, preprocess=options.preprocess, int8=options.int8, examples=options.examples
            )
        say(f"Wrote {output}. Its outputs are within {difference:.1g} of the original's.")
    return 0


def _exporter(source: Path, options: argparse.Namespace) -> Callable[..., float]:
    import keras_plastic as kp
    from keras_plastic._keras.models import read_model
    from keras_plastic.incremental.internal import is_classifier

    if not is_classifier(source):
        model = read_model(source)
        for name in ("task", "false_alarms", "unknown"):
            if getattr(options, name) is not None:
                flag = name.replace("_", "-")
                raise ValueError(f"{source} is not a classifier, so leave --{flag} out.")
        return functools.partial(kp.export, model, class_names=options.class_names)
    if options.class_names:
        raise ValueError(f"{source} has its own class names, so leave --class-names out.")
    clf = kp.IncrementalClassifier.load(source)
    unknown = unknown_answer(options, clf.classes)
    return functools.partial(
        clf.export, task=options.task, false_alarms=options.false_alarms, unknown=unknown
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Keep Python's warnings, and drop the log of TensorFlow's converters."""
    from keras_plastic_launcher import _stderr_held_back

    verbose = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"
    quiet = contextlib.nullcontext() if verbose else _stderr_held_back(shown_on_failure=False)
    with warnings.catch_warnings(record=True) as caught, quiet:
        yield
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
