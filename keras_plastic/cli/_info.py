"""Show what a classifier takes, what it has learned, and whether it is calibrated."""

import argparse
import json

from ._changing import add_model
from ._printing import say, say_table


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    parser.add_argument("--json", action="store_true", help="print the same as JSON")


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic.incremental._summary import summary

    facts, counts = summary(kp.IncrementalClassifier.load(options.model)._state)
    if options.json:
        classes = [{"class": name, "examples": count} for name, count in counts.items()]
        print(json.dumps(facts | {"classes": classes}, indent=2), flush=True)
        return 0
    for name, fact in facts.items():
        say(f"{name.capitalize() + ':':<13}{fact}")
    say("")
    rows = [[name, "" if count is None else f"{count:,}"] for name, count in counts.items()]
    say_table(["class", "examples"], rows, text=1)
    return 0
