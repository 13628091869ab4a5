import functools
import json
import resource
import shutil
import signal
import types
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    assert_same_run,
    assert_weights_close,
    blobs,
    finish,
    small_mlp,
    small_stream,
    start_python,
)
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import keras_plastic as kp
from keras_plastic._stored.run_folder import RunFolder

SCRIPT = Path(__file__).with_name("resumable.py")


def step_of(folder):
    return int(max(folder.glob("checkpoints/step-*.npz")).stem.removeprefix("step-"))


@pytest.mark.slow
def test_killed_again_and_again_a_run_ends_bit_identical(tmp_path):
    unbroken = start_python(SCRIPT, "unbroken", cwd=tmp_path)
    run = tmp_path / "run"
    finish(start_python(SCRIPT, run, cwd=tmp_path, KILL_AT_SYNC="19"), -signal.SIGKILL)
    killed = step_of(run)
    finish(start_python(SCRIPT, run, cwd=tmp_path, STOP_AT="80"), -signal.SIGTERM)
    stopped = step_of(run)
    assert 0 < killed < stopped == 80  # saved by the signal, not by the schedule
    assert kp.experiments.status(run)[0].state == "stopped"
    assert f"Resuming from step {stopped}" in finish(start_python(SCRIPT, run, cwd=tmp_path))
    finish(unbroken)
    assert_same_run(run, tmp_path / "unbroken")
    assert not list(run.rglob(".partial*"))

    rows = RunFolder(run).rows()
    assert [row["step"] for row in rows] == [20, 40, 50, 60, 80, 100, 120, 140, 150]
    events = EventAccumulator(str(run / "tensorboard")).Reload().Tensors("val_loss")
    assert [(e.step, make_ndarray(e.tensor_proto).item()) for e in events] == [
        (row["step"], pytest.approx(row["val_loss"])) for row in rows
    ]


def train(folder, model=None, stream=None, **options):
    """An XLA loop, whose blocks a resumed run cuts differently."""
    defaults = {"methods": [kp.methods.ShrinkAndPerturb(0.99, 0.01)], "steps_per_call": 4}
    stream = stream or small_stream(tasks=3, steps_per_task=9)
    return kp.train(model or small_mlp(), stream, run_dir=folder, **defaults | options)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    return folder, train(folder)


@pytest.fixture
def finished(reference, tmp_path):
    return shutil.copytree(reference[0], tmp_path / "run")


@pytest.fixture
def unfinished(finished):
    """As if killed just before the final model was saved."""
    for name in ("status.json", "model.keras"):
        (finished / name).unlink()
    return finished


def test_a_finished_run_returns_its_result_and_weights(reference, finished, capsys):
    for _ in range(2):
        model = small_mlp()
        result = train(finished, model)
        assert (result.history, result.seconds) == (reference[1].history, reference[1].seconds)
        assert_weights_close(model, reference[1].model, 0)
        assert capsys.readouterr().out == "This run is already finished.\n"
        shutil.rmtree(finished / "checkpoints", ignore_errors=True)
    assert_weights_close(keras.saving.load_model(finished / "model.keras"), model, 0)


def test_ctrl_c_saves_in_the_middle_of_a_task(reference, tmp_path, monkeypatch):
    def press_ctrl_c(self, row):
        record(self, row)
        signal.raise_signal(signal.SIGINT)

    from keras_plastic.training._folders._checkpointer import FolderCheckpointer

    record, handler = FolderCheckpointer.record, signal.getsignal(signal.SIGINT)
    train(tmp_path / "unbroken", eval_every=6)
    with monkeypatch.context() as patch:
        patch.setattr(FolderCheckpointer, "record", press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "run", eval_every=6)
    assert (step_of(tmp_path / "run"), signal.getsignal(signal.SIGINT)) == (6, handler)
    train(tmp_path / "run", eval_every=6, checkpoint_every=5)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize("damage", ["truncated", "flipped", "half a row"])
def test_damage_falls_back_to_the_previous_checkpoint(reference, unfinished, damage):
    path = max(unfinished.glob("checkpoints/*.npz"))
    if damage == "half a row":
        path = unfinished / "metrics.jsonl"
    content = bytearray(path.read_bytes())
    if damage == "flipped":
        content[300] ^= 1
    path.write_bytes(content if damage == "flipped" else content[:-40])
    with pytest.warns(UserWarning, match="Cannot use .*27.npz"):
        train(unfinished)
    assert_same_run(unfinished, reference[0])


def test_a_full_disk_leaves_the_previous_checkpoint(reference, unfinished):
    max(unfinished.glob("checkpoints/*.npz")).unlink()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))  # the system refuses more
    try:
        with pytest.raises(OSError, match="previous checkpoint is intact"):
            train(unfinished, verbose=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in unfinished.glob("checkpoints/*")] == ["step-000000000018.npz"]
    train(unfinished)
    assert_same_run(unfinished, reference[0])


