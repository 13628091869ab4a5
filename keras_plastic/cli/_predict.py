"""Print the class of each photo or row, and the classifier's confidence."""

import argparse
import json
import os
from collections.abc import Iterator
from typing import Any

from ._changing import add_model
from ._printing import say_table
from ._reading_flags import (
    add_format_flags,
    add_unknown_flags,
    as_paths,
    reading_options,
    unknown_answer,
)


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="image files or folders of them; for a classifier of rows or texts, tables",
    )
    parser.add_argument("--text", action="store_true", help="each FILE is a text to classify")
    parser.add_argument(
        "--json",
        action="store_true",
        help="print a JSON list of path (and line, or text), class and confidence; with "
        "--false-alarms, novelty too",
    )
    parser.add_argument("--task", type=int, help="only for a classifier with a MultiHead")
    add_format_flags(parser)
    add_unknown_flags(parser)
    parser.epilog = "The exit status is 1 if a file that was named, or every file, is unreadable."


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.data.internal import ReadOptions, first_problem, warn_of_left_out
    from keras_plastic.incremental.internal import load_to_answer

    state = load_to_answer(options.model)
    source = _source(options, takes_text=state.encoder.takes_text)
    examples = state.read("predict", ReadOptions(**reading_options(options)), source)
    rows = list(_answers(state, examples, options))
    left_out = examples.account.left_out
    if not rows:
        warn_of_left_out(left_out[1:])
        raise ValueError(f"There is no image to classify.{first_problem(left_out)}")
    if options.json:
        print(json.dumps(rows, indent=2), flush=True)
    else:
        headings = list(rows[0])
        cells = [list({**row, "confidence": f"{row['confidence']:.1%}"}.values()) for row in rows]
        say_table(headings, cells, text=headings.index("confidence"))
    warn_of_left_out(left_out)
    if examples.are_image_files:
        named = {str(path) for path in source if not path.is_dir()}
        if named - {row["path"] for row in rows}:
            return 1
    return 0


def _source(options: argparse.Namespace, *, takes_text: bool) -> list[Any]:
    """Returns the arguments as texts or as paths."""
    if options.text:
        if not takes_text:
            raise ValueError("This classifier has no text encoder, so leave --text out.")
        return list(options.files)
    paths = as_paths(options.files)
    missing = [path for path in paths if not os.path.exists(path)]
    if takes_text and missing:
        raise FileNotFoundError(f"There is no file {missing[0]}. For a text, add --text.")
    return paths


def _answers(state: Any, examples: Any, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields a record for each readable example. The confidence is its likeliest class's."""
    readout = state.readout(options.task)
    unknown = unknown_answer(options, state.classes)
    names, threshold = state.answers(readout, options.false_alarms, unknown)
    for places, x in examples.batches():
        waiting = iter(places.tolist())
        for z in state.embed(x):
            choices = readout.choices(z, threshold)
            confidences = readout.outputs(z).max(axis=1)
            novelties = None if threshold is None else readout.novelty(z)
            for row in range(len(z)):
                place = next(waiting)
                record = {"text": options.files[place]} if options.text else examples.origin(place)
                record["class"] = names[choices[row]]
                record["confidence"] = round(float(confidences[row]), 6)
                if novelties is not None:
                    record["novelty"] = round(float(novelties[row]), 4)
                yield record
