"""What hooks can see, against NumPy."""

import keras
import numpy as np
import pytest
from drivers import both_drivers, compiled, cross_entropy, fit_task, linear_model, softmax
from helpers import assert_weights_close, blobs, numpy, small_mlp, small_stream
from keras import ops
from own_models import DICT_X, LABELS, TARGETS, TWO_LOSSES, with_backbone

import keras_plastic as kp

PROBE = np.random.default_rng(2).normal(size=(8, 6)).astype("float32")


class Looks(kp.methods.Method):
    def build(self, setup):
        self.setup, self.spec = setup, setup.batch_spec
        shapes = dict.fromkeys(["outputs", "call", "doubled", "model"], (8, 3))
        shapes |= {"x": (8, 6), "losses": (8,), "gradient": (6, 3)}
        self.saw = {name: self.state(np.zeros(shape, "float32")) for name, shape in shapes.items()}

    def gradients(self, gradients, step):
        setup = self.setup
        doubled = [2 * parameter.variable for parameter in setup.parameters]
        found = {
            "x": step.x,
            "outputs": step.outputs,
            "call": setup.call(PROBE),
            "doubled": setup.call(PROBE, doubled),
            "model": setup.model(PROBE),
            "losses": setup.loss(step.y, step.outputs),
            "gradient": setup.gradients(lambda: ops.mean(setup.loss(step.y, setup.call(PROBE))))[0],
        }
        for name, value in found.items():
            self.saw[name].assign(value)
        return gradients


@both_drivers
@pytest.mark.parametrize("activation", [None, "softmax"])
def test_the_batch_outputs_another_pass_losses_and_gradients(drive, activation):
    model, stream = linear_model(activation), small_stream(tasks=1, steps_per_task=1)
    kernel, ((x, y),) = model.get_weights()[0], stream[0].batches()
    method = Looks()
    drive(model, stream, [method])
    expected = {
        "x": x,
        "outputs": x @ kernel,
        "call": PROBE @ kernel,
        "doubled": 2 * PROBE @ kernel,
        "model": softmax(PROBE @ kernel) if activation else PROBE @ kernel,
        "losses": cross_entropy(x @ kernel, y)[0],
        "gradient": PROBE.T @ cross_entropy(PROBE @ kernel, y)[1],
    }
    for name, value in expected.items():
        np.testing.assert_allclose(method.saw[name].numpy(), value, atol=1e-5, err_msg=name)
    assert [(s.shape, s.dtype) for s in method.spec] == [((8, 6), "float32"), ((8,), "int32")]


class Squares(kp.methods.Method):
    def loss(self, step):
        return ops.mean(ops.square(step.outputs)) - step.loss


@both_drivers
def test_a_method_can_replace_the_loss(drive):
    model, stream = linear_model("softmax"), small_stream(tasks=1, steps_per_task=1)
    kernel, ((x, _),) = model.get_weights()[0], stream[0].batches()
    drive(model, stream, [Squares()])
    expected = kernel - 0.1 * x.T @ (2 * x @ kernel / 24)
    np.testing.assert_allclose(model.get_weights()[0], expected, atol=1e-5)


class CallsTheModel(kp.methods.Method):
    def __init__(self, strength):
        self.strength = strength

    def build(self, setup):
        self.model, self.key = setup.model, setup.watch(setup.model.get_layer("hidden1"))
        self.rows = self.state(np.zeros((8, 8), "float32"))

    def penalty(self):
        return self.strength * ops.mean(ops.square(self.model(PROBE[:3])))

    def after_step(self, step):
        self.rows.assign(step.watched[self.key])


