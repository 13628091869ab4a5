"""Each method against its formula, on a one-hidden-layer ReLU network trained in NumPy."""

import itertools

import keras
import numpy as np
import pytest
from helpers import QUICKEST_PLAN, blobs, numpy, small_mlp, small_stream
from keras import layers
from scipy.special import erfi

import keras_plastic as kp
from keras_plastic import methods
from keras_plastic._keras.batches import fixed_sample

RATE = 0.1


def forward(weights, x):
    h = np.maximum(x @ weights[0] + weights[1], 0)
    return h, h @ weights[2] + weights[3]


def gradients_of(weights, x, y):
    h, logits = forward(weights, x)
    odds = np.exp(logits)
    error = (odds / odds.sum(1, keepdims=True) - np.eye(3)[y]) / len(y)
    back = (error @ weights[2].T) * (h > 0)
    return [x.T @ back, back.sum(0), h.T @ error, error.sum(0)]


def batches(stream):
    return enumerate((batch for task in stream for batch in task.batches()), 1)


def descend(weights, gradients):
    return [w - RATE * g for w, g in zip(weights, gradients, strict=True)]


def start():
    return [w.astype(float) for w in small_mlp().get_weights()]


def train(method, model=None, stream=None, optimizer=None, **options):
    return kp.train(
        model or small_mlp(),
        stream or small_stream(),
        optimizer=optimizer or keras.optimizers.SGD(RATE),
        methods=[method],
        **{"plan": QUICKEST_PLAN} | options,
    )


def assert_weights(result, expected):
    for actual, wanted in zip(result.model.get_weights(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=2e-5)


def test_streaming_ewc():
    weights, means, fisher = start(), [0] * 4, [0] * 4
    for t, (x, y) in batches(small_stream()):
        gradients = gradients_of(weights, x, y)
        for i, (w, g) in enumerate(zip(weights, gradients, strict=True)):
            means[i], fisher[i] = 0.9 * means[i] + 0.1 * w, 0.5 * fisher[i] + 0.5 * g**2
            gradients[i] = g + 20 * fisher[i] / (1 - 0.5**t) * (w - means[i] / (1 - 0.9**t))
        weights = descend(weights, gradients)
    assert_weights(train(methods.StreamingEWC(20, anchor_decay=0.9, fisher_decay=0.5)), weights)


def test_upgd():
    weights, traces = start(), [0] * 4
    for t, (x, y) in batches(small_stream()):
        gradients = gradients_of(weights, x, y)
        traces = [0.9 * u - 0.1 * g * w for u, g, w in zip(traces, gradients, weights, strict=True)]
        utilities = [u / (1 - 0.9**t) for u in traces]
        largest = max(map(np.max, traces))
        gates = [1 / (1 + np.exp(-u / largest)) for u in utilities]
        parts = zip(weights, gradients, gates, strict=True)
        weights = [(1 - RATE * 0.2) * w - RATE * g * (1 - s) for w, g, s in parts]
    method = methods.UPGD(0, weight_decay=0.2, decay=0.9)
    assert_weights(train(method), weights)


def test_upgd_noise_is_gated():
    one = small_stream(tasks=1, steps_per_task=1)
    noisy, quiet = (
        train(methods.UPGD(sigma, decay=0), small_mlp(width=512), one) for sigma in (2.0, 0.0)
    )
    noise = noisy.model.get_weights()[0] - quiet.model.get_weights()[0]
    assert noise.std() == pytest.approx(RATE * 2.0 * 0.5, rel=0.05)


@pytest.mark.parametrize(("initial_scale", "restarts"), [(1e-3, False), (0.5, True)])
def test_trac(initial_scale, restarts):
    """As its paper states it: the optimizer moves weights of its own, and the model follows."""
    stream = small_stream(steps_per_task=7)
    first = weights = base = start()
    discounts = 1 - 0.1 ** np.arange(1, 7)
    descent, squares, scales = 1e-8, 0, []
    for _, (x, y) in batches(stream):
        gradients = gradients_of(weights, x, y)
        slope = sum(np.sum(g * (b - w)) for g, b, w in zip(gradients, base, first, strict=True))
        base = descend(base, gradients)
        descent, squares = discounts * descent - slope, discounts**2 * squares + slope**2
        tuners = initial_scale * erfi(descent / (np.sqrt(2 * squares) + 1e-8)) / erfi(0.5**0.5)
        scales.append(max(tuners.sum(), 0))
        weights = [w + scales[-1] * (b - w) for b, w in zip(base, first, strict=True)]
    assert (0 in scales) == restarts
    assert scales[-1] > 0
    method = methods.TRAC(initial_scale)
    assert_weights(train(method, stream=stream), weights)
    assert float(method.scale) == pytest.approx(scales[-1], rel=1e-3)


def test_c_chain():
    weights = before = start()
    mean_loss = mean_churn = 0
    for _, (x, y) in batches(small_stream()):
        h, logits = forward(weights, x)
        change = logits - forward(before, x)[1]
        error = 2 * change / change.size * (0.01 * mean_loss / mean_churn if mean_churn else 0)
        back = (error @ weights[2].T) * (h > 0)
        pulls = [x.T @ back, back.sum(0), h.T @ error, error.sum(0)]
        loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(y)), y])
        mean_loss = 0.8 * mean_loss + 0.2 * loss
        mean_churn = 0.8 * mean_churn + 0.2 * np.mean(change**2)
        before, weights = weights, descend(descend(weights, gradients_of(weights, x, y)), pulls)
    assert_weights(train(methods.CChain(0.01, decay=0.8)), weights)


