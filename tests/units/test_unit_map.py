import keras
import numpy as np
import pytest
from helpers import numpy
from keras import layers

import keras_plastic as kp
from keras_plastic._keras.parameters import parameters
from keras_plastic.methods._noise import Noise
from keras_plastic.methods._reset import Reset

X = np.random.default_rng(0).normal(size=(5, 8, 8, 2)).astype("float32")
SHAPE = {"input_shape": (8, 8, 2), "num_classes": 3}


def through_flatten(activation):
    return keras.Sequential(
        [
            keras.Input((8, 8, 2)),
            layers.Conv2D(4, 3),
            layers.BatchNormalization(),
            activation,
            layers.MaxPooling2D(),
            layers.Dropout(0.5),
            layers.Flatten(),
            layers.Dense(5, "tanh"),
            layers.Dense(3, "softmax"),
        ]
    )


def nested_and_branching():
    backbone = keras.Sequential(
        [keras.Input((8, 8, 2)), layers.Conv2D(3, 3, activation="elu")], name="backbone"
    )
    inputs = keras.Input((8, 8, 2))
    features = layers.GlobalAveragePooling2D()(backbone(inputs))
    side = layers.Dense(2, "tanh", name="side")(features)
    return keras.Model(inputs, layers.Dense(3)(layers.Concatenate()([side, features])))


MODELS = {
    "fourier": (lambda: through_flatten(kp.layers.DeepFourier()), [4, 5]),
    "crelu": (lambda: through_flatten(kp.layers.CReLU()), [4, 5]),
    "nested": (nested_and_branching, [3, 2]),
    "wrn": (
        lambda: kp.zoo.wide_resnet(
            **SHAPE, depth=10, width=4, width_factor=1, activation="leaky_relu"
        ),
        [4, 4, 8, 8, 16, 16],
    ),
    "vit": (lambda: kp.zoo.vit_tiny(**SHAPE, width=6, depth=1, activation="fourier"), [3, 12]),
}


@pytest.mark.parametrize(("make", "counts"), MODELS.values(), ids=MODELS)
def test_a_reset_touches_exactly_its_units(make, counts):
    model = make()
    reachable = kp.units.unit_map(model).reachable
    assert [units.count for units in reachable] == counts
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    setup = kp.methods.Setup(model, optimizer, parameters(model), Noise(0), None, [], [])
    for units in reachable:
        for slot in optimizer.variables[2:]:
            slot.assign(np.ones(slot.shape))
        reset = Reset(units, setup, zero_moments=True)
        chosen = np.arange(units.count) == 1
        before = [weight.numpy() for weight in model.trainable_variables]
        used = numpy(model(X))
        outgoing = [consumer.layer.kernel.numpy() for consumer in units.consumers]
        reset(chosen)
        silenced = numpy(model(X))
        assert not np.allclose(used, silenced, atol=1e-6)
        for weight, old, moment in zip(
            model.trainable_variables, before, optimizer._velocities, strict=True
        ):
            if weight.name == "kernel":
                assert (moment.numpy() == 0)[weight.numpy() != old].all()
        for consumer, old in zip(units.consumers, outgoing, strict=True):
            rows = (consumer.layer.kernel.numpy() != old).any(-1).reshape(-1, old.shape[-2])
            assert rows.any(0).sum() == (consumer.owners >= 0).sum() // units.count

        # The unit now contributes nothing, so new incoming weights must not show.
        source = next(part.layer for part in units.incoming if part.variable.name == "kernel")
        incoming = source.kernel.numpy()
        reset(chosen)
        changed = source.kernel.numpy() != incoming
        changed = changed.swapaxes(1, 2) if changed.ndim == 3 else changed  # attention heads
        np.testing.assert_array_equal(changed, np.broadcast_to(chosen, changed.shape))
        np.testing.assert_allclose(numpy(model(X)), silenced, atol=1e-6)


@pytest.mark.parametrize("activation", ["relu", "fourier"])
def test_in_a_resnet_the_units_on_an_identity_shortcut_are_not_reset(activation):
    found = kp.units.unit_map(kp.zoo.resnet18(width=4, activation=activation))
    blocks = [f"stage{stage}_block{block}" for stage in range(1, 5) for block in (1, 2)]
    inner = [units for units in found.reachable if units.name.endswith("_conv1_activation")]
    makers = [[slices.layer.name for slices in units.incoming] for units in inner]
    # From the activation backwards: a batch norm's four weights, and then the kernel.
    assert makers == [[f"{block}_conv1_norm"] * 4 + [f"{block}_conv1"] for block in blocks]
    # A stage's last units are read by convolutions or the head alone.
    assert len(found.reachable) == {"relu": 12, "fourier": 8}[activation]
    assert len(found.layers) == 17
    assert "Add" in found.skipped["stage1_block1_activation"]


def test_what_cannot_be_handled_is_listed():
    inputs = keras.Input((4, 3))
    shared = layers.Dense(3, "relu", name="shared")
    x = layers.LSTM(3, name="lstm")(shared(shared(inputs)))
    x = layers.Dense(3, "relu", name="frozen", trainable=False)(x)
    found = kp.units.unit_map(keras.Model(inputs, layers.Dense(2)(x)))
    assert found.reachable == []
    assert found.skipped == {
        "shared": "it is used more than once",
        "frozen": "frozen is frozen",
        "lstm": "the units inside a LSTM are not handled",
    }

    class Subclassed(keras.Model):
        pass

    assert "not reset; it is not built" in str(kp.units.unit_map(Subclassed()))
    assert kp.units.unit_map(nested_and_branching()).layers[0].name.startswith("backbone/")
