"""Telling a fault of the machine, which stops a search, from a prior that fails its trial."""

import contextlib
import re
from collections.abc import Iterator

import keras_tuner

_PRIOR_ERRORS = (ValueError, FloatingPointError)
"""Raised if a prior's embeddings are not finite, or its head diverges."""
_MACHINE_ERROR_LINE = re.compile(
    r"^[\w.]*(OS|Permission|PermissionDenied|Memory|ResourceExhausted)Error\b.*", re.MULTILINE
)


class MachineFault(keras_tuner.errors.FatalError, OSError):
    """Stops a search. Keras Tuner takes any error that is not fatal for a failed trial."""


def _machine_fault(cause: str) -> MachineFault:
    return MachineFault(
        f"The search has stopped, and no prior is blamed. {cause}\n"
        "Once that is mended, the same search carries on with this trial."
    )


def stop_for_fault_in(traceback: str) -> None:
    """Raises a `MachineFault` if the text of a traceback shows one.

    It is for errors that Keras Tuner has caught already, in its own code or in any hypermodel.
    """
    line = _MACHINE_ERROR_LINE.search(traceback)
    if line:
        raise _machine_fault(line[0])


@contextlib.contextmanager
def stopping_for_faults() -> Iterator[None]:
    """Turns any error that is not a prior's into a `MachineFault`.

    The trial then stays unfinished, so it is the first to run when the search carries on.
    """
    try:
        yield
    except (*_PRIOR_ERRORS, keras_tuner.errors.FatalError):
        raise
    except Exception as error:
        raise _machine_fault(f"{type(error).__name__}: {error}") from error
