"""uint8 is scaled where it is pixels, and only there."""

import json

import keras
import numpy as np
import pytest
from helpers import identity, small_mlp
from keras import layers

import keras_plastic as kp

TOKENS = np.random.default_rng(0).integers(1, 30, (40, 5))
LABELS = (TOKENS[:, 0] > 15).astype(int)


class Inside(keras.Model):
    def __init__(self):
        super().__init__()
        self.table, self.head = layers.Embedding(30, 4), layers.Dense(2)

    def call(self, x):
        return self.head(self.table(x)[:, 0])


def graph(dtype="float32"):
    body = [
        layers.Reshape((5,)),
        layers.Masking(-1),
        layers.Embedding(30, 4),
        layers.Flatten(),
        layers.Dense(2, "relu"),
    ]
    return keras.Sequential([keras.Input((5,), dtype=dtype), *body, layers.Dense(2)])


def two_inputs():
    ids, pixels = keras.Input((5,), name="ids"), keras.Input((5,), name="bytes")
    both = layers.Concatenate()([layers.Flatten()(layers.Embedding(30, 4)(ids)), pixels])
    return keras.Model([ids, pixels], layers.Dense(2)(both))


@pytest.mark.parametrize("model", [graph, lambda: graph("int32"), Inside, two_inputs])
def test_token_ids_train_as_they_do_in_int32(model, tmp_path):
    def loss(dtype, **options):
        x = TOKENS.astype(dtype)
        if model is two_inputs:
            x = {"ids": x, "bytes": TOKENS.astype("uint8") if dtype == "uint8" else TOKENS / 255}
        stream = kp.streams.stationary(
            kp.data.from_arrays(x, LABELS), steps_per_task=2, batch_size=8
        )
        options |= {"plan": "eager", "diagnostics": False, "verbose": False}
        return kp.train(model, stream, **options).tasks[-1]["train_loss"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras.Model, "save", lambda _, path: path.touch())
        assert loss("uint8", run_dir=tmp_path) == pytest.approx(loss("int32"), rel=1e-5)
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["data"]["whole_numbers"]


def test_measures_and_encoders_agree():
    model, small = graph(), TOKENS.astype("uint8")
    assert kp.diagnostics.measure(model, small) == kp.diagnostics.measure(model, TOKENS)
    encoder = keras.Model(model.inputs[0], model.layers[2].output)
    found = [
        kp.IncrementalClassifier(encoder).learn(x, LABELS).predict_proba(x) for x in (small, TOKENS)
    ]
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(("table", "unit"), [(TOKENS, 1), (TOKENS > 15, 1), (TOKENS, 255)])
def test_a_classifier_keeps_the_decision_of_its_first_rows(table, unit, tmp_path):
    clf = kp.IncrementalClassifier(identity(5)).learn(table / unit, LABELS)
    clf.save(tmp_path / "c.keras")
    found = kp.IncrementalClassifier.load(tmp_path / "c.keras").predict_proba(table.astype("uint8"))
    np.testing.assert_allclose(found, clf.predict_proba(table / unit), atol=1e-5)


def test_batch_norm_on_one_value_is_refused():
    stream = kp.streams.stationary(
        kp.data.from_arrays(TOKENS / 30, LABELS), steps_per_task=1, batch_size=1
    )
    model = small_mlp(input_shape=(5,), num_classes=2, normalization="batch")
    with pytest.raises(ValueError, match="batch_size=1, the batch normalization"):
        kp.train(model, stream, plan="eager", verbose=False)
