import json

import keras
import numpy as np
import pytest
from helpers import assert_weights_close, run_python, small_mlp, small_stream
from keras import layers

import keras_plastic as kp
from keras_plastic.regularizers import L2Init, Spectral, attach

X = np.random.default_rng(0).normal(size=(32, 6)).astype("float32")
Y = np.arange(32) % 3


def penalty(model):
    return float(sum(model.losses))


def fit(model, epochs=3):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss)
    model.fit(X, Y, epochs=epochs, batch_size=16, shuffle=False, verbose=0)
    return model


def jiggle(model):
    random = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + random.normal(0, 0.1, weight.shape))


def sigma(kernel):
    return np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), compute_uv=False)[0]


def nested(regularizer=None):
    """Two layers with one name and shape, at different depths."""

    def dense():
        return layers.Dense(6, "tanh", kernel_regularizer=regularizer, name="same")

    inner = [keras.Sequential([keras.Input((6,)), dense()]) for _ in range(2)]
    inputs = keras.Input((6,))
    head = layers.Dense(3, kernel_regularizer=regularizer)
    return keras.Model(inputs, head(inner[1](inner[0](inputs))))


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.head = layers.Dense(5), layers.Dense(3)

    def build(self, input_shape):
        self.hidden.build(input_shape)
        self.head.build((None, 5))

    def call(self, x):
        return self.head(self.hidden(x))


def subclassed():
    model = Subclassed()
    model(X)
    return model


def test_spectral_matches_an_svd():
    model = keras.Sequential(
        [
            keras.Input((5, 5, 2)),
            layers.Conv2D(4, 3),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dense(50),
        ]
    )
    jiggle(model)
    kernel, bias, gamma, beta, dense, dense_bias = (w.numpy() for w in model.trainable_weights)
    for k in (1, 2):
        expected = (
            sum((sigma(w) ** k - 1) ** 2 for w in (kernel, dense))
            + sum(np.linalg.norm(b) ** (2 * k) for b in (bias, beta, dense_bias))
            + np.sum((gamma**k - 1) ** 2)
        )
        regularized = attach(model, Spectral(0.5, exponent=k))
        assert penalty(regularized) == pytest.approx(0.5 * expected, rel=1e-4)


@pytest.mark.parametrize("shape", [(200, 64), (10, 90), (3, 3, 8, 16), (7, 1)])
def test_spectral_on_one_kernel_matches_an_svd(shape):
    kernel = np.random.default_rng(0).normal(size=shape).astype("float32")
    assert float(Spectral(1.0)(kernel)) == pytest.approx((sigma(kernel) ** 2 - 1) ** 2, rel=5e-3)


@pytest.mark.parametrize("form", ["attach", "layer"])
def test_spectral_gradient_matches_an_svd(form):
    dense = layers.Dense(
        3, use_bias=False, kernel_regularizer=Spectral(1.0) if form == "layer" else None
    )
    model = keras.Sequential([keras.Input((6,)), dense])
    model = attach(model, Spectral(1.0)) if form == "attach" else model
    before = dense.kernel.numpy()
    model.compile(keras.optimizers.SGD(1.0), lambda _, out: 0 * keras.ops.sum(out))
    model.train_on_batch(X, Y)
    u, s, vt = np.linalg.svd(before)
    gradient = 4 * s[0] * (s[0] ** 2 - 1) * np.outer(u[:, 0], vt[0])
    np.testing.assert_allclose(before - dense.kernel.numpy(), gradient, atol=1e-4)


