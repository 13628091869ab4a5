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
        help="print a JSON list of path (and line, or text), class and confidence, which are lists "
        "for several labels; with --false-alarms, novelty too",
    )
    parser.add_argument(
        "--top", type=int, metavar="N", help="also list the N likeliest classes of each"
    )
    parser.add_argument("--task", type=int, help="only for a classifier with a MultiHead")
    add_format_flags(parser)
    add_unknown_flags(parser)
    parser.epilog = "The exit status is 1 if a file that was named, or every file, is unreadable."


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.data.internal import ReadOptions, first_problem, warn_of_left_out
    from keras_plastic.incremental import IncrementalClassifier
    from keras_plastic.incremental.internal import state_of

    state = state_of(IncrementalClassifier.load(options.model))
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
        cells = [_cells(row) for row in rows]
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
    from keras_plastic._base import checks
    from keras_plastic.incremental.internal import answers_of, choices_of

    readout = state.readout(options.task)
    unknown = unknown_answer(options, state.classes)
    names, threshold = state.answers(readout, options.false_alarms, unknown)
    top = 1 if options.top is None else checks.integer("--top", options.top)
    column_of = {name: column for column, name in enumerate(state.names(readout))}
    for places, _, outputs in state.outputs(readout, examples):
        choices = choices_of(outputs, names, threshold)
        best = answers_of(outputs, list(column_of), top, None)
        probabilities = outputs.probabilities()
        novelties = None if threshold is None else outputs.novelty()
        for row, place in enumerate(places.tolist()):
            record = {"text": options.files[place]} if options.text else examples.origin(place)
            if state.multi_label:
                columns = [column_of[label] for label in choices[row] if label in column_of]
                record["class"] = choices[row]
                record["confidence"] = _rounded(probabilities[row, columns])
            else:
                record["class"] = choices[row].item()
                record["confidence"] = _rounded(best.confidences[row])[0]
            if novelties is not None:
                record["novelty"] = round(float(novelties[row]), 4)
            if options.top:
                pairs = zip(best.labels[row].tolist(), _rounded(best.confidences[row]), strict=True)
                record["top"] = [{"class": name, "confidence": share} for name, share in pairs]
            yield record


def _rounded(probabilities: Any) -> list[float]:
    return [round(probability, 6) for probability in probabilities.tolist()]


def _cells(record: dict[str, Any]) -> list[Any]:
    cells = dict(record)
    if isinstance(record["class"], list):
        cells["class"] = ", ".join(map(str, record["class"]))
        cells["confidence"] = ", ".join(f"{share:.1%}" for share in record["confidence"])
    else:
        cells["confidence"] = f"{record['confidence']:.1%}"
    if "top" in record:
        cells["top"] = ", ".join(f"{one['class']} {one['confidence']:.1%}" for one in record["top"])
    return list(cells.values())
