"""The theory of "Plastic Learning with Deep Fourier Features", on our layers and training loop.

docs/theory.md says what these show.
"""

import keras
import numpy as np
import pytest
import scipy.optimize
from helpers import numpy

import keras_plastic as kp

PRINTED_CONSTANT = np.sqrt(2) * np.pi**2 / 2**8


def best_line_error(z):
    """The least maximum error of any line, to the sine or the cosine, within π/4 of z."""
    x = np.linspace(z - np.pi / 4, z + np.pi / 4, 201)
    line, one = np.column_stack([x, np.ones_like(x)]), np.ones((len(x), 1))
    within = np.block([[line, -one], [-line, -one]])
    return min(
        scipy.optimize.linprog([0, 0, 1], within, np.concatenate([y, -y]), bounds=(None, None)).fun
        for y in numpy(kp.layers.DeepFourier()(x[:, None])).T
    )


def test_proposition_1_needs_about_twice_its_printed_constant():
    centres = np.linspace(0, np.pi / 2, 21)  # the pair repeats every π/2, up to sign and order
    errors = np.array([best_line_error(z) for z in centres])
    assert centres[errors.argmax()] == pytest.approx(np.pi / 4)
    assert errors.max() == pytest.approx(0.105, abs=5e-4)
    assert errors[0] < PRINTED_CONSTANT < errors.max()


def gaps(layers, *, optima, tasks, steps, rate):
    """J after each task of gradient descent on J(θ) = ½‖θ − θ*‖², for a diagonal map θ.

    Both coordinates of θ* take the two `optima` in turn. J is 0 there, and μ is 1.
    """

    def loss(labels, outputs):
        targets = keras.ops.take(np.float32(optima), labels)[:, None]
        return keras.ops.sum((outputs - targets) ** 2, axis=-1) / 2

    model = keras.Sequential([keras.Input((2,))])
    for value in layers:
        start = keras.initializers.Constant(value)
        model.add(keras.layers.EinsumDense("ab,b->ab", 2, kernel_initializer=start))
    x = np.ones((2, 2), "float32")
    both = [kp.data.from_arrays(x, [name] * 2, validation=0) for name in "ab"]
    stream = kp.streams.from_datasets(both * (tasks // 2), steps_per_task=steps, batch_size=2)
    result = kp.train(model, stream, optimizer=keras.optimizers.SGD(rate), loss=loss, verbose=False)
    return np.array([task["train_loss"] for task in result.tasks]), model


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "printed_bound_holds"), [(1, True), (100, False)])
def test_theorem_1_holds_if_d_bounds_a_squared_distance(scale, printed_bound_holds):
    rate, steps = 0.1, 10
    found, _ = gaps([0.0], optima=(scale, -scale), tasks=40, steps=steps, rate=rate)
    q, d = (1 - rate) ** steps, scale * np.sqrt(2)
    assert found[-1] == pytest.approx((2 * d * q / (1 + q)) ** 2 / 2, rel=1e-4)  # the limit cycle

    def bound(d):
        return 2 * d * q / (rate * steps * (1 - q))

    assert (found.max() < bound(d)) == printed_bound_holds
    assert found.max() < bound(2 * d**2)  # the proof's reading: ‖θ*ₖ − θ*ₖ₋₁‖² ≤ 2D


@pytest.mark.slow
def test_theorem_2_holds_only_while_tasks_start_within_the_margin():
    options = {"tasks": 40, "steps": 60, "rate": 0.1}
    near, _ = gaps([1.0, 0.5], optima=(1, 0.6), **options)
    shallow, _ = gaps([0.5], optima=(1, -1), **options)
    deep, model = gaps([1.0, 0.5], optima=(1, -1), **options)
    assert max(near.max(), shallow.max(), deep[:4].max()) < 1e-4
    assert deep[-10:].min() > 0.5

    # The cause: each step multiplies u² − v² by 1 − (αg)², and a product of equal layers
    # cannot change its sign.
    u, v = model.get_weights()
    assert np.abs(u**2 - v**2).max() < 1e-3 * (1.0**2 - 0.5**2)