def test_self_normalized_resets_wait_longer_for_a_unit_that_seldom_fires():
    """Two units fire on every example and on every tenth, and then both fall silent."""
    model = keras.Sequential([keras.Input((3,)), layers.Dense(3, "relu"), layers.Dense(1)])
    model.set_weights([np.eye(3), np.zeros(3), np.ones((3, 1)), np.zeros(1)])
    method = methods.SelfNormalizedResets(0.01, patience=20, window=50)
    model = kp.with_methods(model, [method], verbose=False)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    x = np.ones((10, 3), "float32")
    x[1:, 1] = -1
    for _ in range(40):
        model.train_on_batch(x, np.zeros(10))
    x[:, :2] = -1
    silent_until_reset = {}
    for silent in range(10, 70, 10):
        model.train_on_batch(x, np.zeros(10))
        for unit in np.flatnonzero(model.get_weights()[2] == 0):
            silent_until_reset.setdefault(unit, silent)
    assert 0.9**40 > 0.01 > 0.9**50
    assert silent_until_reset == {0: 20, 1: 50}


def test_weight_cap():
    weights = start()
    first = np.linalg.norm(weights[0], axis=0)
    cap = float(np.median(first))  # so some units start above it
    for _, (x, y) in batches(small_stream()):
        most = np.maximum(np.linalg.norm(weights[0], axis=0), cap)
        weights = descend(weights, gradients_of(weights, x, y))
        weights[0] *= np.minimum(1, most / np.linalg.norm(weights[0], axis=0))
    assert np.linalg.norm(weights[0], axis=0).max() > cap
    assert_weights(train(methods.WeightCap(cap)), weights)


def test_a_cap_that_cuts_back():
    weights = start()
    cap = float(np.median(np.linalg.norm(weights[0], axis=0)))
    for _, (x, y) in batches(small_stream()):
        weights = descend(weights, gradients_of(weights, x, y))
        weights[0] *= np.minimum(1, cap / np.linalg.norm(weights[0], axis=0))
    assert_weights(train(methods.WeightCap(cap, cut_back=True)), weights)


def test_weight_clipping():
    weights, bounds = start(), 0.3 * np.sqrt(6 / np.repeat([6 + 8, 8 + 3], 2))
    for _, (x, y) in batches(small_stream()):
        moved = descend(weights, gradients_of(weights, x, y))
        weights = [w.clip(-bound, bound) for w, bound in zip(moved, bounds, strict=True)]
    assert_weights(train(methods.WeightClipping(0.3)), weights)


