"""Create a classifier from folders of photos or CSV files, or add classes and examples."""

import argparse
import collections
from pathlib import Path
from typing import Any

from ._changing import add_model, alone_with, say_if_undone
from ._printing import say, say_notes, say_table
from ._reading_flags import add_example_flags, example_options, paths_of

_GAIN = (
    "The default encoder is a random network. From 500 CIFAR-10 photos it scores 57%, and "
    "`--encoder facebook/dinov2-small` scores 95%."
)


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser, "it is created if it is not there")
    add_example_flags(
        parser,
        "one folder of photos per class, photos with a CSV of labels, that CSV, or a CSV of "
        "features or texts; val and test are scored and not learned",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="only show the classes that they give"
    )
    parser.add_argument(
        "--encoder",
        help="for a new classifier: a pretrained model's name or folder, such as "
        "facebook/dinov2-small; a .keras model that takes images scaled to [0, 1]; a deep prior; "
        "or none, for a table (default: photos_2, or none)",
    )
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="SIDE",
        help="for a deep prior or a pretrained model (default: its own), or for a model that takes "
        "any size (default: 224)",
    )
    parser.add_argument("--weight-column", metavar="HEADING", help="how many times each row counts")


def execute(options: argparse.Namespace) -> int:
    from keras_plastic._base.text import counted
    from keras_plastic.data._reading import warn_of_skipped
    from keras_plastic.incremental import MultiHead, _from_flags, _learning_files

    given, sources, reading = (
        Path(options.model).expanduser(),
        paths_of(options),
        example_options(options),
    )
    with alone_with(given, dry_run=options.dry_run) as path:
        flags, new = (options.encoder, options.image_size), not path.exists()
        clf = (
            _from_flags.created(*flags, sources, reading, weighted=bool(options.weight_column))
            if new
            else _from_flags.opened(given, *flags)
        )
        state, before, calibration = clf._state, clf.classes, clf._state.calibration
        lesson = _learning_files.learn_files(
            state, sources, options.name, options.weight_column, reading, dry=options.dry_run
        )
        calibrated = bool(lesson.names) and _learning_files.calibrate_if_possible(state, lesson)
        if lesson.names and not options.dry_run:
            clf.save(path)
    noun, left_out = "row" if state.frozen.takes_rows else "photo", lesson.account.left_out
    say_notes(lesson.account.notes)
    _say_classes(
        lesson.names, before, "files" if options.dry_run and noun == "photo" else f"{noun}s"
    )
    if options.dry_run:
        warn_of_skipped(left_out)
        say("Nothing was learned.")
        return 0
    if not isinstance(clf.head, MultiHead):
        _say_accuracies(state, lesson, noun)
    warn_of_skipped(left_out := list(dict.fromkeys(left_out)))
    counts = [f"Learned {counted(len(lesson.names), noun)}"]
    counts += [f"{lesson.repeated:,} known already"] * bool(lesson.repeated)
    counts += [f"{len(left_out):,} skipped"] * bool(left_out)
    verb = "has" if lesson.names else "is unchanged, with"
    say(f"{', '.join(counts)}. {given} {verb} {counted(len(clf.classes), 'class')}.")
    if calibrated:
        say(f"It is calibrated {state.calibration}.")
    say_if_undone(calibration, clf)
    if len(clf.classes) == 1:
        say(f"Until it has a second class, it takes every {noun} for this one.")
    if new and options.encoder is None and noun == "photo":
        say_notes([_GAIN])
    return 0


def _say_classes(names: list[str], known: list[Any], unit: str) -> None:
    """How often each name occurs, in the order of the classifier's outputs."""
    from keras_plastic.incremental._photos import labels_like

    found = collections.Counter(labels_like(names, known).tolist())
    rows = [[name, "", f"{found.pop(name):,}"] for name in known if name in found]
    rows += [[name, "new", f"{count:,}"] for name, count in sorted(found.items())]
    if rows:
        say_table(["class", "", unit], rows, text=2)


def _say_accuracies(state: Any, lesson: Any, unit: str) -> None:
    """A held-out file may be a copy of one that was learned, by this command or an earlier one."""
    from keras_plastic._base.text import counted
    from keras_plastic.incremental._scorecard import scored

    for split, held_out in lesson.held_out.items():
        examples, noun = held_out(), f"{split} {unit}"
        if examples.photos and (
            learned := state.ledger.holds(examples.hashes(), photos=True).sum()
        ):
            say(f"Not scored, because the same file has been learned: {counted(learned, noun)}.")
        if card := scored(state, examples, None, unseen=True):
            say(f"Accuracy on {counted(card.count, noun)}, not learned: {card.accuracy:.1%}")
            if card.learned:
                say(f"{card.learned:,} of them equal rows that were learned.")
            if card.untested:
                say(f"That leaves out {counted(len(card.untested), 'class')}. `score` checks all.")
