"""List the runs of a sweep: done, running, diverged, missing and so on."""

import argparse
import dataclasses
import json


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", help="a sweep's or a board's folder, or one with runs below it")
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def without_keras(options: argparse.Namespace) -> int:
    from keras_plastic._stored.status import runs_table, status, summary

    runs = status(options.folder)
    if options.json:
        print(json.dumps([dataclasses.asdict(run) for run in runs], indent=2, default=str))
    else:
        print(runs_table(runs, f"Runs: {summary(runs)}.").text())
    return 0