@both_drivers
def test_a_penalty_may_call_the_model_and_is_not_watched(drive):
    def trained(strength):
        resets = [
            kp.methods.ReDo(0.5, period=1, examples=1),
            kp.methods.ContinualBackprop(0.2, maturity=1),
        ]
        model, method = small_mlp(), CallsTheModel(strength)
        drive(model, small_stream(tasks=1, steps_per_task=1), [method, *resets])
        return model.get_weights()[-1], method.rows.numpy()

    ((x, _),) = small_stream(tasks=1, steps_per_task=1)[0].batches()
    (plain, _), (bias, rows) = trained(0.0), trained(1.0)
    np.testing.assert_allclose(rows, numpy(small_mlp().get_layer("hidden1")(x)), atol=1e-5)
    np.testing.assert_allclose(bias - plain, -0.2 / 3 * numpy(small_mlp()(PROBE[:3])).mean(0), 1e-3)


PREPARED = []
"""What `Means.prepare` was given."""


class Means(kp.methods.Method):
    """Between tasks, the bias becomes the shares of the classes that were just seen."""

    uses_task_boundaries = True

    def build(self, setup):
        self.bias, self.shares = setup.parameters[-1].variable, self.state(np.zeros(3, "float32"))

    def prepare(self, task):
        x, y = task.arrays()
        PREPARED.append((task.index, x, [len(x) for x, _ in task.batches(10, most=25)]))
        self.shares.assign(self.shares + np.bincount(y, minlength=3) / len(y))

    def end_task(self, task):
        self.bias.assign(self.shares)


@both_drivers
def test_between_tasks_a_method_has_the_tasks_data_eagerly(drive):
    stream = kp.streams.split_classes(
        blobs(validation=0), classes_per_task=1, class_order=[2, 0, 1], batch_size=8
    )
    model = linear_model()
    PREPARED.clear()
    drive(model, stream, [Means()], rate=0.0)
    np.testing.assert_array_equal(model.get_weights()[1], [1, 0, 1])
    for task, (index, x, sizes) in zip(stream[:2], PREPARED, strict=False):
        assert (index, sizes) == (task.index, [10, 10, 5])
        np.testing.assert_array_equal(np.sort(x, axis=0), np.sort(task.arrays()[0], axis=0))


def test_a_fit_that_resumes_prepares_its_task_once():
    method = Means()
    model, task = compiled(linear_model(), [method], 0.0), small_stream()[0]
    fit_task(model, task)
    once = method.shares.numpy()
    fit_task(model, task, initial_epoch=1, epochs=2)
    np.testing.assert_array_equal(method.shares.numpy(), once)
    assert once.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="which a generator cannot give"):
        model.fit(task.batches())


@pytest.mark.filterwarnings("error:Means.prepare")
def test_a_callbacks_copy_after_an_epoch_has_what_prepare_gathers(tmp_path):
    model, file = compiled(linear_model(), [Means()]), tmp_path / "copy.keras"
    first, second = small_stream()
    fit_task(model, first, epochs=2, callbacks=[keras.callbacks.ModelCheckpoint(file)])
    copy = keras.saving.load_model(file, {"Means": Means})
    for each in (model, copy):  # counted once, however often it was saved
        assert each.methods[0].shares.numpy().sum() == pytest.approx(1)
        fit_task(each, second)
    np.testing.assert_allclose(copy.get_weights()[1], model.get_weights()[1], atol=1e-6)


def test_a_copy_from_the_middle_of_an_epoch_says_what_it_lacks(tmp_path):
    model, file = compiled(linear_model(), [Means()]), tmp_path / "early.keras"
    saver = keras.callbacks.ModelCheckpoint(file, save_freq=3)
    fit_task(model, small_stream()[0], callbacks=[saver])
    with pytest.warns(UserWarning, match="Means.prepare has not seen the task"):
        fit_task(keras.saving.load_model(file, {"Means": Means}), small_stream()[1])


class Fisher(kp.methods.Method):
    uses_task_boundaries = True

    def build(self, setup):
        self.setup, self.found = setup, []

    def prepare(self, task):
        setup, (x, y) = self.setup, task.arrays()
        gradient, _ = setup.gradients(lambda: ops.mean(setup.loss(y, setup.call(x))))
        self.found.append((numpy(gradient), keras.models.clone_model(setup.model)))


