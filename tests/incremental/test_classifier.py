import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import clusters, identity, numpy

import keras_plastic as kp

X, Y = clusters(90, features=6, classes=3, noise=0.2)
PIXELS = np.uint8(np.interp(X, (X.min(), X.max()), (0, 255))).reshape(-1, 1, 2, 3)


@pytest.mark.parametrize("names", [["dog", "cat", "ant"], [10**12, -1, 0], ["é\n", "1", "<b>"]])
def test_labels_come_back_as_given_and_never_move(names):
    y = np.array(names)[Y]
    clf = kp.IncrementalClassifier(identity(6)).learn(X[Y < 2], y[Y < 2]).learn(X, y)
    assert clf.classes == [*sorted(names[:2]), names[2]]
    assert clf.predict(X).tolist() == y.tolist()
    assert np.array(clf.classes)[clf.predict_proba(X).argmax(1)].tolist() == y.tolist()


def test_a_class_that_was_not_learned_counts_as_wrong():
    clf = kp.IncrementalClassifier(identity(6)).learn(X[Y < 2], np.eye(3)[Y[Y < 2]])
    assert clf.score(X, Y) == pytest.approx(np.mean(Y < 2))


@pytest.mark.parametrize("head", ["exact", "softmax", "multi"])
def test_a_loaded_classifier_carries_on_as_if_unbroken(head, tmp_path):
    images, y = np.uint8(40 * X + 128).reshape(-1, 2, 3), np.array(["a", "b", "c"])[Y]
    encoder = kp.zoo.deep_prior("conv 8 2x2, sqrt", input_shape=(2, 3, 1))
    clf = kp.IncrementalClassifier(encoder, head=head).learn(images[Y < 2], y[Y < 2])
    task = {"task": 0} if head == "multi" else {}
    clf.save(path := tmp_path / "m.keras")
    (plain,) = keras.tree.flatten(keras.saving.load_model(path)(images[..., None] / 255))
    np.testing.assert_allclose(numpy(plain), clf.predict_proba(images, **task), atol=1e-4)

    loaded, task = kp.IncrementalClassifier.load(path), dict.fromkeys(task, 1)
    both = [c.learn(images[Y > 0], y[Y > 0]).predict_proba(images, **task) for c in (clf, loaded)]
    np.testing.assert_array_equal(*both)
    loaded.save(path)
    assert kp.IncrementalClassifier.load(path).classes == ["a", "b", "c"]
    assert [file.name for file in tmp_path.iterdir()] == ["m.keras"]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_an_encoder_of_integers_gets_them_unscaled_and_no_fractions(dtype):
    layers = [keras.Input((1, 2, 3), dtype=dtype), keras.layers.Rescaling(1 / 255)]
    clf = kp.IncrementalClassifier(keras.Sequential(layers)).learn(PIXELS, Y)
    assert clf.score(PIXELS, Y) == clf.score(PIXELS.astype(float), Y) == 1
    with pytest.raises(ValueError, match=rf"takes {dtype}. Received the value 0\.\d"):
        clf.predict(PIXELS / 255)


def test_channels_first_is_refused_unless_the_encoder_takes_it():
    x = np.random.default_rng(0).random((4, 3, 5, 5))
    last, first = (
        kp.IncrementalClassifier(keras.Sequential([keras.Input(shape), keras.layers.Flatten()]))
        for shape in ((5, 5, 3), (3, 5, 5))
    )
    assert first.learn(x, range(4)).predict(x).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="channels first"):
        last.learn(x, range(4))


@pytest.mark.parametrize(
    "y", [Y + 1, (Y + 1).tolist(), Y + 1.0, Y[:, None] + 1, np.eye(4)[Y + 1], Y.astype(object) + 1]
)
def test_labels_in_any_form(y):
    clf = kp.IncrementalClassifier(identity(6)).learn(X.tolist(), y)
    assert (clf.predict(X).tolist(), clf.score(X, y)) == ((Y + 1).tolist(), 1)


