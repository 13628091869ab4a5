"""What a method declares has the documented effect on a user's own method."""

import keras
import numpy as np
import pytest
from drivers import both_drivers, by_fit, by_train, compiled, fit_task, linear_model
from helpers import QUICKEST_PLAN, blobs, small_mlp, small_stream
from keras import ops

import keras_plastic as kp

pytestmark = pytest.mark.filterwarnings("error::UserWarning:keras_plastic")


def declaring(base, **declarations):
    """An instance of a subclass of `base` that sets those attributes."""
    return type(base.__name__, (base,), declarations)()


class ZeroBiases(kp.methods.Method):
    reset_metric = "weights_reset"

    def build(self, setup):
        self.bias = setup.parameters[-1].variable
        self.resets = self.state(0, dtype="int")

    def after_step(self, step):
        step.every(2, self._reset)

    def _reset(self):
        self.bias.assign(ops.zeros(3))
        self.resets.assign_add(3)


def test_resets_are_reported_by_train_and_by_fit(capsys):
    result = kp.train(linear_model(), small_stream(), methods=[ZeroBiases()], plan=QUICKEST_PLAN)
    assert [row["weights_reset"] for row in result.tasks] == [2 * 3, 5 * 3]
    assert "weights reset: 15" in capsys.readouterr().out
    x, y = blobs().train.arrays(slice(32))
    compiled(linear_model(), [ZeroBiases()]).fit(x, y, batch_size=8, verbose=2)
    assert "Weights reset so far: 6" in capsys.readouterr().out


@pytest.mark.parametrize(("waits", "resets"), [(False, 6 * 3), (True, 2 * 3)])
def test_waiting_for_an_update_of_three_batches(waits, resets):
    method = declaring(ZeroBiases, waits_for_update=waits)
    optimizer = keras.optimizers.SGD(0.1, gradient_accumulation_steps=3)
    stream = small_stream(tasks=1, steps_per_task=12)
    kp.train(linear_model(), stream, optimizer=optimizer, methods=[method], plan=QUICKEST_PLAN)
    assert method.resets.numpy() == resets


@pytest.mark.parametrize(("writes", "bias"), [(True, 0), (False, -1)])
def test_constraints_follow_only_a_method_that_writes_weights(writes, bias):
    class Negative(kp.methods.Method):
        writes_weights = writes

        def build(self, setup):
            self.bias = setup.parameters[-1].variable

        def after_step(self, step):
            self.bias.assign(-ops.ones(3))

    head = keras.layers.Dense(3, bias_constraint="non_neg")
    by_fit(keras.Sequential([keras.Input((6,)), head]), small_stream(tasks=1), [Negative()])
    assert head.bias.numpy().tolist() == [bias] * 3


@both_drivers
@pytest.mark.parametrize("first", [True, False])
def test_ending_a_task_before_the_head_is_zeroed(drive, first):
    class Looks(kp.methods.Method):
        uses_task_boundaries = True
        ends_task_first = first

        def build(self, setup):
            self.kernel = setup.parameters[0].variable
            self.seen = self.state(self.kernel)

        def end_task(self, index):
            self.seen.assign(self.kernel)

    method = Looks()
    drive(linear_model(), small_stream(), [kp.methods.ZeroHead(), method])
    assert method.seen.numpy().any() == first


def test_a_method_that_needs_classes_refuses_a_regression():
    stream = kp.streams.slowly_changing_regression(tasks=1, steps_per_task=2)
    with pytest.raises(ValueError, match="ZeroBiases"):
        kp.train(linear_model(), stream, methods=[declaring(ZeroBiases, needs_classes=True)])


@pytest.mark.parametrize("stores", [True, False])
def test_stored_inputs_are_bytes_without_augmentation(stores):
    class LastBatch(kp.methods.Method):
        stores_examples = stores

        def build(self, setup):
            self.scaled = setup.storage.scaled
            self.x = self.state(np.zeros(setup.storage.spec.shape, setup.storage.spec.dtype))

        def after_step(self, step):
            self.x.assign(step.stored_x)

    images = np.random.default_rng(0).integers(1, 256, (16, 8, 8, 3), np.uint8)
    data = kp.data.from_arrays(images, np.arange(16) % 3, validation=0)
    stream = kp.streams.stationary(data, steps_per_task=1, batch_size=8, augment=True)
    method = LastBatch()
    kp.train(small_mlp(input_shape=(8, 8, 3)), stream, methods=[method], plan=QUICKEST_PLAN)
    stored = method.x.numpy()
    assert ({x.tobytes() for x in stored} <= {x.tobytes() for x in images}) == stores
    np.testing.assert_allclose(method.scaled(method.x.value), stored / 255, rtol=1e-6)


