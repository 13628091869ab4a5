"""The order in which classes arrive."""

from collections.abc import Sequence

import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._random import generator
from keras_plastic.data import Dataset


def checked_class_order(
    data: Dataset, class_order: Sequence[int] | str, classes_per_task: int, seed: int
) -> tuple[list[int], int]:
    """(the classes in order, how many arrive at a time)."""
    order = _order(data, class_order, seed)
    if _checks.integer("classes_per_task", classes_per_task) > len(order):
        raise ValueError(
            f"There are only {len(order)} classes to train on. Received: {classes_per_task=}"
        )
    return order, int(classes_per_task)


def _order(data: Dataset, class_order: Sequence[int] | str, seed: int) -> list[int]:
    present: list[int] = np.unique(data.train.labels).tolist()
    if isinstance(class_order, str):
        if _checks.choice("class_order", class_order, ["shuffled", "sorted"]) == "shuffled":
            generator(seed, "class order").shuffle(present)
        return present
    given = _checks.ordered("class_order", class_order)
    order = [_checks.integer(f"class_order[{i}]", c, minimum=0) for i, c in enumerate(given)]
    if len(set(order)) != len(order) or not set(order) <= set(present):
        raise ValueError(
            "`class_order` must list classes that have training examples, each once. "
            f"Received: class_order={_checks.shown(order)}"
        )
    return order
