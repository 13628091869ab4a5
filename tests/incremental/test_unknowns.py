import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import clusters
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import keras_plastic as kp
from keras_plastic.exporting import _tensorflow
from keras_plastic.incremental import ExactHead
from keras_plastic.incremental._readout import Expansion

ALL_X, ALL_Y = clusters(9000, features=12, classes=5, noise=1.2)
X, Y, STRANGERS = ALL_X[ALL_Y < 4], ALL_Y[ALL_Y < 4], ALL_X[ALL_Y == 4] + 2
TRAIN, VAL, TEST = ((X[rows], Y[rows]) for rows in np.split(np.arange(len(X)), [300, 2300]))


def learned(**options):
    return kp.IncrementalClassifier(None, head=ExactHead(**options)).learn(*TRAIN)


def test_the_expansion_is_a_gaussian_kernel_that_depends_on_its_seed_alone():
    for bandwidth, rows in (
        (4.0, X[:9] / 4),
        (None, X[:9] / np.linalg.norm(X[:9], axis=1)[:, None]),
    ):
        features = Expansion(20000, bandwidth, 0)(X[:9])
        np.testing.assert_allclose(features @ features.T, rbf_kernel(rows, gamma=0.5), atol=0.03)
    stored = Expansion(4, 1.0, 0)(np.array([[1.0, 2.0]]))
    np.testing.assert_allclose(stored, [[0.074694, -0.10125, 0.703151, -0.69982]], atol=1e-6)


def test_the_expansion_learns_what_no_plane_parts():
    x = np.random.default_rng(0).normal(size=(600, 2))
    y, heads = (
        x[:, 0] * x[:, 1] > 0,
        (ExactHead(ridge=1.0), ExactHead(expansion=256, bandwidth=1.0)),
    )
    flat, curved = (kp.IncrementalClassifier(None, head=h).learn(x[:400], y[:400]) for h in heads)
    assert flat.score(x[400:], y[400:]) < 0.7 < 0.9 < curved.score(x[400:], y[400:])


@pytest.mark.parametrize("options", [{}, {"expansion": 256, "bandwidth": 5.0}])
def test_false_alarms_come_at_the_chosen_rate(options):
    clf = learned(**options).calibrate(*VAL)
    novelty = clf.novelty(np.vstack([TEST[0], STRANGERS]))
    assert roc_auc_score(np.arange(len(novelty)) >= len(TEST[0]), novelty) > 0.9
    for rate in (0.02, 0.2):
        answers = clf.predict(TEST[0], false_alarms=rate)
        assert np.mean(answers == -1) == pytest.approx(rate, rel=0.35)
        np.testing.assert_array_equal(answers[answers >= 0], clf.predict(TEST[0])[answers >= 0])


def test_one_class_is_enough_for_novelty():
    clf = kp.IncrementalClassifier(None).learn(X[Y == 0], Y[Y == 0])
    assert np.median(clf.novelty(STRANGERS)) > np.quantile(clf.novelty(X[Y == 0]), 0.95)


def test_rows_far_from_all_examples_get_no_confidence():
    clf = learned()
    assert np.median(clf.predict_proba(10 * TEST[0]).max(1)) < 0.4
    assert np.median(clf.predict_proba(TEST[0]).max(1)) > 0.8
    assert clf.novelty(10 * TEST[0]).min() > clf.novelty(TEST[0]).max()


def test_calibration_mends_the_confidence(tmp_path):
    clf = learned(ridge=3000.0)
    before, answers = clf.predict_proba(TEST[0]), clf.predict(TEST[0])
    error = clf.scorecard(*TEST).calibration_error
    assert error == pytest.approx(np.mean(answers == TEST[1]) - before.max(1).mean(), abs=0.01)
    clf.calibrate(*VAL).save(tmp_path / "m.keras")
    clf = kp.IncrementalClassifier.load(tmp_path / "m.keras")
    after = clf.predict_proba(TEST[0])
    assert clf.scorecard(*TEST).calibration_error < 0.02 < 0.1 < error
    assert log_loss(TEST[1], after) < log_loss(TEST[1], before)
    np.testing.assert_array_equal(clf.predict(TEST[0]), answers)
    plain = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_allclose(plain(TEST[0]), after, atol=1e-5)


def test_calibration_mends_long_tails_that_no_one_temperature_fits():
    random, y = np.random.default_rng(0), np.arange(30000) % 4
    x = 3 * np.eye(4, 8)[y] + random.standard_t(2.5, (30000, 1)) * random.normal(size=(30000, 8))
    clf = kp.IncrementalClassifier(None, head=ExactHead(standardize=False)).learn(
        x[:5000], y[:5000]
    )
    before = clf.scorecard(x[9000:], y[9000:])
    after = clf.calibrate(x[5000:9000], y[5000:9000]).scorecard(x[9000:], y[9000:])
    assert after.accuracy == before.accuracy
    assert after.calibration_error < before.calibration_error / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda clf: clf.calibrate(*TRAIN), "300 of these 300 examples have been learned"),
        (lambda clf: clf.calibrate(X[-5:], Y[-5:]), "at least 10"),
        (lambda clf: clf.predict(X, false_alarms=0.01), "needs 99 held-out examples"),
        (lambda clf: clf.predict(X, false_alarms=5), "false_alarms"),
        (lambda clf: clf.predict(X, unknown=9), "only at a rate"),
        (lambda clf: clf.predict(X, false_alarms=0.1, unknown=2), "2 is a class"),
        (lambda clf: ExactHead(expansion=3), "even"),
        (lambda clf: ExactHead(bandwidth=1.0), "with an `expansion`"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(learned().calibrate(X[-50:], Y[-50:]))


@pytest.mark.parametrize(
    "name", ["m.keras", *(pytest.param(n, marks=pytest.mark.tensorflow) for n in ("m.tflite", "m"))]
)
def test_an_export_answers_unknown_where_predict_does(name, tmp_path):
    clf, x = learned(expansion=64, bandwidth=5.0).calibrate(*VAL), ALL_X[-200:]
    clf.export(path := tmp_path / name, false_alarms=0.2, unknown=99)
    if name == "m.keras":
        scores = np.array(keras.saving.load_model(path)(x))
        assert json.loads(zipfile.ZipFile(path).read("export.json"))["class_names"][-1] == 99
    else:
        (scores,) = _tensorflow.run(path, [x])
    answers = clf.predict(x, false_alarms=0.2, unknown=99)
    assert 20 < (answers == 99).sum() < 150
    np.testing.assert_array_equal(np.array([0, 1, 2, 3, 99])[scores.argmax(1)], answers)
    np.testing.assert_allclose(scores[:, :4], clf.predict_proba(x), atol=1e-4)
