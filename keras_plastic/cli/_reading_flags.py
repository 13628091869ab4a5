"""The flags that say how to read a user's data."""

import argparse
from pathlib import Path
from typing import Any


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how to read the data")
    group.add_argument(
        "--split",
        dest="splits",
        action="append",
        type=pair,
        metavar="NAME=ROLE",
        help="a folder, table or array suffix is train, val, test, skip or class; can be repeated",
    )
    group.add_argument("--classes-from", choices=["folders", "table"], help="where both could")
    for name in ("file", "label", "split"):
        group.add_argument(
            f"--{name}-column", type=_column, metavar="COLUMN", help="a heading, or a number from 1"
        )
    group.add_argument(
        "--relabel",
        action="append",
        type=pair,
        metavar="OLD=NEW",
        help="rename a label, or with no NEW leave its examples out; can be repeated",
    )
    group.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="of grey image files with more than 8 bits",
    )


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as arguments of `kp.data.load`."""
    names = "classes_from", "file_column", "label_column", "split_column", "pixel_range"
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    return given | {
        name: dict(v) for name in ("splits", "relabel") if (v := getattr(options, name))
    }


def add_example_flags(parser: argparse.ArgumentParser, about: str) -> None:
    """For a command that gives a classifier labelled examples."""
    parser.add_argument("folders", nargs="+", metavar="PATH", help=about)
    parser.add_argument(
        "--class", dest="name", metavar="NAME", help="all the folders or files are of this class"
    )
    parser.add_argument(
        "--columns",
        nargs="+",
        metavar="HEADING",
        help="of a CSV's features or text (default: those learned, or all that are nothing else)",
    )
    add_reading_flags(parser)


def example_options(options: argparse.Namespace) -> dict[str, Any]:
    return reading_options(options) | ({"columns": options.columns} if options.columns else {})


def paths_of(options: argparse.Namespace) -> list[Path]:
    from keras_plastic.incremental._photos import paths_in

    return paths_in(options.folders) or []


def add_unknown_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--false-alarms",
        type=float,
        metavar="RATE",
        help='after `calibrate`: answer "unknown" to the most novel inputs, and so to this share '
        "of ordinary ones, such as 0.05",
    )
    parser.add_argument("--unknown", metavar="NAME", help="another name for that answer")


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, and found {text!r}")
    return name, value


def _column(text: str) -> str | int:
    return int(text) if text.isascii() and text.isdigit() else text
