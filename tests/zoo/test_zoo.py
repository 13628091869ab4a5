import keras
import numpy as np
import pytest
from helpers import numpy

import keras_plastic as kp

ACTIVATIONS = ["relu", "leaky_relu", "sin", "linear", "crelu", "fourier", "shallow_fourier"]
ACTIVATIONS += ["stable_fourier"]
SMALL = {
    kp.zoo.mlp: {"width": 16},
    kp.zoo.resnet18: {"width": 4},
    kp.zoo.wide_resnet: {"width": 4, "depth": 10, "width_factor": 2},
    kp.zoo.vit_tiny: {"width": 6, "depth": 2},
}
X = np.random.default_rng(0).random((2, 8, 8, 3), "float32")


def small(build, **options):
    return build(**{"input_shape": (8, 8, 3), "num_classes": 5} | SMALL[build] | options)


@pytest.mark.parametrize("build", SMALL)
@pytest.mark.parametrize("activation", [*ACTIVATIONS, kp.layers.AlphaLinear(0.2, "sin")])
def test_every_activation_gives_logits(build, activation):
    logits = numpy(small(build, activation=activation)(X))
    assert logits.shape == (2, 5)
    assert np.isfinite(logits).all()
    assert not np.allclose(logits[0], logits[1])


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (kp.zoo.mlp, {"normalization": "linearized_layer", "activation": kp.layers.AlphaLinear()}),
        (kp.zoo.resnet18, {"normalization": None, "stem": "imagenet", "shortcut": "preactivation"}),
        (kp.zoo.wide_resnet, {"normalization": "layer", "stem": "imagenet", "dropout": 0.1}),
        (kp.zoo.vit_tiny, {"seed": 0}),
    ],
)
def test_options_survive_saving(build, options, tmp_path):
    model = small(build, **{"activation": "fourier"} | options)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_array_equal(numpy(loaded(X)), numpy(model(X)))


def trainable(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def test_parameter_counts_are_those_of_the_published_architectures():
    relu = trainable(kp.zoo.resnet18())
    assert relu == 11_173_962
    assert trainable(kp.zoo.resnet18(activation="fourier")) / relu == pytest.approx(0.5, abs=0.01)
    assert trainable(kp.zoo.resnet18(stem="imagenet", num_classes=1000)) == 11_689_512
    assert trainable(kp.zoo.wide_resnet(depth=16, width_factor=4)) == 2_748_890
    vit = kp.zoo.vit_tiny(input_shape=(224, 224, 3), patch_size=16, num_classes=1000)
    assert trainable(vit) == 5_717_416 - 2 * 192  # no separate class token, and no patch bias
    assert trainable(kp.zoo.mlp(depth=0)) == 784 * 10 + 10


@pytest.mark.parametrize("shortcut", ["identity", "preactivation", "projection"])
def test_shortcut_formulas(shortcut):
    model = small(kp.zoo.resnet18, activation="fourier", shortcut=shortcut)

    def at(name):
        return numpy(keras.Model(model.input, model.get_layer(name).output)(X))

    def fourier(z):
        return np.concatenate([np.sin(z), np.cos(z)], -1)

    residual = at("stage1_block1_conv2_norm")
    if shortcut == "identity":
        expected = at("stem_activation") + fourier(residual)
    else:
        skip = "stem_norm" if shortcut == "preactivation" else "stage1_block1_shortcut_norm"
        expected = fourier(at(skip) + residual)
    next_input = keras.Model(model.input, model.get_layer("stage1_block2_conv1").input)
    np.testing.assert_allclose(numpy(next_input(X)), expected, atol=1e-5)


@pytest.mark.parametrize("build", SMALL)
def test_shallow_fourier_has_one_fourier_layer(build):
    found = [
        type(layer).__name__
        for layer in small(build, activation="shallow_fourier").layers
        if layer.name.endswith("activation")
    ]
    assert found[0] == "DeepFourier"
    assert set(found[1:]) == {"Activation"}


def test_a_seed_fixes_the_weights_and_layers_differ():
    def kernels(**options):
        return [w for w in kp.zoo.mlp(width=8, **options).get_weights() if w.ndim == 2]

    first = kernels(seed=0)
    np.testing.assert_equal(first, kernels(seed=0, activation="sin", normalization="layer"))
    assert not np.array_equal(first[0], kernels(seed=1)[0])
    assert not np.array_equal(first[1], first[2])


def test_attention_starts_from_distinct_seeded_kernels():
    first, again = (small(kp.zoo.vit_tiny, seed=0) for _ in range(2))
    np.testing.assert_equal(first.get_weights(), again.get_weights())
    query, _, key, *_ = first.get_layer("block1_attention").get_weights()
    assert not np.array_equal(query, key)


def test_logits_are_float32_under_mixed_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = small(kp.zoo.mlp, activation="fourier")
    assert model.get_layer("hidden1_activation").output.dtype == "bfloat16"
    assert model.output.dtype == "float32"


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (kp.zoo.mlp, {"activation": "furier"}, "Did you mean 'fourier'"),
        (kp.zoo.mlp, {"activation": "fourier", "width": 5}, "width=5"),
        (kp.zoo.mlp, {"depth": -1}, "depth=-1"),
        (kp.zoo.mlp, {"input_shape": 784}, "input_shape=784"),
        (kp.zoo.resnet18, {"input_shape": (28, 28)}, r"input_shape=\(28, 28\)"),
        (kp.zoo.resnet18, {"input_shape": (3, 32, 32)}, r"last, as in \(32, 32, 3\)"),
        (kp.zoo.resnet18, {"stem": "big"}, "stem='big'"),
        (kp.zoo.resnet18, {"normalization": "batchnorm"}, "Did you mean 'batch'"),
        (kp.zoo.wide_resnet, {"depth": 18}, "depth=18"),
    ],
)
def test_bad_settings(build, options, message):
    with pytest.raises(ValueError, match=message):
        small(build, **options)
