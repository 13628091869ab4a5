import json

import keras
import numpy as np
import pytest
from helpers import assert_weights_close

import keras_plastic as kp

TOML = """
methods = ["L2Init", { name = "shrink_and_perturb", perturb = 1e-3 }]
seed = 3
data = { name = "data.npz", subset = 20 }

[stream]  # é
name = "random_labels"
tasks = 2
batch_size = 8

[model]
width = 4
activation = { name = "alpha_linear", alpha = 0.2 }

[optimizer]
name = "sgd"
learning_rate = { name = "CosineDecay", initial_learning_rate = 0.1, decay_steps = 9 }
"""


@pytest.fixture
def config(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(80.0).reshape(40, 2) / 80, y=np.arange(40) % 2)
    (tmp_path / "run.toml").write_text(TOML, encoding="utf-8")
    return tmp_path / "run.toml"


def test_a_file_describes_the_same_run_as_python(config, tmp_path):
    result = kp.experiments.run(config, tmp_path / "out")
    data = kp.data.load(tmp_path / "data.npz").subset(20)
    activation = kp.layers.AlphaLinear(0.2)
    direct = kp.train(
        kp.zoo.mlp(input_shape=(2,), num_classes=2, width=4, activation=activation, seed=3),
        kp.streams.random_labels(data, tasks=2, batch_size=8, seed=3),
        optimizer=keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 9)),
        methods=[kp.regularizers.L2Init(), kp.methods.ShrinkAndPerturb(perturb=1e-3)],
        seed=3,
    )
    assert result.history == direct.history
    assert_weights_close(keras.saving.load_model(tmp_path / "out" / "model.keras"), direct.model, 0)
    stored = json.loads((tmp_path / "out" / "config.json").read_text())
    assert (stored["format_version"], stored["experiment"]["seed"]) == (3, 3)

    config.write_bytes(TOML.replace("\n", "\r\n").encode("utf-8-sig"))  # as Notepad saves it
    assert kp.experiments.run(config, tmp_path / "out").history == result.history
    with pytest.raises(ValueError, match="methods.1.perturb: 0.001 -> 0.5"):
        kp.experiments.run(config, tmp_path / "out", overrides={"methods.1.perturb": 0.5})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sead": 1}, "Unknown key 'sead'.*Did you mean 'seed'"),
        ({"model.widht": 1}, "Unknown key 'widht' in the model mlp.*Did you mean 'width'"),
        ({"data.subst": 1}, "Did you mean 'subset'"),
        ({"stream": "random_lables"}, "Unknown stream.*Did you mean 'random_labels'"),
        ({"methods": ["spectrl"]}, "Did you mean 'spectral'"),
        ({"methods.0.strenght": 1}, "Did you mean 'strength'"),
        ({"methods.strength": 1}, "the list has 2 entries"),
        ({"optimizer.lr": 1}, "Unknown key 'lr'.*learning_rate"),
        ({"model.activation.alfa": 1}, "Did you mean 'alpha'"),
        ({"model": 5}, "model=5"),
        ({"precision": "half"}, "precision='half'"),
        ({"methods": ["absent.py:Mine"]}, "no file .*absent.py"),
        ({"methods": ["absent_module:Mine"]}, "Cannot import absent_module"),
        ({"methods": ["keras_plastic.methods:ShrinkPerturb"]}, "Did you mean 'ShrinkAndPerturb'"),
        ({"methods": [kp.methods.ShrinkAndPerturb()]}, "import path"),
        ({"stream.tasks": "2"}, "tasks='2'"),
        ({"optimizer.learning_rate": -1}, "learning_rate=-1"),
        ({"optimizer.nesterov": "false"}, "nesterov='false'"),
        ({"diagnostics": "no"}, "diagnostics='no'"),
        ({"data": "photos\train"}, "forward slashes"),
    ],
)
def test_mistakes_are_named_and_leave_no_folder(config, tmp_path, overrides, message):
    with pytest.raises((ValueError, OSError, ImportError), match=message):
        kp.experiments.run(config, tmp_path / "out", overrides=overrides)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = \n", "line 1"),
        (b"", "is empty"),
        (b'data = "C:\\photos"', "single quotes"),
        (b"\n# \xe9", "Line 2 .* not UTF-8"),
        ("seed = 1".encode("utf-16"), "Save the file as UTF-8"),
    ],
)
def test_broken_files(tmp_path, content, message):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        kp.experiments.run(tmp_path / "run.toml", tmp_path / "out")
