import numpy as np
import pytest

import keras_plastic as kp

IDS = np.arange(200, dtype="float32")[:, None]
LABELS = np.arange(200) // 50


def ids(split):
    return split.arrays()[0].ravel().astype(int).tolist()


def test_bundled_sample_is_balanced():
    data = kp.data.load()
    assert (data.input_shape, data.class_names[9]) == ((28, 28, 1), "Ankle boot")
    for split, count in ((data.train, 540), (data.validation, 60), (data.test, 100)):
        assert np.bincount(split.labels).tolist() == [count] * 10


def test_validation_is_fixed_stratified_and_disjoint():
    data, again = (kp.data.from_arrays(IDS, LABELS) for _ in range(2))
    assert ids(data.validation) == ids(again.validation)
    assert sorted(ids(data.train) + ids(data.validation)) == list(range(200))
    assert np.bincount(data.validation.labels).tolist() == [5] * 4
    assert data.train.labels.tolist() == [i // 50 for i in ids(data.train)]


def test_validation_from_the_test_split():
    data = kp.data.from_arrays(
        IDS, LABELS, test=(IDS + 1000, LABELS), validation=40, validation_from="test"
    )
    assert (len(data.train), len(data.validation)) == (200, 40)
    assert sorted(ids(data.validation) + ids(data.test)) == list(range(1000, 1200))


def test_a_rare_class_stays_in_training():
    data = kp.data.from_arrays(IDS[:11], [0] * 10 + [1], validation=9)
    assert data.train.labels.tolist() == [0, 1]


def test_subset():
    data = kp.data.from_arrays(IDS, LABELS)
    subset = data.subset(40)
    assert np.bincount(subset.train.labels).tolist() == [10] * 4
    assert set(ids(subset.train)) < set(ids(data.train))
    assert ids(subset.train) != ids(data.subset(40, seed=1).train)
    with pytest.raises(ValueError, match="n=181"):
        data.subset(181)


def test_uint8_is_scaled_and_floats_are_not():
    x = np.full((2, 5, 5), 255, "uint8")
    assert kp.data.from_arrays(x, [0, 1]).train.arrays()[0].max() == 1
    assert kp.data.from_arrays(x * 1.0, [0, 1]).train.arrays()[0].max() == 255


@pytest.mark.parametrize(
    "y",
    [
        [1, 0, 1],
        [[1], [0], [1]],
        [1.0, 0.0, 1.0],
        np.eye(2)[[1, 0, 1]],
        ["é", "a", "é"],
        [True, False, True],
    ],
)
def test_forms_of_labels(y):
    assert kp.data.from_arrays(IDS[:3], y).train.labels.tolist() == [1, 0, 1]


def test_labels_from_one_are_kept_and_pointed_out():
    with pytest.warns(UserWarning, match="from 1 to 3.*`y - 1`"):
        data = kp.data.from_arrays(IDS[:3], [2, 1, 3])
    assert (data.train.labels.tolist(), data.num_classes) == ([2, 1, 3], 4)


def test_some_examples_of_a_split():
    split = kp.data.from_arrays(IDS[:3], [0, 1, 2]).train
    for indices in ([0, 2], (0, -1), slice(0, 3, 2), np.array([True, False, True])):
        assert split.arrays(indices)[1].tolist() == [0, 2]
    with pytest.raises(ValueError, match="indices=2"):
        split.arrays(2)


def test_class_names_fix_the_order():
    data = kp.data.from_arrays(IDS[:2], ["ant", "cat"], class_names=["cat", "dog", "ant"])
    assert data.train.labels.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (IDS[:0], [], {}, "at least one example"),
        ([[0], [2**31]], [0, 1], {}, "32 bits"),
        (IDS[:3], [0, 1], {}, "3 inputs but 2 labels"),
        (IDS[:2], [0, -1], {}, "label -1"),
        (IDS[:2], [0, 0.5], {}, "label 0.5"),
        (IDS[:2], ["a", None], {}, "Found: None"),
        (IDS[:2], [0, 10**9], {}, "1000000000"),
        (IDS[:2], [0, 2], {"class_names": ["a", "b"]}, "label 2"),
        (IDS[:2], [0, 1], {"class_names": "ab"}, "class_names='ab'"),
        (IDS[:2], [0, 1], {"class_names": {0: "a", 1: "b"}}, "must be a list"),
        (IDS[:2], [0, 1], {"class_names": {"a", "b"}}, "must be a list"),
        (IDS[:2], [0, 1], {"class_names": ["a", "a"]}, "'a' twice"),
        (IDS[:2], [0, 1e30], {}, "too large"),
        (IDS[:2], [0, np.inf], {}, "label inf"),
        (IDS[:2], np.arange(2).astype("datetime64[D]"), {}, "dtype=datetime64"),
        ([[0.0], [np.nan]], [0, 1], {}, "Example 1 .* NaN"),
        (np.zeros((2, 3, 8, 8)), [0, 1], {}, "channels first"),
        (IDS, LABELS, {"test": (np.zeros((1, 2)), [0])}, r"shape \(2,\)"),
        (IDS, LABELS, {"validation": 200}, "validation=200"),
        (IDS, LABELS, {"validation_from": "test"}, "no test split"),
    ],
)
def test_bad_input(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        kp.data.from_arrays(x, y, **options)
