import keras
import numpy as np
import pytest
import scipy.stats
from helpers import numpy

from keras_plastic._keras.parameters import parameters
from keras_plastic.methods._noise import Noise


def test_draws_follow_their_distributions_and_are_uncorrelated():
    noise = Noise(0)
    draws = [numpy(source.uniform((20000,))) for source in (noise, noise, Noise(1))]
    assert scipy.stats.kstest(draws[0], "uniform").pvalue > 0.001
    assert scipy.stats.kstest(numpy(noise.normal((20000,))), "norm").pvalue > 0.001
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[1], 1)])
    assert np.abs(correlations - np.eye(5)).max() < 0.03


@pytest.mark.parametrize(
    "name", ["glorot_uniform", "he_normal", "random_normal", "truncated_normal", "orthogonal"]
)
def test_fresh_values_are_distributed_as_keras_draws_them(name):
    layer = keras.layers.Conv2D(40, 3, kernel_initializer=name)
    layer.build((None, 5, 5, 20))
    fresh = Noise(0).initializer(parameters(layer)[0])
    first, second, own = (
        numpy(fresh()).ravel(),
        numpy(fresh()).ravel(),
        layer.kernel.numpy().ravel(),
    )
    assert scipy.stats.ks_2samp(first, own).pvalue > 0.001
    assert np.abs(np.corrcoef([first, second, own]) - np.eye(3)).max() < 0.06
