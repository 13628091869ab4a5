import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import ROOT, by_label, clusters
from photo_files import colour_encoder, write_animals, write_photos
from PIL import Image

import keras_plastic as kp
from keras_plastic.incremental import ExactHead, _scatter, _sums
from keras_plastic.incremental.internal import learner_of

X, Y = clusters(120, features=6, classes=4)
NAMES = np.array(list("abcd"))[Y]


def new(encoder=None, **options):
    return kp.IncrementalClassifier(encoder, head=ExactHead(**options))


def assert_same(clf, other, x, atol=1e-5):
    assert sorted(clf.classes) == sorted(other.classes)
    np.testing.assert_allclose(by_label(clf, x), by_label(other, x), atol=atol)
    np.testing.assert_allclose(clf.novelty(x), other.novelty(x), atol=10 * atol, rtol=10 * atol)


def network():
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((6,)), keras.layers.Dense(20, "relu")])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("float32", [False, True], ids=["float64", "float32"])
@pytest.mark.parametrize(
    "options", [{}, {"balanced": True}, {"expansion": 32}, {"network": True, "standardize": True}]
)
def test_any_sequence_of_corrections_equals_learning_the_right_data(
    options, float32, seed, monkeypatch, tmp_path
):
    monkeypatch.setattr(_scatter, "_MOST_IN_FLOAT64", 0 if float32 else 4096)
    options = dict(options)
    encoder = network() if options.pop("network", False) else None
    random = np.random.default_rng(seed)
    weights = random.choice([0.5, 1, 3], len(X)) if seed % 2 else np.ones(len(X))
    held = dict(zip(range(60), NAMES[:60].tolist(), strict=True))

    def learned(clf, labels):
        return clf.learn(X[[*labels]], [*labels.values()], sample_weight=weights[[*labels]])

    clf = learned(new(encoder, **options), held)
    for step in range(14):
        some = random.choice([*held], 6, replace=False).tolist()
        fresh = {i: NAMES[i] for i in random.permutation(len(X))[:14].tolist() if i not in held}
        match random.integers(6):
            case 0:
                learned(clf, fresh)
                held |= fresh
            case 1:
                clf.merge(learned(new(encoder, **options), fresh))
                held |= fresh
            case 2:
                labels = [held.pop(i) for i in some]
                clf.forget(X[some], labels if step % 2 else None)
            case 3:
                labels = random.choice(["a", "b", "e"], 6).tolist()
                clf.relabel(X[some], labels)
                held |= zip(some, labels, strict=True)
            case 4:
                names = {held[some[0]]: str(random.choice(["a", "f", f"g{step}"]))}
                clf.rename(names)
                held = {i: names.get(name, name) for i, name in held.items()}
            case 5 if seed == 0:
                clf.save(tmp_path / "m.keras")
                clf = kp.IncrementalClassifier.load(tmp_path / "m.keras")
    assert_same(clf, learned(new(encoder, **options), held), X, 2e-3 if float32 else 1e-4)


def test_a_forgotten_outlier_or_class_leaves_nothing():
    extra = np.column_stack([X, np.zeros(len(X))])
    odd = np.array([[1e5, 0, 0, 0, 0, 0, 7.3]])
    clf = new().learn(odd, ["junk"]).learn(extra, NAMES).forget(odd)
    assert clf.classes == list("abcd")
    assert_same(clf, new().learn(extra, NAMES), extra + np.eye(7)[6], 1e-4)


def test_forgetting_what_rounding_cannot_restore_is_said():
    odd = np.full((1, 6), 1e12)
    with pytest.warns(UserWarning, match="mostly rounding"):
        new().learn(odd, [0]).learn(X, Y).forget(odd)


def test_forgetting_everything_starts_anew():
    clf = new().learn(X, Y).forget(X, Y)
    with pytest.raises(ValueError, match="learned nothing"):
        clf.predict(X)
    assert_same(clf.learn(X, NAMES), new().learn(X, NAMES), X)


def test_a_dropped_class_of_a_small_classifier_leaves_nothing():
    x, stays = np.c_[X, X[:, 0] > 0, (Y == 3) * X[:, 1], np.maximum(X[:, 2], 1) - 1], Y % 3 > 0
    assert_same(new().learn(x, Y).drop(3, 0), new().learn(x[stays], Y[stays]), x)


