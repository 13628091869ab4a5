"""Changed data, cut files, full disks, and configurations that cannot run."""

import errno
import json
import pathlib

import keras
import numpy as np
import pytest

import keras_plastic as kp
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._grid import expand

CONFIG = {
    "data": "d.npz",
    "plan": "eager",
    "diagnostics": False,
    "stream": {"name": "permuted_labels", "tasks": 4, "steps_per_task": 1, "batch_size": 4},
    "model": {"name": "mlp", "width": 4, "depth": 1},
}


def write_data(seed):
    np.savez("d.npz", x=np.random.RandomState(seed).rand(20, 3), y=np.arange(20) % 2)


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data(0)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_sweep_names_damage_redoes_it_and_refuses_changed_data(capsys):
    def sweep(seeds):
        return kp.experiments.sweep(CONFIG | {"seeds": seeds}, "out", cores=1)

    runs = sweep(4)
    files = [run.folder / "metrics.jsonl" for run in runs[:2]] + [runs[2].folder / "model.keras"]
    whole = [file.read_bytes() for file in files]
    for file, content, kept in zip(files, whole, (-50, 10, -50), strict=True):
        file.write_bytes(content[:kept])
    found = kp.experiments.status("out")
    assert [run.state for run in found] == ["damaged"] * 3 + ["done"]
    report = kp.experiments.report("out")
    assert (report.rows[0]["n"], report.rows[0]["unfinished"]) == (1, [0, 1, 2])
    capsys.readouterr()
    assert {run.state for run in sweep(4)} == {"done"}
    printed = capsys.readouterr().out
    assert all(f"{file} is damaged" in printed for file in files)
    assert [file.read_bytes() for file in files[:2]] == whole[:2]
    assert keras.saving.load_model(files[2]).output_shape == (None, 2)

    write_data(1)
    with pytest.raises(ValueError, match="d.npz has changed since .*seed-0 ran on it"):
        sweep(5)
    config = json.loads((path := runs[0].folder / "config.json").read_text())
    config["settings"]["data"]["digest"] = "of an earlier file"
    path.write_text(json.dumps(config))
    assert "Caution: the seeds of no method" in " ".join(str(kp.experiments.report("out")).split())


def test_a_change_of_one_value_is_noticed(monkeypatch):
    monkeypatch.setattr("keras_plastic.experiments._sweep.run_locally", lambda jobs, *_: jobs[0]())
    x, y = np.zeros((5000, 2)), np.arange(5000) % 2
    np.savez("d.npz", x=x, y=y)
    config = CONFIG | {"stream": {"name": "stationary", "steps_per_task": 1}}
    kp.experiments.sweep(config, "out", verbose=False)
    x[1, 0] = 1
    np.savez("d.npz", x=x, y=y)
    with pytest.raises(ValueError, match=r"has changed since .*\(checksum: "):
        kp.experiments.sweep(config | {"seeds": 2}, "out", verbose=False)


def test_a_full_disk_names_the_file_and_the_status_gives_the_cause(monkeypatch):
    real, rows = pathlib.Path.open, []

    def cramped(path, mode="r", *args, **kwargs):
        rows.extend([path] * (mode == "a"))
        if len(rows) > 1 and mode[0] in "aw":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, mode, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(pathlib.Path, "open", cramped)
        with pytest.raises(OSError, match="No space left on device: 'out/metrics.jsonl'"):
            kp.experiments.run(CONFIG, "out", verbose=False)
    (run,) = kp.experiments.status("out")
    assert (run.state, "No space left" in run.message) == ("failed", True)
    assert len(kp.experiments.run(CONFIG, "out", verbose=False).tasks) == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"stream.batch_size": 0}, "batch_size"),
        ({"model.width": -1}, "width"),
        ({"optimizer.clipnorm": 1, "optimizer.clipvalue": 1}, "clipnorm"),
        ({"stream.epochs_per_task": 1, "stream.steps_per_task": 1}, "not both"),
        ({"variants": {"a": {}, "b": {"data": {"subset": 99}}}}, "variant 'b'.*n=99"),
    ],
)
def test_what_cannot_run_fails_before_the_first_run(overrides, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        kp.experiments.sweep(CONFIG, "out", overrides=overrides)
    assert not (tmp_path / "out").exists()


def test_a_length_in_epochs_replaces_one_in_steps():
    def lengths(config, overrides=None):
        streams = [
            run.config["stream"] for run in expand(*read_config(config, overrides), overrides)
        ]
        return [{k[:5]: v for k, v in stream.items() if "per_task" in k} for stream in streams]

    assert lengths(CONFIG, {"stream.epochs_per_task": 2}) == [{"epoch": 2}]
    variants = {"a": {}, "b": {"stream": {"epochs_per_task": 3}}}
    assert lengths(CONFIG | {"variants": variants}) == [{"steps": 1}, {"epoch": 3}]
    assert lengths(CONFIG | {"grid": {"stream.epochs_per_task": [4]}}) == [{"epoch": 4}]
