"""A name for every variable, the same in any process. docs/formats.md describes them."""

import collections
import re
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from keras_plastic._keras.internals import all_layers
from keras_plastic.methods import Method, Setup
from keras_plastic.methods.internal import Noise, Regularize, walk_attributes


class NamedState:
    """The variables of a model, its optimizer and its methods, and any that are added.

    Attributes:
        named: Each once, by a name such as "model/Dense 2/kernel" or "methods/ReDo/resets".
        method_names: Each method's class, numbered from the second of a kind.
        variables: Also those that are not stored: metrics, and the noises' constant keys.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        methods: list[Method],
        noises: list[Noise],
    ) -> None:
        self.model, self.optimizer, self.methods, self.noises = model, optimizer, methods, noises
        self.method_names = _numbered(
            type(m.regularizer if isinstance(m, Regularize) else m).__name__ for m in methods
        )
        self.named: dict[str, Any] = {}
        self.variables: list[Any] = [*model.metrics_variables, *(noise.keys for noise in noises)]
        weights = _model_names(model)
        self.add("model", weights)
        self.add("optimizer", _optimizer_names(optimizer, weights))
        for name, noise in zip(self.method_names, noises, strict=True):
            self.add(f"noise/{name}", noise.variables)
        for name, method in zip(self.method_names, methods, strict=True):
            self.add(f"methods/{name}", _attribute_names(method))
        for name, method in zip(self.method_names, methods, strict=True):
            self.add(f"methods/{name}", [("other", variable) for variable in method.variables])

    def add(self, group: str, variables: Mapping[str, Any] | list[tuple[str, Any]]) -> None:
        """Those that have a name already keep it."""
        pairs = variables.items() if isinstance(variables, Mapping) else variables
        known, new = set(map(id, self.variables)), dict[int, tuple[str, Any]]()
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


def _numbered(names: Iterable[str]) -> list[str]:
    seen: collections.Counter[str] = collections.Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return numbered


def _steady(name: str) -> str:
    """Keras numbers whatever has no name, by a count that depends on what the process did."""
    return re.sub(r"_\d+", "", name)


def _model_names(model: keras.Model) -> list[tuple[str, keras.Variable]]:
    """By the class of the innermost layer, since its name may be such a number too."""
    owners = {id(v): layer for layer in all_layers(model) for v in layer.variables}
    layers = list(dict.fromkeys(owners[id(variable)] for variable in model.variables))
    labels = dict(zip(layers, _numbered(type(x).__name__ for x in layers), strict=True))
    return [(f"{labels[owners[id(v)]]}/{_steady(v.name)}", v) for v in model.variables]


def _optimizer_names(
    optimizer: keras.Optimizer, weights: list[tuple[str, keras.Variable]]
) -> list[tuple[str, keras.Variable]]:
    """Keras starts a slot's name with its weight's path, for which the weight's name stands."""
    names = {f"{weight.path.replace('/', '_')}_": f"{name}/" for name, weight in weights}
    found = []
    for slot in optimizer.variables:
        path = max(filter(slot.name.startswith, names), key=len, default="")
        found.append((names.get(path, "") + _steady(slot.name.removeprefix(path)), slot))
    return found


def _attribute_names(method: Method) -> list[tuple[str, keras.Variable]]:
    """What it reaches only through its `Setup` may be another method's."""
    return [
        ("/".join(part.lstrip("_") for part in path), value)
        for path, value in walk_attributes(method, skipping=(Setup,))
        if isinstance(value, keras.Variable)
    ]