def test_a_dropped_class_of_a_large_classifier_leaves_its_spread_as_a_penalty(monkeypatch):
    monkeypatch.setattr(_sums, "_MOST_SHAPED_CLASSES", 1)
    clf, kept = new(ridge=2.0).learn(X, Y).drop(3), Y != 3
    spread, x = X[~kept] - X[~kept].mean(0), X[kept] - X[kept].mean(0)
    gram = x.T @ x + spread.T @ spread + 2 * np.eye(6)
    kernel = np.linalg.solve(gram, x.T @ np.eye(3)[Y[kept]])
    linear = learner_of(clf.head).readouts()[0].linear
    np.testing.assert_allclose(linear.kernel / linear.bias.sum(), kernel, atol=1e-5)
    assert clf.classes == [0, 1, 2]
    with pytest.raises(ValueError, match="never learned"):
        clf.forget(X[~kept])
    assert clf.learn(X[~kept], Y[~kept]).score(X, Y) > new().learn(X, Y).score(X, Y) - 0.05


def test_renaming_swaps_and_works_for_every_head():
    clf = kp.IncrementalClassifier(None, head="softmax").learn(X, Y)
    before = clf.predict(X)
    np.testing.assert_array_equal(
        clf.rename({0: 1, 1: 0}).predict(X), np.array([1, 0, 2, 3])[before]
    )
    with pytest.raises(ValueError, match="Joining classes needs an `ExactHead`"):
        clf.rename({0: 1})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda clf: clf.forget(X[58:62]), "example 2 was never learned.*1 more"),
        (lambda clf: clf.forget(X[:2], ["a", "c"]), "example 1 was learned as 'b'"),
        (lambda clf: clf.forget(X[:1], ["z"]), "was learned as 'a'"),
        (lambda clf: clf.forget(X[[0, 0]]), "more often than"),
        (lambda clf: clf.relabel(X[:2]), "right labels"),
        (lambda clf: clf.relabel(X[59:61], ["a", "a"]), "never learned"),
        (lambda clf: clf.rename({"a": "z", "bb": "y"}), "no class 'bb'. Did you mean 'b'"),
        (lambda clf: clf.rename({"a": 1}), "all names or all numbers"),
        (lambda clf: clf.rename({"a": " "}), "is empty"),
        (lambda clf: clf.drop("a", "z"), "no class 'z'"),
        (lambda clf: clf.merge(clf), "with itself"),
        (lambda clf: clf.merge(new()), "learned nothing"),
        (lambda clf: clf.merge(new().learn(X[60:], Y[60:])), "names in one call"),
        (lambda clf: clf.merge(new().learn(X[:, :5], NAMES)), "shape"),
        (lambda clf: clf.merge(new(network()).learn(X, NAMES)), "different encoders"),
        (lambda clf: clf.merge(new(expansion=6).learn(X, NAMES)), "different expansions"),
    ],
)
def test_a_refused_correction_changes_nothing(change, message):
    clf = new().learn(X[:60], NAMES[:60])
    with pytest.raises(ValueError, match=message):
        change(clf)
    assert_same(clf.forget(X[:10]), new().learn(X[10:60], NAMES[10:60]), X)


def test_merging_leaves_the_other_alone_and_warns_of_equal_rows():
    one, other = new().learn(X[:60], Y[:60]), new().learn(X[60:], Y[60:])
    assert_same(new().merge(one).merge(other), new().learn(X, Y), X)
    assert_same(other, new().learn(X[60:], Y[60:]), X)
    with pytest.raises(ValueError, match="the same 40 examples"):
        one.merge(new().learn(X[20:], Y[20:]))
    with pytest.warns(UserWarning, match="5 equal examples"):
        one.merge(new().learn(X[55:], Y[55:]))


