"""Resetting a dead unit changes no output, in every kind of layer."""

import keras
import numpy as np
import pytest
from helpers import QUICKEST_PLAN, numpy
from keras import layers, ops

import keras_plastic as kp
from keras_plastic._keras.parameters import parameters
from keras_plastic._keras.taps import Taps
from keras_plastic.methods._context import Setup
from keras_plastic.methods._noise import Noise
from keras_plastic.methods._reset import Reset
from keras_plastic.units._units import dormancy_scores

slow = pytest.mark.slow


class Block(keras.Layer):
    """A transformer block as the tutorials write it."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.attention = layers.MultiHeadAttention(2, 3, name="attention")
        self.ffn = keras.Sequential(
            [layers.Dense(10, "relu", name="up"), layers.Dense(6)], name="ffn"
        )
        self.norms = [layers.LayerNormalization() for _ in range(2)]
        self.dropout = layers.Dropout(0.1)

    def call(self, x, training=None):
        x = self.norms[0](x + self.dropout(self.attention(x, x), training=training))
        return self.norms[1](x + self.ffn(x))


class Gated(keras.Layer):
    """SwiGLU from bare operations: with two projections, or with one that is split."""

    def __init__(self, split=False, **kwargs):
        super().__init__(**kwargs)
        self.gate = layers.Dense(16 if split else 8, name="gate")
        self.down = layers.Dense(6)
        self.up = None if split else layers.Dense(8)

    def call(self, x):
        flat = ops.reshape(x, (ops.shape(x)[0], -1, 6))
        gate, up = (
            (self.gate(flat), self.up(flat)) if self.up else ops.split(self.gate(flat), 2, -1)
        )
        return x + self.down(ops.silu(gate) * up)


class Whole(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed = layers.Embedding(9, 6)
        self.block = Block(name="block")
        self.head = layers.Dense(3)
        self.hidden = layers.Dense(5, name="hidden")

    def call(self, ids):
        return self.head(keras.activations.relu(self.hidden(self.block(self.embed(ids))[:, 0])))


class Affine(keras.Layer):
    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.width = width
        self.w_initializer = keras.initializers.HeNormal()

    def build(self, shape):
        self.w = self.add_weight((self.width, shape[-1]), self.w_initializer, name="w")
        self.b = self.add_weight((self.width,), "zeros", name="b")

    def call(self, x):
        return ops.einsum("...i,oi->...o", x, self.w) + self.b


class Ruled(Affine):
    pass


kp.units.register(Ruled, lambda a: kp.units.Rule(reads=[(a.w, 1)], makes=[(a.w, 0), (a.b, 0)]))


def stack(shape, *parts):
    pool = [layers.Flatten()] if len(shape) > 1 else []
    return keras.Sequential([keras.Input(shape), *parts, *pool, layers.Dense(3)])


def whole():
    model = Whole()
    model(np.zeros((2, 4), "int32"))
    return model


def application(name):
    return lambda: getattr(keras.applications, name)(
        weights=None, input_shape=(32, 32, 3), classes=3
    )


def relu_conv():
    return layers.Conv2D(4, 3, activation="relu")


# The model, and how many activations are (measured, reset).
MODELS = {
    "depthwise": (
        lambda: stack(
            (8, 8, 2), relu_conv(), layers.DepthwiseConv2D(3, depth_multiplier=2, activation="relu")
        ),
        2,
        2,
    ),
    "separable": (
        lambda: stack(
            (8, 8, 2),
            relu_conv(),
            layers.SeparableConv2D(5, 3, depth_multiplier=2, activation="relu"),
        ),
        2,
        2,
    ),
    "grouped": (
        lambda: stack((8, 8, 2), relu_conv(), layers.Conv2D(6, 3, groups=2, activation="relu")),
        2,
        2,
    ),
    "transposed": (
        lambda: stack((8, 8, 2), relu_conv(), layers.Conv2DTranspose(5, 3, activation="relu")),
        2,
        2,
    ),
    "norm after": (lambda: stack((6,), layers.Dense(5, "relu"), layers.BatchNormalization()), 1, 1),
    "einsum": (lambda: stack((4, 6), layers.EinsumDense("abc,cd->abd", (4, 5), "relu", "d")), 1, 1),
    "block": (lambda: stack((4, 6), Block(), Block()), 4, 4),
    "gated": (lambda: stack((4, 6), Gated(), Gated(split=True)), 2, 2),
    "subclassed model": (whole, 3, 3),
    "one ReLU twice": (
        lambda: stack((6,), Own(lambda own, x, _: own.relu(own.b(own.relu(own.a(x)))))),
        2,
        2,
    ),
    "own rule": (lambda: stack((6,), Ruled(5), layers.ReLU(), Ruled(4), layers.ReLU()), 2, 2),
    "vit": (lambda: kp.zoo.vit_tiny(input_shape=(8, 8, 3), width=6, depth=2, heads=2), 4, 4),
    "MobileNetV2": (application("MobileNetV2"), 35, 35),
    "EfficientNetB0": (application("EfficientNetB0"), 65, 65),
    "ResNet50": (application("ResNet50"), 49, 37),
}
APPLICATIONS = ("MobileNetV2", "EfficientNetB0", "ResNet50")


def inputs_for(model):
    random = np.random.default_rng(0)
    if isinstance(model, Whole):
        return random.integers(9, size=(8, 4)).astype("int32")
    return random.normal(size=(8, *model.input_shape[1:])).astype("float32")


def kill(units, unit):
    """Through its weights alone: no input reaches it, and its last shift is far below 0."""
    for part in units.incoming:
        weight = part.variable
        if isinstance(part.layer, layers.EinsumDense):  # not the biases of attention's heads
            is_shift = weight.name == "bias" and weight.ndim == 1
        else:
            is_shift = weight.name in ("bias", "beta", "b")
        if "moving" not in weight.name:
            weight.assign(np.where(part.owners == unit, -1e3 if is_shift else 0.0, numpy(weight)))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[slow] if name in APPLICATIONS else []) for name in MODELS]
)
def test_resetting_a_dead_unit_changes_no_output(name):
    keras.utils.set_random_seed(0)
    build, measured, reset = MODELS[name]
    model = build()
    found = kp.units.unit_map(model)
    random = np.random.default_rng(0)
    assert (len(found.layers), len(found.reachable), found.seen) == (measured, reset, 1)
    assert all(units.exact for units in found.reachable)
    x = inputs_for(model)
    taps = Taps()
    for parameter in parameters(model):
        if parameter.role in ("bias", "shift"):
            parameter.variable.assign(random.uniform(0.2, 1, parameter.variable.shape))
    for units in found.reachable:
        kill(units, 1)
        taps.add(units.activation)
    for norm in model._flatten_layers():  # so that the input reaches a deep network's output
        if isinstance(norm, layers.BatchNormalization):
            norm.momentum = 0.0 if name in APPLICATIONS else 0.5
    model(x, training=True)

    def outputs():
        with taps.installed():
            last, watched = taps.during(lambda: model(x, training=False))
        scores = [
            numpy(dormancy_scores(h, u.count))
            for h, u in zip(watched, found.reachable, strict=True)
        ]
        return numpy(last), np.array([own[1] for own in scores])

    before, scores = outputs()
    assert scores.max() < 1e-9 < np.ptp(before, axis=0).max()
    optimizer = keras.optimizers.SGD()
    optimizer.build(model.trainable_variables)
    setup = Setup(model, optimizer, [], Noise(0), taps.add, [], [])
    for units in reversed(found.reachable):
        resetter = Reset(units, setup, zero_moments=True)
        chosen = ops.arange(units.count) == 1
        resetter.keep_constants(chosen)
        resetter(chosen)
    after, scores = outputs()
    np.testing.assert_allclose(after, before, atol=1e-5, rtol=1e-4)
    assert np.mean(scores > 0) > 0.3  # behind a zeroed depthwise kernel, a unit waits for it


@pytest.mark.parametrize("name", ["depthwise", "block", "gated", "subclassed model"])
@pytest.mark.parametrize(
    "method",
    [
        lambda: kp.methods.ReDo(period=2, examples=1),
        lambda: kp.methods.ContinualBackprop(0.3, maturity=1, utility="adaptable"),
    ],
    ids=["redo", "continual backprop"],
)
def test_methods_revive_those_units_under_fit(name, method):
    keras.utils.set_random_seed(0)
    model = MODELS[name][0]()
    x = inputs_for(model)
    for units in kp.units.unit_map(model).reachable:
        kill(units, 1)
    assert kp.diagnostics.measure(model, x)["dead_fraction"] > 0.09
    used = method()
    treated = kp.with_methods(model, [used], verbose=False)
    treated.compile(keras.optimizers.Adam(1e-3), "mse", jit_compile=QUICKEST_PLAN != "graph")
    treated.fit(x, x.reshape(8, -1)[:, :3].astype("float32"), batch_size=2, verbose=0)
    assert int(used.resets.numpy()) >= MODELS[name][2]
    assert min(numpy(weight).min() for weight in model.weights) > -100


def test_dead_units_inside_a_block_are_seen_and_looking_changes_nothing():
    block = Block(name="block")
    model = stack((4, 6), block)
    block.ffn.layers[0].bias.assign(np.full(10, -99.0))

    def state():
        sizes = [
            (len(one._inbound_nodes), len(one._outbound_nodes)) for one in model._flatten_layers()
        ]
        return model.get_config(), sizes, [numpy(v).tolist() for v in model.variables]

    before = state()
    found = kp.diagnostics.measure(model, inputs_for(model))
    assert (found["layers"]["block/ffn/up"]["dead_fraction"], found["coverage"]) == (1, 1)
    assert found["dead_fraction"] == pytest.approx(10 / 12)
    assert state() == before


class Eager(keras.Layer):
    """It needs real tensors."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inner = layers.Dense(6, "relu", name="inner")

    def build(self, shape):
        self.inner.build(shape)

    def call(self, x):
        assert not isinstance(x, keras.KerasTensor)
        return self.inner(x)


