"""A name for every variable, the same in any process. docs/formats.md describes them."""

import collections
import re
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from keras_plastic._keras.internals import all_layers
from keras_plastic.methods import Method, Setup
from keras_plastic.methods.internal import Noise, unwrapped, walk_attributes

_CARRIED = ("loop/step", "loop/seeds", "noise/", "methods/")


class NamedState:
    """The variables of a model, its optimizer and its methods, and any that are added.

    Attributes:
        named: Each once, under a name such as "model/Dense 2/kernel" or "methods/ReDo/resets".
        method_names: Each method's class, numbered from the second of a kind.
        variables: All of them, even those that are not stored: metrics, and the noises' keys.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        methods: list[Method],
        noises: list[Noise],
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.methods = methods
        self.noises = noises
        self.method_names = _numbered(type(unwrapped(method)).__name__ for method in methods)
        self.named: dict[str, Any] = {}
        self.variables: list[Any] = [*model.metrics_variables, *(noise.keys for noise in noises)]
        weights = _model_names(model)
        self.add("model", weights)
        self.add("optimizer", _optimizer_names(optimizer, weights))
        for name, noise in zip(self.method_names, noises, strict=True):
            self.add(f"noise/{name}", noise.variables)
        for name, method in zip(self.method_names, methods, strict=True):
            self.add(f"methods/{name}", _attribute_names(method))
        # What a method reaches only through its `Setup` may be another's, so it is named last.
        for name, method in zip(self.method_names, methods, strict=True):
            self.add(f"methods/{name}", [("other", variable) for variable in method.variables])

    def add(self, group: str, variables: Mapping[str, Any] | list[tuple[str, Any]]) -> None:
        """Add variables under the name of `group`. Those that have a name already keep it."""
        pairs = variables.items() if isinstance(variables, Mapping) else variables
        known = {id(variable) for variable in self.variables}
        new: dict[int, tuple[str, Any]] = {}
        for name, variable in pairs:
            if id(variable) not in known:
                new.setdefault(id(variable), (f"{group}/{name}", variable))
        names = _numbered(name for name, _ in new.values())
        for name, (_, variable) in zip(names, new.values(), strict=True):
            self.named[name] = variable
            self.variables.append(variable)

    def assign(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.named[name].assign(value)

    def carried(self) -> dict[str, Any]:
        """Return what is handed to another engine: the methods' state, the step count and seeds."""
        return {name: value for name, value in self.named.items() if name.startswith(_CARRIED)}


def method_of(name: str) -> str:
    """Return the name of the method that carried state belongs to; empty for the loop's own."""
    return "" if name.startswith("loop/") else name.split("/")[1]


def _numbered(names: Iterable[str]) -> list[str]:
    """Return the names with a number after each repeat: "Dense", "Dense 2" and so on."""
    seen: collections.Counter[str] = collections.Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return numbered


def _without_counter(name: str) -> str:
    """Drop the number that Keras gives to unnamed things, which differs between processes."""
    return re.sub(r"_\d+", "", name)


def _model_names(model: keras.Model) -> list[tuple[str, keras.Variable]]:
    """Name each variable by the class of its innermost layer, whose own name may be numbered."""
    owners = {id(v): layer for layer in all_layers(model) for v in layer.variables}
    layers = list(dict.fromkeys(owners[id(variable)] for variable in model.variables))
    labels = dict(zip(layers, _numbered(type(x).__name__ for x in layers), strict=True))
    return [(f"{labels[owners[id(v)]]}/{_without_counter(v.name)}", v) for v in model.variables]


def _optimizer_names(
    optimizer: keras.Optimizer, weights: list[tuple[str, keras.Variable]]
) -> list[tuple[str, keras.Variable]]:
    """Name each slot by its weight's name, in place of the path that Keras starts it with."""
    names = {f"{weight.path.replace('/', '_')}_": f"{name}/" for name, weight in weights}
    named = []
    for slot in optimizer.variables:
        path = max(filter(slot.name.startswith, names), key=len, default="")
        named.append((names.get(path, "") + _without_counter(slot.name.removeprefix(path)), slot))
    return named


def _attribute_names(method: Method) -> list[tuple[str, keras.Variable]]:
    """Name each of a method's variables by the attributes that lead to it, but not by `Setup`."""
    return [
        ("/".join(part.lstrip("_") for part in path), value)
        for path, value in walk_attributes(method, skipping=(Setup,))
        if isinstance(value, keras.Variable)
    ]
