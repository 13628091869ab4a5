"""Telling a fault of the machine from a prior that fails."""

import contextlib
import re
from collections.abc import Iterator

import keras_tuner

_OF_THE_PRIOR = (ValueError, FloatingPointError)
"""Its embeddings are not finite, or its head diverges."""
_OF_THE_MACHINE = re.compile(
    r"^[\w.]*(OS|Permission|PermissionDenied|Memory|ResourceExhausted)Error\b.*", re.MULTILINE
)


class MachineFault(keras_tuner.errors.FatalError, OSError):
    """Keras Tuner takes any other error for a failed trial, and goes on."""


def _stop(cause: str) -> MachineFault:
    return MachineFault(
        f"The search has stopped, and no prior is blamed. {cause}\n"
        "Once that is mended, the same search carries on with this trial."
    )


def stop_for_fault_in(traceback: str) -> None:
    """For what Keras Tuner has caught already, in its own code or in any hypermodel."""
    if found := _OF_THE_MACHINE.search(traceback):
        raise _stop(found[0])


@contextlib.contextmanager
def stopping_for_faults() -> Iterator[None]:
    """The trial stays unfinished, so it is the first to run when the search carries on."""
    try:
        yield
    except (*_OF_THE_PRIOR, keras_tuner.errors.FatalError):
        raise
    except Exception as error:
        raise _stop(f"{type(error).__name__}: {error}") from error
