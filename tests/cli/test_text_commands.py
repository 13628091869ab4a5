"""Tables of texts, as people have them."""

import json
from pathlib import Path

import pandas as pd
import pytest
from model_folders import write_model

import keras_plastic as kp
from keras_plastic_launcher import main

TEXTS = [f"{first} {second} a b c" for first in "abc" for second in "abc"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small = kp.zoo.encoder(write_model(tmp_path / "small", "bert"))
    monkeypatch.setattr(kp.zoo, "encoder", lambda *_, **__: small)  # in place of the download

    def run(*words, fails=False):
        try:
            status = main(words[0].split() + list(words[1:]))
        except SystemExit as stop:
            status = stop.code
        assert bool(status) == fails
        return "".join(capsys.readouterr())

    return run


def counts():
    return kp.IncrementalClassifier.load("m.keras").counts


def test_sentences_that_repeat_are_texts_all_the_same(run):
    pd.DataFrame({"message": 3 * TEXTS, "label": list("xyz") * 9}).to_csv("t.csv", index=False)
    run("learn m.keras t.csv")
    assert json.loads(run("info m.keras --json"))["takes"].startswith("text")


def test_a_text_beside_other_columns_must_be_chosen(run):
    frame = pd.DataFrame({"text": TEXTS, "source": list("ppq") * 3, "label": list("xyz") * 3})
    frame.to_csv("t.csv", index=False)
    assert "--columns text for the text" in run("learn m.keras t.csv", fails=True)
    assert not Path("m.keras").exists()
    with pytest.warns(UserWarning, match="a text encoder and `columns='text'`"):
        run("learn rest.keras t.csv --encoder none")
    run("learn m.keras t.csv --columns text")
    assert counts() == {"x": 3, "y": 3, "z": 3}


def test_a_row_for_each_label_of_a_text_is_one_example(run):
    rows = [(text, label) for text in TEXTS[:4] for label in "xy"] + [(TEXTS[4], "x")] * 2
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("t.csv", index=False)
    assert "Learned 6 rows" in run("learn m.keras t.csv --multi-label")
    assert counts() == {"x": 6, "y": 4}
    run("relabel m.keras --class y --class z --text", TEXTS[0])
    assert counts() == {"x": 5, "y": 4, "z": 1}
    with pytest.warns(UserWarning, match="1 remain"):
        run("forget m.keras --text", TEXTS[4])


def test_two_classes_are_refused_without_multi_label(run):
    pd.DataFrame({"text": TEXTS, "label": list("xyz") * 3}).to_csv("t.csv", index=False)
    run("learn m.keras t.csv")
    run("relabel m.keras --class y --class z --text", TEXTS[0], fails=True)
    assert counts() == {"x": 3, "y": 3, "z": 3}


def test_columns_of_marks_are_suggested_as_the_labels(run):
    frame = pd.DataFrame({"comment": TEXTS, "rude": [0, 1, 1] * 3, "spam": [1, 1, 0] * 3})
    frame.to_csv("t.csv", index=False)
    flags = "--label-column rude --label-column spam"
    assert flags in run("learn m.keras t.csv --multi-label", fails=True)
    run(f"learn m.keras t.csv --multi-label {flags}")
    assert counts() == {"rude": 6, "spam": 6}


def test_learn_says_why_it_did_not_calibrate(run):
    pd.DataFrame({"text": TEXTS, "label": list("xyz") * 3}).to_csv("train.csv", index=False)
    pd.DataFrame({"text": ["a a", "b b"], "label": ["x", "y"]}).to_csv("val.csv", index=False)
    assert "has not calibrated it. It lacks 'z'" in run("learn m.keras train.csv val.csv")
