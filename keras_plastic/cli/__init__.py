"""The `keras-plastic` command, one file per subcommand: parse, call, print.

The launcher loads this package by itself, so its files import each other relatively, and import
`keras_plastic` only inside `execute`. A command may also have `without_keras`, which is tried
first. That may import only `_base` and `_stored`, and returns None to leave the work to `execute`.
"""

import argparse
import contextlib
import difflib
import importlib.metadata
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import (
    _calibrate,
    _check,
    _corrections,
    _data,
    _diagnose,
    _export,
    _info,
    _learn,
    _predict,
    _report,
    _run,
    _score,
    _search,
    _status,
    _stream,
    _sweep,
)

_COMMANDS: dict[str, Any] = {
    "run": _run,
    "sweep": _sweep,
    "status": _status,
    "report": _report,
    "search": _search,
    "diagnose": _diagnose,
    "stream": _stream,
    "learn": _learn,
    "predict": _predict,
    "info": _info,
    "score": _score,
    "calibrate": _calibrate,
    "forget": _corrections.forget,
    "relabel": _corrections.relabel,
    "rename": _corrections.rename,
    "join": _corrections.join,
    "drop": _corrections.drop,
    "merge": _corrections.merge,
    "export": _export,
    "data": _data,
    "check": _check,
}
_BRIEF = (
    *("learn", "predict", "info", "score", "calibrate", "data"),
    *("forget", "relabel", "rename", "join", "drop", "merge"),
)
"""Starting is much of their time."""


def main(
    arguments: Sequence[str] | None,
    prepare: Callable[[bool], None],
    bare_package: Callable[[], contextlib.AbstractContextManager[None]],
) -> int:
    """Run the command and return its exit status.

    `prepare(brief)` imports Keras. Within `bare_package()`, the package's parts do not.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        "keras-plastic",
        description="Networks that must keep learning: experiments, and your own classifiers.",
        epilog="Set KERAS_PLASTIC_DEBUG=1 to see the traceback of an error.",
    )
    parser.add_argument("--version", action="version", version=_version())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {}
    for name, command in _COMMANDS.items():
        parsers[name] = commands.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        command.add_arguments(parsers[name], arguments)
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        parsers[options.command].error(_unknown_flag(unknown, parsers[options.command]))
    command = _COMMANDS[options.command]
    if getattr(command, "without_keras", None):
        with bare_package():
            status = command.without_keras(options)
        if status is not None:
            return int(status)
    prepare(options.command in _BRIEF)
    return int(command.execute(options))


def _version() -> str:
    try:
        return importlib.metadata.version("keras-plastic")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _unknown_flag(unknown: list[str], parser: argparse.ArgumentParser) -> str:
    flags = [word.strip("[]") for word in parser.format_usage().split() if "--" in word[:3]]
    nearest = difflib.get_close_matches(unknown[0].partition("=")[0], flags, n=1)
    return f"unknown argument {unknown[0]}" + (f"; did you mean {nearest[0]}?" if nearest else "")
