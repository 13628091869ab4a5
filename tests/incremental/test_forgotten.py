"""A file holds nothing of what was forgotten."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, clusters, on_features

import keras_plastic as kp
from keras_plastic.incremental.internal import learner_of

X, Y = clusters(600, features=6, classes=3)
X = np.c_[1000 * X.astype(float), np.zeros(600)]
SECRET = np.array([[1234.5, -2345.6, 345.7, 4567.8, -567.9, 678.1, 77.7]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(clf, name):
    clf.save(f"{name}.keras")
    with zipfile.ZipFile(f"{name}.keras") as file:
        arrays = {
            Path(entry).stem: np.load(io.BytesIO(file.read(entry)))
            for entry in file.namelist()
            if entry.endswith(".npy")
        }
        return json.loads(file.read("keras_plastic/classifier.json")), arrays


def assert_same_file(clf, never, but=()):
    (header, ours), (their_header, theirs) = contents(clf, "forgot"), contents(never, "never")
    assert header == their_header
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - {*but, "whitening.kernel", "whitening.bias"}:  # any signs will do
        if ours[name].dtype.kind == "f":
            rounding = 1e-6 if ours[name].dtype == "float32" else 1e-9
            tolerance = rounding * np.max(
                abs(theirs[name]), initial=0, where=np.isfinite(theirs[name])
            )
            np.testing.assert_allclose(ours[name], theirs[name], 0, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)
    return ours


@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"expansion": 1100, "bandwidth": 3000.0}])
@pytest.mark.parametrize("label", [1, 7], ids=["among others", "a class of its own"])
def test_the_file_is_that_of_never_having_learned_the_row(label, options):
    clf = on_features(**options).learn(X[:300], Y[:300]).learn(SECRET, [label], sample_weight=[3])
    clf.predict(X[:1])
    stored = assert_same_file(
        clf.learn(X[300:], Y[300:]).forget(SECRET),
        on_features(**options).learn(X, Y),
        but=["nonzero"],
    )
    if "expansion" not in options:  # only the secret had the last column
        assert stored["scatter"][-1] == stored["nonzero"][-1] == 0


def test_a_forgotten_rows_category_id_and_table_are_gone():
    frame = pd.DataFrame({"id": range(600), "a": X[:, 0], "b": X[:, 1], "city": "Rome", "label": Y})
    secret = pd.DataFrame({"id": [999], "a": [1234.5], "b": [None], "city": "Oslo", "label": 0})
    pd.concat([frame, secret]).to_csv("all.csv", index=False)
    secret.to_csv("secret.csv", index=False)
    frame.to_csv("rest.csv", index=False)
    forgot, never = (on_features().learn(name, id_column="id") for name in ("all.csv", "rest.csv"))
    assert_same_file(forgot.forget("secret.csv"), never)

    forgot, never = (
        on_features().learn(name, columns=["a", "city"]) for name in ("all.csv", "rest.csv")
    )
    stored = assert_same_file(forgot.forget("secret.csv"), never, but=["tables", "sheets"])
    assert not len(stored["tables"])
    assert not stored["sheets"]["hash"].any()
    assert forgot.learn("all.csv").counts == {"0": 226, "1": 225, "2": 150}


def test_a_forgotten_combination_of_labels_is_gone():
    labels = [["a"], ["b"], ["b", "c"]] * 200
    clf = on_features(multi_label=True).learn(X, labels).learn(SECRET, [["a", "c"]]).forget(SECRET)
    assert_same_file(clf, on_features(multi_label=True).learn(X, labels))


def test_the_calibration_does_not_tell_which_row_was_forgotten():
    x, y = clusters(6000, features=6, classes=3, noise=2)
    rest, held_out = (x[2:4000], y[2:4000]), (x[4000:], y[4000:])
    one, other = (
        on_features().learn(*rest).learn(x[[i]], y[[i]]).calibrate(*held_out).forget(x[[i]])
        for i in (0, 1)
    )
    assert_same_file(one, other)


def test_an_older_file_is_cleaned():
    shutil.copy(ROOT / "tests/releases/0.2.0/calibrated-table.keras", "old.keras")
    with zipfile.ZipFile("old.keras") as old, zipfile.ZipFile("corrected.keras", "w") as corrected:
        for entry in old.namelist():
            content = old.read(entry)
            if entry.endswith(("rounding.npy", "tables.npy")):  # as a `forget` left them
                array = np.load(io.BytesIO(content))
                np.save(buffer := io.BytesIO(), np.ones(4, array.dtype))
                content = buffer.getvalue()
            corrected.writestr(entry, content)
    _, arrays = contents(kp.IncrementalClassifier.load("corrected.keras"), "cleaned")
    assert "rounding" not in arrays
    assert not len(arrays["tables"])


def test_a_pickle_holds_no_recent_row():
    x, y = clusters(60, features=1100, classes=2)
    model = kp.sklearn.ExactClassifier(standardize=False).fit(x[:-1], y[:-1])
    model.partial_fit(x[-1:], y[-1:]).predict(x[:1])
    stored = pickle.dumps(model)
    direction = x[-1].astype(float) - x[:-1].astype(float).mean(0)
    as_floats = (np.frombuffer(stored[i : i + (len(stored) - i) // 8 * 8]) for i in range(8))
    first = direction[0] * np.sqrt(59 / 60)
    with np.errstate(invalid="ignore"):
        assert not any(np.isclose(floats, first, 1e-12, 0).any() for floats in as_floats)
    np.testing.assert_array_equal(pickle.loads(stored).predict(x), model.predict(x))


def test_a_pickle_holds_no_forgotten_row():
    frame = pd.DataFrame(np.vstack([X, SECRET])).add_prefix("x").assign(id=range(601), label=0)
    frame.loc[:599, "label"] = Y
    stored = pickle.dumps(on_features().learn(frame, id_column="id").forget(frame[-1:]))
    assert not any(value.tobytes() in stored for value in SECRET[0])
    assert not learner_of(pickle.loads(stored).head).sums.rounding.any()


@pytest.mark.parametrize("constant", [0, 5, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_only_forgotten_rows_varied_stays_constant(seed, constant):
    x = np.c_[X[:, :6], np.full(600, float(constant))]
    odd = np.c_[X[:3, :6], np.random.default_rng(seed).random(3) * 100]
    clf = on_features().learn(np.vstack([x[:300], odd]), np.r_[Y[:300], Y[:3]])
    clf.forget(odd[:1]).forget(odd[1:2]).forget(odd[2:]).save("m.keras")
    clf = kp.IncrementalClassifier.load("m.keras").learn(x[300:], Y[300:])
    probe = np.c_[X[:, :6], np.full(600, 50)]
    expected = on_features().learn(x, Y).predict_proba(probe)
    np.testing.assert_allclose(clf.predict_proba(probe), expected, atol=1e-5)


def test_a_value_that_forgetting_could_not_undo_is_refused():
    wild = np.where(np.arange(7) == 2, 1e16, X[:1])
    for clf, x in ((on_features(), np.vstack([X, wild])), (on_features().learn(X, Y), wild)):
        with pytest.raises(ValueError, match="1e.16 in column 2.*nothing was learned"):
            clf.learn(x, np.resize(Y, len(x)))
    with pytest.warns(UserWarning, match="of little use"):
        clf.learn(wild := np.where(np.arange(7) == 2, 1e9, X[:1]), [0])
    np.testing.assert_allclose(
        clf.forget(wild).predict_proba(X), on_features().learn(X, Y).predict_proba(X), atol=1e-3
    )
