"""Create an image classifier from folders of photos, or add classes and photos to one."""

import argparse
import collections
import sys
from pathlib import Path
from typing import Any

from ._printing import say, say_notes, say_table
from ._reading_flags import add_reading_flags, reading_options


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("model", metavar="MODEL.keras", help="it is created if it is not there")
    parser.add_argument(
        "folders",
        nargs="+",
        metavar="FOLDER",
        help="one folder of photos per class, or photos with a CSV of labels, or that CSV; "
        "val/ and test/ are scored and not learned",
    )
    parser.add_argument(
        "--class", dest="name", metavar="NAME", help="all the folders or files are of this class"
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="only show the classes that the folders give; what is learned cannot be taken back",
    )
    parser.add_argument(
        "--encoder",
        help="for a new classifier: a .keras model that takes images scaled to [0, 1], or a deep "
        "prior (default: photos). On natural photos a pretrained model is much better",
    )
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="SIDE",
        help="for a deep prior (default: its own), or for a model that takes any size "
        "(default: 224)",
    )
    add_reading_flags(parser)


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic._base import _files
    from keras_plastic._base._text import counted, printable
    from keras_plastic.data._account import Reading
    from keras_plastic.data._reading import warn_of_skipped
    from keras_plastic.incremental import _archive, _from_flags, _photos

    given = Path(options.model).expanduser()
    path, sources = _archive.checked_target(given), _photos.paths_in(options.folders) or []
    reading = Reading(**reading_options(options))
    if options.dry_run:
        known = kp.IncrementalClassifier.load(given).classes if path.exists() else []
        listing = _photos.listed(sources, options.name, known, reading)
        listing.doubts += listing.held_out
        listing._warn_of_doubts()
        say_notes(listing.notes)
        _say_classes([name for split, _, name in listing.files if split == "train"], known, "files")
        warn_of_skipped(listing.left_out)
        say("Nothing was learned.")
        return 0
    _files.check_writable(path)
    waiting = f"Waiting for another command that is changing {printable(given)}."
    with _files.taking_turns(path, lambda: print(waiting, file=sys.stderr, flush=True)):
        flags = options.encoder, options.image_size
        clf = _from_flags.opened(given, *flags) if path.exists() else _from_flags.created(*flags)
        before, listing = clf.classes, _photos.listed(sources, options.name, clf.classes, reading)
        new = clf._learn_files(listing, reading)
        if new.hashes:
            clf.save(path)
    say_notes(listing.notes)
    for table in listing.tables:
        say(f"The labels are from {table}.")
    _say_classes(list(new.hashes.values()), before, "photos")
    if not isinstance(clf.head, kp.incremental.MultiHead):
        _say_accuracies(clf, listing)
    warn_of_skipped(listing.left_out)
    counts = [f"Learned {counted(len(new.hashes), 'photo')}"]
    counts += [f"{new.repeated:,} known already"] * bool(new.repeated)
    counts += [f"{len(listing.left_out):,} skipped"] * bool(listing.left_out)
    state = "has" if new.hashes else "is unchanged, with"
    say(f"{', '.join(counts)}. {given} {state} {counted(len(clf.classes), 'class')}.")
    if len(clf.classes) == 1:
        say("Until it has a second class, it takes every photo for this one.")
    return 0


def _say_classes(names: list[str], known: list[Any], unit: str) -> None:
    """How often each name occurs, in the order of the classifier's outputs."""
    from keras_plastic.incremental._photos import labels_like

    found = collections.Counter(labels_like(names, known).tolist())
    rows = [[name, "", f"{found.pop(name):,}"] for name in known if name in found]
    rows += [[name, "new", f"{count:,}"] for name, count in sorted(found.items())]
    if rows:
        say_table(["class", "", unit], rows, text=2)


def _say_accuracies(clf: Any, listing: Any) -> None:
    """A held-out file may be a copy of one that was learned, by this command or an earlier one."""
    from keras_plastic._base._text import counted
    from keras_plastic.incremental import _photos

    for split in ("validation", "test"):
        held_out, noun = _photos.names_in(listing, split), f"{split} photo"
        names, learned = _photos.unseen(held_out, clf._hashes, listing.left_out)
        if learned:
            say(f"Not scored, because the same file has been learned: {counted(learned, noun)}.")
        if right := clf._marks(names, None, listing.left_out):
            share = sum(right) / len(right)
            say(f"Accuracy on {counted(len(right), noun)}, not learned: {share:.1%}")
