from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import clusters, identity

import keras_plastic as kp
from keras_plastic.incremental import ExactHead

X, Y = clusters(400, features=8, classes=4, noise=0.5)
TRAIN, TEST = slice(0, 200), slice(200, None)
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))


def new(**options):
    return kp.IncrementalClassifier(None, head=ExactHead(**options))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("encoder", [None, identity(8)], ids=["none", "identity"])
def test_the_columns_units_do_not_matter(encoder):
    other = X * np.float32([1e-6, 1, 1e6, 30, 1, 1, 1e3, 1e12]) + np.float32(
        [0, 50, 0, 0, 0, 0, 0, 0]
    )
    one, two = (kp.IncrementalClassifier(encoder).learn(x[TRAIN], Y[TRAIN]) for x in (X, other))
    np.testing.assert_allclose(one.predict_proba(X), two.predict_proba(other), atol=1e-3)
    np.testing.assert_allclose(one.novelty(X), two.novelty(other), atol=1e-3)


@pytest.mark.parametrize("scale", [1e2, 1e3, 1e5])
@pytest.mark.parametrize("features", [8, 600])
def test_the_strength_is_found_below_a_plateau(scale, features):
    x, y = clusters(400, features=features, classes=4, noise=0.5)
    x[:, 0] = scale * np.random.default_rng(0).normal(size=400)
    assert new(standardize=False).learn(x[TRAIN], y[TRAIN]).score(x[TEST], y[TEST]) > 0.95


@pytest.mark.parametrize("cells", [np.s_[7, 2], np.s_[7]], ids=["cell", "row"])
def test_a_huge_outlier_is_named_and_does_little_harm(cells):
    x = X.copy()
    x[cells] *= 1e6
    with pytest.warns(UserWarning, match="Example 7 has"):
        assert new().learn(x[TRAIN], Y[TRAIN]).score(X[TEST], Y[TEST]) > 0.9


def test_a_code_for_missing_is_named_in_any_batch():
    odd = np.where(np.arange(8) == 3, -999, X[:1])
    for clf, x in ((new(), np.vstack([odd, X])), (new().learn(X, Y), odd)):
        with pytest.warns(UserWarning, match="Example 0 has -999 in column 3"):
            clf.learn(x, np.resize(Y, len(x)))


def test_timestamps_keep_their_seconds_and_are_not_exported_wrongly():
    clf = new().learn(x := X.astype(float) + 1.7e9, Y)
    np.testing.assert_allclose(clf.predict_proba(x), new().learn(X, Y).predict_proba(X), atol=1e-3)
    with pytest.raises(ValueError, match="too far from 0 for float32"):
        clf.export("m.keras")


def test_after_rows_of_0_and_1_bytes_are_pixels_only_if_they_are_larger():
    clf = kp.IncrementalClassifier(identity(8)).learn(x := (X > 0).astype(float), Y)
    for top in (1, 255):
        np.testing.assert_array_equal(clf.predict_proba(np.uint8(top * x)), clf.predict_proba(x))


def test_numbered_columns_in_another_order_and_labels_that_pandas_wrote_as_floats():
    clf = new().learn(frame := pd.DataFrame(X), Y)
    np.testing.assert_array_equal(clf.predict(frame[frame.columns[::-1]]), clf.predict(X))
    FRAME.assign(label=1.0 * Y).to_csv("floats.csv", index=False)
    assert new().learn("floats.csv").classes == ["0", "1", "2", "3"]


def test_rows_of_a_csv_are_corrected_without_their_labels_or_after_a_renaming():
    FRAME.assign(label=Y, w=np.arange(400) % 2).to_csv("t.csv", index=False)
    clf = new().learn("t.csv", sample_weight="w").rename({"1": "one"})
    FRAME[1:4:2].to_csv("two.csv", index=False)
    assert clf.relabel("two.csv", "odd").predict_proba(X).shape[1] == 5
    assert clf.forget("t.csv", sample_weight="w").classes == []


@pytest.mark.parametrize("fused", [True, False])
def test_of_a_softmax_model_the_features_below_its_head_are_taken(fused):
    head = [keras.layers.Dense(2, "softmax" if fused else None)]
    head += [] if fused else [keras.layers.Softmax()]
    hidden = keras.layers.Dense(6, "tanh")
    clf = kp.IncrementalClassifier(keras.Sequential([keras.Input((8,)), hidden, *head]))
    kernel, bias = hidden.get_weights()
    np.testing.assert_allclose(clf.embed(X), np.tanh(X @ kernel + bias), atol=1e-4)
    with pytest.raises(ValueError, match="ends in a softmax"):
        kp.IncrementalClassifier(
            keras.Sequential([keras.Input((8,)), keras.layers.Dense(2, "softmax")])
        )


