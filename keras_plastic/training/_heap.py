"""Keeping the scratch memory of XLA's matrix products between steps.

Under TensorFlow, glibc hands each product's scratch memory back to the system, and the next one
faults it in again. For a small MLP that is a quarter of the time.
"""

import ctypes
import functools
import os
import platform

# mallopt's M_MMAP_THRESHOLD and M_TRIM_THRESHOLD, at the most that glibc would pick by itself.
_SETTINGS = {-3: 2**25, -1: 2**26}
_USERS_OWN = ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES")


@functools.cache
def keep_freed_memory() -> None:
    """For the whole process, unless the user has tuned the allocator."""
    if platform.libc_ver()[0] == "glibc" and not any(name in os.environ for name in _USERS_OWN):
        for parameter, value in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
