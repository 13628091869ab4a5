"""Fit a classifier's confidence to held-out examples, which also lets it answer "unknown"."""

import argparse

from ._changing import add_dry_run, add_model, changing
from ._printing import say
from ._reading_flags import add_example_flags, example_options, paths_of


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    add_example_flags(parser, "as for `learn`; val is used, or else test, or else all")
    add_dry_run(parser)


def execute(options: argparse.Namespace) -> int:
    with changing(options) as clf:
        clf.calibrate(paths_of(options), options.name, **example_options(options))
        say(f"Calibrated {clf._state.calibration}.")
    return 0
