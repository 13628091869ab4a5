"""A classifier that answers while it learns."""

import copy
import gc
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from helpers import by_label, clusters, identity, on_features
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_plastic as kp
from keras_plastic.incremental import (
    _entries,
    _exact_head,
    _linear_algebra,
    _regression,
    _sums,
)
from keras_plastic.incremental._entries import Entries
from keras_plastic.incremental._ledger import Ledger
from keras_plastic.incremental.internal import learner_of

X, Y = clusters(2400, features=12, classes=8)
WIDE = {"expansion": 1100, "bandwidth": 6.0}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("options", [{}, WIDE])
def test_any_mix_of_threads_equals_some_order_of_the_calls(options):
    clf, done = on_features(**options).learn(X[Y < 2][:200], Y[Y < 2][:200]), threading.Event()

    def teach(label):
        own = X[label == Y]
        clf.learn(own[:40], [label] * 40)
        assert clf.predict(own.mean(0, keepdims=True)) == label
        clf.learn(own[40:45], [0] * 5).relabel(own[40:43], [label] * 3).forget(own[43:45])

    def serve():
        while not done.is_set():
            labels, confidences, _ = clf.answer(X[:2], top=8)
            assert labels[:, 0].tolist() == [0, 1]
            np.testing.assert_allclose(confidences.sum(1), 1, rtol=1e-5)

    with ThreadPoolExecutor(9) as pool:
        readers = [pool.submit(serve) for _ in range(2)]
        try:
            saving = pool.submit(clf.save, "m.keras")
            list(pool.map(teach, range(2, 8)))
        finally:
            done.set()
        for future in (*readers, saving):
            future.result()
    rows = np.r_[np.flatnonzero(Y < 2)[:200], *(np.flatnonzero(c == Y)[:43] for c in range(2, 8))]
    expected = on_features(**options).learn(X[rows], Y[rows])
    assert clf.counts == expected.counts
    np.testing.assert_allclose(by_label(clf, X), by_label(expected, X), atol=1e-4)
    saved = kp.IncrementalClassifier.load("m.keras")
    centres = [X[label == Y].mean(0) for label in saved.classes]
    assert saved.predict(centres).tolist() == saved.classes


def test_answers_come_from_the_last_finished_change_while_the_next_is_solved(monkeypatch):
    clf, solve = on_features().learn(X[Y < 2], Y[Y < 2]), _exact_head.solve
    before = clf.predict_proba(X[:8])
    solving, answered = threading.Event(), threading.Event()

    def slowly(*arguments):
        solving.set()
        assert answered.wait(30)
        return solve(*arguments)

    monkeypatch.setattr(_exact_head, "solve", slowly)
    with ThreadPoolExecutor() as pool:
        learning = pool.submit(clf.learn, X[Y == 2], Y[Y == 2])
        assert solving.wait(30)
        np.testing.assert_array_equal(clf.predict_proba(X[:8]), before)
        assert clf.classes == [0, 1]
        answered.set()
        learning.result()
    assert clf.predict(X[2:3]) == 2


def test_requests_share_one_solve_and_unread_changes_need_none(monkeypatch):
    calls, solve = [], _exact_head.solve
    monkeypatch.setattr(_exact_head, "solve", lambda *given: calls.append(1) or solve(*given))
    clf = on_features(**WIDE).learn(X[:300], Y[:300]).learn(X[300:600], Y[300:600])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(clf.predict, [X[:1]] * 4))
    assert len(calls) == 1


def test_two_classifiers_may_merge_each_other_at_once():
    one, other = on_features().learn(X[:80], Y[:80]), on_features().learn(X[80:160], Y[80:160])
    with ThreadPoolExecutor() as pool:
        merges = [pool.submit(one.merge, other), pool.submit(other.merge, one)]
        assert sum(merge.exception(30) is None for merge in merges) == 1  # then they share rows


