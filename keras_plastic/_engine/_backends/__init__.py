"""What differs between TensorFlow, TensorFlow under a strategy, and JAX."""

import keras

from keras_plastic._engine._backends._backend import Backend, Batch, Observed

__all__ = ["Backend", "Batch", "Observed", "backend_for"]


def backend_for(model: keras.Model) -> Backend:
    name = keras.backend.backend()
    if name == "jax":
        from keras_plastic._engine._backends._jax import JaxBackend

        return JaxBackend()
    if name == "tensorflow":
        from keras_plastic._engine._backends._distributed import DistributedBackend, strategy_of
        from keras_plastic._engine._backends._tensorflow import TensorFlowBackend

        strategy = strategy_of(model)
        return TensorFlowBackend() if strategy is None else DistributedBackend(strategy, model)
    raise RuntimeError(f"Training runs on tensorflow and jax. Received: KERAS_BACKEND={name}")
