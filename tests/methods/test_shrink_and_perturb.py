import keras
import numpy as np
import pytest
from helpers import QUICKEST_PLAN, assert_weights_close, small_mlp, small_stream

import keras_plastic as kp
from keras_plastic.methods import ShrinkAndPerturb


def run(method, model=None, *, tasks=1, steps=1, rate=0.0, plan=QUICKEST_PLAN, **options):
    model = model or small_mlp(width=512)
    stream = small_stream(tasks=tasks, steps_per_task=steps)
    optimizer = keras.optimizers.SGD(rate)
    kp.train(
        model, stream, optimizer=optimizer, methods=method, plan=plan, verbose=False, **options
    )
    return model


def kernel(model):
    return model.get_layer("hidden1").kernel.numpy()


@pytest.mark.parametrize(("every", "times"), [("step", 12), ("task", 2)])
def test_shrinks_every_step_or_between_tasks(every, times):
    model = run([ShrinkAndPerturb(0.9, 0.0, every=every)], tasks=3, steps=4)
    np.testing.assert_allclose(kernel(model), 0.9**times * kernel(small_mlp(width=512)), 1e-5)


def test_noise_is_a_fresh_draw_from_the_initializer_at_every_step():
    start, limit = kernel(small_mlp(width=512)), np.sqrt(6 / (6 + 512))
    once = run([ShrinkAndPerturb(0.5, 0.25, every="step")])
    noise = (kernel(once) - 0.5 * start) / 0.25
    assert np.abs(noise).max() == pytest.approx(limit, rel=0.01)
    assert noise.std() == pytest.approx(limit / np.sqrt(3), rel=0.05)
    assert abs(np.corrcoef(noise.ravel(), start.ravel())[0, 1]) < 0.1
    assert not once.get_layer("hidden1").bias.numpy().any()
    total = kernel(run([ShrinkAndPerturb(1.0, 1.0)], steps=16)) - start
    assert total.std() == pytest.approx(4 * limit / np.sqrt(3), rel=0.05)  # 16 if it repeated


@pytest.mark.slow
def test_equal_seeds_agree_on_every_plan_and_others_differ():
    def trained(**options):
        return run([ShrinkAndPerturb(0.9, 0.1)], small_mlp(), steps=3, rate=0.1, **options)

    reference = trained(seed=1, plan="xla_loop")
    assert_weights_close(reference, trained(seed=1, plan="xla_step"))
    assert_weights_close(reference, trained(seed=1, plan="eager"))
    assert not np.allclose(kernel(reference), kernel(trained(seed=2)), atol=1e-3)


def test_switched_off_it_is_the_baseline():
    off, baseline = (run(m, small_mlp(), rate=0.1) for m in ([ShrinkAndPerturb(1, 0)], []))
    assert_weights_close(off, baseline, 0)


def test_frozen_layers_are_left_alone():
    model = small_mlp()
    model.get_layer("hidden1").trainable = False
    run([ShrinkAndPerturb(0.5, 0.5, every="step")], model)
    np.testing.assert_array_equal(kernel(model), kernel(small_mlp()))


def test_an_lstm_keeps_its_forget_bias():
    lstm = keras.layers.LSTM(2)
    model = keras.Sequential([keras.layers.Reshape((2, 3)), lstm, keras.layers.Dense(3)])
    run([ShrinkAndPerturb(0, 1, every="step")], model, plan="eager")
    assert lstm.cell.bias.numpy().tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


def test_config_and_bad_settings():
    method = ShrinkAndPerturb(0.5, every="task")
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(method))
    assert (copy.shrink, copy.perturb, copy.every) == (0.5, 0.1, "task")
    with pytest.raises(ValueError, match="shrink=2"):
        ShrinkAndPerturb(2)


def test_settings_for_a_task_are_not_taken_for_every_step():
    with pytest.raises(ValueError, match='only 0.4 of each weight at every step.*every="task"'):
        ShrinkAndPerturb(0.4, 0.1)
    assert ShrinkAndPerturb(0.99).get_config() == {"shrink": 0.99, "perturb": 0.01, "every": "step"}
