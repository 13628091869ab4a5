"""What a report says was run."""

from collections.abc import Iterable
from typing import Any

from keras_plastic._base.text import printable
from keras_plastic.experiments._grid import settings_text

_SECTIONS = ("data", "stream", "model", "optimizer")


def setup_of(configs: list[dict[str, Any]], commands: Iterable[str | None]) -> dict[str, str]:
    """The data, stream, model, optimizer and command, from the runs' config.json."""
    found = {key: _shared([_section(config, key) for config in configs]) for key in _SECTIONS}
    found["command"] = "; ".join(filter(None, dict.fromkeys(commands)))
    return {key: text or "not recorded" for key, text in found.items()}


def setup_text(setup: dict[str, str]) -> str:
    return "\n".join(f"{key.capitalize() + ':':11}{printable(text)}" for key, text in setup.items())


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    """A run from `train` has no configuration, only a description of what it was given."""
    given, described = (config.get("experiment") or {}).get(key), config["settings"].get(key)
    name = config["names"].get(key, "unnamed")
    if key == "data" and described:
        sizes = {k: described[k] for k in ("train", "validation", "test", "shape")}
        own = config["settings"]["stream"]["name"] == "slowly_changing_regression"
        return {"name": given["name"] if given and not own else name, **sizes}
    if key == "optimizer" and not described:  # a classifier's run
        return {}
    if given or not described:
        return given or {}
    if key == "model":
        return {"name": name, "layers": len(described) - 1}
    if key == "optimizer":
        return {"name": described["class"], "learning_rate": described.get("learning_rate")}
    return {k: value for k, value in described.items() if value is not None}


def _shared(tables: list[dict[str, Any]]) -> str:
    """Each name with the settings that all its tables share, and the keys in which they differ."""
    parts = []
    for name in dict.fromkeys(table["name"] for table in tables if table):
        own = [table for table in tables if table.get("name") == name]
        keys = dict.fromkeys(key for table in own for key in table if key != "name")
        same = {k: own[0].get(k) for k in keys if all(t.get(k) == own[0].get(k) for t in own)}
        varied = ", ".join(key for key in keys if key not in same)
        text = f"{name}({settings_text(same)})" if same else name
        parts.append(f"{text}, with varied {varied}" if varied else text)
    return "; ".join(parts)
