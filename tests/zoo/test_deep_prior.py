import hashlib

import keras
import numpy as np
import pytest
from helpers import numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st

import keras_plastic as kp
from keras_plastic.zoo._architecture import LayerSpec, text_of
from keras_plastic.zoo._named_priors import NAMED
from keras_plastic.zoo._prior_string import parse

IMAGES = np.random.RandomState(0).rand(300, 9, 8, 2).cumsum(1).astype("float32") / 9


def prior(text, **options):
    return kp.zoo.deep_prior(text, input_shape=IMAGES.shape[1:], **options)


def windows(x, size, stride=1):
    return np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def convolve(x, kernel, same=False):
    x = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]) if same else x
    return np.einsum("nhwcij,ijcf->nhwf", windows(x, len(kernel)), kernel)


def test_the_embedding_matches_numpy():
    model = prior("conv 3 3x3 centred bias=0.5 fourier, maxpool 2/1, residual 4, avgpool 3/2, sqrt")
    first, bias = model.get_layer("conv1").get_weights()
    a, b, shortcut = (
        model.get_layer(f"residual3{s}").get_weights()[0] for s in ["a", "b", "_shortcut"]
    )
    z = convolve(IMAGES, first) + bias
    x = windows(np.concatenate([np.sin(z), np.cos(z)], -1), 2).max((-2, -1))
    x = convolve(np.maximum(convolve(x, a, True), 0), b, True) + convolve(x, shortcut)
    expected = windows(np.maximum(x, 0), 3, 2).mean((-2, -1)).reshape(len(x), -1)
    np.testing.assert_allclose(numpy(model(IMAGES)) ** 2, expected, atol=1e-4)
    np.testing.assert_allclose(first.sum((0, 1, 2)), 0, atol=1e-6)
    assert bias.all()
    assert not model.trainable_weights


def test_weights_are_untruncated_he_normal():
    (kernel,) = prior("conv 2000 5x5").get_weights()
    assert kernel.std() == pytest.approx(np.sqrt(2 / 50), rel=0.01)
    assert np.mean(abs(kernel) > 3 * kernel.std()) == pytest.approx(0.0027, rel=0.2)


CHECKSUMS = {
    "fashion_mnist": "eae5bc1cf9d894f8",
    "lenet": "5dcdb1b35b091583",
    "cnn_2l": "8b9a09852b22d7fa",
    "dp_nas": "9352bf303eb34a52",
    "photos": "ec5c6b4f924869c7",
    "photos_2": "ef44fd5465c3530f",
    "mnist": "23d99089118f30db",
    "cifar": "a75f4b3694a84f55",
    "fashion_mnist_2": "f5f3a9bc0df743a1",
}


@pytest.mark.parametrize("name", NAMED)
def test_named_priors_never_change(name):
    def checksum(seed):
        weights = kp.zoo.deep_prior(name, seed=seed).get_weights()
        return hashlib.sha256(b"".join(w.astype("<f4").tobytes() for w in weights)).hexdigest()[:16]

    assert checksum(0) == CHECKSUMS[name] != checksum(1)


