"""The commands that correct a classifier."""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._changing import add_dry_run, add_model, alone_with, changing, show_change
from ._reading_flags import add_example_flags, as_paths, pair, reading_options


@dataclasses.dataclass
class Correction:
    """A command that changes a classifier. It has what `main` asks of a command's module."""

    add_own: Callable[[argparse.ArgumentParser], Any]
    change: Callable[[Any, argparse.Namespace], None]
    without_keras: Callable[[argparse.Namespace], int | None] | None = None

    def __post_init__(self) -> None:
        self.__doc__ = self.change.__doc__

    def add_arguments(self, parser: argparse.ArgumentParser, arguments: list[str]) -> None:
        add_model(parser)
        add_dry_run(parser)
        self.add_own(parser)

    def execute(self, options: argparse.Namespace) -> int:
        with changing(options) as clf:
            self.change(clf, options)
        return 0


def _add_examples(parser: argparse.ArgumentParser) -> None:
    add_example_flags(parser, "photos, folders of them, or tables, as for `learn`")
    parser.add_argument("--text", action="store_true", help="each PATH is a text that was learned")
    parser.add_argument("--weight-column", metavar="HEADING", help="if it had weights of 0")


def _examples(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `forget` or `relabel`."""
    return {
        "x": options.folders if options.text else as_paths(options.folders),
        "y": options.name,
        "sample_weight": options.weight_column,
        **reading_options(options),
    }


def _forget(clf: Any, options: argparse.Namespace) -> None:
    """Take photos or rows out of a classifier, as if it had never learned them."""
    clf.forget(**_examples(options))


def _relabel(clf: Any, options: argparse.Namespace) -> None:
    """Give learned photos or rows the labels that they have now, or that of --class."""
    clf.relabel(**_examples(options))


def _class(clf: Any, name: str) -> Any:
    """On the command line, 7 is the class of that number if the classes are numbers."""
    return next((known for known in clf.classes if str(known) == name), name)


def _renamed(clf: Any, pairs: list[tuple[str, str]]) -> dict[Any, Any]:
    import numpy as np

    from keras_plastic.data.internal import classes_for

    new = classes_for(np.array([name for _, name in pairs]), clf.classes).tolist()
    return {_class(clf, old): name for (old, _), name in zip(pairs, new, strict=True)}


def _add_pairs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pairs", nargs="+", type=pair, metavar="OLD=NEW", help="one for each class")


def _rename(clf: Any, options: argparse.Namespace) -> None:
    """Rename a classifier's classes."""
    names = _renamed(clf, options.pairs)
    after = [names.get(name, name) for name in clf.classes]
    twice = [name for name in names.values() if after.count(name) > 1]
    if twice:
        raise ValueError(f"Two classes would be called {twice[0]!r}. To make them one, use `join`.")
    clf.rename(names)


def _rename_in_the_header(options: argparse.Namespace) -> int | None:
    """Give classes other words as names. Numbers, label sets and mistakes need the classifier."""
    from keras_plastic._stored.classifier_file import current_header, replace_header

    names = dict(options.pairs)
    given = Path(options.model).expanduser()
    if not (given.is_file() and all(new[:1].isalpha() for new in names.values())):
        return None
    with alone_with(given, dry_run=options.dry_run) as path:
        header = current_header(path)
        if header is None or header["label_sets"] is not None:
            return None
        old = header["classes"]
        new = [names.get(name, name) for name in old]
        if not names.keys() <= set(old) or len({name.casefold() for name in new}) < len(new):
            return None
        if not options.dry_run:
            replace_header(path, header | {"classes": new})
    counts = header["summary"]["examples"]
    show_change(dict(zip(old, counts, strict=True)), dict(zip(new, counts, strict=True)), options)
    return 0


def _add_classes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("classes", nargs="+", metavar="CLASS", help="their names")


def _add_joined(parser: argparse.ArgumentParser) -> None:
    _add_classes(parser)
    parser.add_argument("--into", metavar="NAME", help="an old or new class (default: the first)")


def _join(clf: Any, options: argparse.Namespace) -> None:
    """Make several classes one. Only their examples can part them again, with `relabel`."""
    into = options.classes[0] if options.into is None else options.into
    clf.rename(_renamed(clf, [(name, into) for name in options.classes]))


def _drop(clf: Any, options: argparse.Namespace) -> None:
    """Remove classes without their examples, whose spread may stay in the sums."""
    clf.drop(*(_class(clf, name) for name in options.classes))


def _add_others(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("others", nargs="+", metavar="OTHER.keras", help="they are not changed")


def _merge(clf: Any, options: argparse.Namespace) -> None:
    """Add to a classifier what others with the same encoder have learned."""
    paths = [Path(path).expanduser().resolve() for path in (options.model, *options.others)]
    if len(set(paths)) < len(paths):
        raise ValueError("A classifier is named twice, so its examples would count twice.")
    for other in options.others:
        clf.merge(type(clf).load(other))


forget = Correction(_add_examples, _forget)
relabel = Correction(_add_examples, _relabel)
rename = Correction(_add_pairs, _rename, _rename_in_the_header)
join = Correction(_add_joined, _join)
drop = Correction(_add_classes, _drop)
merge = Correction(_add_others, _merge)
