"""From the names in a configuration to the classes and functions they stand for."""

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

from keras_plastic import incremental, layers, methods, optimizers, regularizers, streams, zoo
from keras_plastic._base import checks
from keras_plastic._keras.optimizers import optimizer_classes

_NOT_CHOICES = (
    "Method",
    "Setup",
    "Step",
    "Stream",
    "Task",
    "TaskData",
    "UnitReset",
    "attach",
    "from_datasets",
)
"""The public names that a configuration cannot choose."""
_IN_A_WHEEL = Path(__file__).with_name("recipes")
RECIPE_FOLDER = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else Path(__file__).parents[2] / "recipes"


def _classifier_keys(prior: Any = None, encoder: Any = None, head: Any = "exact") -> None:
    """Stands for the model `incremental_classifier`, whose keys are checked against it."""


def _exports(*modules: ModuleType) -> dict[str, Any]:
    """Returns what those modules export, by its name in snake case."""
    exports = {}
    for module in modules:
        for name in getattr(module, "__all__", vars(module)):
            if not name.startswith("_") and name not in _NOT_CHOICES:
                exports[_snake_case(name)] = getattr(module, name)
    return exports


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9]{2})(?=[A-Z])|(?<=[0-9])(?=[A-Z])", "_", name).lower()


def normalized_name(name: object) -> str:
    """Returns a built-in name without its case and separators, which do not matter."""
    return re.sub("[_-]", "", str(name).lower())


def is_built_in(name: str) -> bool:
    """Returns False for the import path of a user's own class or function."""
    return name.isidentifier()


def is_shipped(name: str) -> bool:
    """Returns whether it is the import path of a function in one of the package's own recipes."""
    return RECIPE_FOLDER in Path(name.rpartition(":")[0]).parents


def canonical(kind: str, name: str) -> str:
    """Returns the usual spelling of a built-in name, and any other name as it is."""
    for key in _built_in(kind):
        if normalized_name(key) == normalized_name(name):
            return key
    return name


def _built_in(kind: str) -> dict[str, Callable[..., Any]]:
    if kind == "stream":
        return _exports(streams)
    if kind == "model":
        encoders = "deep_prior", "prior_cost", "encoder"
        networks = {
            name: builder for name, builder in _exports(zoo).items() if name not in encoders
        }
        return networks | {"incremental_classifier": _classifier_keys}
    if kind == "optimizer":
        return optimizer_classes() | _exports(optimizers)
    if kind == "method":
        of_keras = {"l1": keras.regularizers.L1, "l2": keras.regularizers.L2}
        return of_keras | _exports(methods, regularizers)
    if kind == "object":  # a value inside a section, such as an activation or a schedule
        objects = _exports(layers, regularizers, keras.optimizers.schedules)
        objects |= _built_in("optimizer")  # for a function that trains by itself
        for name, value in _exports(keras.layers, incremental).items():
            if name.startswith("random_") or name.endswith("_head"):
                objects[name] = value
        return objects
    return {}


def resolve(kind: str, name: object, root: Path) -> Callable[..., Any]:
    """Returns what a built-in name, "file.py:Name", "module:Name" or "module.Name" stands for."""
    if not isinstance(name, str):
        raise ValueError(f"Each {kind} needs a `name`. Received: name={name!r}")
    if ":" in name or "." in name:
        return _imported(name, root)
    choices = _built_in(kind)
    if not choices:
        raise ValueError(f"Name a {kind} as 'file.py:name' or 'module:name'. Received: {name!r}")
    key = canonical(kind, name)
    if key not in choices:
        raise ValueError(
            f"Unknown {kind} {name!r}.{checks.suggestion(name, choices)} "
            f"Built in: {', '.join(choices)}. Name your own as 'file.py:Name' or 'module:Name'."
        )
    return choices[key]


def source_file(where: str, attribute: str, root: Path) -> Path:
    """Returns the file of the import path `where:attribute`, which must exist."""
    file = root / Path(where).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file} to take {attribute} from.")
    return file


def _imported(name: str, root: Path) -> Callable[..., Any]:
    if name.endswith(".py"):
        raise ValueError(f"Say what to take from the file, as in '{name}:MyClass'.")
    where, _, attribute = name.rpartition(":" if ":" in name else ".")
    file = source_file(where, attribute, root) if where.endswith(".py") else None
    folder = str(file.parent if file else root)
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that it cannot shadow an installed package
    try:
        module = _import_file(file) if file else importlib.import_module(where)
    except Exception as error:
        raise ImportError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
    if not callable(getattr(module, attribute, None)):
        hint = checks.suggestion(attribute, vars(module))
        raise ValueError(f"{where} has no class or function {attribute!r}.{hint}")
    function: Callable[..., Any] = getattr(module, attribute)
    return function


def _import_file(file: Path) -> ModuleType:
    """Imports it under a name of its own, since two files may share theirs."""
    digest = hashlib.sha256(bytes(file.resolve()) + file.read_bytes()).hexdigest()[:8]
    name = f"{file.stem}_{digest}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    if not inspect.isclass(function):
        return list(inspect.signature(function).parameters.values())
    if function.__init__ is object.__init__:
        return []
    _, *parameters = inspect.signature(function.__init__).parameters.values()  # without `self`
    return parameters


def named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Returns the parameters of a function or a class, without `*args` and `**kwargs`."""
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return {p.name: p for p in _parameters(function) if p.kind not in variadic}


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    # The `**kwargs` of Keras's classes, and of ours, hold nothing that belongs in a configuration.
    if getattr(function, "__module__", "").partition(".")[0] in ("keras", "keras_plastic"):
        return False
    return any(p.kind is p.VAR_KEYWORD for p in _parameters(function))
