import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import clusters
from photo_files import colour_encoder, write_animals, write_photos
from PIL import Image
from sklearn.metrics import confusion_matrix

import keras_plastic as kp
from keras_plastic_launcher import main

MODEL = Path("m.keras")


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, capsys):
    def run(command, *more):
        assert main([*command.split(), *more]) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    monkeypatch.chdir(tmp_path)
    colour_encoder().save("encoder.keras")
    write_animals(Path("pets"), "cat", "dog", "ant")
    run("learn m.keras pets --encoder encoder.keras")
    return run


def counts(run):
    return {
        c["class"]: c["examples"]
        for c in json.loads("".join(run("info m.keras --json")))["classes"]
    }


@pytest.mark.parametrize(
    ("command", "after"),
    [
        ("forget m.keras pets/cat pets/dog/0-0.png", {"ant": 3, "dog": 2}),
        ("relabel m.keras pets/dog/0-0.png --class fox", {"ant": 3, "cat": 3, "dog": 2, "fox": 1}),
        ("rename m.keras ant=cat cat=ant dog=hound", {"cat": 3, "ant": 3, "hound": 3}),
        ("join m.keras cat dog --into pet", {"ant": 3, "pet": 6}),
        ("drop m.keras ant dog", {"cat": 3}),
        ("merge m.keras other.keras", {"ant": 3, "cat": 5, "dog": 3}),
    ],
)
def test_a_correction_shows_the_same_in_a_dry_run_and_then_saves(command, after, run):
    write_animals(Path("more"), "cat", count=2, seed=1)
    run("learn other.keras more --encoder encoder.keras")
    before = MODEL.read_bytes()
    shown = run(command, "--dry-run")
    assert (shown[-1][:18], MODEL.read_bytes()) == ("Nothing was saved.", before)
    assert run(command)[:-1] == shown[:-1] != []
    assert list(counts(run).items()) == list(after.items())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forget m.keras pets/cat new", "new/1-0.png was never learned"),
        ("forget m.keras absent.png", "no file or folder absent.png"),
        ("forget m.keras pets", "would have no class"),
        ("relabel m.keras pets/cat", "--class NAME"),
        ("rename m.keras cat=dog", "use `join`"),
        ("drop m.keras cats", "Did you mean 'cat'?"),
        ("merge m.keras copy.keras", "the same 9 photos"),
        ("merge m.keras m.keras", "named twice"),
        ("calibrate m.keras pets", "have been learned"),
        ("predict m.keras pets --false-alarms 0.1", "Run `calibrate`"),
        ("predict m.keras hello --text", "no text encoder"),
        ("score m.keras pets --picture m.keras", "must end in .png"),
        ("drop absent.keras cat", "no file absent.keras"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(command, message, capsys):
    write_photos(Path("new"), "cat", 1, seed=1)
    shutil.copy(MODEL, "copy.keras")
    with pytest.raises(SystemExit):
        main(command.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert MODEL.read_bytes() == Path("copy.keras").read_bytes()


def test_score_names_and_draws_the_mistakes(run):
    write_animals(Path("check"), "cat", "dog", seed=1)
    write_photos(Path("check/$x^{$\x1b"), "ant", 2, seed=1)
    lines = run("score m.keras check --picture worst.png")
    assert lines[0].startswith("Accuracy on 8 examples: 75.0%, and 66.7% as a mean of the classes")
    assert {"No example tests 1 class: ant.", r"$x^{$\x1b 0.0% 2", r"$x^{$\x1b ant 2"} < {*lines}
    pixels = np.array(Image.open("worst.png").convert("RGB"), int)
    assert (abs(pixels - (30, 30, 200)).max(axis=2) < 30).mean() > 0.05
    assert (abs(pixels - (200, 30, 30)).max(axis=2) < 30).mean() == 0
    assert "9 of them equal learned ones" in run("score m.keras pets")[1]


def test_a_validation_split_calibrates_and_that_outlasts_changes(run):
    write_animals(Path("new/train"), "cat", seed=1)
    write_animals(Path("new/val"), "cat", "dog", "ant", count=7, seed=2)
    assert run("learn m.keras new")[-1].startswith("It is calibrated on 21 examples")
    (grey,) = write_photos(Path("odd"), (128, 128, 128), 1)
    rows = json.loads("".join(run(f"predict m.keras {grey} pets/cat --false-alarms 0.05 --json")))
    assert [row["class"] for row in rows] == ["unknown", "cat", "cat", "cat"]
    whole = kp.IncrementalClassifier.load("m.keras")
    assert rows[0]["novelty"] == pytest.approx(whole.novelty([grey])[0], abs=1e-3)
    run("export m.keras e.keras --false-alarms 0.05")
    run("forget m.keras new")
    rows = json.loads("".join(run(f"predict m.keras {grey} pets/cat --false-alarms 0.05 --json")))
    assert [row["class"] for row in rows] == ["unknown", "cat", "cat", "cat"]
    assert run("calibrate m.keras new")[0].startswith("Calibrated on 21 examples")


def test_a_table_needs_no_encoder(run):
    x, y = clusters(300, features=2, classes=3)
    rows = [f"{a},{b},{kind}\n" for (a, b), kind in zip(x, y, strict=True)]
    Path("train.csv").write_text("".join(["width,height,kind\n", *rows[:200]]))
    Path("test.csv").write_text("".join(["width,height,kind\n", *rows[200:]]))
    lines = run("learn t.keras train.csv test.csv --label-column kind")
    assert lines[-1] == "Learned 200 rows. t.keras has 3 classes."
    assert "200 known already" in run("learn t.keras train.csv --encoder none")[-1]
    expected = kp.IncrementalClassifier.load("t.keras").predict(x[200:])
    answers = json.loads("".join(run("predict t.keras test.csv --json")))
    assert [(row["line"], row["class"]) for row in answers] == list(enumerate(expected, 2))
    card = json.loads("".join(run("score t.keras test.csv --json")))
    matrix = confusion_matrix(y[200:].astype(str), expected)
    assert lines[-2] == f"Accuracy on 100 test rows, not learned: {matrix.trace()}.0%"
    assert {(int(c["class"]), int(c["predicted"])): c["times"] for c in card["confusions"]} == {
        (i, j): n for (i, j), n in np.ndenumerate(matrix) if n and i != j
    }
