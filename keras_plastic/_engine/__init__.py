"""The training step, which `train` and `with_methods` both drive."""

from keras_plastic._engine._backends import Backend, Batch, backend_for
from keras_plastic._engine._engine import Engine, Loss

__all__ = ["Backend", "Batch", "Engine", "Loss", "backend_for"]
