"""Flags that set values of a configuration."""

import argparse
import datetime
import os
import re
import tomllib
from pathlib import Path
from typing import Any

_SECTIONS = {
    "data": "a data set's name or path (default: fashion_mnist_small)",
    "stream": "class_incremental (the default), random_labels, or another of kp.streams",
    "model": "mlp (the default), resnet18, wide_resnet, vit_tiny, or file.py:function",
    "optimizer": "the name of a Keras optimizer (default: adam)",
    "function": "file.py:function, a loop of your own in place of a model and its training",
}
_SETTINGS = {
    "loss": "the name of a Keras loss (default: cross-entropy)",
    "precision": "float32, mixed_bfloat16 or mixed_float16",
    "eval-every": "also evaluate every so many steps",
    "diagnostics": "true: measure sign entropy, dormancy, ranks and norms after each task",
    "accuracy-matrix": "true: measure the accuracy on every task after each task",
    "checkpoint-every": "also save every so many steps",
    "plan": "auto, xla_loop, xla_step, graph or eager",
    "steps-per-call": "for the plan xla_loop",
}
_EPILOG = (
    "Any key of a section is a flag too, and replaces the file's value: --model.width 64, "
    "--stream.tasks 20, --optimizer.learning_rate 3e-4. --method.KEY sets a key of the --method "
    "before it."
)


class Override(argparse.Action):
    """Collects (dotted key, text) in the order given."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        namespace.overrides = [*namespace.overrides, (self.dest, values)]


def add_config_flags(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Adds a flag for each key of a configuration, and each dotted one that `arguments` uses."""
    parser.set_defaults(overrides=[])
    parser.epilog = _EPILOG
    for name, text in _SECTIONS.items():
        flags = ["--data", "--dataset"] if name == "data" else [f"--{name}"]
        parser.add_argument(*flags, action=Override, metavar="NAME", help=text)
    parser.add_argument(
        "--method",
        action=Override,
        metavar="NAME",
        help="a method or regularizer, such as l2_init, or file.py:Class; can be repeated",
    )
    for name, text in _SETTINGS.items():
        parser.add_argument(f"--{name}", action=Override, metavar="VALUE", help=text)
    dotted = (re.match(r"--[\w-]+(\.[\w-]+)+(?==|$)", argument) for argument in arguments)
    for flag in dict.fromkeys(match[0] for match in dotted if match):
        parser.add_argument(flag, action=Override, dest=_key(flag), help=argparse.SUPPRESS)


def _key(flag: str) -> str:
    """Returns a flag's dotted key. Dashes stand for underscores, except in a variant's label."""
    parts = flag.removeprefix("--").split(".")
    return ".".join(
        part if before in ("variants", "colours") else part.replace("-", "_")
        for before, part in zip(["", *parts], parts, strict=False)
    )


def overrides(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the flags' values by their dotted keys, in the order in which to set them."""
    result: dict[str, Any] = {}
    methods: list[str] = []
    from_toml_file = os.path.isfile(options.config or "") and not options.config.endswith(".py")
    for key, text in options.overrides:
        if from_toml_file and (key in ("data", "data.name") or ".py:" in text):
            text = _from_here(text)
        if key == "method":
            methods.append(text)
            continue
        key = re.sub(r"^method\.", f"methods.{len(methods) - 1}." if methods else "methods.", key)
        result.pop(key, None)  # the last flag wins
        result[key] = text if key in _SECTIONS or key.endswith(".name") else _value(text)
    return ({"methods": methods} if methods else {}) | result


def _from_here(text: str) -> str:
    """Returns a flag's path as an absolute one, since a TOML file's are relative to the file."""
    return str(Path.cwd() / text) if Path(re.sub(r"(?<=\.py):\w+$", "", text)).exists() else text


def _value(text: str) -> Any:
    """Returns the text read as a TOML value. Anything else stays text, as do dates and times."""
    if text in ("True", "False"):
        return text == "True"
    try:
        table = tomllib.loads(f"flag = {{ value = {text}, end = 0 }}")["flag"]
    except tomllib.TOMLDecodeError:
        return float(text) if re.fullmatch(r"[+-]?(\.\d+|\d+\.)([eE][+-]?\d+)?", text) else text
    whole = table.keys() == {"value", "end"}  # and no part was a comment or another key
    is_time = isinstance(table["value"], datetime.date | datetime.time)
    return table["value"] if whole and not is_time else text
