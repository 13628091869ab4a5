"""The training step, which `train` and `with_methods` both drive."""

from keras_plastic._engine._backends import Backend, Batch, Observed, backend_for
from keras_plastic._engine._carry import (
    CARRIED_PREFIXES,
    assign_state,
    copied_optimizer,
    method_of,
    widened,
)
from keras_plastic._engine._engine import Engine, StepLoss
from keras_plastic._engine._optimizer import rewriting_weights
from keras_plastic._engine._state import NamedState

__all__ = [
    "CARRIED_PREFIXES",
    "Backend",
    "Batch",
    "Engine",
    "NamedState",
    "Observed",
    "StepLoss",
    "assign_state",
    "backend_for",
    "copied_optimizer",
    "method_of",
    "rewriting_weights",
    "widened",
]
