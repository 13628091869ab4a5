import argparse
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, finish, start_python
from PIL import Image

import keras_plastic as kp
from keras_plastic.cli import _info


@pytest.mark.slow
def test_tensorflow_starts_silently():
    code = "import keras_plastic_launcher as l; l.prepare(); import keras; keras.ops.ones(2) + 1"
    clean = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    done = subprocess.run([sys.executable, "-c", code], env=clean, capture_output=True, check=True)
    assert done.stderr == b""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_predict_starts_without_the_libraries_that_it_does_not_need(backend, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), "uint8")
    Image.fromarray(x[2]).save(tmp_path / "one.png")
    encoder = kp.zoo.deep_prior("conv 4 3x3, gridpool 2", input_shape=(8, 8, 3))
    kp.IncrementalClassifier(encoder).learn(x, ["a", "b", "third", "d"]).save(tmp_path / "m.keras")
    code = (
        "import sys, keras_plastic_launcher as launcher; launcher.main()\n"
        "print(sorted({'jax', 'pandas', 'scipy'} & set(sys.modules))); import pandas, scipy.linalg"
    )
    command = "-c", code, "predict", "m.keras", "one.png"
    printed = finish(start_python(*command, cwd=tmp_path, KERAS_BACKEND=backend))
    assert "third" in printed
    assert ("[]" if backend == "tensorflow" else "['jax', ") in printed


def test_info_rename_and_status_do_not_import_keras(tmp_path, capsys):
    x, y = np.eye(6), ["a", "a", "b", "b", "b", "c"]
    kp.IncrementalClassifier(None).learn(x, y).save(tmp_path / "m.keras")
    folder = ROOT / "tests" / "releases" / "0.2.0" / "sweep"
    code = (
        "import sys, keras_plastic_launcher as launcher\n"
        "launcher.main(['rename', 'm.keras', 'a=b', 'b=große Katze'])\n"
        "launcher.main(['info', 'm.keras', '--json'])\n"
        f"launcher.main(['status', {str(folder)!r}])\n"
        "assert 'keras' not in sys.modules"
    )
    printed = finish(start_python("-c", code, cwd=tmp_path))
    loaded = kp.IncrementalClassifier.load(tmp_path / "m.keras")
    assert loaded.counts == {"b": 2, "große Katze": 3, "c": 1}
    assert loaded.predict(x).tolist() == ["b", "b", *["große Katze"] * 3, "c"]
    _info.execute(argparse.Namespace(model=tmp_path / "m.keras", json=True))
    assert capsys.readouterr().out in printed
    assert f"Runs: {len(kp.experiments.status(folder))} done" in printed
