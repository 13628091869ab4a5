import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import _checks
from keras_plastic._base._types import Array


def transfer(
    accuracies: ArrayLike, *, untrained: ArrayLike | None = None
) -> dict[str, float | None]:
    """Summarize an accuracy matrix R, where R[i, j] is the accuracy on task j after task i.

    `kp.train(..., accuracy_matrix=True)` measures it as `result.accuracy_matrix`.

    Args:
        accuracies: R, square.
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
    r = _numbers(accuracies)
    if r.ndim != 2 or r.shape[0] != r.shape[1] or not r.size:
        raise ValueError(
            "`accuracies` must be a square matrix, such as `result.accuracy_matrix` after "
            f"`accuracy_matrix=True`. Received: accuracies={_checks.shown(accuracies)}"
        )
    if untrained is not None and _numbers(untrained).shape not in ((), (len(r),)):
        raise ValueError(
            f"`untrained` must be one accuracy, or one for each of the {len(r)} tasks. "
            f"Received: untrained={_checks.shown(untrained)}"
        )
    result: dict[str, float | None] = {"average_accuracy": float(r[-1].mean())}
    result |= dict.fromkeys(["forgetting", "backward_transfer", "forward_transfer"])
    if len(r) > 1:
        best = [r[task:-1, task].max() for task in range(len(r) - 1)]
        result["forgetting"] = float(np.mean(best - r[-1, :-1]))
        result["backward_transfer"] = float(np.mean(r[-1, :-1] - r.diagonal()[:-1]))
        if untrained is not None:
            before = np.broadcast_to(_numbers(untrained), len(r))
            result["forward_transfer"] = float(np.mean(r.diagonal(1) - before[1:]))
    return result


def _numbers(given: ArrayLike) -> Array:
    """Empty for what is not an array of numbers."""
    try:
        return np.asarray(given, float)
    except (TypeError, ValueError):
        return np.zeros(0)
