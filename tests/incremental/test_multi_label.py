import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from photo_files import colour_encoder, write_animals
from sklearn import linear_model, metrics, multiclass

import keras_plastic as kp
from keras_plastic.incremental import ExactHead
from keras_plastic_launcher import main

NAMES = np.array(["common", "half", "rare", "usual"])
RANDOM = np.random.default_rng(0)
HAS = RANDOM.random((3000, 4)) < [0.9, 0.5, 0.02, 0.2]
X = HAS @ RANDOM.normal(size=(4, 16)) + RANDOM.normal(size=(3000, 16))
Y = [NAMES[row].tolist() for row in HAS]
TRAIN, VAL, TEST = slice(1000), slice(1000, 1500), slice(1500, None)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new(encoder=None, **options):
    return kp.IncrementalClassifier(encoder, head=ExactHead(**options), multi_label=True)


def learned():
    return new().learn(X[TRAIN], Y[TRAIN])


def assert_same(clf, other):
    assert clf.counts == other.counts
    ours, theirs = (one.predict_proba(X)[:, np.argsort(one.classes)] for one in (clf, other))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def indicators(lists):
    return np.array([np.isin(NAMES, labels) for labels in lists])


def test_it_matches_one_logistic_regression_for_each_label():
    rival = multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
    theirs = rival.fit(X[TRAIN], HAS[TRAIN]).predict(X[TEST])
    clf = learned()
    answers = clf.predict(X[TEST])
    assert [] in answers
    assert all(type(labels) is list for labels in answers)
    np.testing.assert_array_equal(indicators(answers), clf.predict_proba(X[TEST]) > 0.5)
    for average, margin in (("micro", 0.01), ("macro", 0.05)):
        ours, best = (
            metrics.f1_score(HAS[TEST], given, average=average)
            for given in (indicators(answers), theirs)
        )
        assert ours > best - margin
        assert getattr(clf.scorecard(X[TEST], Y[TEST]), f"{average}_f1") == pytest.approx(ours)


def test_a_rare_label_that_is_a_tail_of_the_features_is_given():
    x = np.random.default_rng(0).normal(size=(8000, 3))
    y = np.c_[x[:, 0] > 2, x[:, 1] > -2, x[:, 2] > 0]
    assert new().learn(x[:4000], y[:4000]).scorecard(x[4000:], y[4000:]).macro_f1 > 0.8


def test_a_label_that_all_have_or_that_nothing_tells_gets_its_share():
    has = np.c_[np.ones(3000), np.random.default_rng(1).random((3000, 2)) < [0.3, 0.01]]
    shares = new().learn(X[TRAIN], has[TRAIN]).predict_proba(X[TEST]).mean(0)
    np.testing.assert_allclose(shares, [1, 0.3, 0.01], atol=0.04)


def test_one_example_of_each_label_is_enough():
    labels = [["a"], ["b"], ["c"], ["d"]]
    assert new().learn(np.eye(4), labels).predict(np.eye(4)) == labels


def test_the_scorecard_counts_as_scikit_learn_does():
    clf = learned()
    card, given = clf.scorecard(X[TEST], Y[TEST]), indicators(clf.predict(X[TEST]))
    assert card.accuracy == metrics.accuracy_score(HAS[TEST], given)
    assert card.per_class["rare"] == tuple(
        int(counted[:, 2].sum()) for counted in (given & HAS[TEST], given, HAS[TEST])
    )
    assert clf.score(X[TEST], Y[TEST]) == card.micro_f1
    assert f"Micro-F1 on 1,500 examples: {card.micro_f1:.1%}" in str(card)
    assert card.mistakes[0].label != card.mistakes[0].predicted


def test_corrections_equal_learning_the_right_labels():
    clf = new().learn(X[:50], [["wrong", "half"]] * 50).learn(X[50:600], Y[50:600])
    clf.learn(X[2000:2020], Y[2000:2020]).relabel(X[:50], Y[:50]).forget(X[2000:2020])
    clf.save("m.keras")
    clf = kp.IncrementalClassifier.load("m.keras").merge(new().learn(X[600:1000], Y[600:1000]))
    assert clf.multi_label
    assert_same(clf, learned())
    with pytest.raises(ValueError, match="was learned as"):
        clf.forget(X[:1], [["rare", "other"]])
    assert not clf.forget(X[TRAIN], Y[TRAIN]).classes
    assert_same(clf.learn(X[TRAIN], Y[TRAIN]), learned())


