"""What a report says was run."""

from collections.abc import Iterable
from typing import Any

from keras_plastic._base.text import printable
from keras_plastic._stored.listing import settings_text
from keras_plastic.experiments._experiment import DEFAULT_NAMES

_SECTIONS = ("data", "stream", "model", "optimizer")


def setup_of(configs: list[dict[str, Any]], commands: Iterable[str | None]) -> dict[str, str]:
    """Returns the data, stream, model, optimizer, function and command, from runs' config.json."""
    setup = {key: _summary([_section(config, key) for config in configs]) for key in _SECTIONS}
    functions = [config["settings"].get("function", {}) for config in configs]
    if any(functions):
        setup["function"] = _summary(functions)
        if all(functions):  # they need have none of the other sections
            setup = {key: text for key, text in setup.items() if text}
    setup["command"] = "; ".join(command for command in dict.fromkeys(commands) if command)
    return {key: text or "not recorded" for key, text in setup.items()}


def setup_text(setup: dict[str, str]) -> str:
    return "\n".join(f"{key.capitalize() + ':':11}{printable(text)}" for key, text in setup.items())


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    """Returns a name and settings for one section of one run; nothing if it has no such section.

    A run from `train` has no configuration, only a description of what it was given.
    """
    configured = (config.get("experiment") or {}).get(key)
    described = config["settings"].get(key)
    name = config["names"].get(key, "unnamed")
    if key == "data" and described:
        sizes = {k: described[k] for k in ("train", "validation", "test", "shape")}
        # A stream that makes its own data leaves the configuration's at its default.
        is_chosen = configured and configured["name"] != DEFAULT_NAMES["data"]
        return {"name": configured["name"] if configured and is_chosen else name, **sizes}
    if key == "optimizer" and not described:  # a classifier's run
        return {}
    if configured or not described:
        return configured or {}
    if key == "model":
        return {"name": name, "layers": len(described) - 1}
    if key == "optimizer":
        return {"name": described["class"], "learning_rate": described.get("learning_rate")}
    return {k: value for k, value in described.items() if value is not None}


def _summary(tables: list[dict[str, Any]]) -> str:
    """Returns each name with the settings that its tables share, and the keys that they vary."""
    parts = []
    for name in dict.fromkeys(table["name"] for table in tables if table):
        first, *others = [table for table in tables if table.get("name") == name]
        keys = dict.fromkeys(key for table in [first, *others] for key in table if key != "name")
        varied = [key for key in keys if any(other.get(key) != first.get(key) for other in others)]
        shared = {key: first.get(key) for key in keys if key not in varied}
        text = f"{name}({settings_text(shared)})" if shared else name
        parts.append(f"{text}, with varied {', '.join(varied)}" if varied else text)
    return "; ".join(parts)
