"""A run goes on with the methods' defaults that it started with."""

import contextlib
import json
from typing import Any

from keras_plastic._engine._backends import Backend
from keras_plastic.methods import Method
from keras_plastic.training._folders._run_folder import RunFolder


def completed(settings: dict[str, Any], methods: list[Method]) -> list[dict[str, Any]]:
    """The methods of a run's stored `settings`, with what their release meant by any it lacks."""
    kinds = {type(method).__name__: type(method) for method in methods}
    return [kinds.get(own.get("class"), Method)._completed(own) for own in settings["methods"]]


def keep_stored_defaults(methods: list[Method], folder: RunFolder, backend: Backend) -> list[str]:
    """Where the caller left a default that has since changed, set it back. Returns what to say."""
    if not any(method._changed_defaults for method in methods):
        return []
    stored, notes = [], []
    with contextlib.suppress(OSError, ValueError):  # opening the run reports a damaged folder
        if backend.is_chief and folder.has_work() and (config := folder.config()):
            stored = completed(config["settings"], methods)
    stored = json.loads(backend.from_chief(json.dumps(stored).encode()))
    for method, earlier in zip(methods, stored, strict=False):
        now, (args, given) = method.get_config(), method._arguments
        passed = dict(zip(now, args, strict=False)) | given
        kept = {
            name: earlier[name]
            for name in method._changed_defaults
            if name in earlier and earlier["class"] == type(method).__name__
            if passed.get(name) is None and earlier[name] != now.get(name, earlier[name])
        }
        if kept:
            method._as_given = {name: getattr(method, name) for name in [*kept, "_arguments"]}
            vars(method).update(kept, _arguments=((), passed | kept))
            notes += [
                f"{earlier['class']} keeps {k}={v}, as this run began." for k, v in kept.items()
            ]
    return notes
