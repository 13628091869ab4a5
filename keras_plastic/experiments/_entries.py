"""A user's own entries to a board: reading them, and trying them before the board runs."""

import json
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_plastic._base.text import listing, printable
from keras_plastic.experiments._config import check_keys, read_config, with_tables
from keras_plastic.experiments._grid import grid_axes, variant_labels
from keras_plastic.experiments._registry import source_file
from keras_plastic.experiments._sweep import sweep

_ENTRY_KEYS = ("methods", "model", "optimizer", "grid")
_TRIAL_STREAM = {"name": "permuted_pixels", "tasks": 2, "steps_per_task": 2, "batch_size": 4}


def own_entries(
    methods: Sequence[str], activations: Sequence[str], file: str | None
) -> dict[str, dict[str, Any]]:
    """Returns the variants by their labels, each of which ends in a checksum of its code.

    So a changed entry inherits no old runs. A board's report leaves the checksum out.

    Args:
        methods, activations: Import paths, which are entered with their defaults.
        file: A TOML file with a table `variants`, as in a sweep.
    """
    given: list[tuple[str, dict[str, Any], Path]] = []
    for name in methods:
        given.append((name.rpartition(":")[2], {"methods": [name]}, Path.cwd()))
    for name in activations:
        model = {"activation": {"name": name}}
        given.append((name.rpartition(":")[2], {"model": model}, Path.cwd()))
    if file is not None:
        config, root = read_config(file, None)
        check_keys(config, ["variants"], file)
        given += [(label, config["variants"][label], root) for label in variant_labels(config)]

    entries = {}
    for label, variant, root in given:
        if sum(label == other for other, _, _ in given) > 1:
            raise ValueError(
                f"Two of your entries are called {label!r}. Label them in a TOML file."
            )
        check_keys(variant, _ENTRY_KEYS, f"the variant {label!r}")
        variant = with_tables(variant) | {"grid": grid_axes(variant.get("grid", {}))}
        files: list[Path] = []
        variant = _with_absolute_paths(variant, root, files)
        content = json.dumps(variant).encode() + b"".join(path.read_bytes() for path in files)
        entries[f"{label} #{zlib.crc32(content):08x}"] = variant
    return entries


def _with_absolute_paths(value: Any, root: Path, files: list[Path]) -> Any:
    """Returns `value` with each "file.py:Name" in it made absolute, and adds those to `files`."""
    if isinstance(value, dict):
        return {key: _with_absolute_paths(item, root, files) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_absolute_paths(item, root, files) for item in value]
    if not (isinstance(value, str) and ".py:" in value):
        return value
    where, _, attribute = value.rpartition(":")
    path = source_file(where, attribute, root)
    files.append(path)
    return f"{path}:{attribute}"


def check_entries(labels: list[str], test: dict[str, Any]) -> None:
    """Takes a few steps with those variants of the sweep `test`, and refuses one that fails.

    A sweep goes on when a run fails, so a board would show such a mistake only at its end.
    """
    if not labels:
        return
    variants = {label.rpartition(" #")[0]: test["variants"][label] for label in labels}
    print(f"Trying {printable(listing(variants, 'entries'))} for a few steps.", flush=True)
    trial = {key: test[key] for key in ("data", "model")}
    trial |= {"stream": _TRIAL_STREAM, "variants": variants}
    with tempfile.TemporaryDirectory() as folder:
        for run in sweep(trial, folder, verbose=False):
            if run.state == "failed":
                log = (run.folder / "log.txt").read_text("utf-8", errors="replace")
                traceback = "".join(log.partition("Traceback")[1:])
                raise ValueError(f"{run.label} fails: {run.message}\n{traceback}".rstrip())
