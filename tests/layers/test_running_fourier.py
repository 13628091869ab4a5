import keras
import numpy as np
import pytest
from helpers import blobs, small_mlp, small_stream
from keras import layers, ops

import keras_plastic as kp
from keras_plastic.layers import RunningFourier


def features(z, mean, variance):
    u = 0.8 * (z - mean) / np.sqrt(variance + 1e-5)
    return np.concatenate([np.sin(u), np.cos(u) - np.exp(-0.32)], axis=-1)


@pytest.mark.parametrize(("shape", "rate"), [((1, 3), 0.05), ((4, 3), 0.1), ((1, 5, 2, 3), 0.05)])
def test_the_statistics_are_plain_means_and_then_moving_ones(shape, rate):
    batches = np.random.default_rng(0).normal(3, 2, size=(30, *shape)).astype("float32")
    layer = RunningFourier(window=20)
    mean, variance = np.zeros(3), 1.0
    for count, z in enumerate(batches, start=1):
        share = max(rate, 1 / count)
        variance = (1 - share) * variance + share * np.mean((z - mean) ** 2)
        mean = (1 - share) * mean + share * z.reshape(-1, 3).mean(axis=0)
        np.testing.assert_allclose(layer(z, training=True), features(z, mean, variance), atol=1e-4)
    np.testing.assert_allclose(layer(batches[0]), features(batches[0], mean, variance), atol=1e-4)
    layer.trainable = False
    layer(batches[0], training=True)
    np.testing.assert_allclose(layer.moving_mean, mean, atol=1e-4)


@pytest.mark.parametrize("examples", [1, 4])
def test_the_gradient_lies_between_the_plain_one_and_batch_normalizations(examples):
    random = np.random.default_rng(0)
    z, weights = random.normal(size=(examples, 3)), random.normal(size=(examples, 6))
    # With one-hot inputs, the kernel is z itself.
    dense = layers.Dense(3, use_bias=False, kernel_initializer=keras.initializers.Constant(z))
    layer = RunningFourier()
    model = keras.Sequential([keras.Input((examples,)), dense, layer])
    layer.batches.assign(100.0)
    model.compile(keras.optimizers.SGD(1.0), lambda y, out: ops.sum(y * out))
    model.train_on_batch(np.eye(examples), weights)
    mean, variance = layer.moving_mean.numpy(), layer.moving_variance.numpy()
    share = 1 - 1 / examples

    def loss(moved):
        centred = moved - mean - share * (moved - z).mean(axis=0)
        growth = (np.mean(centred**2) + 1e-5) / (np.mean((z - mean) ** 2) + 1e-5)
        return np.sum(weights * features(centred / growth ** (share / 2), 0, variance))

    steps = 1e-6 * np.eye(z.size).reshape(-1, *z.shape)
    wanted = np.array([loss(z + step) - loss(z - step) for step in steps]) / 2e-6
    np.testing.assert_allclose((z - dense.kernel.numpy()).ravel(), wanted, atol=1e-4)


def test_padding_does_not_enter_the_statistics():
    z = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    padded = np.concatenate([z, np.full_like(z, 99)], axis=1)
    plain, masked = RunningFourier(), RunningFourier()
    outputs = masked(padded, training=True, mask=padded[..., 0] != 99)
    np.testing.assert_allclose(outputs[:, :3], plain(z, training=True), atol=1e-5)


def test_constant_inputs_and_then_a_jump_stay_finite():
    layer = RunningFourier(window=10)
    for z in [*np.ones((300, 1, 2), "float32"), np.full((1, 2), 1e6, "float32")]:
        assert np.isfinite(layer(z, training=True)).all()


def test_it_is_saved_with_its_statistics_and_cap(tmp_path):
    model = small_mlp(activation="running_fourier")
    x, _ = blobs().train.arrays()
    kp.train(model, small_stream(), verbose=False)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_layer("hidden1_activation").moving_mean.numpy().any()
    assert loaded.get_layer("hidden1").kernel_constraint.max_value == 1.5
    np.testing.assert_array_equal(loaded(x), model(x))


def test_a_fresh_network_starts_its_statistics_anew():
    model = small_mlp(activation="running_fourier")
    stream = kp.streams.random_labels(blobs(), tasks=2, steps_per_task=3, batch_size=4)
    kp.train(model, stream, methods=[kp.methods.FreshNetwork()], verbose=False)
    assert model.get_layer("hidden1_activation").batches.numpy() == 3


def test_a_first_row_of_zeros_leaves_the_variance_alone():
    layer = RunningFourier()
    layer(np.zeros((1, 2), "float32"), training=True)
    assert layer.moving_variance.numpy() == 1