def test_labels_are_renamed_joined_and_dropped():
    def with_names(names):
        return [[names.get(one, one) for one in labels if names.get(one, one)] for labels in Y]

    names = {"rare": "a", "usual": ""}
    clf = learned().rename({"rare": "a"}).drop("usual")
    assert_same(clf, new().learn(X[TRAIN], with_names(names)[TRAIN]))
    clf.forget(X[:10], with_names(names)[:10])
    with pytest.raises(ValueError, match="would count twice"):
        clf.rename({"half": "common"})
    halves = [with_names({"half": f"half {i}"}) for i in range(2)]
    parted = new().learn(X[:500], halves[0][:500]).learn(X[500:1000], halves[1][500:1000])
    assert_same(parted.rename({"half 0": "half", "half 1": "half"}), learned())


def test_examples_without_a_label_count_even_if_they_come_first():
    has_none = ~HAS[TRAIN].any(1)
    clf = new().learn(X[TRAIN][has_none], [[]] * has_none.sum())
    rest = [labels for labels in Y[TRAIN] if labels]
    assert_same(clf.learn(X[TRAIN][~has_none], rest), learned())


def test_calibration_unknowns_and_the_export():
    clf = learned()
    answers = clf.predict(X[TEST])
    assert clf.calibrate(X[VAL], Y[VAL]).predict(X[TEST]) == answers
    assert clf.scorecard(X[TEST], Y[TEST]).calibration_error < 0.02
    x = np.vstack([X[TEST][:200], 4 * X[:20]])
    answers = clf.predict(x, false_alarms=0.1)
    assert answers[200:] == [["unknown"]] * 20
    assert 5 < answers[:200].count(["unknown"]) < 40
    clf.export("e.keras", false_alarms=0.1)
    scores = np.array(keras.saving.load_model("e.keras")(x))
    np.testing.assert_allclose(scores[:, :4], clf.predict_proba(x), atol=1e-4)
    assert (scores[:, 4] > 0.5).tolist() == [labels == ["unknown"] for labels in answers]
    assert json.loads(zipfile.ZipFile("e.keras").read("export.json"))["class_names"][0] == "common"


def test_a_changed_row_with_an_id_is_a_correction():
    frame = pd.DataFrame(X[TRAIN]).add_prefix("x").assign(id=range(1000), label=Y[TRAIN])
    clf = new().learn(frame.assign(label=[["junk"]] * 10 + Y[10:1000]), id_column="id")
    rows = pd.DataFrame(X).add_prefix("x")
    np.testing.assert_allclose(
        clf.learn(frame).predict_proba(rows)[:, np.argsort(clf.classes)],
        learned().predict_proba(X),
        atol=1e-5,
    )


def test_a_photo_in_several_folders_has_all_their_labels():
    write_animals(Path("photos"), "cat", "dog", "ant")
    shutil.copytree("photos/cat", "photos/pet")
    for photo in Path("photos/dog").iterdir():
        shutil.copy(photo, f"photos/pet/dog-{photo.name}")
    clf = new(colour_encoder()).learn("photos")
    assert clf.counts == {"ant": 3, "cat": 3, "dog": 3, "pet": 6}
    assert clf.predict(sorted(Path("photos/dog").iterdir())) == [["dog", "pet"]] * 3
    assert clf.learn("photos").counts["pet"] == 6
    card = clf.scorecard("photos")
    assert (card.count, card.micro_f1) == (9, 1)
    assert clf.forget("photos/cat").counts == {"ant": 3, "dog": 3, "pet": 3}


def test_the_commands_take_a_csv(capsys):
    def run(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    frame = pd.DataFrame(X).add_prefix("x").assign(label=["; ".join(labels) for labels in Y])
    for name, rows in (("train", TRAIN), ("val", VAL), ("test", TEST)):
        frame[rows].to_csv(f"{name}.csv", index=False)
    score = learned().score(X[TEST], Y[TEST])
    said = run("learn m.keras train.csv val.csv test.csv --multi-label")
    assert f"Micro-F1 on 1,500 test rows, not learned: {score:.1%}" in said
    assert "Learned 1,000 rows" in said
    assert "1,000 known already" in run("learn m.keras train.csv")
    rows = json.loads(run("predict m.keras test.csv --json --top 2"))
    assert [row["class"] for row in rows] == learned().predict(X[TEST])
    assert all(len(row["class"]) == len(row["confidence"]) and row["top"][1] for row in rows)
    assert "common, half" in run("predict m.keras test.csv")
    assert json.loads(run("score m.keras test.csv --json"))["micro_f1"] == pytest.approx(score)
    assert "several labels" in run("info m.keras")
    with pytest.raises(SystemExit):
        run("learn m.keras train.csv --balanced")
    assert "was made without --balanced" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kp.IncrementalClassifier(None).learn(X, Y), "multi_label=True"),
        (lambda: kp.IncrementalClassifier(None, head="softmax", multi_label=True), "ExactHead"),
        (lambda: new(balanced=True), "drop `balanced`"),
        (
            lambda: learned().merge(kp.IncrementalClassifier(None).learn(X, HAS[:, 0])),
            "multi_label",
        ),
        (lambda: learned().learn(X[:1], [[1, 2]]), "names in one call"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
