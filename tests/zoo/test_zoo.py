import keras
import numpy as np
import pytest
import sklearn.datasets
from helpers import blobs, numpy

import keras_plastic as kp

ACTIVATIONS = ["relu", "leaky_relu", "sin", "linear", "crelu", "fourier", "shallow_fourier"]
ACTIVATIONS += ["running_fourier", "stable_fourier"]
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
        (
            kp.zoo.resnet18,
            {"stem": "prior", "downsampling": "pool", "activation": "stable_fourier"},
        ),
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


@pytest.mark.parametrize("build", [kp.zoo.resnet18, kp.zoo.wide_resnet])
def test_which_stable_fourier_layer_a_resnet_gets(build):
    def parts(**options):
        layers = small(build, **options).layers
        kinds = {type(layer) for layer in layers if layer.name.endswith("activation")}
        scales = {layer.scale for layer in layers if layer.name.endswith("norm")}
        convolutions = [layer for layer in layers if isinstance(layer, keras.layers.Conv2D)]
        assert {layer.kernel_constraint.max_value for layer in convolutions} == {1.5}
        return kinds, scales

    balanced, stable = kp.layers.BalancedFourier, kp.layers.StableFourier
    assert parts(activation="stable_fourier") == ({balanced}, {False})
    assert parts(activation="running_fourier") == ({balanced}, {False})
    assert parts(activation="stable_fourier", normalization="layer") == ({stable}, {True})
    assert parts(activation=stable()) == ({stable}, {True})


@pytest.mark.parametrize("build", [kp.zoo.resnet18, kp.zoo.wide_resnet])
@pytest.mark.parametrize("side", [8, 11])
def test_pooling_keeps_the_weights_and_the_sizes_of_the_maps(build, side):
    strided, pooled = (
        small(build, input_shape=(side, side, 3), downsampling=way, seed=0)
        for way in ("stride", "pool")
    )
    np.testing.assert_equal(pooled.get_weights(), strided.get_weights())
    assert pooled.get_layer("stage2_block1_conv1").strides == (1, 1)
    name = "stage3_block1_conv1_norm"
    assert pooled.get_layer(name).output.shape == strided.get_layer(name).output.shape


def test_the_prior_stem_whitens_photos_and_loses_nothing():
    photos = np.array(sklearn.datasets.load_sample_images().images)[:, :416].astype("float32")
    photos = photos.reshape(2, 52, 8, 80, 8, 3).mean((2, 4)) / 255  # as coarse as CIFAR's
    prior = small(kp.zoo.resnet18, input_shape=(52, 80, 3), stem="prior").get_layer("prior")
    positive, negative = np.split(numpy(prior(photos)), 2, axis=-1)
    whitened = (positive - negative).reshape(-1, 12)
    windows = np.lib.stride_tricks.sliding_window_view(photos, (2, 2), axis=(1, 2))
    patches = windows.reshape(-1, 12)
    assert np.linalg.cond(np.cov(whitened.T)) < 100 < 10_000 < np.linalg.cond(np.cov(patches.T))
    inputs = np.column_stack([whitened, np.ones(len(whitened))])
    np.testing.assert_allclose(inputs @ np.linalg.lstsq(inputs, patches)[0], patches, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_neither_training_nor_a_reset_changes_the_prior(channels):
    model = small(kp.zoo.wide_resnet, input_shape=(8, 8, channels), num_classes=3, stem="prior")
    prior, stem = (model.get_layer(name).get_weights() for name in ("prior", "stem"))
    stream = kp.streams.random_labels(blobs(shape=(8, 8, channels)), tasks=2, steps_per_task=1)
    methods = [kp.methods.ShrinkAndPerturb(), kp.methods.WeightCap(), kp.methods.FreshNetwork()]
    kp.train(model, stream, methods=methods, plan="eager", verbose=False)
    assert not np.allclose(model.get_layer("stem").get_weights()[0], stem[0])
    for each in (model, keras.models.clone_model(model)):
        np.testing.assert_equal(each.get_layer("prior").get_weights(), prior)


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
        (kp.zoo.wide_resnet, {"downsampling": "max"}, "downsampling='max'"),
        (kp.zoo.resnet18, {"normalization": "batchnorm"}, "Did you mean 'batch'"),
        (kp.zoo.wide_resnet, {"depth": 18}, "depth=18"),
    ],
)
def test_bad_settings(build, options, message):
    with pytest.raises(ValueError, match=message):
        small(build, **options)
