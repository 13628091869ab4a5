"""Create an image classifier from folders of photos, or add classes and photos to one."""

import argparse
import collections
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from ._printing import say, say_table

_DEFAULT_ENCODER = "photos"
_USUAL_SIDE = 224
_MANY_FEATURES = 7000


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
        f"prior (default: {_DEFAULT_ENCODER}). On natural photos a pretrained model is much better",
    )
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="SIDE",
        help="for a deep prior (default: its own), or for a model that takes any size "
        f"(default: {_USUAL_SIDE})",
    )


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic import _files
    from keras_plastic._text import counted, printable
    from keras_plastic.data._reading import warn_of_skipped
    from keras_plastic.incremental import _archive, _photos

    given = Path(options.model).expanduser()
    path, sources = _archive.checked_target(given), _photos.paths_in(options.folders) or []
    if options.dry_run:
        known = kp.IncrementalClassifier.load(given).classes if path.exists() else []
        listing = _photos.listed(sources, options.name, known)
        _say_classes([name for split, _, name in listing.files if split == "train"], known, "files")
        warn_of_skipped(listing.skipped)
        say("Nothing was learned.")
        return 0
    _files.check_writable(path)
    waiting = f"Waiting for another command that is changing {printable(given)}."
    with _files.taking_turns(path, lambda: print(waiting, file=sys.stderr, flush=True)):
        clf = _opened(given, options) if path.exists() else _created(options)
        before, listing = clf.classes, _photos.listed(sources, options.name, clf.classes)
        new = clf._learn_files(listing)
        if new.hashes:
            clf.save(path)
    for table in listing.tables:
        say(f"The labels are from {table}.")
    _say_classes(list(new.hashes.values()), before, "photos")
    if not isinstance(clf.head, kp.incremental.MultiHead):
        _say_accuracies(clf, listing)
    warn_of_skipped(listing.skipped)
    counts = [f"Learned {counted(len(new.hashes), 'photo')}"]
    counts += [f"{new.repeated:,} known already"] * bool(new.repeated)
    counts += [f"{len(listing.skipped):,} skipped"] * bool(listing.skipped)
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
    from keras_plastic._text import counted
    from keras_plastic.incremental import _photos

    for split in ("validation", "test"):
        held_out, noun = _photos.names_in(listing, split), f"{split} photo"
        names, learned = _photos.unseen(held_out, clf._hashes, listing.skipped)
        if learned:
            say(f"Not scored, because the same file has been learned: {counted(learned, noun)}.")
        if right := clf._marks(names, None, listing.skipped):
            share = sum(right) / len(right)
            say(f"Accuracy on {counted(len(right), noun)}, not learned: {share:.1%}")


def _created(options: argparse.Namespace) -> Any:
    import keras_plastic as kp

    name = _DEFAULT_ENCODER if options.encoder is None else options.encoder
    encoder = _encoder(name, options.image_size)
    clf = kp.IncrementalClassifier(encoder, head=kp.incremental.ExactHead(balanced=True))
    shape = encoder.outputs[0].shape[1:]
    if None not in shape and (features := math.prod(shape)) > _MANY_FEATURES:
        warnings.warn(
            f"This encoder puts out {features:,} features, so the classifier will take over "
            f"{2 * features**2 // 10**6:,} MB. One that pools more would be smaller and faster.",
            stacklevel=1,
        )
    return clf


def _opened(path: Path, options: argparse.Namespace) -> Any:
    """A script may give the same flags every time, but not others."""
    import keras_plastic as kp

    clf, side = kp.IncrementalClassifier.load(path), options.image_size
    same = side is None or (clf._shape or ())[:2] == (side, side)
    if same and options.encoder is not None:
        other = kp.IncrementalClassifier(_encoder(options.encoder, side))
        same = other._checked_weights() == clf._checked_weights()
    if not same:
        raise ValueError(
            f"{path} was made with another encoder or image size, which cannot change "
            "without its photos. Leave --encoder and --image-size out, or start a new file."
        )
    return clf


def _encoder(name: str, side: int | None) -> Any:
    import keras

    import keras_plastic as kp
    from keras_plastic import _checks
    from keras_plastic._models import takes_raw_pixels
    from keras_plastic.incremental import _archive

    if side is not None:
        _checks.integer("--image-size", side)
    path = Path(name).expanduser()
    if not (os.path.isfile(path) or path.suffix in (".keras", ".h5")):
        model = kp.zoo.deep_prior(name)
        return (
            kp.zoo.deep_prior(name, input_shape=(side, side, model.input_shape[3]))
            if side
            else model
        )
    if _archive.is_classifier(path):
        model = kp.IncrementalClassifier.load(path).encoder
    else:
        model = _archive.read_model(path)
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, 3))]
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) == 1 and len(shape) == 3 and None in shape:
        usual = (side or _USUAL_SIDE, side or _USUAL_SIDE, 3)
        sized = tuple(own or other for own, other in zip(shape, usual, strict=True))
    elif side and shape[:2] != (side, side):
        raise ValueError(f"{path} takes inputs of shape {shape}, so leave --image-size out.")
    else:
        sized = shape
    raw = len(inputs) == 1 and inputs[0].dtype != "uint8" and takes_raw_pixels(model)
    if sized == shape and not raw:
        return model
    scaling = [keras.layers.Rescaling(255)] if raw else []
    return keras.Sequential([keras.Input(sized, dtype=inputs[0].dtype), *scaling, model])
