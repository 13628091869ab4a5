"""Show what a classifier takes, what it has learned, and whether it is calibrated."""

import argparse
import json
from pathlib import Path
from typing import Any

from ._changing import add_model
from ._printing import say, say_table


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    parser.add_argument("--json", action="store_true", help="print the same as JSON")


def without_keras(options: argparse.Namespace) -> int | None:
    from keras_plastic._stored.classifier_file import current_header

    header = current_header(Path(options.model).expanduser())
    return None if header is None else _show(header["classes"], header["summary"], options)


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.incremental import IncrementalClassifier
    from keras_plastic.incremental.internal import state_of, summary_of

    state = state_of(IncrementalClassifier.load(options.model))
    return _show(state.classes, summary_of(state), options)


def _show(names: list[Any], summary: dict[str, Any], options: argparse.Namespace) -> int:
    facts, counts = summary["facts"], dict(zip(names, summary["examples"], strict=True))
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