def test_without_an_encoder_bytes_are_numbers():
    x = np.clip(40 * X + 128, 0, 255).astype("uint8")
    clf = new().learn(x, Y)
    np.testing.assert_array_equal(clf.predict_proba(x), clf.predict_proba(x.astype(float)))


def test_a_frames_columns_count_by_name():
    new().learn(FRAME, pd.Series(Y)).save("m.keras")
    clf, expected = kp.IncrementalClassifier.load("m.keras"), new().learn(X, Y).predict_proba(X)
    assert clf.encoder is None
    shuffled = FRAME[list("hbcdefga")].assign(note="text")
    np.testing.assert_allclose(clf.predict_proba(shuffled), expected, atol=1e-6)
    with pytest.raises(ValueError, match="no column 'a'"):
        clf.predict(FRAME.rename(columns={"a": "z"}))
    np.testing.assert_allclose(clf.predict_proba(FRAME.rename(columns=str.upper)), expected, 1e-5)
    with pytest.raises(ValueError, match="'text' in the column 'note', which must be a number"):
        new(expansion=8).learn(shuffled, Y)
    with pytest.warns(UserWarning, match="'note': left out"):
        clf.learn(shuffled, Y)
    with pytest.raises(ValueError, match="the same, in one order"):
        clf.merge(new().learn(FRAME[list("hbcdefga")], Y))


def test_weights_count_as_repeats():
    weights = np.arange(400) % 4
    repeated = new().learn(X.repeat(weights, 0), Y.repeat(weights))
    weighted = new().learn(X, Y, sample_weight=weights)
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-5)
    tiny = new().learn(X, Y, sample_weight=np.full(400, 1 / 400))
    np.testing.assert_allclose(tiny.predict_proba(X), new().learn(X, Y).predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("batch", [None, 7])
def test_a_shuffled_tf_data_set_equals_its_arrays(batch):
    weights = 1.0 + np.arange(400) % 2
    dataset = tf.data.Dataset.from_tensor_slices((X, Y, weights)).shuffle(400)
    dataset = dataset.batch(batch) if batch else dataset
    clf, plain = new().learn(dataset), new().learn(X, Y, sample_weight=weights)
    rows = tf.data.Dataset.from_tensor_slices(X)
    np.testing.assert_allclose(clf.predict_proba(rows), plain.predict_proba(X), atol=1e-5)
    assert clf.score(dataset) == plain.score(X, Y)
    assert clf.forget(dataset).classes == []


@pytest.mark.tensorflow
def test_a_model_of_ones_own_may_take_strings():
    counter = keras.layers.TextVectorization(vocabulary=["up", "down"], output_mode="count")
    encoder = keras.Sequential([keras.Input((), dtype="string"), counter])
    clf = kp.IncrementalClassifier(encoder).learn(["up up", "down", "up"], ["u", "d", "u"])
    assert clf.predict(["go down", "README.md up"]).tolist() == ["d", "u"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y), {"sample_weight": [1]}, "each of the 400"),
        ((X, Y), {"sample_weight": -np.ones(400)}, "not negative"),
        ((X, Y), {"sample_weight": np.zeros(400)}, "Every weight is zero"),
        ((["a cat", "a dog"], [0, 1]), {}, "Text needs an encoder"),
        ((tf.data.Dataset.from_tensors((X, Y)).repeat(),), {}, "never ends"),
        ((tf.data.Dataset.from_tensors(X),), {}, "must hold them"),
        ((tf.data.Dataset.from_tensors({"x": X}),), {}, "must hold x"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        new().learn(*arguments, **options)


def write(name, rows=slice(None), **options):
    FRAME.assign(label=Y)[rows].to_csv(name, **{"index": False} | options)
    return name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": ";"},
        {"sep": "\t"},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"index": True},
    ],
)
def test_a_csv_as_people_save_it_equals_its_arrays(options):
    clf = new().learn(write("t.csv", **options))
    FRAME[list("hgfedcba")].to_csv("other.csv")
    assert clf.classes == ["0", "1", "2", "3"]
    expected = new().learn(X, Y).predict_proba(X)
    np.testing.assert_allclose(clf.predict_proba("other.csv"), expected, atol=1e-6)


