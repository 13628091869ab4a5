"""The faster stand-ins for Keras's layers, against the layers themselves."""

import keras
import numpy as np
import pytest
from helpers import assert_weights_close, blobs

import keras_plastic as kp
from keras_plastic._engine import backend_for, is_small_mlp

WINDOWS = [
    (3, 1, "same"),
    ((2, 3), 1, "same"),
    ((3, 2), 1, "valid"),
    (1, 1, "same"),
    (3, 2, "same"),
    ((2, 3), (3, 2), "valid"),
]


@pytest.mark.jax
@pytest.mark.parametrize(("window", "strides", "padding"), WINDOWS)
def test_convolution_and_its_gradients(window, strides, padding):
    import jax

    from keras_plastic._engine._backends._jax_shortcuts import convolve

    layer, random = keras.layers.Conv2D(4, window, strides, padding), np.random.default_rng(0)
    x = random.normal(size=(6, 30, 25, 3)).astype("float32")  # in parts of two or three images
    layer.build(x.shape)
    expected, theirs = jax.vjp(layer.convolution_op, x, layer.kernel.value)
    found, ours = jax.vjp(lambda x, kernel: convolve(layer, x, kernel), x, layer.kernel.value)
    g = random.normal(size=expected.shape).astype("float32")
    for a, b in zip([found, *ours(g)], [expected, *theirs(g)], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-3)


def assert_that_a_product_gives_the_gradient(layer, size):
    """The tensors are float32 whatever the layer's policy, so that rounding hides nothing."""
    import tensorflow as tf

    from keras_plastic._engine._backends._tensorflow_shortcuts import convolve

    x = tf.constant(np.random.default_rng(0).normal(size=(2, *size, 3)), "float32")
    layer.build(x.shape)

    def with_gradients(function):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = function(x, layer.kernel)
            total = tf.reduce_sum(tf.sin(outputs))
        return outputs, *tape.gradient(total, [x, layer.kernel.value])

    ours = tf.function(lambda: with_gradients(lambda *a: convolve(layer, *a)), autograph=False)
    assert "MatMul" in {op.type for op in ours.get_concrete_function().graph.get_operations()}
    for a, b in zip(ours(), with_gradients(layer.convolution_op), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.tensorflow
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("channels", [3, 8, 12])
def test_batch_norm_on_any_number_of_channels(channels, training):
    import tensorflow as tf

    from keras_plastic._engine._backends._tensorflow_shortcuts import batch_norm

    random = np.random.default_rng(0)
    x = tf.constant(random.normal(1, 2, size=(2, 3, 4, channels)), "float32")
    weights = random.uniform(0.5, 2, size=(4, channels))

    def results(call):
        layer = keras.layers.BatchNormalization(momentum=0.5)
        layer.build(x.shape)
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = call(layer, x, training=training)
            total = tf.reduce_sum(tf.sin(outputs))
        gradients = tape.gradient(total, [x, layer.gamma.value, layer.beta.value])
        return outputs, *gradients, *layer.get_weights()

    for a, b in zip(
        results(batch_norm), results(keras.layers.BatchNormalization.call), strict=True
    ):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.tensorflow
@pytest.mark.parametrize(("window", "strides", "padding"), WINDOWS)
@pytest.mark.parametrize("size", [(4, 5), (5, 4)])
def test_the_gradients_of_a_wide_convolution_on_a_small_map(window, strides, padding, size):
    layer = keras.layers.Conv2D(80, window, strides, padding, dtype="mixed_bfloat16")
    assert_that_a_product_gives_the_gradient(layer, size)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("window", "strides", "size"), [(3, 1, (2, 2)), (3, 1, (1, 1)), (3, 2, (2, 5)), (7, 2, (4, 6))]
)
def test_the_gradients_on_a_map_smaller_than_the_kernel(window, strides, size):
    layer = keras.layers.Conv2D(4, window, strides, "same")
    assert "convolution_op" in backend_for(kp.zoo.mlp(width=2)).shortcuts(layer, "graph")
    assert_that_a_product_gives_the_gradient(layer, size)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("kind", "options", "fused"),
    [
        ("Adam", {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01, "clipnorm": 0.1}, True),
        ("AdamW", {"weight_decay": 0.5, "gradient_accumulation_steps": 2}, True),
        ("Adam", {"amsgrad": True, "beta_2": 0.1}, False),
    ],
)
def test_the_fused_update_is_keras_adam(kind, options, fused):
    stream = kp.streams.stationary(blobs(), steps_per_task=6, batch_size=4)

    def trained_by(plan):
        rate = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.7)
        optimizer = getattr(keras.optimizers, kind)(rate, **options)
        model = kp.zoo.mlp(input_shape=stream.data.input_shape, num_classes=3, width=4, seed=0)
        assert bool(backend_for(model).shortcuts(optimizer, "graph")) == fused
        return kp.train(model, stream, optimizer=optimizer, plan=plan, verbose=False).model

    assert_weights_close(trained_by("graph"), trained_by("eager"), 1e-5)


