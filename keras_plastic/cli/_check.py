"""Check the install: train a little of everything on the device, and compare with the CPU."""

import argparse
import functools


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--gpu", action="store_true", help="fail unless a GPU is used")


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.testing.internal import check_device

    passed = check_device(functools.partial(print, flush=True), needs_gpu=options.gpu)
    return 0 if passed else 1
