"""The training step, which `train` and `with_methods` both drive."""

from keras_plastic._engine._backends import Backend, Batch, Observed, backend_for
from keras_plastic._engine._carry import CARRIED, copied_optimizer, owner, take_over, widened
from keras_plastic._engine._engine import Engine, Loss
from keras_plastic._engine._optimizer import writing
from keras_plastic._engine._state import State

__all__ = [
    "CARRIED",
    "Backend",
    "Batch",
    "Engine",
    "Loss",
    "Observed",
    "State",
    "backend_for",
    "copied_optimizer",
    "owner",
    "take_over",
    "widened",
    "writing",
]
