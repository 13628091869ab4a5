"""The order in which classes arrive."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic.data import Dataset

PerTask: TypeAlias = int | Sequence[int] | Sequence[Sequence[int]]


def arrivals(
    data: Dataset, class_order: Sequence[int] | str, classes_per_task: PerTask, seed: int
) -> tuple[list[list[int]], dict[str, Any]]:
    """(the classes that each task brings, the settings that describe them)."""
    data._require_classes("A stream of classes")
    if isinstance(classes_per_task, str) or not np.iterable(classes_per_task):
        order = _order(data, class_order, seed)
        counts: Any = checks.integer("classes_per_task", classes_per_task)
        sizes = [counts] * math.ceil(len(order) / counts)
    else:
        given = checks.ordered("classes_per_task", classes_per_task)
        if given and all(np.iterable(one) and not isinstance(one, str) for one in given):
            if not (isinstance(class_order, str) and class_order == "shuffled"):
                raise ValueError(
                    "`classes_per_task` lists the classes, so leave `class_order` out."
                )
            class_order, given = [c for one in given for c in one], [len(one) for one in given]
            order = _order(data, class_order, seed, "classes_per_task")
        else:
            order = _order(data, class_order, seed)
        counts = sizes = [checks.integer(f"classes_per_task[{i}]", n) for i, n in enumerate(given)]
    if not 0 < np.sum(counts) <= len(order):
        raise ValueError(
            f"There are only {len(order)} classes to train on. Received: {classes_per_task=}"
        )
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [order[a:b] for a, b in edges], {"classes_per_task": counts, "class_order": order}


def _order(
    data: Dataset, class_order: Sequence[int] | str, seed: int, name: str = "class_order"
) -> list[int]:
    present: list[int] = np.unique(data.train.labels).tolist()
    if isinstance(class_order, str):
        if checks.choice("class_order", class_order, ["shuffled", "sorted"]) == "shuffled":
            generator(seed, "class order").shuffle(present)
        return present
    given = checks.ordered("class_order", class_order)
    order = [checks.integer(f"{name}[{i}]", c, minimum=0) for i, c in enumerate(given)]
    if len(set(order)) != len(order) or not set(order) <= set(present):
        raise ValueError(
            f"`{name}` must list classes that have training examples, each once. "
            f"Received: {name}={checks.shown(order)}"
        )
    return order