class Ages(kp.methods.Method):
    """Counts the steps for which each weight has been trained."""

    after_freezing = "per_weight"

    def build(self, setup):
        self.ages = [self.state(0.0) for _ in setup.parameters]

    def after_step(self, step):
        for age in self.ages:
            age.assign_add(1.0)


class Steps(kp.methods.Method):
    def build(self, setup):
        self.count = self.state(0.0)

    def after_step(self, step):
        self.count.assign_add(1.0)


def fit_with_first_layer(model, trainable):
    """Five steps."""
    model.get_layer("hidden1").trainable = trainable
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    fit_task(model, small_stream()[0])


def test_state_per_weight_stays_with_its_weight_and_kept_state_stays():
    ages, steps = Ages(), declaring(Steps, after_freezing="keep")
    model = kp.with_methods(small_mlp(), [ages, steps])
    for trainable in (True, False, True):
        fit_with_first_layer(model, trainable)
    assert [age.numpy() for age in ages.ages] == [10, 10, 15, 15]
    assert steps.count.numpy() == 15


def test_other_state_restarts_after_freezing():
    steps = Steps()
    model = kp.with_methods(small_mlp(), [steps])
    fit_with_first_layer(model, True)
    with pytest.warns(UserWarning, match="Steps starts anew"):
        fit_with_first_layer(model, False)
    assert steps.count.numpy() == 5


class CopyOfBias(kp.methods.Method):
    def build(self, setup):
        self.bias = setup.parameters[-1].variable
        self.copy = self.state(ops.ones_like(self.bias.value))

    def after_set_weights(self):
        self.copy.assign(self.bias.numpy())

    def after_add_classes(self, old_count):
        self.copy.assign(np.where(np.arange(self.copy.shape[0]) < old_count, self.copy.numpy(), -7))


def test_a_method_hears_of_weights_that_were_set():
    method = CopyOfBias()
    model = compiled(linear_model(), [method])
    model.train_on_batch(*blobs().train.arrays(slice(8)))
    model.set_weights([np.zeros((6, 3)), np.array([1, 2, 3])])
    assert method.copy.numpy().tolist() == [1, 2, 3]


def test_a_method_hears_of_added_classes_under_both_drivers():
    model = compiled(linear_model(), [CopyOfBias()])
    fit_task(model, small_stream()[0])
    assert kp.add_classes(model, 2).methods[0].copy.numpy().tolist() == [1, 1, 1, -7, -7]

    method, stream = CopyOfBias(), small_stream()
    first = kp.train(linear_model(), stream[:1], methods=[method], plan=QUICKEST_PLAN)
    kp.train(kp.add_classes(first.model, 2), stream[1:], after=first, plan=QUICKEST_PLAN)
    assert method.copy.numpy().tolist() == [1, 1, 1, -7, -7]


@both_drivers
def test_compiling_in_prepare_and_asking_for_the_reduction(drive):
    class Totals(kp.methods.Method):
        uses_task_boundaries = True

        def build(self, setup):
            self.compile, self.loss_is_sum = setup.compile, setup.loss_is_sum
            self.total = self.state(np.zeros(6, "float32"))

        def loss(self, step):
            assert not self.loss_is_sum()

        def prepare(self, task):
            add = self.compile(lambda x: self.total.assign_add(ops.sum(x, axis=0)))
            for x, _ in task.batches(4):
                add(x)

    x = np.random.default_rng(0).normal(size=(16, 6)).astype("float32")
    data = kp.data.from_arrays(x, np.arange(16) % 3, validation=0)
    method = Totals()
    drive(linear_model(), kp.streams.stationary(data, steps_per_task=2, batch_size=8), [method])
    np.testing.assert_allclose(method.total.numpy(), x.sum(axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("declarations", "message"),
    [
        ({"reset_metric": "unit_reset"}, "Steps.reset_metric` must be one of units_reset, weights"),
        ({"reset_metric": "units_reset"}, "Steps has a `reset_metric`, so its `build` must make"),
        ({"after_freezing": True}, "Steps.after_freezing` must be one of restart, keep, per_"),
        ({"writes_weights": "no"}, "Steps.writes_weights` must be True or False"),
    ],
)
def test_a_declaration_that_makes_no_sense_is_refused(declarations, message):
    with pytest.raises(ValueError, match=message):
        by_train(linear_model(), small_stream(), [declaring(Steps, **declarations)])


def test_state_per_weight_must_have_an_entry_for_each():
    class OfKernels(Ages):
        def build(self, setup):
            self.ages = [self.state(0.0) for p in setup.parameters if p.role == "kernel"]

    with pytest.raises(ValueError, match="`ages` needs an entry for each of the 4 param.*has 2"):
        kp.with_methods(small_mlp(), [OfKernels()])
