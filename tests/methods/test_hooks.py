import keras
import numpy as np
import pytest
from helpers import small_mlp, small_stream
from keras import ops

import keras_plastic as kp


class Recorder(kp.methods.Method):
    uses_task_boundaries = True

    def build(self, setup):
        self.counts = {name: self.state(0.0) for name in ("steps", "thirds", "tasks")}

    def after_step(self, step):
        self.counts["steps"].assign_add(1.0)
        index = ops.cast(step.index, "float32")
        step.when(ops.equal(step.index % 3, 0), lambda: self.counts["thirds"].assign_add(index))

    def end_task(self, task):
        self.counts["tasks"].assign_add(ops.cast(task, "float32") + 10)


@pytest.mark.parametrize("options", [{"steps_per_call": 2}, {"plan": "eager"}])
def test_hooks_run_when_they_should(options):
    recorder = Recorder()
    kp.train(small_mlp(), small_stream(tasks=3), methods=[recorder], verbose=False, **options)
    counts = {name: float(count) for name, count in recorder.counts.items()}
    assert counts == {"steps": 15, "thirds": 3 + 6 + 9 + 12, "tasks": 10 + 11}


class Gradients(kp.methods.Method):
    def __init__(self, change):
        self.change = change

    def gradients(self, gradients, step):
        return [self.change(g) for g in gradients]


def test_methods_compose_in_order():
    model = small_mlp()
    methods = [Gradients(ops.ones_like), Gradients(lambda g: 3 * g)]
    kp.train(model, small_stream(), optimizer="sgd", methods=methods, verbose=False)
    np.testing.assert_allclose(model.get_layer("head").bias.numpy(), -10 * 3 * 0.01, 1e-5)


class Peeks(kp.methods.Method):
    def end_task(self, task):
        pass


class ReturnsNothing(kp.methods.Method):
    def gradients(self, gradients, step):
        pass


class NeverActs(kp.methods.Method):
    def after_step(self, step):
        step.every(0, lambda: None)


def test_a_method_without_settings_does_not_drop_them():
    with pytest.raises(TypeError, match="ResetOptimizer takes no arguments.*'period': 100"):
        kp.methods.ResetOptimizer(period=100)


@pytest.mark.parametrize(
    ("method", "error", "message"),
    [
        (NeverActs(), ValueError, "period=0"),
        (Peeks(), ValueError, "uses_task_boundaries"),
        (ReturnsNothing(), ValueError, "must return a list of 4 gradients"),
        (Peeks, TypeError, "instances"),
    ],
)
def test_faulty_methods(method, error, message):
    with pytest.raises(error, match=message):
        kp.train(small_mlp(), small_stream(), methods=[method], verbose=False)


@pytest.mark.jax
def test_state_that_jax_would_lose_is_refused():
    hidden = keras.Variable(0.0)

    class Hides(kp.methods.Method):
        def after_step(self, step):
            hidden.assign_add(1.0)

    with pytest.raises(ValueError, match="keep them in its attributes"):
        kp.train(small_mlp(), small_stream(), methods=[Hides()], verbose=False)