@pytest.mark.parametrize("known", [30, 900], ids=["few examples", "many"])
@pytest.mark.parametrize("options", [{}, {"ridge": 0.5}, {"multi_label": True}])
def test_small_changes_to_a_wide_head_need_no_new_factorization(options, known, monkeypatch):
    def labels(rows):
        return [[c, 8 + c % 2] for c in Y[rows]] if "multi_label" in options else Y[rows]

    rows = np.flatnonzero(Y < 7)[:known]
    clf = on_features(**WIDE, **options).learn(X[rows], labels(rows))
    clf.predict(X[:1])
    with monkeypatch.context() as patch:
        if known > 100:  # among few, one more may well change the strength
            patch.setattr(_linear_algebra.Inverse, "of", None)
        clf.learn(X[[2000]], labels([2000]), sample_weight=[2]).predict(X[:1])
        clf.learn(X[[7, 15]], labels([0, 0])).relabel(X[[7, 15]], labels([7, 15]))
        clf.learn(X[[2001]] + 1, [[20]] if "multi_label" in options else [20]).predict(X[:1])
        found = by_label(clf.forget(X[[2001]] + 1).forget(X[rows[:2]]), X)
    rows = np.r_[rows[2:], 7, 15, 2000]
    fresh = on_features(**WIDE, **options).learn(
        X[rows], labels(rows), sample_weight=1 + (rows == 2000)
    )
    np.testing.assert_allclose(found, by_label(fresh, X), atol=1e-5)
    assert clf.head.strength == fresh.head.strength


