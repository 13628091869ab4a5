"""What the commands that change a classifier share: taking turns, and saving atomically."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._printing import say, say_notes, say_table


def add_model(
    parser: argparse.ArgumentParser, about: str = "a classifier that `learn` made"
) -> None:
    parser.add_argument("model", metavar="MODEL.keras", help=about)


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the result, and save nothing")


@contextlib.contextmanager
def alone_with(given: Path, *, dry_run: bool) -> Iterator[Path]:
    """Yield the file to write, while no other command may."""
    from keras_plastic._base import file_io

    path = file_io.checked_target(given, ".keras")
    if dry_run:
        yield path
        return
    file_io.check_writable(path)
    with locked(path, given):
        yield path


def locked(path: Path, given: Path | str) -> contextlib.AbstractContextManager[None]:
    """Lock the file, and say so if that means waiting. `given` is the user's name for it."""
    from keras_plastic._base import file_io

    waiting = f"Waiting for another command that is changing {given}."
    return file_io.exclusive_access(path, lambda: say_notes([waiting]))


@contextlib.contextmanager
def changing(options: argparse.Namespace) -> Iterator[Any]:
    """Yield the classifier. Then save it, and show the classes whose examples changed."""
    import keras_plastic as kp

    given = Path(options.model).expanduser()
    with alone_with(given, dry_run=options.dry_run) as path:
        clf = kp.IncrementalClassifier.load(given)
        before = clf.counts
        yield clf
        after = clf.counts
        if not after:
            raise ValueError(
                f"Nothing was changed: {given} would have no class. Delete it instead."
            )
        if not options.dry_run:
            clf.save(path)
    show_change(before, after, options)


def show_change(before: dict[Any, Any], after: dict[Any, Any], options: argparse.Namespace) -> None:
    """Show the classes whose number of examples has changed."""
    from keras_plastic._base.text import counted

    given = Path(options.model).expanduser()
    rows = [
        [name, before.get(name, ""), after.get(name, "")]
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    if rows:
        say_table(["class", "before", "after"], rows, text=1)
    if options.dry_run:
        say(f"Nothing was saved. {given} would have {counted(len(after), 'class')}.")
    else:
        say(f"{given} has {counted(len(after), 'class')}.")
