import json
import re
import runpy
import sys

import keras
import numpy as np
import pytest
from helpers import ROOT, finish, start_python

from keras_plastic_launcher import main

RUN = [
    *("run", "--stream", "random_labels", "--stream.tasks", "2", "--data.subset=64"),
    *("--model.width", "4", "--model.activation", "fourier", "--optimizer.learning-rate", "1e-2"),
    *("--method", "l2_init", "--method.strength", ".5", "--method", "spectral", "--seed", "2"),
]


def test_run_from_flags_then_again_then_status(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(RUN) == main(RUN) == 0
    assert "already finished" in capsys.readouterr().out
    (file,) = tmp_path.glob("runs/*/config.json")
    config = json.loads(file.read_text())["experiment"]
    assert config["methods"] == [{"name": "l2_init", "strength": 0.5}, {"name": "spectral"}]
    assert (config["optimizer"]["learning_rate"], config["seed"]) == (0.01, 2)
    main(["status", "runs", "--json"])
    assert [(run["seed"], run["state"]) for run in json.loads(capsys.readouterr().out)] == [
        (2, "done")
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run", "--modle", "mlp"], 2, "did you mean --model?"),
        (["run", "--model", "resnet"], 1, "Did you mean 'resnet18'?"),
        (["run", "absent.toml"], 1, "There is no file absent.toml"),
        (["sweep", "class_incremntal"], 1, "Did you mean 'class_incremental'?"),
        (["report", "absent"], 1, "There is no folder absent"),
    ],
)
def test_mistakes_get_a_message(arguments, code, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == code
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_an_error_in_the_users_file_shows_its_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def model():\n    a, b = 1, 2, 3\n")
    with pytest.raises(SystemExit):
        main(["run", "--model", "mine.py:model"])
    assert 'mine.py", line 2' in capsys.readouterr().err


def test_help_does_not_load_keras(tmp_path):
    (tmp_path / "keras.py").write_text("raise AssertionError")
    process = start_python("-m", "keras_plastic_launcher", "sweep", "--help", cwd=tmp_path)
    assert "--slurm" in finish(process)
    for recipe in ROOT.glob("recipes/*.py"):
        process = start_python(recipe, "--help", cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT}")
        assert "--preset" in finish(process)


@pytest.mark.slow
def test_the_main_recipe_on_a_tiny_data_set(tmp_path, monkeypatch, capsys):
    """A copy with other numbers in it, as a researcher would make."""
    text = (ROOT / "recipes" / "class_incremental.py").read_text("utf-8")
    edited = text.replace("steps=100", "steps=60").replace("batch_size=32", "batch_size=16")
    two = 'variants=["Stable Fourier", AT_ONCE]'
    edited = re.sub(r"variants=\[.*?\]", two, edited, count=1, flags=re.DOTALL)
    (tmp_path / "mine.py").write_text(edited, "utf-8")
    monkeypatch.setattr(sys, "argv", ["recipe", "--dataset=d.npz", "--out=out", "--seeds=1"])
    monkeypatch.chdir(tmp_path)
    y = np.arange(40) % 2
    x = np.random.default_rng(0).integers(0, 100, (40, 4, 4), "uint8") + 150 * y[:, None, None]
    np.savez(tmp_path / "d.npz", x_train=x.astype("u1"), y_train=y, x_test=x.astype("u1"), y_test=y)
    runpy.run_path("mine.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert "Test accuracy, all classes" in printed
    assert (tmp_path / "out" / "report" / "setup.txt").read_text("utf-8") in printed
    assert (
        """
Data:      d.npz(train=36, validation=4, test=40, shape=[4, 4, 1])
Stream:    class_incremental(steps_per_task=60, batch_size=16), with varied classes_per_task, tasks
Model:     resnet18(width=16, stem=imagenet, normalization=none), with varied activation
Optimizer: adam, with varied learning_rate
Command:   python mine.py --dataset=d.npz --out=out --seeds=1
"""
        in printed
    )
    assert main(["sweep", "mine.py", "--dataset=d.npz", "--out=out", "--seeds=1"]) == 0
    assert "0 of 2 runs to do" in capsys.readouterr().out
    assert (tmp_path / "out" / "report" / "curves.png").exists()
    models = list(tmp_path.glob("out/*/seed-0/model.keras"))
    assert len(models) == 2
    for path in models:
        logits = keras.saving.load_model(path)(x[..., None] / 255)
        assert np.mean(np.argmax(logits, -1) == y) > 0.9
