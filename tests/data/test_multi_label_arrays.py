"""Several labels for an example, passed beside the inputs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import tensorflow as tf

import keras_plastic as kp
from keras_plastic.data.internal import (
    InputSpec,
    ReadOptions,
    checked_labels,
    classes_for,
    label_sets,
    read_examples,
)

X = np.arange(8.0).reshape(4, 2)
NAMES = [("art", "law"), ("law",), (), ("art", "law", "sea")]
NUMBERS = [(0, 1), (1,), (), (0, 1, 2)]
MATRIX = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 1, 1]])
FRAME = pd.DataFrame(MATRIX, columns=["art", "law", "sea"])


def read(y, x=X, *, purpose="learn", classes=(), multi_label=True):
    spec = InputSpec("numbers", classes, multi_label=multi_label)
    return read_examples(x, y, spec=spec, purpose=purpose, options=ReadOptions())


def assert_labels(labels, expected):
    assert (labels.dtype, labels.shape) == (object, (len(expected),))
    assert repr(labels.tolist()) == repr(expected)  # which tells Python's types from NumPy's


@pytest.mark.parametrize(
    "y",
    [
        NAMES,
        [["law", "art", "law"], "law", [], {"sea", "law", "art"}],
        [np.array(row) for row in NAMES],
        [[name.encode() for name in row] for row in NAMES],
        pd.Series(NAMES, index=[9, 8, 7, 6]),
        pd.Series(["art|law", "law", "", "art|law|sea"]).str.split("|"),
        pa.array(NAMES),
        np.array([["art", "law", ""], ["law", "", ""], ["", "", ""], ["art", "law", "sea"]]),
        FRAME,
        FRAME[["sea", "art", "law"]].astype({"sea": bool, "art": "Int64", "law": float}),
        pa.table(FRAME),
        pd.DataFrame({"tags": NAMES}),
        pd.DataFrame(NAMES, columns=["first", "second", "third"]),
    ],
)
def test_names_in_any_form(y):
    examples = read(y)
    assert_labels(examples.labels, NAMES)
    assert not examples.labels_are_text


@pytest.mark.parametrize(
    "y",
    [
        NUMBERS,
        [np.array([1, 0]), np.int64(1), range(0), [2.0, 1.0, 0.0]],
        MATRIX,
        MATRIX.astype(bool),
        MATRIX.astype(np.float16),
        MATRIX.tolist(),
        pd.Series(list(MATRIX)),
        pd.DataFrame(MATRIX),
        scipy.sparse.csr_matrix(MATRIX),
        scipy.sparse.coo_array(MATRIX),
        tf.constant(MATRIX),
        tf.ragged.constant(NUMBERS),
    ],
)
def test_numbers_in_any_form(y):
    assert_labels(read(y).labels, NUMBERS)


def test_a_stored_zero_is_no_label_and_the_users_matrix_is_unchanged():
    matrix = scipy.sparse.csr_matrix(([1, 0], [0, 2], [0, 2]), shape=(1, 10**9))
    assert_labels(read(matrix, X[:1]).labels, [(0,)])
    assert matrix.nnz == 2


@pytest.mark.parametrize(
    ("y", "classes", "expected"),
    [
        ([["a", "b"], ["c", "d"]], (), [("a", "b"), ("c", "d")]),
        ([[0, 1], [1, 2]], (), [(0, 1), (1, 2)]),
        ([[0], [1]], (), [(0,), (1,)]),
        ([0, 1], (), [(0,), (1,)]),
        ([[0, 1], [1, 1]], (), [(1,), (0, 1)]),
        ([[False, True], [True, False]], (), [(1,), (0,)]),
        ([{0, 1}, {0, 1}], (), [(0, 1), (0, 1)]),
        ([[0, 1], [1, 0]], (0, 1, 2), [(0, 1), (0, 1)]),
        ([[], []], ("a",), [(), ()]),
    ],
)
def test_equally_long_lists(y, classes, expected):
    labels = read(y, X[:2], classes=classes).labels
    assert_labels(labels, expected)
    assert_labels(checked_labels(labels, 2, classes, "train", multi_label=True), expected)


@pytest.mark.parametrize("purpose", ["learn", "correct"])
@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["law", "art"], ("art", "law")),
        ([["law", "art"]], ("art", "law")),
        ({"law", "art"}, ("art", "law")),
        (np.array([7, 3]), (3, 7)),
        (np.array([1, 0, 1]), (0, 2)),
        (FRAME.iloc[0], ("art", "law")),
        ("law", ("law",)),
        (["law"], ("law",)),
        ([], ()),
    ],
)
def test_one_example_takes_a_flat_list(y, expected, purpose):
    assert_labels(read(y, X[:1], purpose=purpose).labels, [expected])


def test_a_correction_gives_one_label_or_a_set_to_all():
    assert_labels(read("law", purpose="correct").labels, [("law",)] * 4)
    assert_labels(read("7", purpose="correct", classes=[7]).labels, [(7,)] * 4)
    assert_labels(read({"law", "art"}, purpose="correct").labels, [("art", "law")] * 4)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[0, 1], [1, 0]], "may be the labels 0 and 1, or a row of a matrix"),
        ([["a"], [1]], "all names or all numbers. Found: 'a' and 1"),
        ([["a"], None], "Example 1 of the train labels is None"),
        (pd.Series([["a"], np.nan]), "Example 1 of the train labels is nan"),
        ([["a"], ["b", None]], "Example 1 has the label None"),
        ([[1], [2.5]], "Example 1 has the label 2.5"),
        ([[["a"]], [["b"]]], r"Example 0 has the label \['a'\]"),
        ([{"a": True}, {"a": False}], "Example 0 of the train labels is {'a': True}"),
        (np.array([[0, 0], [1, -1]]), "only 0 and 1.*Example 1 has -1"),
        (pd.DataFrame({"a": [1, None], "b": [0, 1]}), "only 0 and 1.*Example 1 has nan"),
        (pd.DataFrame({"a": ["1", "0"], "b": ["0", "1"]}), "must hold the numbers 0 and 1"),
        ("ab", "a list of labels for each of the 2 examples"),
        ({"a", "b"}, "a list of labels for each of the 2 examples"),
        (NAMES, "2 train inputs but 4 labels"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        read(y, X[:2])


def test_names_and_numbers_do_not_mix_across_calls():
    with pytest.raises(ValueError, match="The first class is 'art'. Received: 1"):
        read([[], [1]], X[:2], classes=["art"])


@pytest.mark.parametrize(
    "y",
    [NAMES, pd.Series(NAMES), MATRIX, FRAME, scipy.sparse.csr_array(MATRIX), [["a", "b"]] * 4],
)
@pytest.mark.parametrize("x", [X, pd.DataFrame(X, columns=["width", "height"])])
def test_a_classifier_of_single_labels_names_the_setting(x, y):
    with pytest.raises(ValueError, match=r"`multi_label=True` \(--multi-label\)"):
        read(y, x, multi_label=False)


def test_other_bad_labels_do_not_name_the_setting():
    with pytest.raises(ValueError, match="one class per example") as caught:
        read(np.full((4, 2), 0.5), multi_label=False)
    assert "multi_label" not in str(caught.value)


@pytest.mark.parametrize("batch", [None, 1, 3])
def test_tf_data_with_a_matrix(batch):
    data = tf.data.Dataset.from_tensor_slices((X, MATRIX))
    data = data.batch(batch) if batch else data
    assert_labels(read(None, data).labels, NUMBERS)
    data.class_names = ["art", "law", "sea"]
    assert_labels(read(None, data).labels, NAMES)
    with pytest.raises(ValueError, match="multi_label=True"):
        read(None, data, multi_label=False)


@pytest.mark.parametrize("batch", [None, 1, 3])
@pytest.mark.parametrize("rows", [NAMES, NUMBERS])
def test_tf_data_with_lists(rows, batch):
    data = tf.data.Dataset.from_tensor_slices((X, tf.ragged.constant(rows)))
    assert_labels(read(None, data.batch(batch) if batch else data).labels, rows)


def test_a_data_set_has_one_label_each():
    data = kp.data.from_arrays(X, ["cat", "dog", "dog", "cat"], validation=0)
    assert_labels(read(None, data).labels, [("cat",), ("dog",), ("dog",), ("cat",)])


def test_text_becomes_the_classes_inside_each_set():
    sets = label_sets([["10", "9"], [], ["9"]])
    assert_labels(classes_for(sets, [9]), [(9, 10), (), (9,)])
    assert_labels(classes_for(sets, ["9"]), [("10", "9"), (), ("9",)])
    assert_labels(classes_for(label_sets([["9", "x"]]), [9]), [("9", "x")])
    assert_labels(classes_for(label_sets([["true"], ["False"]]), [0]), [(1,), (0,)])
    assert_labels(classes_for(label_sets([[], []]), [9]), [(), ()])