def test_what_cannot_be_looked_into_is_named_with_its_share():
    parts = Eager(name="eager"), layers.GRU(2, name="gru"), layers.Dense(4, "relu", name="plain")
    model = stack((4, 6), *parts)
    sizes = {"eager": 36, "gru": 6 * 6 + 2 * 6, "rest": 8 + 12}
    found = kp.units.unit_map(model)
    measured = kp.diagnostics.measure(model, inputs_for(model))
    assert (found.seen, found.reached) == pytest.approx([sizes["rest"] / sum(sizes.values())] * 2)
    assert measured["coverage"] == pytest.approx(1 - sizes["gru"] / sum(sizes.values()))
    unseen = {name.split("/")[-3] for name, own in measured["layers"].items() if "unseen" in own}
    assert (unseen, "eager/inner" in measured["layers"]) == ({"gru"}, True)
    assert all(np.isscalar(value) for key, value in measured.items() if key != "layers")


class Own(keras.Layer):
    """Two dense layers and a ReLU, which `function` wires up."""

    def __init__(self, function):
        super().__init__()
        self.a = layers.Dense(6)
        self.b = layers.Dense(6)
        self.relu = layers.ReLU()
        self.function = function
        self.cache = {}

    def call(self, x, training=False):
        return self.function(self, x, training)


