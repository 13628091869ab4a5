import keras
import numpy as np
import pytest
from helpers import blobs, small_mlp, small_stream
from keras import layers

import keras_plastic as kp
from keras_plastic.layers import StableFourier

WEIGHTS = np.array([1.0, -2.0, 0.5, 3.0, 0.0, -1.0])


def gradient_of(z, scale=1.0, **options):
    """As the change of a bias under SGD."""
    shift = layers.Dense(3, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((3,)), shift, StableFourier(**options)])
    weights = (scale * WEIGHTS).astype("float32")
    model.compile(keras.optimizers.SGD(1.0), lambda _, out: keras.ops.sum(out * weights))
    model.train_on_batch(z[None], z[None])
    return -shift.bias.numpy() / scale


def loss(z):
    u = 0.8 * z / np.sqrt(np.mean(z**2) + 1e-5)
    return WEIGHTS @ np.concatenate([np.sin(u), np.cos(u)])


@pytest.mark.parametrize("size", [1.0, 0.1, 0.02])
def test_the_pull_is_a_share_of_the_exact_gradient_and_ends_at_small_inputs(size):
    z = size * np.array([1.0, -2.0, 0.5])
    exact = np.array([loss(z + step) - loss(z - step) for step in 1e-7 * np.eye(3)]) / 2e-7
    excess = max(0, np.tanh(np.log(np.sqrt(np.mean(z**2)) / 0.1)))
    wanted = exact + 0.3 * excess * np.linalg.norm(exact) * z / np.linalg.norm(z)
    np.testing.assert_allclose(gradient_of(z, scale=1024, pull=0.3), wanted, rtol=1e-3)
    np.testing.assert_allclose(gradient_of(z, pull=0), exact, rtol=1e-3)


@pytest.mark.parametrize("declared", [(4, 4, 3), (None, None, 3), (16, 3), (None, 3)])
def test_the_pull_falls_with_the_root_of_the_positions(declared):
    z = np.array([1.0, -2.0, 0.5])
    x = np.tile(z, (1, 16, 1)).reshape(1, *([4, 4] if len(declared) == 3 else [16]), 3)
    shift = layers.Dense(3, kernel_initializer="identity")
    model = keras.Sequential([keras.Input(declared), shift, StableFourier(0.8, pull=0.8)])
    weights = WEIGHTS.astype("float32") / 16
    model.compile(keras.optimizers.SGD(1.0), lambda _, out: keras.ops.sum(out * weights))
    model.train_on_batch(x, x)
    np.testing.assert_allclose(-shift.bias.numpy(), gradient_of(z, pull=0.2), rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "frequency"), [((1, 8), 0.8), ((1, 2, 4), 0.8), ((1, 2, 2, 2), 0.5)]
)
def test_images_have_a_lower_frequency(shape, frequency):
    found = keras.ops.convert_to_numpy(StableFourier()(np.full(shape, 7.0)))
    wanted = [np.sin(frequency), np.cos(frequency) - np.exp(-(frequency**2) / 2)]
    np.testing.assert_allclose(found.ravel()[[0, -1]], wanted, atol=1e-5)


def test_zeros_have_a_finite_gradient():
    np.testing.assert_allclose(gradient_of(np.zeros(3)), 0.8 * WEIGHTS[:3] / 1e-5**0.5, rtol=1e-4)


def longest_unit(layer):
    kernel = layer.kernel.numpy()
    return np.linalg.norm(kernel.reshape(-1, kernel.shape[-1]), axis=0).max()


def converted():
    parts = [layers.Conv2D(4, 2, activation="relu"), layers.Flatten(), layers.Dense(8, "relu")]
    model = keras.Sequential([keras.Input((3, 2, 1)), *parts, layers.Dense(3)])
    return kp.convert(model, "stable_fourier", seed=0)


@pytest.mark.parametrize(
    "make", [converted, lambda: small_mlp(input_shape=(3, 2, 1), activation="stable_fourier")]
)
def test_hidden_kernels_stay_capped_after_saving(make, tmp_path):
    make().save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    kp.train(model, small_stream(blobs(shape=(3, 2, 1))), optimizer=keras.optimizers.Adam(2.0))
    *hidden, head = (longest_unit(layer) for layer in model.layers if layer.weights)
    assert hidden == pytest.approx([1.5] * len(hidden), abs=1e-4)
    assert head > 2
    assert [units.count for units in kp.units.unit_map(model).reachable][-1] == 4


def test_converting_keeps_a_constraint_and_caps_a_fourier_network():
    own = layers.Dense(8, "relu", kernel_constraint="non_neg")
    parts = [
        own,
        layers.Dense(4),
        kp.layers.DeepFourier(),
        layers.Dense(1, "relu"),
        layers.Dense(3),
    ]
    twin = kp.convert(keras.Sequential([keras.Input((6,)), *parts]), "stable_fourier")
    kinds = [type(layer.kernel_constraint).__name__ for layer in twin.layers if layer.weights]
    assert kinds == ["NonNeg", "MaxNorm", "NoneType", "NoneType"]
    assert list(twin.skipped_layers.values()) == ["it has a single unit"]


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({}, (5, 1), "two units or more"),
        ({"axis": 0}, (4,), "other than the batch's"),
        ({"axis": [1, 2]}, (4,), "axes that the input has"),
        ({"frequency": 0}, (4,), "frequency=0"),
    ],
)
def test_bad_settings(options, shape, message):
    with pytest.raises(ValueError, match=message):
        StableFourier(**options)(keras.Input(shape))
