"""A model gets pixels in the range that it was made for, or is refused."""

import keras
import numpy as np
import pytest
from helpers import QUICKEST_PLAN, assert_weights_close, numpy
from keras import layers

import keras_plastic as kp
from keras_plastic._keras.inputs import input_profile

PIXELS = np.random.default_rng(0).integers(0, 191, (24, 4, 4, 3), "uint8")
LABELS = np.arange(24) % 3


class Divides(layers.Layer):
    def call(self, x):
        return x / 255


SCALINGS = {
    "a layer of one's own": lambda x: Divides()(x),
    "up and down again": lambda x: layers.Rescaling(1 / 255)(layers.Lambda(lambda v: v * 255)(x)),
    "clipping": lambda x: layers.Lambda(lambda v: keras.ops.clip(v, 0, 1))(x),
    "Rescaling": lambda x: layers.Rescaling(1 / 255)(layers.Flatten()(x)),
    "nested": lambda x: keras.Sequential([layers.Identity(), layers.Rescaling(1 / 255)])(x),
    "division": lambda x: x / 255.0,
    "product": lambda x: x * (1 / 255),
    "Lambda": lambda x: layers.Lambda(lambda v: v / 255)(x),
    "Normalization": lambda x: (
        layers.Normalization(axis=None, mean=100, variance=255**2)(x) + 100 / 255
    ),
}


def network(front=lambda x: x, back=lambda x: x):
    inputs = keras.Input((4, 4, 3))
    head = layers.Dense(3, kernel_initializer=keras.initializers.GlorotUniform(0))
    return keras.Model(inputs, back(head(layers.Flatten()(front(inputs)))))


def trained(model, x=PIXELS, methods=(), **schedule):
    data = kp.data.from_arrays(x, LABELS, validation=0)
    stream = kp.streams.split_classes(
        data, classes_per_task=2, steps_per_task=2, batch_size=4, **schedule
    )
    options = {"optimizer": keras.optimizers.SGD(0.1), "methods": methods, "plan": QUICKEST_PLAN}
    return kp.train(model, stream, verbose=False, **options)


def head_of(model):
    return np.vstack(model.get_weights()[-2:])


@pytest.fixture(scope="module")
def plain():
    return trained(network())


@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_model_that_scales_its_own_pixels_learns_what_one_without_does(scaling, plain):
    result = trained(network(SCALINGS[scaling]))
    np.testing.assert_allclose(head_of(result.model), head_of(plain.model), atol=1e-5)
    assert result.tasks[-1]["train_loss"] == pytest.approx(plain.tasks[-1]["train_loss"], abs=1e-5)


@pytest.mark.parametrize("x", [PIXELS / 255, PIXELS * 1.0], ids=["fractions", "floats up to 190"])
def test_it_takes_floats_in_either_range(x, plain):
    assert_weights_close(trained(network(SCALINGS["Rescaling"]), x).model, plain.model)


@pytest.mark.slow
def test_memories_and_augmentation_get_the_same_pixels():
    def methods():
        return [kp.methods.DarkReplay(8), kp.methods.EWC(examples=4), kp.methods.ICaRL(6)]

    own, without = (
        trained(model, methods=methods(), augment=True).model
        for model in (network(SCALINGS["Rescaling"]), network())
    )
    assert_weights_close(own, without)


def test_a_rescaling_behind_the_first_kernel_says_nothing_of_the_pixels():
    scaled, multiplied = (
        trained(network(back=back)).model
        for back in (layers.Rescaling(0.005), lambda z: layers.Identity()(z / 2 / 2 / 50))
    )
    assert_weights_close(scaled, multiplied, 1e-7)


def test_only_the_input_that_is_rescaled_gets_raw_pixels():
    def model(scale):
        inputs = {name: keras.Input((4, 4, 3), name=name) for name in ("a", "b")}
        joined = layers.Concatenate()([inputs["a"], layers.Rescaling(scale)(inputs["b"])])
        head = layers.Dense(3, kernel_initializer="zeros")
        return keras.Model(inputs, head(layers.Flatten()(joined)))

    x = {"a": PIXELS, "b": PIXELS[::-1]}
    assert_weights_close(trained(model(1 / 255), x).model, trained(model(1.0), x).model)


@pytest.mark.parametrize("x", [PIXELS * 1.0, PIXELS.astype(int), PIXELS * np.uint16(257)])
def test_unscaled_pixels_are_refused_unless_something_takes_care_of_them(x):
    with pytest.raises(ValueError, match="inputs range from 0 to .* does not scale them"):
        trained(network(), x)
    with pytest.raises(ValueError, match="a deep prior takes pixels from 0 to 1"):
        kp.zoo.deep_prior("conv 2 3x3 whitened", input_shape=(4, 4, 3), calibration=x)
    assert trained(network(back=layers.BatchNormalization()), x).tasks[-1]["step"] == 4
    kept = trained(network(layers.Rescaling(1.0)), x[:, ::-1]).model
    assert np.abs(numpy(kept(x))).max() > 100


class Subclassed(keras.Model):
    def __init__(self, white):
        super().__init__()
        self.white, self.noise = white, layers.GaussianNoise(0.0)
        self.head = layers.Dense(3, kernel_initializer=keras.initializers.GlorotUniform(0))

    def call(self, x):
        return self.head(keras.ops.reshape(self.noise(x) / self.white, (-1, 48)))


def test_a_subclassed_model_is_told_by_what_it_does(plain):
    model = trained(Subclassed(255)).model
    np.testing.assert_allclose(head_of(model), head_of(plain.model), atol=1e-5)
    with pytest.raises(ValueError, match="does not scale them"):
        trained(Subclassed(1), PIXELS * 1.0)


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "densenet"])
def test_keras_applications_preprocessing_wants_raw_pixels(name):
    prepare = getattr(keras.applications, name).preprocess_input
    assert input_profile(network(prepare)).wants_raw
    assert not input_profile(network(lambda x: prepare(255 * x))).wants_raw


def test_flat_pixels_are_refused_but_small_sequences_of_counts_are_not():
    def train(x):
        model = kp.zoo.mlp(input_shape=x.shape[1:], num_classes=3, depth=0)
        stream = kp.streams.stationary(kp.data.from_arrays(x, LABELS), steps_per_task=1)
        return kp.train(model, stream, plan="eager").tasks[-1]["step"]

    random = np.random.default_rng(0)
    for shape in [(24, 784), (24, 28, 28)]:
        with pytest.raises(ValueError, match="does not scale them"):
            train(random.uniform(0, 255, shape))
    assert train(random.poisson(25, (24, 12, 8)) * 1.0) == 1


def test_the_diagnostics_give_it_those_pixels_too():
    def measured(*front):
        hidden = layers.Dense(8, "relu", kernel_initializer=keras.initializers.GlorotUniform(0))
        model = keras.Sequential([keras.Input((4, 4, 3)), *front, hidden, layers.Dense(2)])
        hidden.bias.assign(np.full(8, -0.1))
        return kp.diagnostics.measure(model, PIXELS)["sign_entropy"]

    assert measured(layers.Rescaling(1 / 255)) == pytest.approx(measured()) != 0
