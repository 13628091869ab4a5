import copy
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import data, streams, zoo
from keras_plastic._base import checks
from keras_plastic._base.hardware import child_environment
from keras_plastic._base.types import Array
from keras_plastic._keras.devices import full_precision, has_accelerator
from keras_plastic.methods import Method
from keras_plastic.methods.internal import as_methods
from keras_plastic.training import train

_TOLERANCE = 1e-4
_ON_TWO_DEVICES = """
import sys, cloudpickle, keras_plastic_launcher
keras_plastic_launcher.prepare()
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
sys.path, job = cloudpickle.load(sys.stdin.buffer)
cloudpickle.loads(job)()
"""


def check_method(
    method: Method | keras.Regularizer,
    *,
    off: Method | keras.Regularizer | None = None,
    model: Callable[[], keras.Model] | None = None,
    stream: streams.Stream | None = None,
) -> None:
    """Raise an `AssertionError` that names the fault unless a method behaves as methods must.

    Switched on, it changes the weights. Switched off, it does not. Eager and compiled training
    agree. A resumed run equals an unbroken one. On TensorFlow, two replicas stay identical and
    match one device. It takes some seconds.

    Args:
        method: An unused instance, with settings that act within three tasks of six steps.
        off: An instance with settings under which it should do nothing, if it has any.
        model: A function that makes the model, without dropout or batch norm. By default a small
            ReLU MLP with layer norm.
        stream: Two tasks or more, with an even batch size. By default random data.

    Example:

        kp.testing.check_method(MyMethod(strength=0.1), off=MyMethod(strength=0.0))
    """
    as_methods([method] if off is None else [method, off])
    trial = _Trial(model, stream)
    if model is None and stream is None:
        baseline = _default_baseline(keras.config.dtype_policy().name)
    else:
        baseline = trial.weights([])
    with tempfile.TemporaryDirectory() as folder:
        compiled = trial.weights([method], run_dir=folder)
        if np.array_equal(compiled, baseline):
            raise AssertionError(f"{method!r} changes nothing in {trial.stream.steps} steps.")
        if off is not None:
            _require_close(trial.weights([off]), baseline, f"{off!r} is not the baseline")
        _require_close(
            trial.weights([method], plan="eager"),
            compiled,
            "Eager and compiled training differ: look for Python state or keras.random in hooks",
        )
        (Path(folder) / "status.json").unlink()  # as if killed during the last task
        max(Path(folder).glob("checkpoints/*.npz")).unlink()
        _require_close(
            trial.weights([method], run_dir=folder),
            compiled,
            "A resumed run differs from an unbroken one: keep all state in the method's attributes",
            tolerance=_TOLERANCE if has_accelerator() else 0,  # a GPU's sums have no fixed order
        )
    if keras.backend.backend() == "tensorflow":
        _on_two_devices(lambda: trial.check_replicas(method, compiled))


class _Trial:
    """Trains the same new model on the same stream, with any methods."""

    def __init__(
        self, model: Callable[[], keras.Model] | None, stream: streams.Stream | None
    ) -> None:
        if isinstance(model, keras.Layer):
            raise TypeError(
                "Each trial needs a new model, so `model` must be a function that makes one. "
                f"Received: model={checks.shown(model)}"
            )
        if stream is None:
            x = np.random.RandomState(0).normal(size=(48, 6))
            dataset = data.from_arrays(x, np.arange(48) % 3, validation=0)
            stream = streams.random_labels(dataset, tasks=3, steps_per_task=6, batch_size=8)
        if not isinstance(stream, streams.Stream) or len(stream) < 2:
            raise ValueError(
                f"`stream` must have two tasks or more. Received: stream={checks.shown(stream)}"
            )
        self.stream = stream
        self._model = self._mlp if model is None else model

    def _mlp(self) -> keras.Model:
        return zoo.mlp(
            input_shape=self.stream.data.input_shape,
            num_classes=self.stream.num_classes,
            width=8,
            depth=1,
            normalization="layer",
            seed=0,
        )

    def trained(self, methods: list[Any], **options: Any) -> keras.Model:
        """Return a new model, trained with copies of the methods and those options of `train`."""
        with full_precision():
            result = train(
                self._model,
                self.stream,
                optimizer=keras.optimizers.SGD(0.1, momentum=0.5),
                methods=copy.deepcopy(methods),
                verbose=False,
                **options,
            )
        return result.model

    def weights(self, methods: list[Any], **options: Any) -> Array:
        return flat_weights(self.trained(methods, **options))

    def check_replicas(self, method: Method | keras.Regularizer, alone: Array) -> None:
        """Require that two replicas agree with each other, and with the weights `alone`."""
        import tensorflow as tf

        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        with strategy.scope():
            model = self.trained([method])
        for weight in model.weights:
            first, second = strategy.experimental_local_results(weight.value)
            first, second = np.asarray(first), np.asarray(second)
            _require_close(first, second, f"The replicas of {weight.path} differ", tolerance=0)
        _require_close(flat_weights(model), alone, "Two replicas do not match one device")


@functools.cache
def _default_baseline(dtype_policy: str) -> Array:
    """Return the default trial's weights without methods. The argument is the cache's key."""
    return _Trial(None, None).weights([])


def flat_weights(model: keras.Model) -> Array:
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def _require_close(first: Array, second: Array, fault: str, tolerance: float = _TOLERANCE) -> None:
    if not np.allclose(first, second, rtol=tolerance, atol=tolerance):
        raise AssertionError(
            f"{fault} (weights differ by up to {np.abs(first - second).max():.2g})."
        )


def _on_two_devices(check: Callable[[], None]) -> None:
    """Run `check` on two CPU devices. Once TensorFlow has started, that takes a new process."""
    import cloudpickle
    import tensorflow as tf

    if len(tf.config.list_logical_devices("CPU")) > 1 and not has_accelerator():
        check()
        return
    # Pickled twice, so that the process has our `sys.path` before it imports the method's module.
    job = cloudpickle.dumps((sys.path, cloudpickle.dumps(check)))
    command = [sys.executable, "-c", _ON_TWO_DEVICES]
    settings = child_environment(cpu_only=True)
    done = subprocess.run(command, input=job, env=settings, capture_output=True, check=False)
    if done.returncode:
        raise AssertionError(f"On two replicas:\n{done.stderr.decode(errors='replace')[-3000:]}")
