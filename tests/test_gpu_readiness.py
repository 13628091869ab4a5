"""What would go wrong on a GPU, as far as a CPU can show it."""

import json
import os
import threading

import keras
import numpy as np
import pytest
from helpers import blobs, run_python, small_mlp, small_stream

import keras_plastic as kp
from keras_plastic._base import hardware
from keras_plastic._engine import backend_for
from keras_plastic._keras.devices import full_precision
from keras_plastic.experiments import _sweep
from keras_plastic.experiments._local import _slots
from keras_plastic.methods._noise import Noise
from keras_plastic.testing import _check_device, _check_method, _device_trials
from keras_plastic.training._plan import choose_plan


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    """The driver's listing of cards that are not there."""
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU-a, Card A'\necho 'GPU-b, Card B'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


def test_each_usable_gpu_gets_one_process(two_cards, monkeypatch):
    monkeypatch.setattr(hardware, "_backend_uses_them", lambda: True)
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in _slots(8, 1)] == ["GPU-a", "GPU-b"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in _slots(8, 1)] == ["3"]


def test_the_runs_on_the_gpus_share_all_the_cores(two_cards, monkeypatch, tmp_path):
    def stop(jobs, cores, threads, progress):
        raise StopIteration(threads)

    monkeypatch.setattr(hardware, "_backend_uses_them", lambda: True)
    monkeypatch.setattr(_sweep, "available_cores", lambda: 16)
    monkeypatch.setattr(_sweep, "preflight", lambda *_, **__: None)
    monkeypatch.setattr(_sweep, "run_locally", stop)
    with pytest.raises(StopIteration, match="8"):
        kp.experiments.sweep({"seeds": 6}, tmp_path / "sweep", cores=16, verbose=False)