def test_wasserstein():
    weights, initial = start(), [np.sort(w, axis=None) for w in start()]
    for _, (x, y) in batches(small_stream()):
        ranks = [w.ravel().argsort().argsort().reshape(w.shape) for w in weights]
        pulls = [2 * 0.7 * (w - w0[r]) for w, w0, r in zip(weights, initial, ranks, strict=True)]
        weights = descend(descend(weights, gradients_of(weights, x, y)), pulls)
    assert_weights(train(kp.regularizers.Wasserstein(0.7)), weights)


@pytest.mark.parametrize("width", [4, 8])
def test_parseval_leaves_out_the_head(width):
    weights = [w.astype(float) for w in small_mlp(width=width).get_weights()]
    gap = weights[0].T @ weights[0] - 2 * np.eye(width)
    regularizer = kp.regularizers.Parseval(0.05, scale=2)
    assert float(regularizer(weights[0])) == pytest.approx(0.05 * np.sum(gap**2), rel=1e-5)
    for _, (x, y) in batches(small_stream()):
        gradients, kernel = gradients_of(weights, x, y), weights[0]
        gradients[0] += 0.05 * 4 * kernel @ (kernel.T @ kernel - 2 * np.eye(width))
        weights = descend(weights, gradients)
    assert_weights(train(regularizer, small_mlp(width=width)), weights)


def test_parseval_finds_a_wrapped_head():
    hidden = layers.Dense(2, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((3, 2)), hidden, layers.TimeDistributed(layers.Dense(5))])
    assert float(sum(kp.regularizers.attach(model, kp.regularizers.Parseval(1)).losses)) == 0


def test_dash():
    weights, stream = start(), small_stream(blobs(20, validation=0))
    for t, (x, y) in batches(stream):
        weights = descend(weights, gradients_of(weights, x, y))
        if t == 5:
            x, y = (part[fixed_sample(20, 20)] for part in stream[1].arrays())
            first, second = (gradients_of(weights, x[r], y[r]) for r in (slice(12), slice(12, 20)))
            pulls = [-0.6 * 0.4 * a - 0.4 * b for a, b in zip(first, second, strict=True)]
            cosines = [
                (w * p).sum(0) / np.sqrt((w * w).sum(0) * (p * p).sum(0))
                for w, p in zip(weights, pulls, strict=True)
            ]
            assert cosines[0].min() < 0.1 < cosines[0].max()
            weights = [w * c.clip(0.1, 1) for w, c in zip(weights, cosines, strict=True)]
    assert_weights(train(methods.DASH(0.1, decay=0.6, batch_size=12), stream=stream), weights)


@pytest.mark.parametrize("utility", ["gradient", "magnitude"])
@pytest.mark.parametrize("rule", ["share", "threshold"])
def test_selective_reinitialization(rule, utility):
    one = small_stream(tasks=1, steps_per_task=1)
    before = start()
    gradients = gradients_of(before, *next(one[0].batches()))
    method = methods.SelectiveReinitialization(
        **{"share": 0, rule: 0.25}, period=1, utility=utility
    )
    after = train(method, stream=one, optimizer=keras.optimizers.SGD(0.0)).model.get_weights()
    for place in (0, 2):
        worth = np.abs(before[place] * (gradients[place] if utility == "gradient" else 1))
        limit = np.quantile(worth, 0.25) if rule == "share" else 0.25 * worth.mean()
        np.testing.assert_array_equal(after[place] != before[place], worth < limit)


def test_a_share_of_less_than_one_weight_is_a_chance():
    method = methods.SelectiveReinitialization(0.01, period=1)
    result = train(method, stream=small_stream(steps_per_task=200))
    assert result.tasks[-1]["weights_reset"] == pytest.approx(0.01 * 83 * 400, rel=0.15)


