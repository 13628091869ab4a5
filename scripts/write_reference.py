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

These names are the public interface, and [stay compatible](formats.md#the-promises). Anything else
may change. In the examples, `kp` is `keras_plastic` and `np` is NumPy. A class without a signature
is one that only the library makes."""
COMMANDS = """# Command reference

Warnings and errors go to standard error, and `KERAS_PLASTIC_DEBUG=1` adds the traceback. The exit
status is 0 on success, 1 for bad input or a failed run, 2 for a mistake in the flags, and 130 after
Ctrl-C."""
SIGNATURE_WIDTH = 88
TABLES = {"Args:": "Argument", "Attributes:": "Attribute", "Raises:": "Raises"}
"""The sections of a docstring that list names, with the heading of their first column."""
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
    """Yield the paragraphs of api.md: for each module a table of its names, and then each name."""
    by_module = collections.defaultdict[str, dict[str, Any]](dict)
    for path, value in public_names().items():
        by_module[path.rpartition(".")[0]][path] = value
    yield API
    yield " · ".join(_link(module, module) for module in by_module)
    for module, values in by_module.items():
        yield f"## `{module}`"
        rows = [[_link(path.rpartition(".")[2], path), _summary(v)] for path, v in values.items()]
        yield _table(["Name", "Summary"], rows)
        for path, value in values.items():
            yield from _entry(path, value)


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


def _entry(path: str, value: Any) -> Iterator[str]:
    """Yield the paragraphs about a function, or about a class and its members."""
    name = path.rpartition(".")[2]
    yield f"### `{path}`"
    if value not in _MADE_BY_US:
        yield _signature(name, value)
    yield from _paragraphs(value)
    for member, function in (members(value) if inspect.isclass(value) else {}).items():
        yield f"#### `{name}.{member}`"
        if callable(function):
            yield _signature(member, function)
        yield from _paragraphs(function)


def _signature(name: str, value: Any) -> str:
    text = f"{name}{inspect.Signature(parameters(value))}"
    # A line may break only between two parameters.
    glued = re.sub(r"(?<!,) ", "\0", text)
    lines = textwrap.fill(
        glued,
        SIGNATURE_WIDTH,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return _code("text", lines.replace("\0", " "))  # as Python, ruff would format it anew


def _summary(value: Any) -> str:
    return _markdown(str(inspect.getdoc(value)).partition("\n\n")[0])


def _paragraphs(value: Any) -> Iterator[str]:
    """Yield a docstring in Google's style as Markdown."""
    for paragraph in (inspect.getdoc(value) or "").split("\n\n"):
        title, _, rest = paragraph.partition("\n")
        if title in TABLES:
            items = re.split(r"\n(?=\S)", textwrap.dedent(rest))
            pairs = [item.partition(":")[::2] for item in items]
            rows = [[f"`{names}`", _markdown(meaning)] for names, meaning in pairs]
            yield _table([TABLES[title], "Meaning"], rows)
        elif title in ("Returns:", "Yields:"):
            yield f"**{title}** {_markdown(rest)}"
        elif title.lstrip().startswith(">>>"):
            yield _code("pycon", textwrap.dedent(paragraph))
        elif title.startswith("    "):
            yield _code("text", textwrap.dedent(paragraph))
        elif title.startswith("- "):
            yield "\n".join(_markdown(item) for item in re.split(r"\n(?=- )", paragraph))
        elif paragraph and paragraph != "Example:":
            yield _markdown(paragraph)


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
    """Yield the paragraphs of commands.md: a table of the commands, and one for each."""
    by_name = parsers()
    yield COMMANDS
    summaries = {name: _markdown(str(parser.description)) for name, parser in by_name.items()}
    yield _table(["Command", "Summary"], [[_link(name, name), summaries[name]] for name in by_name])
    for name, parser in by_name.items():
        actions = parser._actions  # argparse has no public way to list them
        positionals = [_argument(action) for action in actions if not action.option_strings]
        yield f"## `{name}`"
        yield _code("text", " ".join(["keras-plastic", name, *positionals, "[flags]"]))
        yield summaries[name]
        rows = [[f"`{_argument(action)}`", _help(action)] for action in actions]
        yield _table(["Argument", "Meaning"], rows)


def parsers() -> dict[str, argparse.ArgumentParser]:
    """Return a parser for each command, by the command's name."""
    by_name = {}
    for name, command in cli._COMMANDS.items():
        by_name[name] = argparse.ArgumentParser(name, description=command.__doc__, add_help=False)
        command.add_arguments(by_name[name], [])
    return by_name


def _argument(action: argparse.Action) -> str:
    """Return an argument or a flag as a usage line shows it."""
    name = str(action.metavar or action.dest.upper())
    if action.choices and not action.metavar:
        name = "{" + ",".join(map(str, action.choices)) + "}"
    by_nargs = {"+": f"{name}...", "*": f"[{name}...]", "?": f"[{name}]", "0": ""}
    return " ".join([*action.option_strings, by_nargs.get(str(action.nargs), name)]).strip()


def _help(action: argparse.Action) -> str:
    return _markdown((action.help or "") % vars(action))


def _link(text: str, heading: str) -> str:
    return f"[`{text}`](#{heading.replace('.', '').lower()})"


def _code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


def _markdown(text: str) -> str:
    """Put `text` on one line, escape it outside its code spans, and link the docs that it names."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    for index in range(0, len(parts), 2):  # the code spans are at the odd indices
        escaped = re.sub(r"[*<]|\[(?![^\]]*\]\()", r"\\\g<0>", parts[index])
        parts[index] = re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", escaped)
    return "".join(parts)


if __name__ == "__main__":
    for file, text in pages().items():
        (DOCS / file).write_text(text, encoding="utf-8")