@pytest.mark.slow
def test_gpus_that_the_backend_cannot_use_leave_every_core_to_a_sweep(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    slots = _slots(8, 2)
    assert len(slots) == 4
    assert not any("CUDA_VISIBLE_DEVICES" in slot for slot in slots)


def test_reading_and_feeding_data_do_not_claim_all_of_a_gpus_memory(monkeypatch):
    name = "TF_FORCE_GPU_ALLOW_GROWTH"
    monkeypatch.setenv(name, "false")
    small_stream()[0].dataset()
    assert os.environ.pop(name) == "false"
    small_stream()[0].dataset()
    assert os.environ.pop(name) == "true"
    with pytest.raises(FileNotFoundError):
        kp.data.load("no_such_data_set")
    assert os.environ[name] == "true"


@pytest.mark.tensorflow
def test_a_methods_counter_is_int64_only_on_a_gpu(monkeypatch):
    class Counting(kp.methods.Method):
        def build(self, setup):
            self.count = self.state(0)

        def after_step(self, step):
            self.count.assign(self.count + step.index)

    assert kp.methods.Method.state(0).dtype == "int32"
    monkeypatch.setattr("keras_plastic.methods._method.has_accelerator", lambda: True)
    kp.train(small_mlp(), small_stream(), methods=[method := Counting()], verbose=False)
    assert (method.count.dtype, method.count.numpy()) == ("int64", sum(range(10)))


@pytest.mark.tensorflow
def test_deterministic_ops_keep_xla_off_a_gpu(monkeypatch):
    from tensorflow.python.framework import config

    def plan():
        return choose_plan(model, _device_trials.stream(), backend, "auto", None, 10).name

    backend = backend_for(model := _device_trials.convolutional())
    monkeypatch.setattr(backend, "device", lambda: "GPU")
    assert plan() == "xla_step"
    config.enable_op_determinism()
    try:
        assert plan() == "graph"
    finally:
        config.disable_op_determinism()


@pytest.mark.tensorflow
def test_every_operation_of_the_noise_has_a_gpu_kernel():
    import tensorflow as tf
    from tensorflow.python.framework import kernels

    def runs_on_a_gpu(op):
        return any(
            kernel.device_type in ("GPU", "DEFAULT")
            and all(
                op.node_def.attr[rule.name].type in rule.allowed_values.list.type
                for rule in kernel.constraint
            )
            for kernel in kernels.get_registered_kernels_for_op(op.type).kernel
        )

    if not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow lists no GPU kernels")
    noise = Noise(0)
    graph = tf.function(lambda: noise.normal((3,)), autograph=False).get_concrete_function().graph
    assert [op.type for op in graph.get_operations() if not runs_on_a_gpu(op)] == []


def reduced():
    """Whether a GPU's float32 products would be rounded to 10 bits."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.config.jax_default_matmul_precision != "highest"
    import tensorflow as tf

    return tf.config.experimental.tensor_float_32_execution_enabled()


def test_a_methods_check_runs_at_full_precision_and_restores_it():
    seen = []
    _check_method._Trial(lambda: seen.append(reduced()) or small_mlp(), None).trained([])
    assert seen == [False]
    with pytest.raises(KeyError), full_precision():
        raise KeyError
    assert reduced()


def test_full_precision_outlasts_another_threads_block():
    entered, may_leave = threading.Event(), threading.Event()

    def other():
        with full_precision():
            entered.set()
            may_leave.wait()

    (thread := threading.Thread(target=other)).start()
    entered.wait()
    with full_precision():
        may_leave.set()
        thread.join()
        assert not reduced()
    assert reduced()


def test_on_a_gpu_a_classifiers_encoder_runs_at_full_precision(monkeypatch):
    class Watching(keras.layers.Dense):
        def call(self, x):
            seen.append(reduced())
            return super().call(x)

    seen = []
    x, y = blobs().train.arrays()
    clf = kp.IncrementalClassifier(keras.Sequential([keras.Input((6,)), Watching(4)])).learn(x, y)
    monkeypatch.setattr("keras_plastic._keras.inference.has_accelerator", lambda: True)
    seen.clear()
    clf.forget(x[:5], y[:5])
    assert set(seen) == {False}
    assert reduced()


@pytest.mark.jax
def test_a_step_writes_into_the_replay_memory_and_spares_the_weights():
    class Holding(kp.methods.Replay):
        def build(self, setup):
            super().build(setup)
            inputs, labels, *_ = self._memory._columns
            # On a CPU, JAX may borrow NumPy's memory if that is aligned, and cannot write into it.
            inputs.assign(inputs + 0)
            held.extend([inputs.value.unsafe_buffer_pointer(), labels.value])

    held, model = [], small_mlp()
    kernel = model.weights[0].value
    # One call, whose result would otherwise lie beside its input.
    stream = kp.streams.stationary(blobs(), steps_per_task=1, batch_size=16)
    kp.train(model, stream, methods=[method := Holding(16)], verbose=False)
    inputs, labels, *_ = method._memory._columns
    assert inputs.value.unsafe_buffer_pointer() == held[0]
    assert inputs.numpy()[:16].all()
    # What someone else holds is spared too.
    assert labels.numpy().any()
    assert not np.array(held[1]).any()
    assert not kernel.is_deleted()


@pytest.mark.slow
def test_the_check_passes_on_a_cpu():
    printed = run_python("raise SystemExit(keras_plastic_launcher.main(['check']))")
    assert printed.count(" agrees ") == len(_device_trials.TRIALS)
    assert f"{keras.backend.backend()} on CPU" in printed
    assert f"keras {keras.__version__}" in printed


def test_the_check_names_what_fails_or_differs(monkeypatch):
    def results(**trials):
        monkeypatch.setattr(_device_trials, "TRIALS", trials)
        return _check_device._results()

    near, far, nan = (lambda value=value: np.array([0, value]) for value in (1e-4, 0.1, np.nan))
    ours = results(a=near, b=far, c=nan, d=lambda: json.loads(""))
    theirs = results(**dict.fromkeys("abcd", lambda: np.zeros(2)))
    monkeypatch.setattr(_check_device, "_here_and_on_the_cpu", lambda: (ours, theirs))
    said = []
    assert not _check_device.check_device(said.append, needs_gpu=False)
    verdicts = [line.split()[:4] for line in said if line.startswith("  ")]
    assert verdicts == [
        ["a", "agrees", "within", "1e-04"],
        ["b", "DIFFERS", "by", "1.0e-01"],
        ["c", "DIFFERS", "by", "nan"],
        ["d", "FAILS", "here:", "JSONDecodeError:"],
    ]


def test_the_check_says_why_no_gpu_is_used(two_cards, monkeypatch):
    def report():
        said = []
        assert not _check_device.check_device(said.append, needs_gpu=True)
        return "\n".join(said)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES hides them" in report()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    package = {"tensorflow": '"tensorflow[and-cuda]', "jax": '"jax[cuda12]"'}
    assert package[keras.backend.backend()] in report()
    assert "Card A, Card B" in report()