def test_a_head_is_an_instance_and_stays():
    with pytest.raises(TypeError, match="a name or an instance"):
        kp.IncrementalClassifier(identity(6), head=kp.incremental.ExactHead)
    with pytest.raises(AttributeError):
        kp.IncrementalClassifier(identity(6)).head = "softmax"


def test_no_example_is_encoded_alone(monkeypatch):
    clf, sizes = kp.IncrementalClassifier(identity(6)).learn(X, Y), []
    monkeypatch.setattr(clf.encoder.layers[0], "call", lambda x: sizes.append(len(x)) or x)
    assert (clf.predict(X[:1]).tolist(), sizes) == ([Y[0]], [2])


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.parts = [keras.layers.Dense(9), keras.layers.BatchNormalization()]
        self.dropout = keras.layers.Dropout(0.5)

    def call(self, x, training=True):
        x = self.dropout(self.parts[1](self.parts[0](x), training=training), training=training)
        return keras.ops.reshape(x, (-1, 3, 3))


def test_any_encoder_runs_frozen_and_must_stay_so(tmp_path):
    encoder = Subclassed()
    clf = kp.IncrementalClassifier(encoder).learn(X, Y).learn(X, Y)
    clf.save(tmp_path / "m.keras")
    objects = {"Subclassed": Subclassed}
    loaded = kp.IncrementalClassifier.load(tmp_path / "m.keras", custom_objects=objects)
    np.testing.assert_array_equal(loaded.predict_proba(X), clf.predict_proba(X))
    assert encoder.trainable
    encoder.weights[0].assign(2 * encoder.weights[0])
    with pytest.raises(ValueError, match="weights have changed"):
        clf.learn(X, Y)


@pytest.mark.parametrize("head", ["exact", "softmax"])
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:0], Y[:0], "at least one example"),
        (X, Y[1:], "90 train inputs but 89 labels"),
        (X[:, :5], Y, r"shape \(6,\)"),
        (X, Y + 0.5, "whole numbers"),
        (Y, X, r"one per row. Received: shape=\(90,\)"),
        (iter(X), Y, "array of numbers. Received: type=iterator"),
        (X, dict(enumerate(Y)), "Received: type=dict"),
        (X[:2], ["cat", float("nan")], "all names or all numbers. Found: nan"),
        (X[:2], [[0], [0, 1]], "rows of different lengths"),
        (X, Y.astype(str), "names in one call and numbers in another"),
        (np.vstack([X] * 20 + [X[:1] + 1e3]), [5] * 1801, "infinity for example 1800"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(head, x, y, message):
    encoder = keras.Sequential([keras.Input((6,)), keras.layers.Activation("exponential")])
    clf, twin = (kp.IncrementalClassifier(encoder, head=head).learn(X, Y) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        clf.learn(x, y)
    np.testing.assert_array_equal(*(c.learn(X, Y).predict_proba(X) for c in (clf, twin)))


def test_files_that_are_not_classifiers(tmp_path):
    clf, path = kp.IncrementalClassifier(identity(6)), tmp_path / "m.keras"
    with pytest.raises(ValueError, match="learned nothing"):
        clf.save(path)
    clf.encoder.save(path)
    with pytest.raises(ValueError, match="To add classes to it, use `kp.add_classes`"):
        clf.load(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("keras_plastic/classifier.json", json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        clf.load(path)


def test_damaged_files(tmp_path):
    encoder = keras.Sequential([keras.Input((6,)), keras.layers.Dense(2000)])
    clf = kp.IncrementalClassifier(encoder, head="multi").learn(X[:2], Y[:2])
    clf.save(path := tmp_path / "m.keras")
    whole, kernel = path.read_bytes(), encoder.get_weights()[0].tobytes()
    for content in (b"", whole[:-500], whole.replace(kernel, kernel[::-1])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="m.keras is damaged"):
            clf.load(path)
