"""Score a classifier: by class, with its commonest confusions and its worst mistakes."""

import argparse
import json
from typing import Any

from ._changing import add_model
from ._printing import say_notes
from ._reading_flags import add_example_flags, as_paths, reading_options


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    add_example_flags(parser, "as for `learn`; test is scored, or else val, or else all")
    parser.add_argument("--picture", metavar="FILE.png", help="draw the worst mistakes on photos")
    parser.add_argument("--json", action="store_true", help="print the same as JSON")
    parser.add_argument("--task", type=int, help="only for a classifier with a MultiHead")


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic.data.internal import ReadOptions, warn_of_left_out
    from keras_plastic.incremental import internal as incremental

    state = incremental.state_of(kp.IncrementalClassifier.load(options.model))
    if options.picture is not None:
        incremental.checked_picture(options.picture, images=not state.encoder.takes_rows)
    read_options = ReadOptions(**reading_options(options))
    examples = incremental.examples_to_score(
        state, as_paths(options.folders), options.name, read_options, prefer="test"
    )
    say_notes(examples.account.notes)
    card = incremental.scored(state, examples, options.task)
    warn_of_left_out(examples.account.left_out)
    print(json.dumps(_as_json(card), indent=2) if options.json else card, flush=True)
    if options.picture is not None:
        card.plot(options.picture)
        say_notes([f"Wrote {options.picture}."])
    return 0


def _as_json(card: Any) -> dict[str, Any]:
    from keras_plastic.incremental import MultiLabelScorecard

    record = {
        "accuracy": card.accuracy,
        "examples": card.count,
        "learned": card.learned,
        "calibration_error": card.calibration_error,
    }
    if isinstance(card, MultiLabelScorecard):
        record |= {"micro_f1": card.micro_f1, "macro_f1": card.macro_f1}
        record["classes"] = [
            {"class": label, "right": right, "given": given, "examples": count}
            for label, (right, given, count) in card.per_class.items()
        ]
    else:
        record["classes"] = [
            {"class": label, "right": right, "examples": count}
            for label, (right, count) in card.per_class.items()
        ]
        record["confusions"] = [
            {"class": label, "predicted": predicted, "times": times}
            for label, predicted, times in card.confusions
        ]
    record["untested"] = card.untested
    record["mistakes"] = [
        {
            "place": mistake.place,
            "class": mistake.label,
            "predicted": mistake.predicted,
            "confidence": round(mistake.confidence, 6),
        }
        for mistake in card.mistakes
    ]
    return record
