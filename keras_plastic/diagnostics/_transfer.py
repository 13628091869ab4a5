"""Forgetting and transfer, from the accuracy on every task after every task."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.types import Array


class OverlappingMatrix(np.ndarray[Any, Any]):
    """An accuracy matrix whose tasks were tested on the same examples."""

    def __array_wrap__(self, array: Array, *_: Any, **__: Any) -> Any:
        """Keep the class through NumPy's functions, but let a mean be a plain number."""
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
    matrix = _as_floats(accuracies)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(
            "`accuracies` must be a square matrix, such as `result.accuracy_matrix` after "
            f"`accuracy_matrix=True`. Received: accuracies={checks.shown(accuracies)}"
        )
    tasks = len(matrix)
    baseline = _as_floats(np.nan if untrained is None else untrained)
    if baseline.shape not in ((), (tasks,)):
        raise ValueError(
            f"`untrained` must be one accuracy, or one for each of the {tasks} tasks. "
            f"Received: untrained={checks.shown(untrained)}"
        )
    # These three have an entry for each task but the last.
    at_the_end = matrix[-1, :-1]
    when_learned = matrix.diagonal()[:-1]
    at_its_best = np.array([np.fmax.reduce(matrix[task:-1, task]) for task in range(tasks - 1)])
    # These two have one for each task but the first.
    just_before = matrix.diagonal(1)
    before_any = np.broadcast_to(baseline, tasks)[1:]
    return {
        "average_accuracy": _mean_without_nan(matrix[-1]),
        "forgetting": _mean_without_nan(at_its_best - at_the_end),
        "backward_transfer": _mean_without_nan(at_the_end - when_learned),
        "forward_transfer": _mean_without_nan(just_before - before_any),
    }


def _mean_without_nan(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def _as_floats(values: ArrayLike) -> Array:
    """Return `values` as an array. It is empty, and so gets refused, if they are not numbers."""
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        return np.zeros(0)
