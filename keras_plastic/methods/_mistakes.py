"""Checks for mistakes in a method that would otherwise pass in silence.

Most get a warning and not an error, since a method that makes them may still do what it should.
"""

import collections
import contextlib
import difflib
import inspect
import re
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic.methods._context import Setup
from keras_plastic.methods._method import AttributePath, Method, walk_attributes

_BETWEEN_TASKS = ("prepare", "prepare_next", "end_task")
_HOOKS = (
    "build",
    "replayed_inputs",
    "penalty",
    "loss",
    "gradients",
    "after_step",
    *_BETWEEN_TASKS,
    "after_set_weights",
    "after_add_classes",
)
_FLAGS = (
    "needs_classes",
    "stores_examples",
    "writes_weights",
    "waits_for_update",
    "ends_task_first",
)
_LIKE_A_HOOK = r"(before|after|pre|post|on|begin|start|end)_.*|(.*_)?(step|task|epoch)(_.*)?"
_CONTAINERS = (list, dict, set, collections.deque)


def has_hook(method: Method, name: str) -> bool:
    """Return whether the method's class overrides that hook."""
    return getattr(type(method), name) is not getattr(Method, name)


def check_definition(method: Method) -> None:
    """Point out hooks that would never be called, and declarations that make no sense."""
    for name in _own_functions(method):
        if name in _HOOKS:
            _check_signature(method, name)
        elif not name.startswith("_") and not hasattr(Method, name):
            _warn_if_like_a_hook(method, name)
    if has_hook(method, "loss") and has_hook(method, "penalty"):
        _warn(
            f"{type(method).__name__}.penalty is never called by training, since `loss` replaces "
            "it. Add its term in `loss` from a helper with another name, or make them two methods."
        )
    _check_declarations(method)


def _check_signature(method: Method, hook: str) -> None:
    arguments = list(inspect.signature(getattr(Method, hook)).parameters)
    try:
        inspect.signature(getattr(type(method), hook)).bind(*arguments)
    except TypeError:
        raise TypeError(
            f"{type(method).__name__}.{hook} has the name of a hook, which is called as "
            f"`{hook}({', '.join(arguments)})`. Give it those arguments, or another name."
        ) from None


def _warn_if_like_a_hook(method: Method, name: str) -> None:
    nearest = difflib.get_close_matches(name, _HOOKS, n=1, cutoff=0.7)
    if nearest or re.fullmatch(_LIKE_A_HOOK, name):
        hint = f" Did you mean `{nearest[0]}`?" if nearest else ""
        _warn(
            f"{type(method).__name__}.{name} is not a hook, so training never calls it.{hint} "
            f"The hooks are {', '.join(_HOOKS)}. Start a helper's name with _."
        )


def _check_declarations(method: Method) -> None:
    class_name = type(method).__name__
    for name in _FLAGS:
        checks.flag(f"{class_name}.{name}", getattr(method, name))
    checks.choice(
        f"{class_name}.after_freezing", method.after_freezing, ["restart", "keep", "per_weight"]
    )
    if method.reset_metric is not None:
        checks.choice(
            f"{class_name}.reset_metric", method.reset_metric, ["units_reset", "weights_reset"]
        )
    # A declared False is a choice, as in `ShrinkAndPerturb(every="step")`. The default is not.
    declared = any("uses_task_boundaries" in vars(each) for each in (method, *_own_classes(method)))
    for name in _BETWEEN_TASKS:
        if has_hook(method, name) and not declared:
            raise ValueError(
                f"{class_name} defines `{name}`, so it must say that it needs to know where tasks "
                "end: set `uses_task_boundaries = True`."
            )


