import keras
import numpy as np
import pytest
from helpers import assert_weights_close, numpy
from keras import layers
from own_models import DICT_X, TWO_LOSSES, TWO_TARGETS, X, sequential, subclassed, with_backbone

import keras_plastic as kp

one_backend = pytest.mark.tensorflow  # graphs are the same on all, and JAX is slow to initialize


def convert(model, activation="fourier", **options):
    return kp.convert(model, activation=activation, verbose=False, **options)


@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        ("fourier", lambda z: np.hstack([np.sin(z), np.cos(z)])),
        ("crelu", lambda z: np.maximum(np.hstack([z, -z]), 0)),
    ],
)
@pytest.mark.parametrize(("width", "units"), [(8, 4), (7, 7)])
def test_a_fused_activation_is_replaced(activation, formula, width, units):
    twin = convert(sequential(width), activation)
    kernel, bias, head, head_bias = twin.get_weights()
    assert (type(twin), kernel.shape) == (keras.Sequential, (6, units))
    expected = formula(X @ kernel + bias) @ head + head_bias
    np.testing.assert_allclose(numpy(twin(X)), expected, atol=1e-5)


@one_backend
def test_a_resnet_becomes_the_one_that_the_zoo_builds():
    options = {"input_shape": (8, 8, 1), "width": 4}
    twin = convert(kp.zoo.resnet18(**options))
    expected = kp.zoo.resnet18(activation="fourier", **options)
    for layer in expected.layers[1:]:
        if layer.weights:
            twin.get_layer(layer.name).set_weights(layer.get_weights())
    x = np.random.default_rng(0).normal(size=(2, 8, 8, 1))
    np.testing.assert_allclose(numpy(twin(x)), numpy(expected(x)), atol=1e-5)


@pytest.mark.slow
def test_frozen_layers_stay_and_the_twin_trains_and_reloads(tmp_path, capsys):
    model = with_backbone()
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(), 8), **TWO_LOSSES)
    before = model.get_weights()
    twin = kp.convert(kp.with_methods(model, [kp.methods.UPGD()], verbose=False), "crelu")
    said = " ".join(capsys.readouterr().out.split())
    for part in (
        "fresh weights",
        "of 2 hidden activations: backbone/relu.",
        "backbone/frozen; it is frozen",
    ):
        assert part in said
    assert not np.array_equal(twin.get_layer("kind").kernel, model.get_layer("kind").kernel)
    twin.train_on_batch(DICT_X, TWO_TARGETS)
    old, new = (m.get_layer("backbone").get_layer("frozen") for m in (model, twin))
    assert (new is old, new.trainable, new.activation) == (False, False, keras.activations.relu)
    assert_weights_close(old, new, 0)
    assert all(map(np.array_equal, model.get_weights(), before))
    assert (int(model.optimizer.iterations.numpy()), twin.optimizer.initial_scale) == (0, 8)
    twin.save(tmp_path / "twin.keras")
    assert_weights_close(keras.saving.load_model(tmp_path / "twin.keras"), twin, 0)


def test_gates_stay_and_preprocessing_bare_operations_and_nested_widths_carry_over():
    scaling = layers.Normalization()
    scaling.adapt(3 * X + 1)
    inputs = keras.Input((6,))
    x = layers.Lambda(lambda v: v * 2)(scaling(inputs))
    x = x * layers.Dense(6, activation="sigmoid", name="gate")(x)
    x = keras.ops.relu(layers.Dense(5, name="odd")(x))
    head = keras.Sequential([keras.Input((5,)), layers.Dropout(0.5), layers.Dense(1)], name="top")
    twin = convert(keras.Model(inputs, head(x)), "crelu")
    assert list(twin.skipped_layers) == ["gate"]
    scaled = 2 * (X - (3 * X + 1).mean(axis=0)) / (3 * X).std(axis=0)
    gate, odd, top = (twin.get_layer(name).get_weights()[0] for name in ("gate", "odd", "top"))
    z = scaled / (1 + np.exp(-scaled @ gate)) @ odd
    np.testing.assert_allclose(numpy(twin(X)), np.maximum(np.hstack([z, -z]), 0) @ top, atol=1e-5)


class ConvBlock(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.activation = layers.Dense(8), layers.ReLU()

    def build(self, shape):
        self.dense.build(shape)

    def call(self, x):
        return self.activation(self.dense(x))


def test_a_custom_block_is_not_taken_for_an_activation():
    stem = [keras.Input((6,)), layers.Dense(8), ConvBlock(name="block")]
    model = keras.Sequential([*stem, layers.Dense(8, "relu", name="hidden"), layers.Dense(1)])
    twin = convert(model)
    assert (list(twin.touched_layers), list(twin.skipped_layers)) == (["hidden"], ["block"])
    found = kp.units.unit_map(model).reachable
    assert [units.activation for units in found] == [model.layers[1].activation, model.layers[2]]


def test_a_seed_fixes_the_weights():
    first, again, other = (convert(sequential(), seed=seed).get_weights()[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.slow
@one_backend
@pytest.mark.parametrize(
    ("name", "activations", "reachable"), [("ResNet50", 49, 37), ("MobileNetV2", 35, 35)]
)
def test_keras_applications(name, activations, reachable):
    model = getattr(keras.applications, name)(weights=None, input_shape=(32, 32, 3), classes=3)
    twin = convert(model)
    assert (len(twin.touched_layers), twin.skipped_layers) == (activations, {})
    assert not any(isinstance(layer, layers.ReLU | layers.Activation) for layer in twin.layers)
    assert numpy(twin(np.ones((1, 32, 32, 3)))).sum() == pytest.approx(1)
    assert len(kp.units.unit_map(model).reachable) == reachable


def test_what_cannot_be_converted_is_refused():
    with pytest.raises(ValueError, match="subclassed"):
        convert(subclassed())
    with pytest.raises(ValueError, match="Did you mean 'fourier'"):
        convert(sequential(), "furier")
    model = sequential()
    model.trainable = False
    with pytest.raises(ValueError, match="Left alone: hidden; it is frozen"):
        convert(model)


@pytest.mark.parametrize("activation", ["stable_fourier", "running_fourier"])
def test_the_limit_on_a_kernel_comes_and_goes_with_the_layer(activation):
    stable = kp.convert(kp.zoo.mlp(width=8, depth=1), activation, verbose=False)
    assert stable.get_layer("hidden1").kernel_constraint
    assert kp.convert(stable, activation="fourier").get_layer("hidden1").kernel_constraint is None


def test_the_default_is_the_stable_layer_with_its_cap():
    twin = kp.convert(sequential(), verbose=False)
    assert [type(layer) for layer in twin.layers[1:2]] == [kp.layers.StableFourier]
    assert twin.get_layer("hidden").kernel.constraint.max_value == 1.5


@pytest.mark.parametrize("head_width", [1, 2, 4])
def test_attention_heads_of_any_width_are_not_counted_as_activations(head_width, capsys):
    inputs = keras.Input((3, 4))
    attended = layers.MultiHeadAttention(2, head_width)(inputs, inputs)
    kp.convert(keras.Model(inputs, layers.Dense(2)(layers.Dense(8, "relu")(attended))))
    assert "Converted 1 of 1 hidden activations" in capsys.readouterr().out
