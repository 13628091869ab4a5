import gc
import os
import tracemalloc

import keras
import numpy as np
import pytest
from helpers import ROOT, blobs, run_python, small_mlp, small_stream

import keras_plastic as kp
from keras_plastic.training._folders._checkpointer import Checkpointer


@pytest.mark.slow
def test_compilations_do_not_grow_with_the_tasks(tmp_path):
    """XLA dumps every program that it compiles, whether or not Python traced again."""
    printed = run_python(
        """
        import os, helpers, keras_plastic as kp
        from keras_plastic._engine._backends import _programs
        data = helpers.blobs(400, classes=20)
        for tasks in (2, 2, 20):  # the first also compiles what the process needs only once
            _programs._recent.clear()
            stream = kp.streams.class_incremental(data, classes_per_task=1, batch_size=4)[:tasks]
            method = kp.methods.ShrinkAndPerturb(every="task")
            model = helpers.small_mlp(num_classes=20)
            kp.train(model, stream, methods=[method], steps_per_call=8, verbose=False)
            print(sum("before_optimizations.txt" in name for name in os.listdir("dump")))
        """,
        cwd=tmp_path,
        XLA_FLAGS="--xla_dump_to=dump --xla_backend_optimization_level=0",
        JAX_ENABLE_COMPILATION_CACHE="false",
    )
    warm, few, many = map(int, printed.split())
    assert 0 < many - few <= few - warm


def growth_over_tasks(monkeypatch, tasks, leak=lambda: None):
    """In (Python objects, bytes), from a fifth of the tasks on. Arrays count in the bytes."""

    def record(self, row):
        self.history[:] = [row]  # the results themselves do grow
        leaked.append(leak())
        if row["task"] in (tasks // 5, tasks - 1):
            gc.collect()
            sizes.append(
                (len(gc.get_objects()), tracemalloc.get_traced_memory()[0] + tensor_bytes())
            )
        if row["task"] == tasks - 200 or tasks < 200:  # for no longer, since it is slow
            tracemalloc.start()

    sizes, leaked = [], []
    monkeypatch.setattr(Checkpointer, "record", record)
    data = kp.data.from_arrays(*blobs(8, shape=(512,)).train.arrays())
    stream = small_stream(data, tasks=tasks, steps_per_task=1)
    gc.unfreeze()  # what leaks may be held by a module
    try:
        kp.train(small_mlp(input_shape=(512,), width=2), stream, verbose=False)
    finally:
        tracemalloc.stop()
        gc.freeze()
    return np.subtract(sizes[1], sizes[0])


def tensor_bytes():
    """The backends' own arrays, which neither the collector nor tracemalloc sees by itself."""
    if keras.backend.backend() == "jax":
        import jax

        return sum(array.nbytes for array in jax.live_arrays())
    kind = type(keras.ops.zeros(()))
    held = {id(x): x for x in gc.get_referents(*gc.get_objects()) if type(x) is kind}
    return sum(x.dtype.size * x.shape.num_elements() for x in held.values() if x.dtype.is_numeric)


@pytest.mark.slow
def test_memory_stays_flat_over_a_thousand_tasks(monkeypatch):
    objects, size = growth_over_tasks(monkeypatch, 1000)
    assert objects < 400
    assert size < 200_000  # one example kept from each task would be twice that


@pytest.mark.slow
@pytest.mark.parametrize("zeros", [np.zeros, keras.ops.zeros], ids=["NumPy", "backend"])
def test_that_measure_sees_arrays(monkeypatch, zeros):
    _, size = growth_over_tasks(monkeypatch, 10, lambda: zeros(50_000, "float32"))
    assert size > 6 * 200_000


AGREEMENT = """
    import keras, numpy as np, keras_plastic as kp

    data = kp.data.load(image_size=8).subset(100)
    stream = kp.streams.class_incremental(data, steps_per_task=3, batch_size=16, augment=True)
    options = dict(input_shape=(8, 8, 1), width=4, activation="fourier")
    weights = []
    for model in kp.zoo.mlp(**options), kp.zoo.wide_resnet(depth=10, width_factor=1, **options):
        random = np.random.default_rng(0)
        for weight in model.trainable_weights:
            if weight.name == "kernel":
                weight.assign(random.normal(0, 0.2, weight.shape))
        methods = [kp.regularizers.Spectral(0.01), kp.regularizers.L2Init(0.1)]
        methods.append(kp.methods.ShrinkAndPerturb(0.99, 0.01))
        result = kp.train(model, stream, optimizer=keras.optimizers.SGD(0.05, 0.9), methods=methods)
        weights += [*model.get_weights(), [result.tasks[-1]["test_loss"]]]
    np.save(keras.backend.backend(), np.concatenate([np.ravel(w) for w in weights]))
"""


@pytest.mark.slow
@pytest.mark.tensorflow  # it starts both, so once is enough
def test_jax_alone_agrees_with_tensorflow(tmp_path):
    for absent in ("tensorflow", "tensorflow_datasets", "keras_tuner", "tensorboard"):
        (tmp_path / "jax-path" / f"{absent}.py").parent.mkdir(exist_ok=True)
        (tmp_path / "jax-path" / f"{absent}.py").write_text("raise ModuleNotFoundError(__name__)")
    for backend in ("tensorflow", "jax"):
        path = os.pathsep.join([f"{tmp_path}/{backend}-path", str(ROOT)])
        environment = {"KERAS_BACKEND": backend, "PYTHONPATH": path}
        assert f"{backend} on CPU" in run_python(AGREEMENT, cwd=tmp_path, **environment)
    ours, theirs = (np.load(tmp_path / f"{name}.npy") for name in ("tensorflow", "jax"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
