"""Mistakes in a user's method that would otherwise pass in silence."""

import numpy as np
import pytest
from drivers import both_drivers, by_train, linear_model
from helpers import small_stream
from keras import ops

import keras_plastic as kp

pytestmark = pytest.mark.filterwarnings("error::UserWarning:keras_plastic")
LOG = []


def method_with(**functions):
    return type("Mine", (kp.methods.Method,), functions)()


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("begin_task", ""),
        ("before_step", ""),
        ("on_task_end", ""),
        ("gradient", " Did you mean `gradients`"),
        ("penalties", " Did you mean `penalty`"),
    ],
)
def test_a_misspelt_hook(name, hint):
    method = method_with(**{name: lambda self, step: None})
    with pytest.warns(
        UserWarning, match=f"Mine.{name} is not a hook, so training never calls it.{hint}"
    ):
        kp.with_methods(linear_model(), [method])


def test_a_penalty_that_loss_hides():
    method = method_with(penalty=lambda self: 1.0, loss=lambda self, step: 2.0)
    with pytest.warns(UserWarning, match="penalty is never called"):
        kp.with_methods(linear_model(), [method])


class Appends(kp.methods.Method):
    def build(self, setup):
        self.losses, self.count, self.total = [], 0, 0.0

    def after_step(self, step):
        self.losses.append(step.loss)
        self.count += 1
        self.total += step.loss
        LOG.append(step.index)


@both_drivers
def test_python_state_in_a_compiled_hook(drive):
    with pytest.warns(UserWarning, match="Appends changes `LOG`, `count`, `losses`, `total` in"):
        drive(linear_model(), small_stream(tasks=1), [Appends()])


def test_the_same_is_right_in_an_eager_run():
    method = Appends()
    kp.train(linear_model(), small_stream(tasks=1), methods=[method], plan="eager")
    assert method.count == len(method.losses) == 5


class Rebinds(kp.methods.Method):
    uses_task_boundaries = True

    def build(self, setup):
        self.mean = np.zeros(6, "float32")

    def prepare(self, task):
        self.mean = task.arrays()[0].mean(axis=0)

    def loss(self, step):
        return self._overlap(step.x)

    def _overlap(self, x):
        return ops.sum(x * self.mean)


def test_a_value_from_prepare_that_the_step_would_never_see():
    with pytest.warns(UserWarning, match="Rebinds.prepare changes `mean` in Python"):
        by_train(linear_model(), small_stream(), [Rebinds()])


def test_a_list_that_prepare_appends_to():
    class Collects(kp.methods.Method):
        uses_task_boundaries = True

        def build(self, setup):
            self.means = []

        def prepare(self, task):
            self.means.append(task.arrays()[0].mean(axis=0))

    with pytest.warns(UserWarning, match="Collects.prepare changes `means` in Python"):
        by_train(linear_model(), small_stream(), [Collects()])


def test_a_list_of_an_enclosing_function_in_a_compiled_hook():
    indices = []
    method = method_with(after_step=lambda self, step: indices.append(step.index))
    with pytest.warns(UserWarning, match="Mine changes `indices` in Python"):
        by_train(linear_model(), small_stream(tasks=1), [method])


def test_a_loss_that_hides_an_inherited_penalty():
    class Mine(kp.methods.EWC):
        def loss(self, step):
            return step.loss

    with pytest.warns(UserWarning, match="Mine.penalty is never called"):
        kp.with_methods(linear_model(), [Mine()])


def test_a_private_helper_may_have_any_name():
    kp.with_methods(linear_model(), [method_with(_begin_task=lambda self: None)])


@pytest.mark.parametrize("name", ["loss", "prepare"])
def test_a_helper_with_a_hooks_name_is_refused(name):
    method = method_with(**{name: lambda self, first, second: None})
    with pytest.raises(TypeError, match=f"Mine.{name} has the name of a hook"):
        kp.with_methods(linear_model(), [method])


def test_a_hook_runs_whatever_its_argument_is_called_and_whoever_else_names_it():
    class Shrinks(kp.methods.Method):
        def build(self, setup):
            self.bias, self.of_examples = setup.parameters[-1].variable, setup.loss

        def loss(self, batch):
            return 2 * ops.sum(self.bias)

    model = linear_model()
    by_train(model, small_stream(), [Shrinks()])
    # Cross-entropy leaves the sum of the biases alone.
    assert model.get_weights()[1].sum() == pytest.approx(-10 * 0.1 * 2 * 3, rel=1e-4)