def check_state(method: Method, setup: Setup) -> None:
    """After `build`, refuse a method whose state is not what it declares."""
    class_name = type(method).__name__
    if method.reset_metric and not isinstance(getattr(method, "resets", None), keras.Variable):
        raise ValueError(
            f"{class_name} has a `reset_metric`, so its `build` must make the variable that "
            'counts: `self.resets = self.state(0, dtype="int")`.'
        )
    if method.after_freezing != "per_weight":
        return
    borrowed = {id(variable) for variable in (*setup.model.variables, *setup.optimizer.variables)}
    for path, value in walk_attributes(method, skipping=(Setup,)):
        if not isinstance(value, keras.Variable) or id(value) in borrowed:
            continue
        attribute = vars(method)[path[0]]
        if isinstance(attribute, list | tuple | dict) and len(attribute) != len(setup.parameters):
            raise ValueError(
                f'{class_name} has `after_freezing = "per_weight"`, so `{path[0]}` needs an entry '
                f"for each of the {len(setup.parameters)} parameters. It has {len(attribute)}."
            )


@contextlib.contextmanager
def checking_trace(method: Method) -> Iterator[None]:
    """Warn of Python lists and counters that change while the method's hooks are traced."""
    before = _attribute_state(method) | _outer_state(method)
    yield
    after = _attribute_state(method) | _outer_state(method)
    changed = {path[0] for path, summary in before.items() if after.get(path) != summary}
    if changed:
        _warn(
            f"A hook of {type(method).__name__} changes {_quoted(changed)} in Python. "
            "A compiled hook runs as Python only once, while it is traced, and not at every step. "
            "Keep what changes in a variable from `self.state(...)`."
        )


@contextlib.contextmanager
def checking_prepare(method: Method, hook: str) -> Iterator[None]:
    """Warn of attributes that the eager `hook` replaces, counts up or appends to."""
    attributes = dict(vars(method))
    before = _attribute_state(method)
    yield
    changed = {name for name, value in vars(method).items() if value is not attributes.get(name)}
    changed |= {path[0] for path, _ in before.items() ^ _attribute_state(method).items()}
    if changed:
        _warn(
            f"{type(method).__name__}.{hook} changes {_quoted(changed)} in Python, which compiled "
            "hooks do not see and checkpoints do not hold. Create a variable in `build`, and "
            "`assign` to it. Keep a mere log outside the method."
        )


def _attribute_state(method: Method) -> dict[AttributePath, Any]:
    """Summarize the numbers and containers that the method and its classes hold."""
    state: dict[AttributePath, Any] = {}
    for own_class in _own_classes(method):
        state |= _summaries(_public(vars(own_class).items()))
    return state | _summaries(walk_attributes(method, skipping=(Setup,)))


def _outer_state(method: Method) -> dict[AttributePath, Any]:
    """Summarize the numbers and containers in the modules and closures of its functions."""
    names: dict[str, Any] = {}
    for function in _own_functions(method).values():
        names |= function.__globals__
        with contextlib.suppress(ValueError):  # an enclosing variable that has no value yet
            names |= inspect.getclosurevars(function).nonlocals
    return _summaries(_public(names.items()))


def _public(named: Iterable[tuple[str, Any]]) -> list[tuple[AttributePath, Any]]:
    return [((name,), value) for name, value in named if not name.startswith("_")]


def _summaries(values: Iterable[tuple[AttributePath, Any]]) -> dict[AttributePath, Any]:
    """Return the length of each container and the text of each number. Others are left out."""
    summaries: dict[AttributePath, Any] = {}
    for path, value in values:
        if isinstance(value, _CONTAINERS):
            summaries[path] = len(value)
        elif isinstance(value, int | float):
            summaries[path] = repr(value)  # so that NaN equals itself
    return summaries


def _own_classes(method: Method) -> list[type]:
    """Return the method's class and its bases, without `Method` and `object`."""
    return [each for each in type(method).mro() if each not in Method.mro()]


def _own_functions(method: Method) -> dict[str, types.FunctionType]:
    """Return the functions of those classes by name, without the overridden ones."""
    members = collections.ChainMap(*(dict(vars(each)) for each in _own_classes(method)))
    return {name: value for name, value in members.items() if inspect.isfunction(value)}


def _quoted(names: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
