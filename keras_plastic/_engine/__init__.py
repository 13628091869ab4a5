"""The training step, which `train` and `with_methods` both drive."""

from keras_plastic._engine._backends import Backend, Batch, Observed, backend_for, vectorized
from keras_plastic._engine._carry import (
    assign_state,
    copied_optimizer,
    remember_methods,
    remembered_methods,
    widened,
    widened_value,
)
from keras_plastic._engine._engine import Engine
from keras_plastic._engine._optimizer import rewriting_weights
from keras_plastic._engine._state import NamedState, method_of

__all__ = [
    "Backend",
    "Batch",
    "Engine",
    "NamedState",
    "Observed",
    "assign_state",
    "backend_for",
    "copied_optimizer",
    "method_of",
    "remember_methods",
    "remembered_methods",
    "rewriting_weights",
    "vectorized",
    "widened",
    "widened_value",
]
