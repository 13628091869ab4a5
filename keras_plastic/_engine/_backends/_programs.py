"""Sharing compiled programs between runs.

Each run traces its own functions. Where a trace equals a recent one, constants included, the
program compiled for that one runs on this run's variables. So sharing never changes a result.
"""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any

_CACHE_SIZE = 12  # a run has up to five programs
_recent: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


def shared(fingerprint: Hashable, make: Callable[[], Any]) -> Any:
    """Return the recent program with that fingerprint, or else a new one from `make`."""
    with _lock:
        program = _recent.pop(fingerprint) if fingerprint in _recent else make()
        _recent[fingerprint] = program
        if len(_recent) > _CACHE_SIZE:
            _recent.popitem(last=False)
    return program