def test_equal_rows_are_told_apart_by_their_batch_or_refused():
    x = np.random.default_rng(0).integers(2, size=(400, 4))
    y, first, second = x[:, 0] + x[:, 1], slice(200), slice(200, None)

    def learned(labels, weight=1):
        return (
            new()
            .learn(x[first], labels, sample_weight=np.full(200, weight))
            .learn(x[second], y[second])
        )

    assert_same(learned(0 * y[first]).relabel(x[first], y[first]), learned(y[first]), x)
    assert_same(learned(0 * y[first], 50).forget(x[first]), new().learn(x[second], y[second]), x)
    with pytest.raises(ValueError, match="learned several times"):
        learned(0 * y[first]).relabel(x[199::-1], y[199::-1])
    assert_same(learned(0 * y[first]).relabel(x[199::-1], y[199::-1], was=0), learned(y[first]), x)
    new().learn(x[first], y[first]).merge(new().learn(x[second], y[second]))


def test_deep_images_of_another_range_are_not_forgotten_by_a_guess(tmp_path):
    for folder, top in (("a/dark", 4095), ("b/light", 65535)):
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(np.full((8, 8), top // 3, "uint16")).save(tmp_path / folder / "0.png")
    clf = new(colour_encoder()).learn(tmp_path / "a", pixel_range=(0, 4095))
    with pytest.raises(ValueError, match="several ranges"):
        clf.learn(tmp_path / "b", pixel_range=(0, 65535)).forget(tmp_path / "a")
    assert clf.forget(tmp_path / "a", pixel_range=(0, 4095)).classes == ["light"]


def test_photos_are_known_by_content_wherever_they_lie(tmp_path):
    pets, wrong = write_animals(tmp_path / "pets", "cat", "dog"), tmp_path / "wrong"
    ants = write_photos(wrong / "cat", "ant")
    (wrong / "cat/cut.png").write_bytes(ants[0].read_bytes()[:60])
    probes = np.random.default_rng(0).random((9, 8, 8, 3))
    with pytest.warns(UserWarning, match="cut.png"):
        clf = new(colour_encoder()).learn(pets).learn(wrong)
    shutil.move(wrong / "cat", wrong / "ant")
    with pytest.warns(UserWarning, match="cut.png"):
        clf.relabel(wrong)
    (wrong / "ant/cut.png").unlink()
    assert_same(clf, new(colour_encoder()).learn([pets, wrong]), probes, 1e-3)
    stranger = write_photos(tmp_path / "new", "ant", 1, seed=5)[0]
    with pytest.raises(ValueError, match="new/5-0.png was never learned"):
        clf.forget([wrong / "ant", stranger])
    with pytest.raises(ValueError, match="was learned as 'ant'"):
        clf.forget(wrong / "ant", "dog")
    with pytest.raises(ValueError, match="the same 3 photos"):
        clf.merge(new(colour_encoder()).learn(wrong))
    assert_same(clf.forget([wrong / "ant"] * 2), new(colour_encoder()).learn(pets), probes, 1e-3)
    assert clf.learn(wrong).classes == ["cat", "dog", "ant"]


def test_a_classifier_of_the_first_release_takes_every_correction(tmp_path, monkeypatch):
    from releases import store

    monkeypatch.chdir(ROOT / "tests/releases/0.1.0")
    clf, other = (kp.IncrementalClassifier.load("classifier-exact.keras") for _ in range(2))
    (x, y), more = store.examples([0, 1]), store.examples([2, 3])
    with pytest.raises(ValueError, match="the same .* photos"):
        clf.merge(other)
    with pytest.raises(ValueError, match="give its old label"):
        clf.relabel(x[:1], y[:1])
    with pytest.raises(ValueError, match="examples of a whole class"):
        clf.forget(Path("photos")).merge(other)
    with pytest.warns(UserWarning, match="cannot be checked"):
        clf.relabel(x[:1], "odd", was=y[:1]).forget(x[:3], ["odd", *y[1:3]])
    clf.merge(new(clf.encoder).learn(*more))
    clf.rename({"class 0": "zero"}).save(tmp_path / "m.keras")
    clf = kp.IncrementalClassifier.load(tmp_path / "m.keras").rename({"zero": "class 0"})
    right = new(clf.encoder).learn(x[3:], y[3:]).learn(*more)
    np.testing.assert_allclose(clf.novelty(x), right.novelty(x), atol=1e-3)
    np.testing.assert_array_equal(clf.predict(x), right.predict(x))
    with pytest.raises(ValueError, match="never learned"):
        clf.forget(x, y)
    assert other.drop("class 7").classes == ["class 0", "class 1", "class 8"]
