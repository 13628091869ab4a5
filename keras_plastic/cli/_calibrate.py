"""Fit a classifier's confidence to held-out examples, which also lets it answer "unknown"."""

import argparse

from ._changing import add_dry_run, add_model, changing
from ._printing import say
from ._reading_flags import add_example_flags, as_paths, reading_options


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    add_example_flags(parser, "as for `learn`; val is used, or else test, or else all")
    add_dry_run(parser)


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.incremental.internal import state_of

    with changing(options) as clf:
        clf.calibrate(as_paths(options.folders), options.name, **reading_options(options))
        say(f"Calibrated {state_of(clf).calibration}.")
    return 0
