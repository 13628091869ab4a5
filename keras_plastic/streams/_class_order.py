"""The order in which classes arrive, and which of them each task brings."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic.data import Dataset
from keras_plastic.data.internal import require_classes

PerTask: TypeAlias = int | Sequence[int] | Sequence[Sequence[int]]


class Arrivals(NamedTuple):
    """The classes that each task brings, and the settings that a run folder stores of them."""

    groups: list[list[int]]
    settings: dict[str, Any]


def arrivals(
    data: Dataset, class_order: Sequence[int] | str, classes_per_task: PerTask, seed: int
) -> Arrivals:
    """Shares the classes out. `classes_per_task` is a count, a list of counts, or of lists."""
    require_classes(data, "A stream of classes")
    if not _is_list(classes_per_task):
        order = _class_order(data, class_order, seed)
        count = checks.integer("classes_per_task", classes_per_task)
        _check_total(count, order, classes_per_task)
        groups = [order[start : start + count] for start in range(0, len(order), count)]
        return Arrivals(groups, {"classes_per_task": count, "class_order": order})

    entries = checks.as_list("classes_per_task", classes_per_task)
    if entries and all(_is_list(entry) for entry in entries):
        if not (isinstance(class_order, str) and class_order == "shuffled"):
            raise ValueError("`classes_per_task` lists the classes, so leave `class_order` out.")
        listed = [label for entry in entries for label in entry]
        order = _checked_classes(data, listed, "classes_per_task")
        entries = [len(entry) for entry in entries]
    else:
        order = _class_order(data, class_order, seed)
    counts = [checks.integer(f"classes_per_task[{i}]", count) for i, count in enumerate(entries)]
    _check_total(sum(counts), order, classes_per_task)
    edges = itertools.accumulate(counts, initial=0)
    groups = [order[start:stop] for start, stop in itertools.pairwise(edges)]
    return Arrivals(groups, {"classes_per_task": counts, "class_order": order})


def _is_list(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str)


def _check_total(total: int, order: list[int], classes_per_task: PerTask) -> None:
    if not 0 < total <= len(order):
        raise ValueError(
            f"There are only {len(order)} classes to train on. Received: {classes_per_task=}"
        )


def _class_order(data: Dataset, class_order: Sequence[int] | str, seed: int) -> list[int]:
    """Returns the classes in their order of arrival."""
    if not isinstance(class_order, str):
        return _checked_classes(data, checks.as_list("class_order", class_order), "class_order")
    order: list[int] = np.unique(data.train.labels).tolist()
    if checks.choice("class_order", class_order, ["shuffled", "sorted"]) == "shuffled":
        generator(seed, "class order").shuffle(order)
    return order


def _checked_classes(data: Dataset, listed: list[Any], name: str) -> list[int]:
    """Returns the class indices that the argument `name` lists, or refuses them."""
    classes = [checks.integer(f"{name}[{i}]", label, minimum=0) for i, label in enumerate(listed)]
    present = np.unique(data.train.labels).tolist()
    if len(set(classes)) != len(classes) or not set(classes) <= set(present):
        raise ValueError(
            f"`{name}` must list classes that have training examples, each once. "
            f"Received: {name}={checks.shown(classes)}"
        )
    return classes
