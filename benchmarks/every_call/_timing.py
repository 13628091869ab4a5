"""What a case is, and how its two sides are timed."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

_SECONDS = 1.0  # for the timed rounds of a case, unless one round takes longer
_MOST_ROUNDS = 25


class Sides(NamedTuple):
    """Our call, and what a user would take instead. Each can be called again and again."""

    ours: Callable[[], object]
    peer: Callable[[], object] | None = None


@dataclasses.dataclass(frozen=True)
class Case:
    """A row of the table.

    Attributes:
        call: Its title, with the public names that it times in backticks.
        peer: The name of the other side, or "".
        unit: What a size counts.
        small: The smaller size. The other is ten times that.
        prepare: Makes the two sides for a size. It may write files into the working folder.
        warm: Whether an untimed call comes first, which compiles.
    """

    call: str
    peer: str
    unit: str
    small: int
    prepare: Callable[[int], Sides]
    warm: bool


CASES: list[Case] = []


def case(
    call: str, peer: str, small: int, unit: str, *, warm: bool = True
) -> Callable[[Callable[[int], Sides]], Callable[[int], Sides]]:
    """Adds the decorated function to `CASES`."""

    def register(prepare: Callable[[int], Sides]) -> Callable[[int], Sides]:
        CASES.append(Case(call, peer, unit, small, prepare, warm))
        return prepare

    return register


def timed(sides: Sides, *, warm: bool) -> list[float]:
    """Returns the median seconds of our side, and of the peer if any. They take turns."""
    calls = [call for call in sides if call is not None]
    if warm:
        for call in calls:
            call()
    rounds = [[_seconds(call) for call in calls]]
    count = min(_MOST_ROUNDS, math.floor(_SECONDS / max(sum(rounds[0]), 1e-9)))
    rounds += [[_seconds(call) for call in calls] for _ in range(count - 1)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
