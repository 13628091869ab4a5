"""Create a classifier from folders of photos or from tables, or add classes and examples."""

import argparse
import collections
from pathlib import Path
from typing import Any

from ._changing import add_model, alone_with
from ._printing import say, say_notes, say_table
from ._reading_flags import add_example_flags, as_paths, column, reading_options


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model(parser, "it is created if it is not there")
    add_example_flags(
        parser,
        "one folder of photos per class, photos with a table of labels, that table, or a table of "
        "features or texts; val and test are scored and not learned",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="only show the classes that they give"
    )
    parser.add_argument(
        "--encoder",
        help="for a new classifier: a pretrained model's name or folder, such as "
        "facebook/dinov2-small; a .keras model that takes images scaled to [0, 1]; a deep prior; "
        "or none, for a table (default: facebook/dinov2-small for photos, "
        "sentence-transformers/all-MiniLM-L6-v2 for a column of text, and otherwise none)",
    )
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="SIDE",
        help="for a deep prior or a pretrained model (default: its own), or for a model that takes "
        "any size (default: 224)",
    )
    parser.add_argument(
        "--multi-label",
        action="store_true",
        help="for a new classifier: an example may have any number of labels",
    )
    parser.add_argument(
        "--balanced",
        action="store_true",
        help="for a new classifier: take all classes as equally likely, whatever their sizes",
    )
    parser.add_argument("--weight-column", metavar="HEADING", help="how many times each row counts")
    parser.add_argument(
        "--id-column",
        type=column,
        metavar="COLUMN",
        help="for a new classifier: what a row is known by, so that a changed one is a correction; "
        "the classifier then keeps every row's features",
    )
    parser.add_argument(
        "--repeats",
        choices=["skip", "learn"],
        help="rows that equal learned ones (default: skip them, unless chance explains them)",
    )


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.data.internal import ReadOptions
    from keras_plastic.incremental import MultiHead
    from keras_plastic.incremental.internal import learn, state_of

    from . import _encoder_flags

    model, sources = Path(options.model).expanduser(), as_paths(options.folders)
    read_options = ReadOptions(**reading_options(options))
    with alone_with(model, dry_run=options.dry_run) as path:
        if not path.exists():
            clf = _encoder_flags.created(
                options.encoder,
                options.image_size,
                sources,
                read_options,
                balanced=options.balanced,
                multi_label=options.multi_label,
                weight_column=options.weight_column,
            )
        else:
            clf = _encoder_flags.opened(model, options.encoder, options.image_size)
            _check_unchanged(clf, options)
        state = state_of(clf)
        classes_before, calibration_before = clf.classes, state.calibration
        examples = state.read("learn", read_options, sources, options.name, options.weight_column)
        if options.dry_run:
            _say_dry_run(state, examples)
            return 0
        result = learn(state, examples, read_options)
        hindrance = None
        if result.changed:
            hindrance = _calibrate_if_possible(state, examples)
            clf.save(path)

    noun = "photo" if examples.are_image_files else "row"
    say_notes(examples.account.notes)
    _say_classes(dict(result.added), classes_before, f"{noun}s")
    if not isinstance(clf.head, MultiHead):
        for split in ("validation", "test"):
            _say_accuracy(state, examples.select(examples.is_in(split)), f"{split} {noun}")
    _say_result(result, examples.account.left_out, noun, model, len(clf.classes))
    if hindrance:
        say_notes([f"The validation split has not calibrated it. {hindrance}"])
    elif state.calibration is not calibration_before and examples.is_in("validation").any():
        say(f"It is calibrated {state.calibration}.")
    if len(clf.classes) == 1 and not clf.multi_label:
        say(f"Until it has a second class, it takes every {noun} for this one.")
    return 0


