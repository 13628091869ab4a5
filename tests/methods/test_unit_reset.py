"""The reset of chosen units, as a user's method calls it."""

import keras
import numpy as np
import pytest
from helpers import QUICKEST_PLAN, small_mlp, small_stream
from keras import ops

import keras_plastic as kp

CHOSEN = [np.arange(8) < 2, np.arange(8) > 4]


class ResetOnce(kp.methods.Method):
    def __init__(self, choose=None, zero_moments=False):
        self.choose = choose or (lambda units: dict(zip(units, CHOSEN, strict=True)))
        self.zero_moments = zero_moments

    def build(self, setup):
        self.reset = kp.methods.UnitReset(self, setup, zero_moments=self.zero_moments)

    def after_step(self, step):
        step.every(3, lambda: self.reset(self.choose(self.reset.units)))


def train(method, model, optimizer=None):
    stream = small_stream(tasks=1, steps_per_task=3)
    return kp.train(model, stream, optimizer=optimizer, methods=[method], plan=QUICKEST_PLAN)


@pytest.mark.parametrize("zero_moments", [False, True])
def test_chosen_units_start_anew_and_are_counted(zero_moments):
    model, optimizer = small_mlp(depth=2, activation="tanh"), keras.optimizers.Adam(0.0)
    before = [weight + 0.1 for weight in model.get_weights()]
    model.set_weights(before)
    result = train(ResetOnce(zero_moments=zero_moments), model, optimizer)
    first, first_bias, second, _, head, _ = model.get_weights()
    np.testing.assert_array_equal((first != before[0]).all(0), CHOSEN[0])
    np.testing.assert_array_equal(first_bias, before[1] * ~CHOSEN[0])
    assert not second[CHOSEN[0]].any()  # also where the second layer's units were drawn anew
    np.testing.assert_array_equal((second != before[2])[~CHOSEN[0]].all(0), CHOSEN[1])
    np.testing.assert_array_equal(head, before[4] * ~CHOSEN[1][:, None])
    zeroed = ~optimizer._velocities[0].numpy().any(0)
    np.testing.assert_array_equal(zeroed, CHOSEN[0] & zero_moments)
    assert result.tasks[-1]["units_reset"] == 5


def test_a_units_mean_is_over_all_its_outputs():
    model = kp.zoo.resnet18(input_shape=(8, 8, 1), width=4, activation="crelu")
    units = kp.units.unit_map(model).layers[0]
    values = np.random.default_rng(0).normal(size=(3, 8, 8, 4)).astype("float32")
    wanted = [values[..., [unit, unit + 2]].mean() for unit in range(2)]
    np.testing.assert_allclose(ops.convert_to_numpy(units.mean(values)), wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda units: CHOSEN, "takes a dict whose keys are among its `units`"),
        (
            lambda units: {units[0]: np.array([0, 1])},
            r"booleans of the shape \(8,\). Received: int",
        ),
        (lambda units: {units[0]: np.array([True])}, r"Received: bool of \(1,\)"),
    ],
)
def test_a_wrong_choice_is_refused(choose, message):
    with pytest.raises(ValueError, match=message):
        train(ResetOnce(choose), small_mlp())
