"""The trained models that come with the package."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import ROOT

import keras_plastic as kp
from keras_plastic.zoo.internal import TRAINED

FILES = Path(kp.zoo.__file__).parent / "trained"


@pytest.mark.parametrize("name", TRAINED)
def test_a_model_computes_what_it_did_when_it_was_scored(name):
    """A change to the zoo's layers would spoil these weights without any error."""
    measured = json.loads((ROOT / "zoo" / "measured" / f"{name}.json").read_bytes())
    ramp = np.linspace(0, 1, 32 * 32 * 3, dtype="float32").reshape(1, 32, 32, 3)
    logits = kp.zoo.pretrained(name)(ramp)
    np.testing.assert_allclose(logits[0], measured["logits_of_a_ramp"], atol=2e-3)


def test_the_files_are_those_of_the_names_and_take_15_megabytes_or_less():
    assert sorted(path.stem for path in FILES.iterdir()) == sorted(TRAINED)
    assert sum(path.stat().st_size for path in FILES.iterdir()) <= 15e6


def test_each_call_gives_a_model_of_its_own_that_trains_and_saves(tmp_path):
    name = "wide_resnet_stable_fourier_cifar10"
    x = np.random.default_rng(0).random((8, 32, 32, 3), "float32")
    model, untouched = kp.zoo.pretrained(name), kp.zoo.pretrained(name)
    before = np.array(untouched(x))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, np.arange(8), verbose=0)
    model.save(tmp_path / "mine.keras")
    np.testing.assert_array_equal(untouched(x), before)
    assert np.abs(np.array(model(x)) - before).max() > 0.01
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "mine.keras")(x), model(x))


def test_a_misspelt_name_gets_the_right_one():
    with pytest.raises(ValueError, match="resnet18_relu_cifar10"):
        kp.zoo.pretrained("resnet18_relu_cifar")
