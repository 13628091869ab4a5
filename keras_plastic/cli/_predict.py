"""Print the class of each photo or row, and the classifier's confidence."""

import argparse
import json

from ._changing import add_model
from ._printing import say_table
from ._reading_flags import add_unknown_flags


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="image files or folders of them; for a classifier of tables or texts, CSV files",
    )
    parser.add_argument("--text", action="store_true", help="each FILE is a text to classify")
    parser.add_argument(
        "--json",
        action="store_true",
        help="print a JSON list of path (and line, or text), class and confidence; with "
        "--false-alarms, novelty too",
    )
    parser.add_argument("--task", type=int, help="only for a classifier with a MultiHead")
    parser.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="of grey image files with more than 8 bits (default: as it was learned)",
    )
    add_unknown_flags(parser)
    parser.epilog = "The exit status is 1 if a file that was named, or every file, is unreadable."


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic.data._reading import first_problem, warn_of_skipped
    from keras_plastic.incremental import _answers, _photos

    state = kp.IncrementalClassifier._load(options.model, {}, to_answer=True)._state
    examples = _answers.examples_of(state.frozen, options.files, options.text, options.pixel_range)
    unknown = _answers.unknown_like(options.unknown, state.classes)
    rows = list(_answers.answers(state, examples, options.task, options.false_alarms, unknown))
    skipped = examples.account.left_out
    if not rows:
        warn_of_skipped(skipped[1:])
        raise ValueError(f"There is no image to classify.{first_problem(skipped)}")
    if options.json:
        print(json.dumps(rows, indent=2), flush=True)
    else:
        cells = [[*(row | {"confidence": f"{row['confidence']:.1%}"}).values()] for row in rows]
        say_table(list(rows[0]), cells, text=list(rows[0]).index("confidence"))
    warn_of_skipped(skipped)
    read, named = (
        {row.get("path") for row in rows},
        examples.photos and _photos.paths_in(options.files),
    )
    return int(any(not path.is_dir() and str(path) not in read for path in named or ()))