@both_drivers
def test_between_tasks_a_method_has_gradients_and_the_model_as_it_is(drive):
    model, stream = linear_model("softmax"), small_stream(blobs(8, validation=0), steps_per_task=1)
    method = Fisher()
    drive(model, stream, [method], rate=0.0)
    (x, y), (gradient, clone) = stream[0].arrays(), method.found[0]
    np.testing.assert_allclose(
        gradient, x.T @ cross_entropy(x @ model.get_weights()[0], y)[1], atol=1e-5
    )
    assert clone.layers[-1].activation is keras.activations.softmax


def two_views():
    a, b, head = keras.Input((6,)), keras.Input((6,)), keras.layers.Dense(3, "softmax")
    cast = keras.layers.Activation("linear", dtype="float64")
    return (
        keras.Model([a, b], [cast(head(a)), cast(head(b))]),
        [PROBE, -3 * PROBE],
        [LABELS[:8]] * 2,
    )


def padded():
    layers = [keras.layers.Embedding(9, 4, mask_zero=True), keras.layers.Dense(3, "softmax")]
    model, x = (
        keras.Sequential([keras.Input((5,), dtype="int32"), *layers]),
        np.array([[1, 2, 0, 0, 0], [2, 2, 1, 1, 0]]),
    )
    layers[1].bias.assign([-5.0, 0, 0])
    return model, x, x


@pytest.mark.parametrize("make", [two_views, padded])
def test_the_examples_losses_make_up_the_loss_of_keras(make):
    class Records(kp.methods.Method):
        def build(self, setup):
            self.setup, self.mean = setup, self.state(0.0)

        def gradients(self, gradients, step):
            self.mean.assign(ops.mean(self.setup.loss(step.y, self.setup.call(step.x))))
            return gradients

    model, x, y = make()
    method = Records()
    model = kp.with_methods(model, [method], verbose=False)
    model.compile("sgd", ["sparse_categorical_crossentropy"] * len(model.outputs))
    loss = model.train_on_batch(x, y, return_dict=True)["loss"]
    assert float(method.mean) == pytest.approx(float(loss), rel=1e-5)


class Again(kp.methods.Method):
    """Trains on the batch by a pass of its own, in place of the step's."""

    def build(self, setup):
        self.setup = setup

    def loss(self, step):
        losses = self.setup.loss(step.y, self.setup.call(step.x, training=True), step.sample_weight)
        return ops.mean(losses) - step.loss


def test_nested_inputs_targets_and_weights():
    plain, model = with_backbone(), with_backbone()
    model.set_weights(plain.get_weights())
    weights = np.linspace(0, 2, len(LABELS), dtype="float32")
    options = {"sample_weight": weights, "batch_size": 24, "shuffle": False, "verbose": 0}
    for each in (plain, kp.with_methods(model, [Again()])):
        each.compile("sgd", **TWO_LOSSES)
        each.fit(DICT_X, [LABELS, TARGETS], **options)
    for each in (plain, model):  # the second pass counts in the moving statistics too
        for statistic in each.get_layer("backbone").get_layer("norm").non_trainable_weights:
            statistic.assign(0 * statistic)
    assert_weights_close(model, plain)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda setup: setup.call(PROBE, [1.0]), "a value for each of the 2 parameters"),
        (lambda setup: setup.gradients(lambda: setup.call(PROBE)), r"a scalar. Received: \(8, 3\)"),
    ],
)
def test_a_wrong_question_is_named(ask, message):
    class Asks(kp.methods.Method):
        def build(self, setup):
            ask(setup)

    with pytest.raises(ValueError, match=message):
        kp.with_methods(linear_model(), [Asks()])


def test_each_examples_loss_needs_a_compiled_one():
    class Own(keras.Sequential):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return ops.mean(y_pred)

    model = kp.with_methods(Own([keras.Input((6,)), keras.layers.Dense(3)]), [Again()])
    model.compile("sgd")
    with pytest.raises(ValueError, match="Own has its own `compute_loss`"):
        model.train_on_batch(PROBE, np.zeros(8))
