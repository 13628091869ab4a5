"""Test whether a saved model has lost plasticity, against a freshly initialized twin."""

import argparse
import contextlib
import dataclasses
import json
import sys
from typing import Any

from ._reading_flags import add_reading_flags, reading_options

_OPTIONS: dict[str, dict[str, Any]] = {
    "steps": {"type": int, "help": "of each run (default: 500)"},
    "batch_size": {"type": int, "help": "default: 32"},
    "seeds": {"type": int, "help": "how many pairs of runs (default: 3)"},
    "most_seeds": {"type": int, "help": "add seeds up to this, while the verdict is open"},
    "remedy_seconds": {
        "type": float,
        "help": "hold out a fifth of the data, and for this long try remedies and rank them on it",
    },
    "loss": {"help": "the name of a Keras loss (default: the model's, or cross-entropy)"},
    "tolerance": {"type": float, "help": "the largest healthy gap (default: 0.1)"},
    "seed": {"type": int, "help": "default: 0"},
}


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("model", help="a .keras file, which is not changed")
    parser.add_argument(
        "data",
        help="what it is to learn next: a folder of images, a table, a data set's name, or an "
        ".npz file with the arrays x and y (or one for each of the model's inputs and outputs)",
    )
    for name, settings in _OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **settings)
    parser.add_argument("--optimizer", help="the name of a Keras optimizer (default: the model's)")
    parser.add_argument("--learning-rate", type=float, help="default: the optimizer's")
    parser.add_argument(
        "--shuffle-targets", action="store_true", help="test how well the model can memorize"
    )
    parser.add_argument(
        "--pixels",
        choices=["unit", "raw", "signed"],
        help="the range in which the model takes 8-bit images: 0 to 1, 0 to 255, or -1 to 1 "
        "(default: raw if a Rescaling layer shrinks them, and otherwise unit)",
    )
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE.py",
        help="first run this file, which defines the model's custom objects; can be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_reading_flags(parser)


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic._base.text import error_summary

    from . import _diagnose_inputs

    given = {
        name: getattr(options, name) for name in _OPTIONS if getattr(options, name) is not None
    }
    with contextlib.redirect_stdout(sys.stderr):  # the findings alone go to stdout
        model = _diagnose_inputs.read_model(options.model, options.imports)
        data, notes = _diagnose_inputs.read_data(
            options.data, model, options.pixels, options.loss, reading_options(options)
        )
        if options.remedy_seconds:
            data = _diagnose_inputs.with_validation(data)
            notes.append("A fifth of the examples are held out, to rank the remedies on.")
        optimizer = _diagnose_inputs.chosen_optimizer(
            model, options.optimizer, options.learning_rate
        )
        given |= {"optimizer": optimizer, "shuffle_targets": options.shuffle_targets}
        try:
            found = kp.diagnose(model, **data, **given)
        except Exception as error:
            if not type(error).__module__.startswith(("tensorflow", "jax")):
                raise
            raise ValueError(
                f"The model cannot train on this data: {error_summary(error)}"
            ) from error
    found = dataclasses.replace(found, notes=[*notes, *found.notes])
    if options.json:
        plain = json.loads(json.dumps(dataclasses.asdict(found)), parse_constant=lambda _: None)
        print(json.dumps(plain, indent=2))
    else:
        print(found)
    return 0
