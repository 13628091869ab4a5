"""Write docs/api.md from the docstrings, and docs/commands.md from the commands' parsers.

python scripts/write_reference.py
"""

import argparse
import collections
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_plastic as kp
import keras_plastic_launcher
from keras_plastic import cli

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by scripts/write_reference.py. Edit the source. -->"
API = """# API reference

These names are the public interface, and [stay compatible](formats.md#the-promises); `kp` is
`keras_plastic`. Anything else may change. **`help(kp.train)` has each argument's meaning, an
example and the paper.** A class without brackets is one that only the library makes."""
COMMANDS = """# Command reference

**`keras-plastic COMMAND --help` has each argument's meaning and default.** Warnings and errors go
to standard error, and `KERAS_PLASTIC_DEBUG=1` adds the traceback. The exit status is 0 on success,
1 for bad input or a failed run, 2 for a mistake in the flags, and 130 after Ctrl-C."""


def public_names() -> dict[str, Any]:
    """Functions and classes, by module. The top level comes first."""
    top = {f"kp.{name}": getattr(kp, name) for name in [*kp.__all__, "sklearn"]}
    found = {name: value for name, value in top.items() if callable(value)}
    for prefix, module in top.items():
        for name in module.__all__ if inspect.ismodule(module) else ():
            if (value := getattr(module, name)) not in found.values():
                found[f"{prefix}.{name}"] = value
    for name in ("prepare", "plain_errors", "run_recipe"):
        found[f"keras_plastic_launcher.{name}"] = getattr(keras_plastic_launcher, name)
    return found


def members(kind: type) -> dict[str, Any]:
    """The public methods and properties that this package adds to a class."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("keras_plastic.")]
    theirs = [base for base in kind.__mro__ if base not in ours]
    if kp.methods.Method in ours[1:]:  # its hooks are described once
        theirs.append(kp.methods.Method)
    return {
        name: getattr(kind, name)
        for base in ours
        for name, value in vars(base).items()
        if not name.startswith("_") and not name.endswith("_own_variables")
        if not any(hasattr(other, name) for other in theirs)
        if not re.fullmatch(r"set_\w+_request", name)  # which scikit-learn adds
        if inspect.isroutine(value) or isinstance(value, property | functools.cached_property)
    }


def parameters(value: Any) -> list[inspect.Parameter]:
    """Without types. Empty for a class whose instances only this package makes."""
    if inspect.isclass(value):
        none = value in _MADE_BY_US or value.__init__ is object.__init__
        return [] if none else parameters(value.__init__)
    return [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(value).parameters.items()
        if name != "self"
    ]


_MADE_BY_US = {
    *(kp.Diagnosis, kp.DivergedError, kp.Result, kp.data.Dataset, kp.data.Split),
    *(kp.experiments.Report, kp.experiments.RunStatus, kp.methods.Setup, kp.methods.Step),
    *(kp.search.SearchResult, kp.streams.Stream, kp.streams.Task, kp.methods.TaskData),
    *(
        kp.units.Consumer,
        kp.units.UnitMap,
        kp.units.Units,
        kp.units.Slices,
        kp.incremental.Scorecard,
    ),
}


def parsers() -> dict[str, argparse.ArgumentParser]:
    found = {}
    for name, command in cli._COMMANDS.items():
        found[name] = argparse.ArgumentParser(name, description=command.__doc__, add_help=False)
        command.add_arguments(found[name], [])
    return found


def _text(words: str) -> str:
    """Markdown that shows them as they are, apart from code spans and the manual's pages."""
    parts = re.split(r"(`[^`]*`)", " ".join(words.split()))
    for index, part in enumerate(parts[::2]):
        plain = re.sub(r"[*<\[]", r"\\\g<0>", part)
        parts[2 * index] = re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", plain)
    return "".join(parts)


def _wrapped(text: str, indent: str = "") -> str:
    """No line starts with a sign that Markdown would take for a bullet."""
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    glued = re.sub(r" (?=[-+*>] )", "\0", text)
    return textwrap.fill(glued, 100, subsequent_indent=indent, **options).replace("\0", " ")


def _entry(name: str, value: Any) -> str:
    """Its signature, the first paragraph of its docstring, and its members."""
    call = name if value in _MADE_BY_US else f"{name}{inspect.Signature(parameters(value))}"
    summary = str(inspect.getdoc(value)).partition("\n\n")[0]
    own = ", ".join(f"`.{member}`" for member in members(value)) if inspect.isclass(value) else ""
    return _wrapped(f"- `{call}`: {_text(summary)}{f' Has {own}.' * bool(own)}", "  ")


def api_page() -> Iterator[str]:
    groups = collections.defaultdict[str, list[str]](list)
    for path, value in public_names().items():
        group, _, name = path.rpartition(".")
        groups[group].append(_entry(name, value))
    yield API
    for group, entries in groups.items():
        yield f"## `{group}`"
        yield "\n".join(entries)


def _argument(action: argparse.Action) -> str:
    if action.option_strings:
        return action.option_strings[0]
    name = action.metavar or action.dest.upper()
    return {"+": f"{name}...", "*": f"[{name}...]", "?": f"[{name}]"}.get(
        str(action.nargs), f"{name}"
    )


def commands_page() -> Iterator[str]:
    rows = ["| `keras-plastic` | Does | Flags |", "| --- | --- | --- |"]
    for name, parser in parsers().items():
        words = [_argument(action) for action in parser._actions]
        line = " ".join([name, *(word for word in words if word[0] != "-")])
        flags = " ".join(f"`{word}`" for word in words if word[0] == "-")
        rows.append(f"| `{line}` | {_text(str(parser.description))} | {flags} |")
    yield COMMANDS
    yield "\n".join(rows)


def pages() -> dict[str, str]:
    """The text of each file."""
    found = {"api.md": api_page(), "commands.md": commands_page()}
    return {file: "\n\n".join([NOTICE, *parts]) + "\n" for file, parts in found.items()}


if __name__ == "__main__":
    for file, text in pages().items():
        (DOCS / file).write_text(text, encoding="utf-8")
