import keras
import numpy as np
import pytest
from helpers import numpy

import keras_plastic as kp


def relu(z):
    return np.maximum(z, 0)


def normalized(z):
    return (z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + 1e-3)


def joined(*parts):
    return np.concatenate(parts, -1)


def stable(z, axes=None):
    axes = axes or ((1, 2, 3) if z.ndim == 4 else -1)
    frequency = 0.5 if z.ndim == 4 else 0.8
    u = frequency * z / np.sqrt(np.mean(z**2, axes, keepdims=True) + 1e-5)
    return joined(np.sin(u), np.cos(u) - np.exp(-(frequency**2) / 2))


def balanced(z, frequency=0.5):
    """Standardizes each part by its moments under a standard normal, found by quadrature."""
    points, weights = np.polynomial.hermite_e.hermegauss(40)
    parts = []
    for wave in (np.sin, np.cos):
        values = wave(frequency * points)
        mean = np.average(values, weights=weights)
        deviation = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        parts.append(0.6 * (wave(frequency * z) - mean) / deviation)
    return joined(*parts)


LAYERS = {
    "balanced": (kp.layers.BalancedFourier, balanced),
    "balanced_higher": (lambda: kp.layers.BalancedFourier(1.5), lambda z: balanced(z, 1.5)),
    "stable": (kp.layers.StableFourier, stable),
    "stable_by_unit": (lambda: kp.layers.StableFourier(axis=-1), lambda z: stable(z, -1)),
    "fourier": (kp.layers.DeepFourier, lambda z: joined(np.sin(z), np.cos(z))),
    "crelu": (kp.layers.CReLU, lambda z: joined(relu(z), relu(-z))),
    "sine": (kp.layers.Sine, np.sin),
    "interval": (kp.layers.IntervalDropout, lambda z: np.where(z > 0, 0.9 * z, 0.1 * z)),
    "sqrt": (kp.layers.SignedSqrt, lambda z: z / np.sqrt(abs(z) + 1e-6)),
    "alpha_relu": (lambda: kp.layers.AlphaLinear(0.3), lambda z: 0.3 * z + 0.7 * relu(z)),
    "alpha_sin": (lambda: kp.layers.AlphaLinear(0.3, "sin"), lambda z: 0.3 * z + 0.7 * np.sin(z)),
    "alpha_function": (
        lambda: kp.layers.AlphaLinear(0.3, keras.activations.tanh),
        lambda z: 0.3 * z + 0.7 * np.tanh(z),
    ),
    "alpha_layer": (
        lambda: kp.layers.AlphaLinear(0.3, keras.layers.PReLU()),
        lambda z: 0.3 * z + 0.7 * relu(z),
    ),
    "alpha_fourier": (
        lambda: kp.layers.AlphaLinear(0.3, "fourier"),
        lambda z: 0.3 * joined(z, z) + 0.7 * joined(np.sin(z), np.cos(z)),
    ),
    "linearized": (kp.layers.LinearizedLayerNormalization, normalized),
}
every_layer = pytest.mark.parametrize(("make", "formula"), LAYERS.values(), ids=LAYERS)


@every_layer
@pytest.mark.parametrize("shape", [(3, 4), (3, 5, 4), (3, 2, 5, 4)])
def test_formula_on_dense_sequence_and_image_inputs(make, formula, shape):
    z = np.random.default_rng(0).normal(0, 3, shape).astype("float32")
    np.testing.assert_allclose(numpy(make()(z)), formula(z), atol=1e-5)
    assert make()(keras.Input(shape[1:])).shape == (None, *formula(z).shape[1:])


@every_layer
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(make, formula, policy):
    keras.config.set_dtype_policy(policy)
    z = np.random.default_rng(0).normal(0, 3, (3, 4)).astype("float32")
    output = make()(z)
    assert keras.backend.standardize_dtype(output.dtype) == policy.removeprefix("mixed_")
    np.testing.assert_allclose(numpy(keras.ops.cast(output, "float32")), formula(z), 0.02, 0.02)


def test_sinusoids_see_large_inputs_unrounded():
    z = np.linspace(100, 300, 64, dtype="float32")[None]
    output = keras.ops.cast(kp.layers.DeepFourier(dtype="mixed_bfloat16")(z), "float32")
    np.testing.assert_allclose(numpy(output), joined(np.sin(z), np.cos(z)), atol=0.005)


@pytest.mark.slow
@every_layer
def test_compiled_fit_and_saving(make, formula, tmp_path):
    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(4), make(), keras.layers.Dense(1)]
    )
    x = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
    model.compile(keras.optimizers.SGD(0.02), "mse", jit_compile=True)
    losses = model.fit(x, x[:, :1], epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_array_equal(numpy(loaded(x)), numpy(model(x)))


def test_interval_dropout_keeps_each_sign_with_its_own_probability():
    layer = kp.layers.IntervalDropout(0.8, seed=0)
    z = np.tile(np.float32([3, -2]), (5000, 1))
    first, second = (numpy(layer(z, training=True)) for _ in range(2))
    assert ((first == z) | (first == 0)).all()
    np.testing.assert_allclose((first == z).mean(axis=0), [0.8, 0.2], atol=0.02)
    assert (first != second).any()


def test_each_interval_dropout_of_a_model_has_its_own_seed():
    def seeds(seed):
        model = kp.zoo.mlp(width=4, activation=kp.layers.IntervalDropout(0.7), seed=seed)
        return [layer.seed for layer in model.layers if getattr(layer, "keep", None) == 0.7]

    assert seeds(0) == seeds(0)
    assert len({*seeds(0), *seeds(1)}) == 6


def test_masks_pass_through():
    tokens = keras.Input((4,), dtype="int32")
    x = kp.layers.DeepFourier()(keras.layers.Embedding(5, 2, mask_zero=True)(tokens))
    model = keras.Model(tokens, keras.layers.GlobalAveragePooling1D()(x))
    np.testing.assert_allclose(
        numpy(model(np.array([[3, 0, 0, 0]]))), numpy(model(np.array([[3, 3, 3, 3]]))), atol=1e-6
    )


def test_linearized_norm_has_no_gradient_through_the_deviation():
    x = np.array([[1.0, 2.0, 6.0]], "float32")
    weights = np.array([1.0, -2.0, 0.5], "float32")
    shift = keras.layers.Dense(3, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((3,)), shift, kp.layers.LinearizedLayerNormalization()])
    model.compile(keras.optimizers.SGD(1.0), lambda _, out: keras.ops.sum(out * weights))
    model.train_on_batch(x, x)
    gradient = (weights - weights.mean()) / np.sqrt(x.var() + 1e-3)
    np.testing.assert_allclose(shift.bias.numpy(), -gradient, atol=1e-5)


def test_linearized_norm_over_several_axes_equals_layer_norm():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype("float32")
    options = {"axis": [1, 3], "gamma_initializer": keras.initializers.RandomNormal(seed=1)}
    ours = kp.layers.LinearizedLayerNormalization(**options)(x)
    np.testing.assert_allclose(
        numpy(ours), numpy(keras.layers.LayerNormalization(**options)(x)), atol=1e-6
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.5,), "alpha=1.5"),
        ((np.nan,), "alpha=nan"),
        ((0.5, "rleu"), "Did you mean 'relu'"),
        ((0.5, keras.layers.ReLU), r"as in `ReLU\(\)`"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        kp.layers.AlphaLinear(*arguments)
