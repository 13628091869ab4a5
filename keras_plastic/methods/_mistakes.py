"""Mistakes in a method that would otherwise pass in silence.

Most get a warning and not an error, since a method that makes them may still do what it should.
"""

import collections
import contextlib
import difflib
import inspect
import re
import types
import warnings
from collections.abc import Iterator
from typing import Any

from keras_plastic.methods._context import Setup
from keras_plastic.methods._method import Method, Path, walk_attributes

_BETWEEN_TASKS = ("prepare", "prepare_next", "end_task")
HOOKS = ("build", "penalty", "loss", "gradients", "after_step", *_BETWEEN_TASKS)
_EAGER = "build", "prepare", "prepare_next"
_ADVICE = f"The hooks are {', '.join(HOOKS)}. Start a helper's name with _."
_LIKE_A_HOOK = r"(before|after|pre|post|on|begin|start|end)_.*|(.*_)?(step|task|epoch)(_.*)?"
_GROWING = list, dict, set, collections.deque


def check_hooks(method: Method) -> None:
    """Point out what looks like a hook and would never be called."""
    kind, functions = type(method).__name__, _functions(method)
    for name in functions:
        near = difflib.get_close_matches(name, HOOKS, n=1, cutoff=0.7)
        unused = name[0] != "_" and not hasattr(Method, name) and not _is_used(method, name)
        if unused and (near or re.fullmatch(_LIKE_A_HOOK, name)):
            hint = f" Did you mean `{near[0]}`?" if near else ""
            _warn(f"{kind}.{name} is not a hook, so it is never called.{hint} {_ADVICE}")
        elif name in HOOKS:
            _check_signature(method, name)
    if has_hook(method, "loss") and has_hook(method, "penalty"):
        losses = [vars(c)["loss"] for c in _classes(method) if "loss" in vars(c)]
        if not (_is_used(method, "penalty") or "super" in _names(losses[-1].__code__)):
            _warn(f"{kind}.penalty is never called, since `loss` replaces it. Add it there.")
    declared = any("uses_task_boundaries" in vars(c) for c in (method, *_classes(method)))
    for name in _BETWEEN_TASKS:
        if has_hook(method, name) and not declared:
            raise ValueError(
                f"{kind} defines `{name}`, so it must say that it needs to know where tasks end: "
                "set `uses_task_boundaries = True`."
            )


def _check_signature(method: Method, hook: str) -> None:
    arguments = list(inspect.signature(getattr(Method, hook)).parameters)
    try:
        inspect.signature(getattr(type(method), hook)).bind(*arguments)
    except TypeError:
        raise TypeError(
            f"{type(method).__name__}.{hook} has the name of a hook, which is called as "
            f"`{hook}({', '.join(arguments)})`. Give it those arguments, or another name."
        ) from None


def has_hook(method: Method, name: str) -> bool:
    """Whether its class overrides that hook."""
    return getattr(type(method), name) is not getattr(Method, name)


@contextlib.contextmanager
def tracing(method: Method) -> Iterator[None]:
    """Around the tracing of its hooks: point out Python lists and counters that they change."""
    before = _python_state(method)
    yield
    after = _python_state(method)
    if names := {path[0] for path, size in before.items() if after.get(path) != size}:
        _warn(
            f"A hook of {type(method).__name__} changes `{'`, `'.join(sorted(names))}` in Python. "
            "A compiled hook runs as Python only once, while it is traced, and not at every step. "
            "Keep what changes in a variable from `self.state(...)`."
        )


@contextlib.contextmanager
def preparing(method: Method, hook: str) -> Iterator[None]:
    """Around an eager `hook`: point out new values that its compiled hooks would never see."""
    attributes, sizes = dict(vars(method)), _python_state(method)
    yield
    changed = {name for name, value in vars(method).items() if value is not attributes.get(name)}
    changed |= {path[0] for path, _ in sizes.items() ^ _python_state(method).items()}
    functions, read = _functions(method), set(HOOKS) - set(_EAGER)
    while called := read & set(functions):  # the compiled hooks, their helpers, and so on
        read = read.union(*(_names(functions.pop(name).__code__) for name in called))
    if names := changed & read:
        _warn(
            f"{type(method).__name__}.{hook} changes `{'`, `'.join(sorted(names))}` in Python, "
            "which compiled hooks do not see and checkpoints do not hold. Create a variable in "
            "`build`, and `assign` to it."
        )


def _python_state(method: Method) -> dict[Path, Any]:
    """Its numbers, and the lengths of its containers and of those that its code can reach."""
    reached = [item for kind in _classes(method) for item in vars(kind).items()]
    for function in _functions(method).values():
        reached += [(name, function.__globals__.get(name)) for name in _names(function.__code__)]
        with contextlib.suppress(ValueError):  # a name that has no value yet
            reached += inspect.getclosurevars(function).nonlocals.items()
    found: list[tuple[Path, Any]] = [((name,), value) for name, value in reached if name[0] != "_"]
    return {
        path: len(value) if isinstance(value, _GROWING) else repr(value)
        for path, value in [*found, *walk_attributes(method, skipping=(Setup,))]
        if isinstance(value, (*_GROWING, int, float))
    }


def _classes(method: Method) -> list[type]:
    return [kind for kind in type(method).mro() if kind not in Method.mro()]


def _functions(method: Method) -> dict[str, types.FunctionType]:
    found = collections.ChainMap(*(dict(vars(kind)) for kind in _classes(method)))
    return {name: value for name, value in found.items() if inspect.isfunction(value)}


def _is_used(method: Method, name: str) -> bool:
    """Whether another of its functions mentions that name."""
    return any(name in _names(f.__code__) for k, f in _functions(method).items() if k != name)


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*inner)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