def eagerly(own, x, _):
    assert not isinstance(x, keras.KerasTensor)
    return own.relu(own.b(ops.relu(own.a(x))))


BLIND = {
    "Lambda": (lambda: [layers.Dense(6), layers.Lambda(lambda x: ops.relu(x))], 1),
    "maximum": (lambda: [Own(lambda own, x, _: own.relu(own.b(ops.maximum(own.a(x), 0))))], 1),
    "partly watched": (lambda: [Own(eagerly)], 1),
    "attention": (
        lambda: [Own(lambda s, x, _: ops.softmax(s.a(x) @ ops.swapaxes(s.b(x), 1, 2)) @ x)],
        2,
    ),
    "shared": (lambda: [Own(lambda own, x, _: own.relu(own.a(own.relu(own.a(x)))))], 1),
}


@pytest.mark.parametrize(("parts", "unseen"), BLIND.values(), ids=BLIND)
def test_an_activation_that_is_missed_lowers_the_coverage(parts, unseen):
    model = stack((4, 6), *parts())
    total = sum(weight.numpy().size for weight in model.weights if weight.ndim == 2)
    found = kp.diagnostics.measure(model, inputs_for(model))
    assert found["coverage"] == pytest.approx(1 - 36 * unseen / total)


def test_looking_builds_nothing_and_leaves_no_symbol_behind():
    def auxiliary(own, x, training):
        own.cache["h"] = own.a(x)
        return own.cache["h"] + own.b(x) if training else own.cache["h"]

    own = Own(auxiliary)
    model = keras.Sequential([own, layers.Dense(3)])
    x = np.ones((2, 6))
    model(x)
    own(x)
    cached = own.cache["h"]
    count = len(model.weights)
    kp.units.unit_map(model)
    assert own.cache["h"] is cached
    assert len(model.weights) == count


@pytest.mark.parametrize("read", [lambda kernel: kernel, ops.transpose])
def test_units_that_a_tied_weight_reads_are_not_reset(read):
    def tied(own, x, _):
        return ops.matmul(own.b(own.relu(own.a(x))), read(own.b.kernel))

    assert kp.units.unit_map(stack((6,), Own(tied))).reachable == []


def test_a_quantized_model_is_measured():
    model = stack((6,), layers.Dense(4, "relu", bias_initializer=keras.initializers.Constant(-99)))
    model.quantize("int8")
    assert kp.diagnostics.measure(model, inputs_for(model))["dead_fraction"] == 1


def test_a_layer_with_weights_of_its_own_needs_a_rule_that_fits():
    assert kp.units.unit_map(stack((6,), Affine(5), layers.ReLU())).seen == pytest.approx(1 / 3)

    class Wrong(Affine):
        pass

    kp.units.register(Wrong, lambda a: kp.units.Rule(reads=[(a.w, 0)]))
    with pytest.raises(ValueError, match="rule for Wrong must give, in `reads`.*length 6"):
        kp.units.unit_map(stack((6,), Wrong(5), layers.ReLU()))


def test_a_method_from_a_config_resets_every_kind_of_layer_as_a_new_one_does():
    model = MODELS["depthwise"][0]()
    stored = kp.methods.ReDo.from_config({"threshold": 0.1, "period": 9})
    assert len(kp.with_methods(model, [stored], verbose=False).touched_layers) == 3
    assert len(kp.with_methods(model, [kp.methods.ReDo()], verbose=False).touched_layers) == 3
