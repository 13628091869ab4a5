"""The guide's blocks build on each other, so they are run here, in order, in one folder."""

import json
import re
import shlex
from pathlib import Path

import keras
import pytest
from helpers import ROOT

import keras_plastic as kp
from keras_plastic_launcher import main


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")
def test_the_guide_with_a_small_backbone_in_place_of_the_download(tmp_path, monkeypatch, capsys):
    layers = [keras.Input((224, 224, 3)), keras.layers.AvgPool2D(28), keras.layers.Flatten()]
    monkeypatch.setattr(kp.zoo, "encoder", lambda *_, **__: keras.Sequential(layers))
    monkeypatch.chdir(tmp_path)
    page, printed = (ROOT / "docs" / "your-own-photos.md").read_text("utf-8"), []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "py":
            exec(code, {})
            printed.append(capsys.readouterr().out)
        for line in code.splitlines() if language == "sh" else []:
            assert main(shlex.split(line, comments=True)[1:]) == 0
            printed.append(capsys.readouterr().out)

    (predictions,) = (json.loads(text) for text in printed if text.startswith("[\n"))
    assert [row["class"] for row in predictions] == ["boot"] + ["bag"] * 40
    assert printed[-2] == "boot\n"
    assert printed[-1].startswith("['bag', 'trouser', 'boot'] ['boot']")
    assert Path("mistakes.png").is_file()
    assert Path("shop.keras").stat().st_size < 70e6
    clf = kp.IncrementalClassifier.load("shop.keras")
    assert clf.classes == ["bag", "trouser", "boot"]
    assert kp.IncrementalClassifier.load("better.keras").encoder.output_shape == (None, 192)
