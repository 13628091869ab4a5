"""Write docs/api.md from the docstrings, and docs/commands.md from the commands' parsers.

python scripts/write_reference.py

The tests of releases record the interface with `public_names`, `parameters`, `members` and
`parsers`.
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
PAGE_WIDTH = 100
LAUNCHER_NAMES = ("prepare", "plain_errors", "run_recipe")
_MADE_BY_US = {
    kp.CompiledStep,
    kp.Diagnosis,
    kp.DivergedError,
    kp.Result,
    kp.data.Dataset,
    kp.data.Split,
    kp.experiments.Report,
    kp.experiments.RunStatus,
    kp.incremental.Scorecard,
    kp.methods.Setup,
    kp.methods.Step,
    kp.methods.TaskData,
    kp.search.SearchResult,
    kp.streams.Stream,
    kp.streams.Task,
    kp.units.Consumer,
    kp.units.Slices,
    kp.units.UnitMap,
    kp.units.Units,
}
"""The classes whose instances only the library makes. They are listed without a signature."""


def pages() -> dict[str, str]:
    """Return the text of each page, by its file name."""
    paragraphs = {"api.md": api_page(), "commands.md": commands_page()}
    return {file: "\n\n".join([NOTICE, *parts]) + "\n" for file, parts in paragraphs.items()}


def api_page() -> Iterator[str]:
    """Yield the paragraphs of api.md: a heading and a list for each module."""
    by_module = collections.defaultdict[str, list[str]](list)
    for path, value in public_names().items():
        module, _, name = path.rpartition(".")
        by_module[module].append(_entry(name, value))
    yield API
    for module, entries in by_module.items():
        yield f"## `{module}`"
        yield "\n".join(entries)


def public_names() -> dict[str, Any]:
    """Return the public functions and classes by their dotted paths, each once, top level first."""
    top_level = {f"kp.{name}": getattr(kp, name) for name in [*kp.__all__, "control", "sklearn"]}
    by_path = {path: value for path, value in top_level.items() if callable(value)}
    modules = {path: value for path, value in top_level.items() if inspect.ismodule(value)}
    for path, module in modules.items():
        for name in module.__all__:
            value = getattr(module, name)
            if value not in by_path.values():
                by_path[f"{path}.{name}"] = value
    for name in LAUNCHER_NAMES:
        by_path[f"keras_plastic_launcher.{name}"] = getattr(keras_plastic_launcher, name)
    return by_path


def _entry(name: str, value: Any) -> str:
    """Return a list item with the signature, the docstring's first paragraph, and any members."""
    call = name if value in _MADE_BY_US else f"{name}{inspect.Signature(parameters(value))}"
    summary = str(inspect.getdoc(value)).partition("\n\n")[0]
    item = f"- `{call}`: {_markdown(summary)}"
    if inspect.isclass(value) and members(value):
        item += " Has " + ", ".join(f"`.{member}`" for member in members(value)) + "."
    return _wrap_item(item)


def parameters(value: Any) -> list[inspect.Parameter]:
    """Return the parameters of a function or a class, without types and without `self`.

    A class whose instances only the library makes has none.
    """
    if inspect.isclass(value):
        if value in _MADE_BY_US or value.__init__ is object.__init__:
            return []
        value = value.__init__
    return [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(value).parameters.items()
        if name != "self"
    ]


def members(kind: type) -> dict[str, Any]:
    """Return the public methods and properties that this package adds to a class, by name."""
    our_bases = [base for base in kind.__mro__ if base.__module__.startswith("keras_plastic.")]
    others = [base for base in kind.__mro__ if base not in our_bases]
    # River is a base only where it is installed.
    described_elsewhere = [base for base in others if not base.__module__.startswith("river.")]
    if kp.methods.Method in our_bases[1:]:  # its hooks are described once
        described_elsewhere.append(kp.methods.Method)
    return {
        name: getattr(kind, name)
        for base in our_bases
        for name, value in vars(base).items()
        if _is_for_users(name, value)
        and not any(hasattr(other, name) for other in described_elsewhere)
    }


def _is_for_users(name: str, value: Any) -> bool:
    """Return whether a class's attribute is a method or a property that users call."""
    is_for_keras = name.endswith("_own_variables")
    is_from_scikit_learn = re.fullmatch(r"set_\w+_request", name)
    if name.startswith("_") or is_for_keras or is_from_scikit_learn:
        return False
    return inspect.isroutine(value) or isinstance(value, property | functools.cached_property)


def commands_page() -> Iterator[str]:
    """Yield the paragraphs of commands.md, whose table has a row for each command."""
    rows = ["| `keras-plastic` | Does | Flags |", "| --- | --- | --- |"]
    for name, parser in parsers().items():
        actions = parser._actions  # argparse has no public way to list them
        positionals = [_positional(action) for action in actions if not action.option_strings]
        flags = [f"`{action.option_strings[0]}`" for action in actions if action.option_strings]
        usage = " ".join([name, *positionals])
        rows.append(f"| `{usage}` | {_markdown(str(parser.description))} | {' '.join(flags)} |")
    yield COMMANDS
    yield "\n".join(rows)


def parsers() -> dict[str, argparse.ArgumentParser]:
    """Return a parser for each command, by the command's name."""
    by_name = {}
    for name, command in cli._COMMANDS.items():
        by_name[name] = argparse.ArgumentParser(name, description=command.__doc__, add_help=False)
        command.add_arguments(by_name[name], [])
    return by_name


def _positional(action: argparse.Action) -> str:
    """Return a positional argument as a usage line shows it."""
    name = action.metavar or action.dest.upper()
    by_nargs = {"+": f"{name}...", "*": f"[{name}...]", "?": f"[{name}]"}
    return by_nargs.get(str(action.nargs), str(name))


def _markdown(text: str) -> str:
    """Put `text` on one line, escape it outside its code spans, and link the docs that it names."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    for index in range(0, len(parts), 2):  # the code spans are at the odd indices
        escaped = re.sub(r"[*<\[]", r"\\\g<0>", parts[index])
        parts[index] = re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", escaped)
    return "".join(parts)


def _wrap_item(item: str) -> str:
    """Wrap a list item, so that no line starts with a sign that Markdown takes for a bullet."""
    glued = re.sub(r" (?=[-+*>] )", "\0", item)
    wrapped = textwrap.fill(
        glued, PAGE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return wrapped.replace("\0", " ")


if __name__ == "__main__":
    for file, text in pages().items():
        (DOCS / file).write_text(text, encoding="utf-8")