def test_hare_and_tortoise_evaluates_and_ends_on_the_slow_copy():
    stream, fast, slow, losses = small_stream(), start(), start(), []
    for t, (x, y) in batches(stream):
        fast = descend(fast, gradients_of(fast, x, y))
        slow = [0.7 * s + 0.3 * f for s, f in zip(slow, fast, strict=True)]
        fast = slow if t % 4 == 0 else fast
        if t % 5 == 0:
            x, y = stream[t // 5 - 1].arrays("test")
            logits = forward(slow, x)[1]
            losses.append(np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(y)), y]))
    result = train(methods.HareAndTortoise(4, momentum=0.7))
    assert_weights(result, slow)
    assert [task["test_loss"] for task in result.tasks] == pytest.approx(losses, rel=1e-4)


@pytest.mark.slow
def test_normalize_and_project():
    one = small_stream(tasks=1, steps_per_task=1)
    free, projected = (
        train(methods.NormalizeAndProject(period), small_mlp(normalization="layer"), one)
        for period in (2, 1)
    )
    kernel, *rest = free.model.get_weights()
    assert_weights(projected, [kernel * np.linalg.norm(start()[0]) / np.linalg.norm(kernel), *rest])
    with pytest.raises(ValueError, match="normalization='layer'"):
        train(methods.NormalizeAndProject())
    free = train(methods.Method(), stream=one, plan="eager").model.get_weights()
    hidden = train(methods.NormalizeAndProject(kernels="hidden"), stream=one, plan="eager")
    assert_weights(
        hidden, [free[0] * np.linalg.norm(start()[0]) / np.linalg.norm(free[0]), *free[1:]]
    )


def test_projecting_at_every_step_leaves_kernels_that_do_not_move():
    model, same = (small_mlp(normalization="layer") for _ in range(2))
    result = train(methods.NormalizeAndProject(), model, optimizer=keras.optimizers.SGD(0.0))
    assert_weights(result, same.get_weights())


@pytest.mark.slow
@pytest.mark.parametrize(("centred", "zero_moments"), [(False, True), (True, True), (True, False)])
def test_redo_resets_the_dormant_units_and_their_moments(centred, zero_moments):
    model, stream = small_mlp(), small_stream(tasks=1, steps_per_task=3)
    model.get_layer("hidden1").bias.assign([-9, 0, 4, 0, -1, 0, 0, 0.1])
    before, optimizer = model.get_weights(), keras.optimizers.Adam(0.0)
    h, _ = forward(before, list(stream[0].batches())[2][0])
    activity = np.abs(h - h.mean(0) * centred).mean(0)
    dormant = activity / activity.mean() <= (0.7 if centred else 0.15)
    assert 1 < dormant.sum() < 7
    method = methods.ReDo(
        0.7 if centred else 0.15, period=3, examples=8, centred=centred, zero_moments=zero_moments
    )
    kernel, bias, head, _ = train(method, model, stream, optimizer).model.get_weights()
    np.testing.assert_array_equal((kernel != before[0]).all(0), dormant)
    np.testing.assert_array_equal(bias, before[1] * ~dormant)
    np.testing.assert_array_equal(head, before[2] * ~dormant[:, None])
    zeroed = ~optimizer._velocities[2].numpy().any(1)
    np.testing.assert_array_equal(zeroed, dormant if zero_moments else ~h.any(0))
    assert int(method.resets) == dormant.sum()


