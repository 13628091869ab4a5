"""Ready-made sweeps, on which the recipes are built."""

import os
from collections.abc import Callable
from typing import Any

from keras_plastic import _checks
from keras_plastic.experiments._presets import _generalization, _trainability
from keras_plastic.experiments._presets._scale import SIZES, Scale, Sweep

PRESETS: dict[str, Callable[[Scale], Sweep]] = {
    make.__name__: make for make in (*_trainability.SWEEPS, *_generalization.SWEEPS)
}


def preset(
    name: str, *, size: str = "quick", dataset: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """The configuration of a ready-made sweep, to run or to change.

    Args:
        name: One of those in docs/recipes.md, such as "class_incremental" or "random_labels".
        size: On two cores "quick" takes minutes, and "medium" up to an hour. "paper" has the
            paper's settings, and needs GPUs.
        dataset: As for `kp.data.load`. By default the bundled sample, Fashion-MNIST, or the
            paper's data set.

    Example:

    >>> kp.experiments.preset("class_incremental", size="paper")["stream"]["steps_per_task"]
    6000
    """
    make = PRESETS[_checks.choice("name", name, PRESETS)]
    if not isinstance(dataset, str | os.PathLike | None):
        raise TypeError(
            f"`dataset` must be a name or a path. Received: dataset={_checks.shown(dataset)}"
        )
    source = None if dataset is None else os.fspath(dataset)
    return make(Scale(_checks.choice("size", size, SIZES), source))
