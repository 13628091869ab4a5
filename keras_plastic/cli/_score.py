"""Score a classifier: by class, with its commonest confusions and its worst mistakes."""

import argparse
import json

from ._changing import add_model
from ._printing import say_notes
from ._reading_flags import add_example_flags, example_options, paths_of


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser)
    add_example_flags(parser, "as for `learn`; test is scored, or else val, or else all")
    parser.add_argument("--picture", metavar="FILE.png", help="draw the worst mistakes on photos")
    parser.add_argument("--json", action="store_true", help="print the same as JSON")
    parser.add_argument("--task", type=int, help="only for a classifier with a MultiHead")


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic.data._reading import warn_of_skipped
    from keras_plastic.incremental import _scorecard, _sources

    clf = kp.IncrementalClassifier.load(options.model)
    if options.picture is not None:
        _scorecard.checked_picture(options.picture, images=not clf._state.frozen.takes_rows)
    given = paths_of(options), options.name, example_options(options)
    examples = clf._labelled(*given, _sources.HELD_OUT_FIRST)
    say_notes(examples.account.notes)
    card = _scorecard.scored(clf._state, examples, options.task)
    warn_of_skipped(examples.account.left_out)
    assert card
    print(json.dumps(_scorecard.as_json(card), indent=2) if options.json else card, flush=True)
    if options.picture is not None:
        card.plot(options.picture)
        say_notes([f"Wrote {options.picture}."])
    return 0