def test_power_iteration_advances_only_in_training_and_survives_a_zero_kernel():
    model = small_mlp(depth=0, regularizer=Spectral(1.0))
    head = model.get_layer("head")
    head.kernel.assign(np.zeros((6, 3)))
    model(X, training=True)
    assert penalty(model) == pytest.approx(1.0)
    head.kernel.assign(np.eye(6, 3) * [1, 3, 2])
    stale = penalty(model)
    model(X, training=False)
    assert penalty(model) == stale < 63
    for _ in range(20):
        model(X, training=True)
    assert penalty(model) == pytest.approx(64, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("make", [nested, subclassed, lambda: small_mlp(normalization="batch")])
def test_l2_init_is_the_distance_of_weights_and_biases(make):
    base = make()
    model = attach(base, L2Init(0.5))
    weights = [w for w in base.trainable_weights if w.name in ("kernel", "bias")]
    start = [w.numpy() for w in weights]
    assert penalty(model) == 0
    fit(model)
    distance = sum(np.sum((w.numpy() - s) ** 2) for w, s in zip(weights, start, strict=True))
    assert penalty(model) == pytest.approx(0.5 * distance, rel=1e-4)
    assert distance > 0
    assert base.losses == []


@pytest.mark.slow
@pytest.mark.parametrize("regularizer", [L2Init(1.0), Spectral(0.1), keras.regularizers.L2(0.1)])
def test_fit_lowers_the_penalty(regularizer):
    plain = small_mlp()
    measured = attach(plain, regularizer)
    fit(plain, 10)
    for _ in range(10):
        measured(X, training=True)
    assert penalty(fit(small_mlp(regularizer=regularizer), 10)) < 0.7 * penalty(measured)


@pytest.mark.slow
def test_penalty_is_the_same_in_a_new_process(tmp_path):
    models = {
        "nested": attach(nested(), [L2Init(0.1), Spectral(0.1)]),
        "twice": attach(small_mlp(regularizer=L2Init(0.1)), Spectral(0.1)),
        "inside": keras.Sequential([keras.Input((6,)), small_mlp(regularizer=L2Init(0.1))]),
        "subclassed": attach(subclassed(), L2Init(0.1)),
        "layer_spectral": nested(Spectral(0.1)),
    }
    if keras.backend.backend() == "tensorflow":
        models["layer_l2_init"] = nested(L2Init(0.1))
    for name, model in models.items():
        fit(model).save(tmp_path / f"{name}.keras")
        assert penalty(model) > 1e-5
    printed = run_python(
        """
        import json, pathlib, keras
        import regularizers.test_regularizers  # registers the subclassed model
        penalties = {}
        for path in pathlib.Path().glob("*.keras"):
            keras.saving.load_model(path).save(path)  # a second generation, never used
            penalties[path.stem] = float(sum(keras.saving.load_model(path).losses))
        print(json.dumps(penalties))
        """,
        cwd=tmp_path,
    )
    assert json.loads(printed) == pytest.approx({n: penalty(m) for n, m in models.items()})


@pytest.mark.slow
@pytest.mark.tensorflow
def test_l2_init_shared_by_layers(tmp_path):
    model = nested(L2Init(0.5))
    kernels = [w for w in model.trainable_weights if w.name == "kernel"]
    start = [w.numpy() for w in kernels]
    fit(model)
    distance = sum(np.sum((w.numpy() - s) ** 2) for w, s in zip(kernels, start, strict=True))
    assert penalty(model) == pytest.approx(0.5 * distance, rel=1e-4)

    model.save_weights(tmp_path / "m.weights.h5")
    for other in (nested(L2Init(0.5)), fit(nested(L2Init(0.5)))):
        other.load_weights(tmp_path / "m.weights.h5")
        assert penalty(other) == pytest.approx(penalty(model))
    assert penalty(keras.models.clone_model(model)) == 0


@pytest.mark.jax
def test_l2_init_on_a_layer_names_attach_on_jax():
    with pytest.raises((ValueError, RuntimeError), match=r"kp\.regularizers\.attach"):
        fit(nested(L2Init(0.1)))


def test_attach_keeps_the_layers_and_the_names_of_inputs_and_outputs():
    inputs = {"a": keras.Input((6,), name="a")}
    base = keras.Model(inputs, {"y": layers.Dense(3)(inputs["a"])})
    model = attach(base, L2Init(1.0))
    assert model.layers == base.layers
    model.compile("sgd", {"y": "mse"})
    model.fit({"a": X}, {"y": X[:, :3]}, verbose=0)
    assert penalty(model) > 0


def test_frozen_layers_count_once_unfrozen():
    base = small_mlp()
    base.get_layer("head").trainable = False
    model = attach(base, L2Init(1.0))
    base.get_layer("head").bias.assign([1.0, 1.0, 1.0])
    assert penalty(model) == 0
    base.get_layer("head").trainable = True
    assert penalty(model) == 3


@pytest.mark.slow
def test_penalties_stay_in_float32_under_mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    model = small_mlp(regularizer=[L2Init(1.0), Spectral(0.0)])
    kernel = model.get_layer("hidden1").kernel
    kernel.assign(kernel.numpy() + 1e-4)
    model(X, training=True)
    assert penalty(model) == pytest.approx(48e-8, rel=0.01)
    assert isinstance(fit(model).optimizer, keras.optimizers.LossScaleOptimizer)


@pytest.mark.slow
@pytest.mark.parametrize("regularizer", [L2Init(0.5), Spectral(0.1)])
def test_in_the_methods_of_train_equals_attached(regularizer):
    attached, listed = small_mlp(), small_mlp()
    kp.train(attach(attached, regularizer), small_stream(), optimizer="sgd", verbose=False)
    kp.train(listed, small_stream(), optimizer="sgd", methods=[regularizer], verbose=False)
    assert_weights_close(attached, listed)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: L2Init(-1), ValueError, "strength=-1"),
        (lambda: Spectral("1e-3"), ValueError, "strength='1e-3'"),
        (lambda: L2Init()(np.ones(3)), ValueError, "attach"),
        (lambda: attach(small_mlp(), L2Init), TypeError, "Expected a regularizer"),
        (lambda: attach(keras.Sequential([layers.Dense(1)]), L2Init()), ValueError, "no weights"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("outlier", [0, 30])
def test_wasserstein_on_a_large_kernel_is_close_to_sorting(outlier):
    dense = keras.layers.Dense(100, use_bias=False)
    model = keras.Sequential([keras.Input((80,)), dense])
    model = kp.regularizers.attach(model, kp.regularizers.Wasserstein(0.5))
    initial = np.sort(dense.kernel.numpy(), axis=None)
    values = np.random.default_rng(0).normal(0.02, 0.2, 8000).astype("float32")
    values[0] += outlier
    dense.kernel.assign(values.reshape(80, 100))
    gradient = values - initial[np.argsort(np.argsort(values))]
    assert float(sum(model.losses)) == pytest.approx(0.5 * np.sum(gradient**2), rel=1e-3)
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.train_on_batch(np.zeros((1, 80)), np.zeros((1, 100)))
    error = values - dense.kernel.numpy().ravel() - gradient
    assert np.linalg.norm(error) < 0.005 * np.linalg.norm(gradient)
