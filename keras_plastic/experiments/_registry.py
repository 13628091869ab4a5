"""From the names in a configuration to the classes and functions they stand for."""

import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from keras_plastic import incremental, layers, methods, regularizers, streams, zoo
from keras_plastic._base import checks
from keras_plastic._keras.optimizers import optimizer_classes

_NOT_CHOICES = ("Method", "Setup", "Step", "Stream", "Task", "TaskData", "attach", "from_datasets")


def classifier_keys(prior: Any = None, encoder: Any = None, head: Any = "exact") -> Any:
    """The keys of the model `incremental_classifier`."""
    return prior, encoder, head


def _exports(*modules: ModuleType) -> dict[str, Any]:
    names = [(m, n) for m in modules for n in getattr(m, "__all__", vars(m)) if n[0] != "_"]
    return {_snake_case(n): getattr(m, n) for m, n in names if n not in _NOT_CHOICES}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9]{2})(?=[A-Z])|(?<=[0-9])(?=[A-Z])", "_", name).lower()


def folded(name: object) -> str:
    """Built-in names are the same in any case, and with or without separators."""
    return re.sub("[_-]", "", str(name).lower())


def canonical(kind: str, name: str) -> str:
    return next((key for key in _known(kind) if folded(key) == folded(name)), name)


def _known(kind: str) -> dict[str, Any]:
    if kind == "optimizer":
        return dict(optimizer_classes())
    if kind == "method":
        plain = {"l1": keras.regularizers.L1, "l2": keras.regularizers.L2}
        return plain | _exports(methods, regularizers)
    if kind == "object":  # a value inside a section: such as an activation or a schedule
        random = {k: v for k, v in _exports(keras.layers).items() if k.startswith("random_")}
        heads = {k: v for k, v in _exports(incremental).items() if k.endswith("_head")}
        return _exports(layers, regularizers, keras.optimizers.schedules) | random | heads
    if kind == "model":
        frozen = "deep_prior", "prior_cost", "encoder"
        trained = {name: made for name, made in _exports(zoo).items() if name not in frozen}
        return trained | {"incremental_classifier": classifier_keys}
    return _exports(streams)


def resolve(kind: str, name: object, root: Path) -> Callable[..., Any]:
    """A built-in name in any case, "file.py:Name", "module:Name" or "module.Name"."""
    if not isinstance(name, str):
        raise ValueError(f"Each {kind} needs a `name`. Received: name={name!r}")
    if ":" in name or "." in name:
        return _imported(name, root)
    known = _known(kind)
    for key, found in known.items():
        if folded(key) == folded(name):
            choice: Callable[..., Any] = found
            return choice
    raise ValueError(
        f"Unknown {kind} {name!r}.{checks.suggestion(name, known)} Built in: {', '.join(known)}. "
        "Name your own as 'file.py:Name' or 'module:Name'."
    )


def _imported(name: str, root: Path) -> Callable[..., Any]:
    if name.endswith(".py"):
        raise ValueError(f"Say what to take from the file, as in '{name}:MyClass'.")
    where, _, attribute = name.rpartition(":" if ":" in name else ".")
    file = root / Path(where).expanduser()
    is_file = where.endswith(".py")
    if is_file and not file.is_file():
        raise FileNotFoundError(f"There is no file {file} to take {attribute} from.")
    if (folder := str(file.parent if is_file else root)) not in sys.path:
        sys.path.append(folder)  # last, so that it cannot shadow an installed package
    try:
        module = _from_file(file) if is_file else importlib.import_module(where)
    except Exception as error:
        raise ImportError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
    found = getattr(module, attribute, None)
    if not callable(found):
        hint = checks.suggestion(attribute, vars(module))
        raise ValueError(f"{where} has no class or function {attribute!r}.{hint}")
    choice: Callable[..., Any] = found
    return choice


def _from_file(file: Path) -> ModuleType:
    """Under a name of its own, since two files may share theirs."""
    digest = hashlib.sha256(bytes(file.resolve()) + file.read_bytes()).hexdigest()[:8]
    name = f"{file.stem}_{digest}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with contextlib.ExitStack() as undo:
            undo.callback(sys.modules.pop, name)
            spec.loader.exec_module(module)
            undo.pop_all()
    return sys.modules[name]


def parameters_of(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """(its named parameters, whether it takes any other keyword too)."""
    target = function.__init__ if inspect.isclass(function) else function
    if target is object.__init__:
        return {}, False
    found = list(inspect.signature(target).parameters.values())[inspect.isclass(function) :]
    named = {p.name: p for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    # The `**kwargs` of Keras's classes, and of ours, hold nothing that belongs in a configuration.
    library = getattr(function, "__module__", "").partition(".")[0] in ("keras", "keras_plastic")
    return named, any(p.kind is p.VAR_KEYWORD for p in found) and not library