def test_without_any_usable_checkpoint_nothing_is_overwritten(unfinished):
    for path in unfinished.glob("checkpoints/*.npz"):
        path.write_bytes(b"")
    with pytest.warns(UserWarning, match="Cannot use"), pytest.raises(ValueError, match="usable"):
        train(unfinished)
    assert len(RunFolder(unfinished).rows()) == 3


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda: {"seed": 1}, "seed: 0 -> 1"),
        (lambda: {"optimizer": keras.optimizers.Adam(0.5)}, r"learning_rate: 0.001\d* -> 0.5"),
        (lambda: {"optimizer": "sgd"}, "optimizer: Adam -> SGD"),
        (lambda: {"methods": []}, r"methods: \[ShrinkAndPerturb\] -> \[\]"),
        (lambda: {"model": small_mlp(activation="tanh")}, "activation: 'relu' -> 'tanh'"),
        (lambda: {"stream": small_stream(tasks=3)}, "steps_per_task: 9 -> 5"),
        (lambda: {"stream": small_stream(blobs(100), tasks=3, steps_per_task=9)}, "data.digest"),
    ],
)
def test_a_changed_config_is_refused_with_the_difference(finished, change, shown):
    with pytest.raises(ValueError, match=shown):
        train(finished, **change())


class Awkward(kp.methods.Method):
    """State in a helper object, under keys that change, and randomness that names no seed."""

    def __init__(self, rates=None, start=1.0, **more):
        self.start, self.fails = start, more.get("fails")

    def build(self, setup):
        weights = [parameter.variable for parameter in setup.parameters]
        self.box = types.SimpleNamespace(
            sums={id(w): (w, self.state(w * self.start)) for w in weights}
        )
        self.mask = np.random.rand()

    def after_step(self, step):
        if self.fails and step.index > 1:
            pass
        tensorflow = keras.backend.backend() == "tensorflow"  # JAX refuses to draw without a seed
        for weight, total in self.box.sums.values():
            total.assign_add(weight * self.mask + (keras.random.normal(()) if tensorflow else 0))
            weight.assign(weight - 1e-3 * total)


@pytest.mark.slow
def test_awkward_state_resumes_and_a_false_start_leaves_no_trace(tmp_path):
    with pytest.raises(TypeError, match=r"step\.when"):
        train(tmp_path / "run", methods=[Awkward(start=9.0, fails=True)])
    for name in ("run", "unbroken"):
        train(tmp_path / name, methods=[Awkward({"a": 1})])
    (tmp_path / "run" / "status.json").unlink()
    max(tmp_path.glob("run/checkpoints/*.npz")).unlink()
    train(tmp_path / "run", methods=[Awkward({"a": 1})])
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    for changed in (Awkward({"b": 1}), Awkward({"a": 1}, extra=2)):
        with pytest.raises(ValueError, match="other settings"):
            train(tmp_path / "run", methods=[changed])


def test_rewiring_and_other_functions_count_as_changes(tmp_path):
    def run(skip=False, activation=lambda z: keras.ops.sin(z), scale=1.0):
        inputs = keras.Input((6,))
        hidden = keras.layers.Dense(6, activation)(inputs)
        model = keras.Model(inputs, keras.layers.Dense(3)(hidden + inputs if skip else hidden))
        loss = functools.partial(lambda y, out, scale: scale * keras.ops.sum(out**2), scale=scale)
        train(tmp_path, model, small_stream(steps_per_task=1), loss=loss)

    run()
    run()
    for change in ({"skip": True}, {"activation": lambda z: keras.ops.cos(z)}, {"scale": 0.5}):
        with pytest.raises(ValueError, match="other settings"):
            run(**change)


def test_another_environment_is_named(unfinished):
    config = json.loads((unfinished / "config.json").read_text())
    assert config["environment"]["keras"] == keras.__version__
    config["environment"]["threads"] = 99
    (unfinished / "config.json").write_text(json.dumps(config))
    with pytest.warns(UserWarning, match="bit-identical.*threads: 99 -> "):
        train(unfinished)
    assert "threads: 99" in RunFolder(unfinished).status()["environment_changes"][0]


def test_a_folder_in_use_is_refused(unfinished):
    with RunFolder(unfinished).locked():
        assert kp.experiments.status(unfinished)[0].state == "running"
        with pytest.raises(RuntimeError, match="Another process"):
            train(unfinished)


def test_other_files_and_newer_formats_are_left_alone(tmp_path, finished):
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(FileExistsError, match="model.keras but no config.json"):
        train(tmp_path)
    config = finished / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "format_version": 9}))
    with pytest.raises(ValueError, match="format version 9"):
        train(finished)


def test_checkpoints_hold_no_pickles(reference):
    with np.load(max(reference[0].glob("checkpoints/*.npz")), allow_pickle=False) as checkpoint:
        np.testing.assert_array_equal(
            checkpoint["model/Dense/kernel"], reference[1].model.get_weights()[0]
        )
        assert not any(array.dtype.hasobject for array in checkpoint.values())


def test_divergence_is_recorded_and_never_checkpointed(tmp_path):
    with pytest.raises(kp.DivergedError):
        train(tmp_path, optimizer=keras.optimizers.SGD(1e30))
    assert (kp.experiments.status(tmp_path)[0].state, step_of(tmp_path)) == ("diverged", 0)
