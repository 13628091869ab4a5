import keras
import numpy as np
import pytest
from helpers import assert_weights_close, blobs, numpy

import keras_plastic as kp
from keras_plastic.optimizers import ConvMuon


def moved(optimizer, gradients):
    """Where these gradients take a weight that starts at zero."""
    weight = keras.Variable(np.zeros(gradients[0].shape, "float32"))
    for gradient in gradients:
        optimizer.apply([keras.ops.array(gradient)], [weight])
    return numpy(weight)


def gradients_of(shape):
    return np.random.default_rng(0).normal(size=(3, *shape)).astype("float32")


@pytest.mark.parametrize("shape", [(3, 3, 2, 4), (1, 1, 2, 5), (2, 2, 2, 3, 4)])
def test_a_kernel_against_the_singular_value_decomposition(shape):
    gradients, momentum, expected = gradients_of(shape), 0, 0
    for gradient in gradients.astype(float):
        momentum = 0.7 * momentum + gradient
        ahead = (gradient + 0.7 * momentum).reshape(-1, shape[-1])
        left, values, right = np.linalg.svd(ahead, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(3):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        expected -= 0.02 * 5 * (left * values @ right).reshape(shape)
    found = moved(ConvMuon(0.02, kernel_factor=5, momentum=0.7), gradients)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(4,), (3, 4), (3, 2, 4), (3, 3, 4, 1)])
def test_other_weights_move_as_under_adam(shape):
    gradients = gradients_of(shape)
    found, expected = (moved(kind(0.02), gradients) for kind in (ConvMuon, keras.optimizers.Adam))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_gradient_of_zero_moves_nothing():
    assert not moved(ConvMuon(), np.zeros((2, 3, 3, 2, 4), "float32")).any()


def network():
    return kp.zoo.wide_resnet(
        input_shape=(6, 6, 3), num_classes=3, depth=10, width_factor=1, width=4, seed=0
    )


@pytest.mark.slow
def test_fit_agrees_with_train_and_goes_on_from_a_file(tmp_path):
    stream = kp.streams.stationary(blobs(shape=(6, 6, 3)), steps_per_task=2, batch_size=16)
    trained = kp.train(network(), stream, optimizer=ConvMuon(momentum=0.8), verbose=False).model
    first, second = stream[0].batches()
    model = network()
    model.compile(ConvMuon(momentum=0.8), "sparse_categorical_crossentropy")
    model.train_on_batch(*first)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.train_on_batch(*second)
    assert_weights_close(loaded, trained, 1e-3)


def test_bad_settings():
    with pytest.raises(ValueError, match="momentum=1"):
        ConvMuon(momentum=1)