@pytest.mark.parametrize("name", ["fashion_mnist", "fashion_mnist_2"])
def test_the_shipped_statistics_are_those_of_the_first_task_and_yield_to_others(name):
    train = kp.data.load("fashion_mnist_small").train
    first, later = (train.arrays(np.flatnonzero(train.labels // 2 == task))[0] for task in (0, 4))
    shipped = kp.zoo.deep_prior(name, seed=3).get_weights()
    measured = kp.zoo.deep_prior(NAMED[name], seed=3, calibration=first).get_weights()
    for ours, expected in zip(shipped, measured, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3)
    replaced = kp.zoo.deep_prior(name, seed=3, calibration=later).get_weights()
    assert abs(replaced[0] - shipped[0]).max() > 0.1


def test_calibration_whitens_patches_and_standardizes_channels(tmp_path):
    text = "conv 64 2x2 whitened linear"
    plain = prior("conv 64 2x2 linear").get_weights()[0].reshape(8, 64)
    z = numpy(prior(text, calibration=IMAGES)(IMAGES)).reshape(-1, 64)
    white = z @ np.linalg.pinv(plain)
    np.testing.assert_allclose(white.mean(0), 0, atol=1e-4)
    patches = np.moveaxis(windows(IMAGES, 2), 3, -1).reshape(-1, 8)
    variances, axes = np.linalg.eigh(np.cov(patches.T))
    shrunk = variances / (variances + 0.01 * variances.mean())
    np.testing.assert_allclose(np.cov(white.T), axes * shrunk @ axes.T, atol=1e-3)

    model = prior(f"{text}, residual 8 norm, conv 4 1x1 norm linear", calibration=IMAGES)
    z = numpy(model(IMAGES)).reshape(-1, 4)
    np.testing.assert_allclose([z.mean(0), z.std(0) - 1], 0, atol=1e-3)
    model.save(tmp_path / "prior.keras")
    loaded = keras.saving.load_model(tmp_path / "prior.keras")
    np.testing.assert_array_equal(numpy(loaded(IMAGES, training=True)).reshape(-1, 4), z)


def architectures(largest):
    sizes = st.integers(1, largest)
    convolutions = st.builds(
        LayerSpec,
        *(st.just("conv"), sizes, sizes, sizes, st.sampled_from(["same", "valid"])),
        st.sampled_from(["relu", "linear", "crelu", "fourier"]),
        st.sampled_from(["", "centred", "whitened"]),
        st.sampled_from([0, 1e-7, 0.25, 3]),
        st.booleans(),
    )
    layers = st.one_of(
        convolutions,
        st.builds(LayerSpec, st.just("residual"), sizes, norm=st.booleans()),
        st.builds(LayerSpec, st.sampled_from(["maxpool", "avgpool"]), window=sizes, stride=sizes),
        st.builds(LayerSpec, st.sampled_from(["sqrt", "norm"])),
    )
    return st.lists(layers, min_size=1, max_size=5)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(architectures(4))
@example(parse("conv 3 4x4/2 same crelu, residual 6, maxpool 3/2"))
@example(parse("residual 5, conv 7 2x2/3 bias=1, sqrt"))
def test_cost_is_that_of_the_built_model(layers):
    text, height, width = text_of(layers), 9, 8
    for layer in layers:
        reach = 1 if layer.padding == "same" else layer.window
        height, width = (len(range(0, side - reach + 1, layer.stride)) for side in (height, width))
    if not width:
        with pytest.raises(ValueError, match="window larger than its input"):
            prior(text, calibration=IMAGES[:2])
        return
    model = prior(text, calibration=IMAGES[:2])
    cost = kp.zoo.prior_cost(text, input_shape=IMAGES.shape[1:])
    convolutions = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
    flops = sum(2 * np.prod([*c.output.shape[1:3], *c.kernel.shape]) for c in convolutions)
    assert (cost.flops, cost.parameters) == (flops, sum(c.count_params() for c in convolutions))
    assert cost.shape == (height, width, model.layers[-1].input.shape[-1])
    assert model(IMAGES[:2]).shape == (2, cost.features)


WORDS = "conv residual maxpool sqrt norm , , 8 0 -1 ٣ 3x3 3×3/2 3/0 2/2 same bias=1e-3 bias=nan"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([*WORDS.split(), "9" * 5000]) | st.text(max_size=3), max_size=6))
def test_garbage_after_a_layer_only_ever_gets_a_short_value_error(words):
    try:
        fine = kp.zoo.prior_cost(" ".join(["conv 8 3x3,", *words])).flops >= 2 * 26 * 26 * 9 * 8
    except ValueError as error:
        fine = len(str(error)) < 600
    assert fine


@settings(derandomize=True, database=None, deadline=None)
@given(architectures(2000), st.integers(0, 99), st.text(max_size=3))
def test_strings_survive_a_round_trip_and_damage_gets_a_pointer(built, place, junk):
    text = text_of(built)
    assert parse(text) == tuple(built)
    try:
        parsed = parse(text[:place] + junk + text[place + 1 :])
    except ValueError as error:
        pointed = str(error).endswith("^")
    else:
        pointed = parse(text_of(parsed)) == parsed
    assert pointed


@pytest.mark.parametrize(
    ("text", "token", "message"),
    [
        ("conv 8 3x3, maxpol 2", "maxpol", "Did you mean 'maxpool'"),
        ("conv 0 3x3", "0", "a number of filters"),
        ("conv 8 3x5", "3x5", "a square kernel"),
        ("conv 8 3x3 relu\tfourier", "fourier", "activation of a layer is given twice"),
        ("conv 8 3x3 maxpool 2", "maxpool", "a comma"),
        ("conv 8 3x3 centered", "centered", "Did you mean 'centred'"),
        ("conv 8 3x3,", "", "found the end"),
        ("conv 8 3x3 | | sqrt", "|", "Expected a layer"),
        ("conv 8 3x3 contrast, sqrt", ",", "needs `whitened` or `patches`"),
        ("conv 8 3x3 fourier threshold=1", "", "needs `relu` or `crelu`"),
        ("mirror | conv 8 3x3, mirror, sqrt, mirror", "mirror", "mirrored twice"),
    ],
)
def test_a_malformed_string_is_pointed_at(text, token, message):
    with pytest.raises(ValueError, match=message) as caught:
        prior(text)
    _, shown, marker = str(caught.value).split("\n")
    assert shown[marker.index("^") : len(marker)] == token


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("conv 99999999999 3x3", {}, "too large"),
        ("conv 1 999999x999999 same", {}, "too large"),
        ("conv 1024 1x1, conv 8 3x3 whitened", {}, "largest_patch"),
        ("conv 8 3x3, maxpool 7", {}, "Layer 2, 'maxpool 7/7', .* 7×6"),
        ("lenett", {}, "Did you mean 'lenet'"),
        ("conv 8 3x3 norm", {}, "calibration="),
        ("conv 8 3x3 patches", {}, "calibration="),
        ("sqrt | fourier 8", {}, "calibration="),
        ("conv 8 3x3, gridpool 7", {}, "Layer 2, 'gridpool 7', .* 7×6"),
        ("fashion_mnist", {}, "calibration="),
        ("conv 8 3x3 norm", {"calibration": IMAGES[..., :1]}, r"shape \(9, 8, 2\)"),
    ],
)
def test_what_cannot_be_built_is_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        prior(text, **options)