@pytest.mark.jax
def test_dense_with_its_gradients_and_tangents():
    import jax

    from keras_plastic._engine._backends._jax_shortcuts import dense

    layer, random = keras.layers.Dense(5, "tanh", bias_initializer="ones"), np.random.default_rng(0)
    x, dx = random.normal(size=(2, 6, 3)).astype("float32")
    layer.build(x.shape)

    def derivatives(function):
        def total(x, kernel):
            with keras.StatelessScope([(layer.kernel, kernel)]):
                return (function(x) ** 2).sum()

        at, gradient = (jax.numpy.asarray(x), layer.kernel.value), jax.grad(total, (0, 1))
        return total(*at), jax.jvp(gradient, at, (dx, at[1][::-1]))

    found, expected = derivatives(lambda x: dense(layer, x)), derivatives(layer.call)
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_sinusoids_and_their_slopes():
    backend = backend_for(network())
    sin_and_cos = backend.shortcuts(kp.layers.StableFourier(), "xla")["_sin_and_cos"]
    u = np.float32([*np.linspace(-10, 10, 9999), *np.linspace(-1e4, 1e4, 9999)])
    variable = keras.Variable(u)
    backend.variables = [variable]

    def with_slope(nth):
        def forward(_):
            values = sin_and_cos(keras.ops.convert_to_tensor(variable))[nth]
            return keras.ops.sum(values), values

        (slopes,), values = backend.gradients(forward, None, [variable])
        return values, slopes

    found = backend.compile(lambda: [*with_slope(0), *with_slope(1)], "xla")()
    sin, cos = np.sin(u.astype(float)), np.cos(u.astype(float))
    np.testing.assert_allclose(found, [sin, cos, cos, -sin], rtol=0, atol=3e-7)
    assert np.isnan(sin_and_cos(np.float32([np.inf, np.nan]))).all()


def test_only_an_mlp_with_small_layers_is_tuned_for_small_steps():
    def over(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Dense(8)])

    assert is_small_mlp(kp.zoo.mlp(width=100, normalization="layer"), 16)
    assert not is_small_mlp(kp.zoo.mlp(width=100), 4096)
    assert not is_small_mlp(kp.zoo.mlp(width=1000), 1)
    assert is_small_mlp(over((4,)), 16)
    assert not is_small_mlp(over((500, 4)), 16)


def network(groups=2, filters=4):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((6, 6, 2)),
            layers.Conv2D(4, 3, padding="same"),
            layers.BatchNormalization(momentum=0.5),
            layers.Conv2D(filters, 3, 2, activation="tanh"),
            layers.BatchNormalization(trainable=False),
            layers.Conv2D(4, 1, groups=groups),
            layers.Flatten(),
            layers.BatchNormalization(),
            kp.layers.StableFourier(),
            layers.Dense(3),
        ]
    )


def test_training_matches_the_eager_plan_which_takes_none():
    stream = kp.streams.stationary(blobs(shape=(6, 6, 2)), steps_per_task=3, batch_size=4)
    fast, plain = (
        kp.train(network(), stream, optimizer="sgd", plan=plan, verbose=False)
        for plan in ("auto", "eager")
    )
    backend, mode = backend_for(fast.model), fast.plan.partition("_")[0]
    assert any(backend.shortcuts(layer, mode) for layer in fast.model.layers)
    assert not any(backend.shortcuts(layer, "eager") for layer in fast.model.layers)
    assert_weights_close(fast.model, plain.model, 1e-4)
    assert fast.tasks[-1]["test_loss"] == pytest.approx(plain.tasks[-1]["test_loss"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("make", [kp.layers.BalancedFourier, kp.layers.StableFourier])
def test_fourier_layers_on_images_match_the_eager_plan(make):
    stream = kp.streams.stationary(blobs(shape=(6, 6, 2)), steps_per_task=3, batch_size=4)

    def train(plan):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization(scale=False), make()]
        head = [keras.layers.Flatten(), keras.layers.Dense(3)]
        model = keras.Sequential([keras.Input((6, 6, 2)), *layers, *head])
        return kp.train(
            model, stream, optimizer=keras.optimizers.SGD(0.1), plan=plan, verbose=False
        )

    fast, plain = train("auto"), train("eager")
    assert_weights_close(fast.model, plain.model, 1e-4)
    assert fast.tasks[-1]["test_loss"] == pytest.approx(plain.tasks[-1]["test_loss"], rel=1e-4)


def trained(policy, flags, monkeypatch):
    monkeypatch.setattr("keras_plastic._base.hardware.processor", lambda: {"flags": flags})
    keras.config.set_dtype_policy(policy)
    stream = kp.streams.stationary(blobs(shape=(6, 6, 2)), steps_per_task=3, batch_size=8)
    model = network(groups=1, filters=16)
    methods = [kp.methods.DarkReplay(8)]
    return kp.train(model, stream, optimizer="sgd", methods=methods, verbose=False)


def test_a_processor_without_bfloat16_trains_in_float32_and_says_so(monkeypatch):
    plain = trained("float32", "avx2", monkeypatch)
    with pytest.warns(UserWarning, match="no bfloat16.*stays in float32"):
        asked = trained("mixed_bfloat16", "avx2", monkeypatch)
    assert_weights_close(asked.model, plain.model, 1e-5)
    assert {layer.compute_dtype for layer in asked.model.layers} == {"bfloat16"}


def test_with_bfloat16_the_shortcuts_agree_within_its_rounding(monkeypatch):
    plain = trained("float32", "avx2", monkeypatch)
    half = trained("mixed_bfloat16", "avx2 avx512_bf16", monkeypatch)
    assert_weights_close(half.model, plain.model, 0.03)
    assert 0 < abs(half.tasks[-1]["test_loss"] / plain.tasks[-1]["test_loss"] - 1) < 0.03
