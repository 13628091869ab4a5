"""The same photos get the same answers, whatever type they come in."""

import keras
import numpy as np
import pytest
from helpers import ROOT, numpy
from keras import layers
from PIL import Image

import keras_plastic as kp

PIXELS = np.random.default_rng(0).integers(0, 191, (12, 4, 4, 3), "uint8")
NAMES = ["a", "b", "c"] * 4
FORMS = {
    "uint8": PIXELS,
    "fractions": PIXELS / 255,
    "floats": PIXELS.astype("float32"),
    "int64": PIXELS.astype("int64"),
}


def prior():
    return kp.zoo.deep_prior("conv 3 3x3", input_shape=(4, 4, 3))


def own(*front):
    dense = layers.Dense(5, "tanh", kernel_initializer=keras.initializers.GlorotUniform(0))
    return keras.Sequential([keras.Input((4, 4, 3)), *front, layers.Flatten(), dense])


def raw():
    return own(layers.Rescaling(1 / 255))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("learned", FORMS)
@pytest.mark.parametrize(("make", "white"), [(prior, 1), (raw, 255)])
def test_every_form_reaches_the_encoder_in_its_range(make, white, learned, tmp_path):
    encoder = make()
    wanted = numpy(encoder(PIXELS / 255 * white)).reshape(12, -1)
    kp.IncrementalClassifier(encoder).learn(FORMS[learned], NAMES).save(tmp_path / "m.keras")
    clf = kp.IncrementalClassifier.load(tmp_path / "m.keras")
    for x in FORMS.values():
        np.testing.assert_allclose(clf.embed(x), wanted, atol=1e-5)


def test_resized_pixels_are_no_whole_numbers_and_are_scaled_too():
    clf, resized = kp.IncrementalClassifier(prior()).learn(PIXELS, NAMES), PIXELS * 0.9 + 0.3
    np.testing.assert_allclose(clf.embed(resized), clf.embed(resized / 255), atol=1e-6)


def test_files_and_exports_give_an_encoder_with_its_own_rescaling_raw_pixels(tmp_path):
    clf, without = (kp.IncrementalClassifier(e).learn(PIXELS, NAMES) for e in (raw(), own()))
    wanted = without.predict_proba(PIXELS)
    Image.fromarray(PIXELS[0]).save(tmp_path / "first.png")
    np.testing.assert_allclose(clf.predict_proba([tmp_path / "first.png"]), wanted[:1], atol=1e-3)
    for preprocess, x in ((True, PIXELS), (False, FORMS["floats"])):
        clf.export(tmp_path / "plain.keras", preprocess=preprocess)
        exported = keras.saving.load_model(tmp_path / "plain.keras")
        np.testing.assert_allclose(numpy(exported(x)), wanted, atol=1e-3)


@pytest.mark.parametrize(
    "x", [PIXELS * np.uint16(257), PIXELS / 30 + 0.01, PIXELS / 64 - 1.5], ids=lambda x: x.max()
)
def test_images_whose_white_cannot_be_told_are_refused(x):
    clf = kp.IncrementalClassifier(prior()).learn(PIXELS, NAMES)
    for use in (clf.score, clf.learn):
        with pytest.raises(ValueError, match="inputs range from .* takes pixels from 0 to 1"):
            use(x, NAMES)


def test_an_encoder_of_ones_own_gets_other_values_as_they_are_and_then_no_pixels():
    with pytest.raises(ValueError, match="does not scale them.*Rescaling"):
        kp.IncrementalClassifier(own()).learn(FORMS["floats"], NAMES)
    standardized = (PIXELS / 255 - 0.1) / 0.45
    clf = kp.IncrementalClassifier(encoder := own()).learn(standardized, NAMES)
    np.testing.assert_allclose(clf.embed(2 * standardized), encoder(2 * standardized), atol=1e-5)
    for pixels in (PIXELS, FORMS["floats"]):
        with pytest.raises(ValueError, match="cannot tell how to scale these"):
            clf.predict(pixels)


def test_an_encoder_that_has_learned_raw_pixels_gets_them_from_uint8_too():
    encoder = own(layers.Rescaling(1))
    clf = kp.IncrementalClassifier(encoder).learn(FORMS["floats"], NAMES)
    np.testing.assert_allclose(clf.embed(PIXELS), encoder(FORMS["floats"]), atol=1e-5)
    with pytest.raises(ValueError, match="takes pixels from 0 to 255"):
        clf.predict(PIXELS / 64 - 1.5)


@pytest.mark.parametrize("shape", [(16, 16), (256,)])
def test_images_without_a_channel_are_scaled_too(shape):
    x = np.random.default_rng(0).integers(0, 256, (12, *shape), "uint8")
    encoder = keras.Sequential([keras.Input(shape), layers.Flatten(), layers.Dense(3)])
    clf = kp.IncrementalClassifier(encoder).learn(x, NAMES)
    np.testing.assert_allclose(clf.embed(x * 1.0), encoder(x / 255), atol=1e-5)


def test_a_softmax_model_inside_another_is_cut_below_its_head():
    inner = keras.Sequential([own(), layers.Dense(2, "softmax")])
    outer = keras.Sequential([keras.Input((4, 4, 3)), layers.Rescaling(1 / 255), inner])
    found = kp.IncrementalClassifier(outer).embed(PIXELS)
    np.testing.assert_allclose(found, own()(PIXELS / 255), atol=1e-5)


def test_a_stored_classifier_knows_its_range_if_it_learned_files():
    x = np.random.default_rng(0).integers(0, 191, (3, 6, 6, 1), "uint8")
    from_files, from_arrays = (
        kp.IncrementalClassifier.load(ROOT / "tests/releases/0.2.0" / f"{name}.keras")
        for name in ("classifier-exact", "calibrated-images")
    )
    np.testing.assert_array_equal(from_files.embed(x * 1.0), from_files.embed(x))
    with pytest.warns(UserWarning, match="did not record the range"):
        from_arrays.predict(x * 1.0)
    from_arrays.learn(x, ["new"] * 3)
    np.testing.assert_array_equal(from_arrays.embed(x * 1.0), from_arrays.embed(x))
