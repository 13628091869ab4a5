"""Sharing compiled programs between runs.

Each run traces its own functions. Where a trace equals a recent one, constants included, the
program compiled for that one runs on this run's variables. So sharing never changes a result.
"""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any

_KEPT = 12  # a run has up to five programs
_recent: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


def shared(fingerprint: Hashable, make: Callable[[], Any]) -> Any:
    """The recent program with that fingerprint, or else a new one."""
    with _lock:
        program = _recent.pop(fingerprint, None) or make()
        _recent[fingerprint] = program
        if len(_recent) > _KEPT:
            _recent.popitem(last=False)
    return program
