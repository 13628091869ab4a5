import json
import signal

import keras
import numpy as np
import pytest
from helpers import assert_weights_close, blobs, run_python, small_mlp, small_stream

import keras_plastic as kp
from keras_plastic._engine._backends import _programs
from keras_plastic.training._folders._checkpointer import FolderCheckpointer

both_ways = pytest.mark.parametrize("vectorize", [False, pytest.param(True, marks=pytest.mark.jax)])


def network(seed):
    hidden = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.2)]
    return keras.Sequential([keras.Input((6,)), *hidden, keras.layers.Dense(3)])


def stream(seed):
    return small_stream(seed=seed)


def noisy_methods():
    """ReDo acts in the same steps for every seed, and continual backprop need not."""
    return [
        kp.methods.ShrinkAndPerturb(0.99, 0.01),
        kp.methods.ReDo(0.5, period=3, examples=1),
        kp.methods.ContinualBackprop(0.1, maturity=2),
    ]


def assert_same_result(first, second):
    assert_weights_close(first.model, second.model)
    for ours, theirs in zip(first.history, second.history, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)


@both_ways
def test_each_seed_matches_its_run_alone(vectorize, capsys):
    shared = {"optimizer": keras.optimizers.SGD(0.1, 0.9), "steps_per_call": 4}
    results = kp.train_seeds(
        network, stream, seeds=[4, 1], methods=noisy_methods(), vectorize=vectorize, **shared
    )
    printed = capsys.readouterr().out
    assert ("Vectorized over the seeds 4, 1." in printed) == vectorize
    assert "seed 1  task 2/2" in printed
    assert list(results) == [4, 1]
    assert results[4].history != results[1].history
    _programs._recent.clear()
    alone = kp.train(lambda: network(1), stream(1), seed=1, methods=noisy_methods(), **shared)
    assert_same_result(results[1], alone)


class Offset(kp.methods.Method):
    """Its seed ends up in the program, as a constant."""

    def build(self, setup):
        self.kernel = setup.parameters[0].variable
        self.offset = np.random.normal(size=self.kernel.shape).astype("float32")

    def after_step(self, step):
        step.every(2, lambda: self.kernel.assign_add(self.offset))


@both_ways
def test_seeds_with_other_constants_do_not_share_a_program(vectorize):
    made = {seed: Offset() for seed in range(2)}
    results = kp.train_seeds(
        lambda: small_mlp(width=64),
        small_stream(tasks=1, steps_per_task=2),
        seeds=2,
        optimizer=keras.optimizers.SGD(0.0),
        methods=lambda seed: [made[seed]],
        vectorize=vectorize,
        verbose=False,
    )
    assert not np.allclose(made[0].offset, made[1].offset)
    start = small_mlp(width=64).get_weights()[0]
    for seed, result in results.items():
        np.testing.assert_allclose(result.model.get_weights()[0], start + made[seed].offset)


@pytest.mark.slow
@pytest.mark.jax
def test_later_seeds_compile_nothing(tmp_path):
    printed = run_python(
        """
        import os, keras, helpers, keras_plastic as kp
        for seeds in ([0], [1, 2]):
            layers = keras.layers
            kp.train_seeds(
                lambda: keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3)]),
                lambda seed: helpers.small_stream(seed=seed),
                seeds=seeds,
                methods=[kp.methods.ShrinkAndPerturb(), kp.methods.ReDo(period=2, examples=1)],
                verbose=False,
            )
            print(sum("before_optimizations.txt" in name for name in os.listdir("dump")))
        """,
        cwd=tmp_path,
        XLA_FLAGS="--xla_dump_to=dump --xla_backend_optimization_level=0",
        JAX_ENABLE_COMPILATION_CACHE="false",
    )
    first, all_three = map(int, printed.split())
    assert 0 < first == all_three


@both_ways
def test_a_seed_that_diverges_does_not_stop_the_others(vectorize, tmp_path):
    def model(seed):
        made = small_mlp(seed=seed)
        made.set_weights([w * (np.nan if seed == 0 else 1) for w in made.get_weights()])
        return made

    with pytest.raises(
        kp.DivergedError, match=r"(?s)step 1 .*Seeds that diverged: \[0\]"
    ) as caught:
        kp.train_seeds(model, stream, seeds=2, vectorize=vectorize, run_dir=tmp_path)
    assert list(caught.value.results) == [1]
    assert_same_result(caught.value.results[1], kp.train(model(1), stream(1), seed=1))
    states = [json.loads((tmp_path / f"seed-{i}/status.json").read_text())["state"] for i in (0, 1)]
    assert states == ["diverged", "done"]


@both_ways
def test_ctrl_c_saves_every_seed_and_the_same_call_resumes(
    vectorize, tmp_path, monkeypatch, capsys
):
    def train(run_dir):
        options = {"seeds": 2, "eval_every": 3, "vectorize": vectorize}
        return kp.train_seeds(small_mlp, stream, run_dir=run_dir, **options)

    def press_ctrl_c(self, row):
        record(self, row)
        if self._folder.path.name == "seed-1":
            signal.raise_signal(signal.SIGINT)

    record, handler = FolderCheckpointer.record, signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch:
        patch.setattr(FolderCheckpointer, "record", press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path)
    assert signal.getsignal(signal.SIGINT) == handler
    capsys.readouterr()
    resumed = train(tmp_path)
    printed = capsys.readouterr().out
    assert printed.count("Resuming from step 3 of 10") == 1
    assert ("seed 0  This run is already finished" in printed) != vectorize
    for seed, unbroken in train(None).items():
        assert_same_result(resumed[seed], unbroken)


@pytest.mark.jax
def test_seeds_with_other_schedules_are_vectorized_apart(capsys):
    results = kp.train_seeds(
        small_mlp, lambda s: small_stream(steps_per_task=2 + s % 2), seeds=3, vectorize=True
    )
    assert "Vectorized over the seeds 0, 2." in capsys.readouterr().out
    assert [result.tasks[-1]["step"] for result in results.values()] == [4, 6, 4]


def test_bad_input():
    data, one = blobs(), small_mlp()
    with pytest.raises(TypeError, match="must be a function"):
        kp.train_seeds(one, stream, seeds=2)
    with pytest.raises(TypeError, match="must come from `kp.streams`"):
        kp.train_seeds(small_mlp, data, seeds=2)
    with pytest.raises(TypeError, match="must list instances"):
        kp.train_seeds(small_mlp, stream, seeds=2, methods=kp.methods.ReDo)
    for seeds in (0, [], [1, 1], [-1], 1.5, "01"):
        with pytest.raises(ValueError, match="`seeds?` must"):
            kp.train_seeds(small_mlp, stream, seeds=seeds)
    with pytest.raises(ValueError, match="would train the same weights"):
        kp.train_seeds(lambda: one, stream, seeds=2, verbose=False)


@pytest.mark.tensorflow
def test_only_jax_vectorizes():
    with pytest.raises(ValueError, match="Only JAX"):
        kp.train_seeds(small_mlp, stream, seeds=2, vectorize=True)