def test_a_csv_counts_once_as_it_grows_and_can_be_corrected():
    clf = new().learn(write("t.csv", TRAIN)).learn("t.csv").learn(write("t.csv"))
    expected = new().learn(X, Y).predict_proba(X)
    np.testing.assert_allclose(clf.predict_proba(X), expected, atol=1e-5)
    with pytest.raises(ValueError, match="the same 1 CSV file"):
        clf.merge(new().learn("t.csv"))
    clf.forget(write("bad.csv", slice(5, 50)))
    with pytest.raises(ValueError, match="line 2 of bad.csv was never learned"):
        clf.forget("bad.csv")
    np.testing.assert_allclose(clf.learn("t.csv").predict_proba(X), expected, atol=1e-5)
    FRAME.assign(label=[9, *Y[1:]]).to_csv("t.csv", index=False)
    with pytest.warns(UserWarning, match="line 2 of t.csv: it was learned as '0' before"):
        assert "9" not in clf.learn("t.csv").classes
    assert "9" in clf.relabel("t.csv").classes
    assert sum(clf.learn(write("bad.csv", slice(5, 50))).counts.values()) == 400


def test_held_out_rows_are_scored_and_not_learned():
    FRAME.assign(kind=Y, split=["train"] * 200 + ["test"] * 200, w=2).to_csv("t.csv", index=False)
    clf = new().learn("t.csv", label_column="kind", sample_weight="w")
    plain = new().learn(X[TRAIN], Y[TRAIN], sample_weight=np.full(200, 2))
    np.testing.assert_allclose(clf.predict_proba(X), plain.predict_proba(X), atol=1e-6)
    card = clf.scorecard("t.csv")
    assert (card.count, card.learned, card.accuracy) == (200, 0, plain.score(X[TEST], Y[TEST]))
    files = [write("test.csv", TEST), write("train.csv", TRAIN)]
    assert new().learn(files).scorecard(files).learned == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,label\n1,2,x\n3,about 4,y\n", "Line 3 of t.csv has 'about 4' in the column 'b'"),
        ("a;label\n950;x\n1.200;y\n", "Line 3 .* '1.200' .* two ways.*--decimal"),
        ('a,label\n950,x\n"1,200",y\n', "Line 3 .* '1,200' .* two ways.*--decimal"),
        ("a,label\n01/02/2024,x\n", "Line 2 .* two ways.*--date-order"),
        ("a,label\n2024-01-31,x\n2024-02-31,y\n", "Line 3 .* must be a date"),
        ("a,label\n1,x\ninf,y\n", "Line 3 .* 'inf' .* too large"),
        ("a,label\nnan,x\n", "No column of t.csv can be a feature"),
        ("text,label\nIt is late,x\n", "Text needs an encoder"),
        ('a\tlabel\nTitle\n"1\tx\n2"\ty\n', "Line 3 .* quotation mark"),
        ("a,label\n1,x,y\n", "has 3 cells"),
        ('a,label\n1,"x\n2,y\n', "is not CSV"),
        ("a,a,label\n1,2,x\n", "2 columns of t.csv are headed 'a'"),
        ("1.5,2.5,x\n3,4,y\n", "holds numbers"),
        ("1,2,x\n3,4,y\n", "which column of t.csv holds the labels"),
        ("a,class,target\n1,2,x\n", "which column of t.csv holds the labels"),
        ("a,label,split\n1,x,later\n", "must be train, val or test"),
        ("a,label\n", "rows below it"),
        ("a,label\n1,\n", "line 2 of t.csv: no label"),
    ],
)
def test_a_csv_that_could_be_misread_gets_a_message(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        new().learn("t.csv")


@pytest.mark.parametrize("form", ["fixed", "any size", "flattened", "not built"])
def test_a_huge_feature_map_is_pooled_before_the_sums_are_made(form):
    layers = [keras.layers.AvgPool2D(2), keras.layers.Conv2D(512, 1)]
    first = [keras.Input((None, None, 3) if form == "any size" else (14, 14, 3))] * (
        form != "not built"
    )
    encoder = keras.Sequential([*first, *layers, *[keras.layers.Flatten()] * (form == "flattened")])
    x = np.random.rand(6, 14, 14, 3)
    with pytest.warns(UserWarning, match=r"\(7, 7, 512\).*2.5 GB.*\(2, 2, 512\)"):
        kp.IncrementalClassifier(encoder).learn(x, [0, 1] * 3).save("m.keras")
    clf = kp.IncrementalClassifier.load("m.keras")
    corner = np.reshape(encoder(x), (6, 7, 7, 512))[:, :4, :4].mean(axis=(1, 2))
    np.testing.assert_allclose(clf.embed(x)[:, :512], corner, atol=1e-5)
    assert Path("m.keras").stat().st_size < 20e6
