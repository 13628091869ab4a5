"""Telling a fault of the machine from a prior that fails."""

import contextlib
from collections.abc import Iterator

import keras_tuner

_OF_THE_PRIOR = (ValueError, FloatingPointError)
"""Its embeddings are not finite, or its head diverges."""


class MachineFault(keras_tuner.errors.FatalError, OSError):
    """Keras Tuner takes any other error for a failed trial, and goes on."""


@contextlib.contextmanager
def stopping_for_faults() -> Iterator[None]:
    """The trial stays unfinished, so it is the first to run when the search carries on."""
    try:
        yield
    except (*_OF_THE_PRIOR, keras_tuner.errors.FatalError):
        raise
    except Exception as error:
        raise MachineFault(
            f"The search has stopped, and no prior is blamed. {type(error).__name__}: {error}\n"
            "Once that is mended, the same search carries on with this trial."
        ) from error
