from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.types import Array


class OverlappingMatrix(np.ndarray[Any, Any]):
    """An accuracy matrix whose tasks were tested on the same examples."""

    def __array_wrap__(self, array: Array, *_: Any, **__: Any) -> Any:
        """Its mean is a plain number."""
        return array.view(type(self)) if array.ndim else np.asarray(array)[()]


def transfer(
    accuracies: ArrayLike, *, untrained: ArrayLike | None = None
) -> dict[str, float | None]:
    """Summarize an accuracy matrix R, where R[i, j] is the accuracy on task j after task i.

    `kp.train(..., accuracy_matrix=True)` measures it as `result.accuracy_matrix`. That of tasks
    which are tested on the same examples is refused, since these figures mean nothing there.

    Args:
        accuracies: R, square. An entry that is NaN is left out.
        untrained: The accuracy on each task before any training, or one number such as chance.

    Returns:
        "average_accuracy", over the tasks after the last; "forgetting", the mean fall of an earlier
        task from its best; "backward_transfer", its mean change since it was learned; and
        "forward_transfer", a later task's mean gain over `untrained` just before it is learned.
        Those that need a second task, or `untrained`, are None without.

    Example:

    >>> kp.diagnostics.transfer([[1.0, 0.75], [0.5, 1.0]], untrained=0.5)["forgetting"]
    0.5
    """
    if isinstance(accuracies, OverlappingMatrix):
        raise ValueError(
            "These tasks are tested on the same examples, so learning one would count as transfer "
            "to the others. Read each task's `test_accuracy` instead."
        )
    r = _numbers(accuracies)
    if r.ndim != 2 or r.shape[0] != r.shape[1] or not r.size:
        raise ValueError(
            "`accuracies` must be a square matrix, such as `result.accuracy_matrix` after "
            f"`accuracy_matrix=True`. Received: accuracies={checks.shown(accuracies)}"
        )
    if untrained is not None and _numbers(untrained).shape not in ((), (len(r),)):
        raise ValueError(
            f"`untrained` must be one accuracy, or one for each of the {len(r)} tasks. "
            f"Received: untrained={checks.shown(untrained)}"
        )
    best = np.array([np.fmax.reduce(r[task:-1, task]) for task in range(len(r) - 1)])
    before = np.broadcast_to(np.nan if untrained is None else _numbers(untrained), len(r))
    return {
        "average_accuracy": _mean(r[-1]),
        "forgetting": _mean(best - r[-1, :-1]),
        "backward_transfer": _mean(r[-1, :-1] - r.diagonal()[:-1]),
        "forward_transfer": _mean(r.diagonal(1) - before[1:]),
    }


def _mean(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def _numbers(given: ArrayLike) -> Array:
    """Empty for what is not an array of numbers."""
    try:
        return np.asarray(given, float)
    except (TypeError, ValueError):
        return np.zeros(0)