def _check_unchanged(clf: Any, options: argparse.Namespace) -> None:
    """A script may repeat the flags that made a classifier, but cannot add them later."""
    from keras_plastic.incremental.internal import learner_of

    is_balanced = learner_of(clf.head).settings().get("balanced")
    for flag, is_given, is_so in (
        ("--multi-label", options.multi_label, clf.multi_label),
        ("--balanced", options.balanced, is_balanced),
    ):
        if is_given and not is_so:
            raise ValueError(
                f"{options.model} was made without {flag}. Leave it out, or start a new file."
            )


def _calibrate_if_possible(state: Any, examples: Any) -> str | None:
    """Calibrates on any validation split. Returns the reason if that will not do."""
    from keras_plastic.data.internal import listed
    from keras_plastic.incremental import ExactHead
    from keras_plastic.incremental.internal import TooFewError, calibrate

    validation = examples.select(examples.is_in("validation"))
    if not len(validation) or not isinstance(state.head, ExactHead):
        return None
    labels = set(_single_labels(state, validation))
    missing = [name for name in state.classes if name not in labels]
    if missing and not state.multi_label:  # among several labels, some are always too rare
        return f"It lacks {listed(missing)}. `calibrate` takes it all the same."
    try:
        calibrate(state, validation)
    except TooFewError as error:
        return str(error)
    return None


def _single_labels(state: Any, examples: Any) -> list[Any]:
    labels: list[Any] = state.labels_of(examples).tolist()
    return [label for own in labels for label in own] if state.multi_label else labels


def _say_dry_run(state: Any, examples: Any) -> None:
    from keras_plastic.data.internal import warn_of_doubts, warn_of_left_out

    warn_of_doubts(examples.account.doubts + examples.training_doubts)
    say_notes(examples.account.notes)
    labels = _single_labels(state, examples.select(examples.is_in("train")))
    _say_classes(
        collections.Counter(labels), state.classes, "files" if examples.are_image_files else "rows"
    )
    warn_of_left_out(examples.account.left_out)
    say("Nothing was learned.")


def _say_classes(counts: dict[Any, int], known: list[Any], unit: str) -> None:
    """Prints how often each label occurs, in the order of the classifier's outputs."""
    rows = [[name, "", f"{counts.pop(name):,}"] for name in known if name in counts]
    rows += [[name, "new", f"{count:,}"] for name, count in sorted(counts.items())]
    if rows:
        say_table(["class", "", unit], rows, text=2)


def _say_accuracy(state: Any, held_out: Any, noun: str) -> None:
    from keras_plastic._base.text import counted
    from keras_plastic.incremental import MultiLabelScorecard
    from keras_plastic.incremental.internal import TooFewError, scored

    if held_out.are_image_files:  # a file may be a copy of one that this or an earlier run learned
        is_learned = state.ledger.holds(held_out.hashes(), photos=True)
        if is_learned.any():
            count = counted(is_learned.sum(), noun)
            say(f"Not scored, because the same file has been learned: {count}.")
        held_out = held_out.select(~is_learned)
    try:
        card = scored(state, held_out, None)
    except TooFewError:
        return
    measure, score = "Accuracy", card.accuracy
    if isinstance(card, MultiLabelScorecard):
        measure, score = "Micro-F1", card.micro_f1
    say(f"{measure} on {counted(card.count, noun)}, not learned: {score:.1%}")
    if card.learned:
        say(f"{card.learned:,} of them equal rows that were learned.")
    if card.untested:
        say(f"That leaves out {counted(len(card.untested), 'class')}. `score` checks all.")


def _say_result(result: Any, left_out: list[str], noun: str, model: Path, classes: int) -> None:
    from keras_plastic._base.text import counted
    from keras_plastic.data.internal import warn_of_left_out

    warn_of_left_out(left_out)
    parts = [f"Learned {counted(result.count, noun)}"]
    if result.corrected:
        parts.append(f"{result.corrected:,} replaced or taken out")
    if result.repeated:
        parts.append(f"{result.repeated:,} known already")
    if left_out:
        parts.append(f"{len(set(left_out)):,} skipped")
    verb = "has" if result.changed else "is unchanged, with"
    say(f"{', '.join(parts)}. {model} {verb} {counted(classes, 'class')}.")