@pytest.mark.parametrize(
    ("batch_size", "period", "judged"),
    [(1, 70, slice(6, 70)), (10, 9, slice(20, 90)), (8, 3, slice(0, 72))],
    ids=["the last 64", "whole batches", "three periods"],
)
def test_redo_judges_units_by_64_examples_at_any_batch_size(batch_size, period, judged):
    stream = small_stream(tasks=1, steps_per_task=judged.stop // batch_size, batch_size=batch_size)
    model = small_mlp(width=64)
    before = model.get_weights()
    x = np.concatenate([x for x, _ in stream[0].batches()])
    activity = forward(before, x[judged])[0].mean(0)
    dormant = activity / activity.mean() <= 0.5
    by_one_batch = forward(before, x[-batch_size:])[0].mean(0)
    assert (dormant != (by_one_batch / by_one_batch.mean() <= 0.5)).any()
    method = methods.ReDo(0.5, period=period)
    kernel = train(method, model, stream, keras.optimizers.SGD(0.0)).model.get_weights()[0]
    np.testing.assert_array_equal((kernel != before[0]).all(0), dormant)
    assert int(method.resets) == dormant.sum() > 0


def test_redo_finds_a_constant_fourier_unit_at_batch_1():
    model = small_mlp(activation="fourier")
    kernel, bias = model.get_layer("hidden1").get_weights()
    kernel[:, 2] = 0
    model.get_layer("hidden1").set_weights([kernel, bias + 1])
    stream = small_stream(tasks=1, steps_per_task=64, batch_size=1)
    train(methods.ReDo(period=64), model, stream, keras.optimizers.SGD(0.0))
    assert (model.get_weights()[0] != kernel).all(0).tolist() == [False, False, True, False]


def test_by_default_the_tortoise_keeps_up_with_a_short_training():
    weights = slow = start()
    for t, (x, y) in batches(small_stream()):
        weights = descend(weights, gradients_of(weights, x, y))
        momentum = t / (9 + t)
        slow = [momentum * s + (1 - momentum) * w for s, w in zip(slow, weights, strict=True)]
    assert_weights(train(methods.HareAndTortoise()), slow)


@pytest.mark.parametrize("utility", ["contribution", "adaptable"])
def test_continual_backprop(utility):
    """Its fresh weights are a constant here, so that NumPy can follow it through replacements."""
    model = keras.Sequential(
        [
            keras.Input((6,)),
            layers.Dense(8, "relu", kernel_initializer=keras.initializers.Constant(0.2)),
            layers.Dense(3),
        ]
    )
    weights, stream, replaced = start(), small_stream(steps_per_task=8), 0
    model.set_weights(weights)
    age, worth, mean, owed = np.zeros(8), np.zeros(8), np.zeros(8), 0.0
    for _, (x, y) in batches(stream):
        h, _ = forward(weights, x)
        weights = descend(weights, gradients_of(weights, x, y))
        age, mean = age + 1, 0.9 * mean + 0.1 * h.mean(0)
        usual = mean / (1 - 0.9**age)
        value = np.abs(h).mean(0)
        if utility == "adaptable":
            value = np.abs(h - usual).mean(0) / np.abs(weights[0]).mean(0)
        worth = 0.9 * worth + 0.1 * value * np.abs(weights[2]).mean(1)
        due, owed = divmod(owed + 0.1875 * (age > 3).sum(), 1)
        for unit in np.argsort(np.where(age > 3, worth / (1 - 0.9**age), np.inf))[: int(due)]:
            weights[3] += usual[unit] * weights[2][unit]
            weights[0][:, unit], weights[1][unit], weights[2][unit] = 0.2, 0, 0
            age[unit] = worth[unit] = mean[unit] = 0
            replaced += 1
    method = methods.ContinualBackprop(0.1875, maturity=3, decay=0.9, utility=utility)
    result = train(method, model, stream)
    assert_weights(result, weights)
    assert int(method.resets) == result.tasks[-1]["units_reset"] == replaced > 8


def test_under_adam_a_replaced_weight_counts_its_own_steps():
    """Two hidden layers, so that some weights lie between units of different ages."""

    class Notes(methods.Method):
        def gradients(self, gradients, step):
            noted.append([list(map(numpy, gradients)), model.get_weights()])
            return gradients

    noted, model = [], small_mlp(depth=2, width=4, activation="sin")
    rates = keras.optimizers.schedules.ExponentialDecay(0.01, 1, 0.9)
    method = methods.ContinualBackprop(0.06, maturity=2)
    optimizer, stream = keras.optimizers.Adam(rates), small_stream(steps_per_task=10)
    kp.train(model, stream, optimizer=optimizer, methods=[Notes(), method], plan="eager")
    mean, square, count, late = *np.zeros((3, 4, 4)), 0
    for t, ((gradients, before), (_, after)) in enumerate(itertools.pairwise(noted)):
        g, count = gradients[2], count + 1
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g**2
        rate = 0.01 * 0.9**t * np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        wanted = before[2] - rate * mean / (np.sqrt(square) + 1e-7)
        kept = after[2].any(axis=1)[:, None] & after[4].any(axis=1)  # reset: no outgoing weights
        np.testing.assert_allclose(after[2][kept], wanted[kept], atol=1e-6)
        late += np.sum(kept & (count <= t))
        mean, square, count = mean * kept, square * kept, count * kept
    assert late > 50


def test_own_step_counts_hold_late_in_a_run_and_beside_a_frozen_kernel():
    model, adam = small_mlp(depth=2), keras.optimizers.Adam()
    model.get_layer("head").kernel.trainable = False
    adam.build(model.trainable_variables)
    adam.variables[0].assign(2**24 + 4)
    result = train(methods.ContinualBackprop(0.2, maturity=1), model, optimizer=adam, plan="eager")
    assert result.tasks[-1]["units_reset"] > 5
    assert max(np.abs(weight).max() for weight in model.get_weights()) < 2


def test_an_embeddings_absent_rows_are_not_taken_for_useless():
    """By their gradient all rows but four would go. By magnitude, only the three tiny values do."""
    words = layers.Embedding(500, 4)
    model = keras.Sequential([keras.Input((), dtype="int32"), words, layers.Dense(1)])
    before = np.ones((500, 4), "float32")
    tiny = [2, 70, 499], [0, 3, 1]
    before[tiny] = 1e-3
    words.set_weights([before])
    method = methods.SelectiveReinitialization(0, threshold=0.01, period=1)
    model = kp.with_methods(model, [method])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.train_on_batch(np.arange(4), np.ones(4))
    np.testing.assert_array_equal(np.nonzero(words.get_weights()[0] != before), tiny)


def test_continual_backprop_moves_a_constant_contribution_into_the_next_batch_norm():
    model = keras.Sequential(
        [
            keras.Input((4, 4, 1)),
            layers.Conv2D(2, 1, kernel_initializer="zeros", bias_initializer="ones"),
            kp.layers.DeepFourier(),
            layers.Conv2D(3, 2, use_bias=False),
            layers.BatchNormalization(momentum=1.0),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )
    stream = small_stream(blobs(shape=(4, 4, 1)), tasks=1, steps_per_task=1)
    x, _ = stream[0].arrays()
    before, method = np.array(model(x)), methods.ContinualBackprop(0.5, maturity=0)
    train(method, model, stream, keras.optimizers.SGD(0.0))
    assert int(method.resets) == 1
    np.testing.assert_allclose(np.array(model(x)), before, atol=1e-5)


@pytest.mark.parametrize("method", [methods.ResetOptimizer(), methods.ZeroHead()], ids=repr)
def test_resets_between_tasks(method):
    weights, velocity = start(), [0] * 4
    for t, (x, y) in batches(small_stream()):
        velocity = [0.9 * v + g for v, g in zip(velocity, gradients_of(weights, x, y), strict=True)]
        weights = descend(weights, velocity)
        if t == 5 and isinstance(method, methods.ZeroHead):
            weights[2:], velocity[2:] = [0 * w for w in weights[2:]], [0, 0]
        elif t == 5:
            velocity = [0] * 4
    assert_weights(train(method, optimizer=keras.optimizers.SGD(RATE, 0.9)), weights)


@pytest.mark.slow
def test_a_fresh_network_forgets_the_first_task():
    def after(seed):
        model, optimizer = (
            small_mlp(normalization="batch", seed=seed),
            keras.optimizers.Adagrad(RATE),
        )
        result = train(methods.FreshNetwork(), model, optimizer=optimizer)
        assert int(optimizer.iterations) == 5
        return result.tasks

    first, second = after(0), after(1)
    assert first[0] != second[0]
    assert first[1] == second[1]


def test_layers_left_out_are_named(capsys):
    model = keras.Sequential(
        [layers.Dense(4, name="plain"), layers.Dense(4), kp.layers.DeepFourier(), layers.Dense(3)]
    )
    train(methods.ReDo(), model, plan="eager")
    printed = capsys.readouterr().out
    assert "but not in plain" in printed
    with pytest.raises(ValueError, match="no units to reset"):
        train(methods.ReDo(), small_mlp(depth=0))
