import gc
import os
import signal
from pathlib import Path

os.environ["CUDA_VISIBLE_DEVICES"] = ""
# The models are tiny, so more threads and optimized machine code would only cost time.
os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_cpu_opt_preset=fast_compile"
# JAX compiles each program once for all processes and later runs. TensorFlow's cache never hits,
# since its keys hold the numbers that it gives to functions.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parent.parent / ".jax_cache")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras
import pytest

if keras.backend.backend() == "tensorflow":  # two devices, for the checks on replicas
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )


def pytest_collection_finish():
    """A full collection takes a second with TensorFlow loaded, and tracing sets off many."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def pytest_runtest_setup(item):
    for backend in ("tensorflow", "jax"):
        if item.get_closest_marker(backend) and keras.backend.backend() != backend:
            pytest.skip(f"needs the {backend} backend")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_PLASTIC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
