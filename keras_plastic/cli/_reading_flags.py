"""The flags that say how to read a user's data."""

import argparse
from pathlib import Path
from typing import Any

_AS_GIVEN = (
    "classes_from",
    "file_column",
    "label_separator",
    "split_column",
    "pixel_range",
    "columns",
    "id_column",
    "repeats",
    "decimal",
    "date_order",
    "sheet",
)
_PAIRS = ("splits", "relabel", "column_types")


def add_cell_flags(parser: Any) -> None:
    """Adds the flags for what a table does not say about its own cells."""
    parser.add_argument(
        "--decimal", choices=[".", ","], help="if numbers like 1.200 do not show it"
    )
    parser.add_argument(
        "--date-order", choices=["dmy", "mdy"], help="if dates like 01/02/2024 do not show it"
    )
    parser.add_argument("--sheet", metavar="NAME", help="of an Excel workbook with several")


def add_format_flags(parser: Any) -> None:
    """Adds those, and the flag for what an image does not say about its pixels."""
    add_cell_flags(parser)
    parser.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="of grey image files with more than 8 bits (default: as it was learned)",
    )


def add_reading_flags(parser: argparse.ArgumentParser, *, multi_label: bool = False) -> None:
    """Adds the flags that `kp.data.load` has as arguments, and those for `multi_label`."""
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
    about_column = "a heading, or a number from 1"
    about_labels = about_column
    if multi_label:
        about_labels += "; repeat it for several labels, each with a column of 0 and 1"
    group.add_argument("--file-column", type=column, metavar="COLUMN", help=about_column)
    group.add_argument(
        "--label-column", action="append", type=column, metavar="COLUMN", help=about_labels
    )
    if multi_label:
        group.add_argument(
            "--label-separator",
            metavar="TEXT",
            help="between several labels in a cell (default: as learned, or the one of , ; | that "
            "the cells have)",
        )
    group.add_argument("--split-column", type=column, metavar="COLUMN", help=about_column)
    group.add_argument(
        "--relabel",
        action="append",
        type=pair,
        metavar="OLD=NEW",
        help="rename a label, or with no NEW leave its examples out; can be repeated",
    )
    add_column_flags(group)
    add_format_flags(group)


def add_column_flags(group: Any) -> None:
    """Adds the flags that choose a table's inputs, and their types."""
    group.add_argument(
        "--columns",
        nargs="+",
        metavar="HEADING",
        help="of a table's features or text (default: those learned, or all that are nothing else)",
    )
    group.add_argument(
        "--column-type",
        dest="column_types",
        action="append",
        type=pair,
        metavar="HEADING=TYPE",
        help="number, category, date or ignore (default: by its cells); can be repeated",
    )


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the flags of this file that were given, as keyword arguments."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    arguments = {name: given[name] for name in _AS_GIVEN if name in given}
    if "label_column" in given:
        columns = given["label_column"]
        arguments["label_column"] = columns[0] if len(columns) == 1 else columns
    return arguments | {name: dict(given[name]) for name in _PAIRS if name in given}


class _OneOrSet(argparse.Action):
    """Stores a flag's value, or if it is repeated the set of them."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        earlier = getattr(options, self.dest)
        if earlier is not None:
            value = {value} | (earlier if isinstance(earlier, set) else {earlier})
        setattr(options, self.dest, value)


def add_example_flags(parser: argparse.ArgumentParser, about: str) -> None:
    """Adds the arguments of a command that gives a classifier labelled examples."""
    parser.add_argument("folders", nargs="+", metavar="PATH", help=about)
    parser.add_argument(
        "--class",
        dest="name",
        action=_OneOrSet,
        metavar="NAME",
        help="all the folders or files are of this class; repeat it for several labels",
    )
    add_reading_flags(parser, multi_label=True)


def as_paths(words: list[str]) -> list[Path]:
    from keras_plastic.data.internal import paths_in

    return paths_in(words)


def add_unknown_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--false-alarms",
        type=float,
        metavar="RATE",
        help='after `calibrate`: answer "unknown" to the most novel inputs, and so to this share '
        "of ordinary ones, such as 0.05",
    )
    parser.add_argument("--unknown", metavar="NAME", help="another name for that answer")


def unknown_answer(options: argparse.Namespace, classes: list[Any]) -> Any:
    """Returns --unknown, as a number if the classes are numbers."""
    from keras_plastic.data.internal import class_for

    return None if options.unknown is None else class_for(options.unknown, classes)


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, and found {text!r}")
    return name, value


def column(text: str) -> str | int:
    return int(text) if text.isascii() and text.isdigit() else text