@pytest.mark.parametrize("options", [{}, WIDE])
def test_unknown_keeps_its_rate_through_changes_and_files(options):
    x, y = clusters(16000, features=12, classes=8, noise=1)
    old, (train, val, test) = y < 3, (np.arange(16000) // 8 % 16 == part for part in range(3))
    clf = (
        on_features(**options)
        .learn(x[train & old], y[train & old])
        .calibrate(x[val & old], y[val & old])
    )
    assert clf.answer(x[test & ~old], false_alarms=0.05).unknown.mean() > 0.3
    clf.learn(x[train & ~old], y[train & ~old]).forget(x[train][:20]).save("m.keras")
    for one in (clf, kp.IncrementalClassifier.load("m.keras")):
        assert 0.005 < one.answer(x[~train & ~val], false_alarms=0.05).unknown.mean() < 0.07
        assert one.answer(3 * x[test], false_alarms=0.05).unknown.mean() > 0.95


@pytest.mark.parametrize("each", [1, 2, 5])
def test_unknown_outlasts_changes_to_a_classifier_of_few_examples(each):
    x, y = clusters(4000, features=100, classes=11, noise=1.2)
    x, y, strangers = x[y < 10], y[y < 10], 1.5 * x[y == 10]
    first = np.concatenate([np.flatnonzero(y == c)[:each] for c in range(10)])
    clf = on_features().learn(x[first], y[first]).calibrate(x[1000:2000], y[1000:2000])
    for more in (slice(500, 501), slice(501, 520), slice(520, 700)):
        clf.learn(x[more], y[more])
        assert clf.answer(x[2000:], false_alarms=0.05).unknown.mean() < 0.2
        assert clf.answer(strangers, false_alarms=0.05).unknown.mean() > 0.8


def test_answer_is_predict_and_its_probabilities_from_one_pass():
    passes = []
    counting = keras.layers.Lambda(lambda x: passes.append(1) or x, output_shape=(12,))
    clf = kp.IncrementalClassifier(keras.Sequential([keras.Input((12,)), counting]))
    clf.learn(X[:400], np.array(list("abcdefgh"))[Y[:400]]).calibrate(X[400:440], [*"abcdefgh"] * 5)
    x = np.vstack([X[-10:], 5 * X[-10:]])
    passes.clear()
    labels, confidences, unknown = clf.answer(x, top=3, false_alarms=0.1)
    assert len(passes) == 1
    np.testing.assert_array_equal(
        np.where(unknown, "unknown", labels[:, 0]), clf.predict(x, false_alarms=0.1)
    )
    assert unknown[10:].all()
    np.testing.assert_allclose(confidences, -np.sort(-clf.predict_proba(x))[:, :3], atol=1e-6)
    assert clf.answer(x, top=50).labels.shape == (20, 8)
    with pytest.raises(ValueError, match="`top`"):
        clf.answer(x, top=0)


def test_copies_are_apart_and_a_head_that_one_holds_stays_current():
    clf = on_features(standardize=False).learn(X[:80], Y[:80])
    head, strength = clf.head, clf.head.strength
    for twin in (copy.copy(clf), copy.deepcopy(clf), pickle.loads(pickle.dumps(clf))):
        assert sum(twin.learn(X[80:], Y[80:]).counts.values()) == len(X)
        assert head.strength == strength
    assert clf.learn(X[80:], Y[80:]).head is head
    assert head.strength == pytest.approx(twin.head.strength) != strength


def test_saving_again_and_again_holds_no_more_memory():
    clf = kp.IncrementalClassifier(identity(12)).learn(X, Y)

    def dense_layers():
        clf.save("m.keras")
        gc.collect()
        return sum(type(thing) is keras.layers.Dense for thing in gc.get_objects())

    assert dense_layers() == dense_layers()


def test_memory_is_linear_in_the_classes():
    peaks = []
    for classes in (1500, 6000):
        x, y = clusters(2 * classes, features=32, classes=classes)
        tracemalloc.start()
        on_features().learn(x, y).forget(x[:1]).rename({0: 1}).drop(2).novelty(x[:1])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 5 * peaks[0]


def test_thousands_of_classes_need_no_regression_and_half_the_digits(monkeypatch):
    expected = on_features(**WIDE).learn(X[:800], Y[:800])
    monkeypatch.setattr(_regression, "_MOST_TO_REGRESS", 4)
    monkeypatch.setattr(_regression.Regression, "of", None)
    monkeypatch.setattr(_sums, "_MOST_TOTALS_IN_FLOAT64", 5000)
    monkeypatch.setattr(_regression, "_MOST_VALUES_IN_FLOAT64", 5000)
    clf = on_features(**WIDE).learn(X[:3], Y[:3]).learn(X[3:801], Y[3:801]).forget(X[800:801])
    clf.calibrate(X[1000:1400], Y[1000:1400]).save("m.keras")
    clf = kp.IncrementalClassifier.load("m.keras")
    assert learner_of(clf.head).sums.totals.dtype == "float32"
    assert clf.answer(3 * X[-99:], false_alarms=0.1).unknown.mean() > 0.9
    clf.export("e.keras", false_alarms=0.1)
    score = clf.score(X[1400:], Y[1400:])
    monkeypatch.undo()
    assert score > expected.score(X[1400:], Y[1400:]) - 0.02


def test_a_row_is_learned_and_forgotten_without_copying_the_others():
    x, y = clusters(200_000, features=4, classes=2)
    clf = on_features().learn(x, y)
    tracemalloc.start()
    clf.learn(x[:1] + 1, [0]).forget(x[:1] + 1).forget(x[5:6])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) / 2


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 23), min_size=1, max_size=7))))
def test_the_ledger_is_a_list_of_rows(changes):
    ledger, rows = Ledger(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_entries, "_MOST_STRUCK_OUT", 5)
        for adds, numbers in changes:
            hashes, classes = np.uint64(numbers) // 3 * 1000, np.array(numbers) % 3
            pairs = list(zip(hashes.tolist(), classes.tolist(), strict=True))
            if adds:
                ledger = ledger.added(Entries.of(hashes, classes), photos=False)
                rows += pairs
                continue
            ledger, found, _, _ = ledger.taken(hashes, classes, photos=False)
            for pair, index in zip(pairs, found.tolist(), strict=True):
                assert index == (pair[1] if pair in rows else -1)
                if pair in rows:
                    del rows[len(rows) - 1 - rows[::-1].index(pair)]
    assert ledger.arrays()["rows"][["hash", "class"]].tolist() == rows
    assert ledger.copies.sum() == len(rows) - len(set(rows))
