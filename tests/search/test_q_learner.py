import collections

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import keras_plastic as kp
from keras_plastic._base.seeds import generator
from keras_plastic.search._layer_space import LayerSpace
from keras_plastic.search._q_learner import QLearner, scheduled_epsilon
from keras_plastic.search._space import Budget
from keras_plastic.zoo._architecture import refuse_if_too_large, text_of
from keras_plastic.zoo._deep_prior import layers_of
from keras_plastic.zoo._prior_string import parse


def space(name="paper", shape=(28, 28, 1), flops=None, features=20000, depth=12, calibrate=True):
    budget = Budget.checked(
        shape, max_flops=flops, max_features=features, max_depth=depth, calibrate=calibrate
    )
    return LayerSpace(name, budget)


def test_the_schedule_is_the_papers():
    paper = [1.0] * 1500 + [step / 10 for step in range(9, -1, -1) for _ in range(100)]
    assert [scheduled_epsilon(trial, 2500) for trial in range(2500)] == paper
    assert [scheduled_epsilon(trial, 25) for trial in range(25)] == paper[::100]


def measured(text, shape):
    """(FLOPs, features, convolutions), from the words of the string alone."""
    (height, width, channels), flops, depth = shape, 0, 0
    for kind, *words in map(str.split, text.split(",")):
        if kind == "residual":
            filters = int(words[0])
            shortcut = 0 if channels == filters else channels
            flops += 2 * height * width * filters * (9 * channels + 9 * filters + shortcut)
            channels, depth = filters, depth + 2
        elif kind != "sqrt":
            size, _, stride = words[1 if kind == "conv" else 0].partition("/")
            window = int(size.split("x")[0])
            height, width = (
                len(range(0, side if "same" in words else side - window + 1, int(stride or 1)))
                for side in (height, width)
            )
            if kind == "conv":
                flops += 2 * height * width * window**2 * channels * int(words[0])
                channels = int(words[0]) * (2 if {"crelu", "fourier"} & set(words) else 1)
                depth += 1
    return flops, height * width * channels, depth


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    name=st.sampled_from(["layers", "paper"]),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3, 20]))
    | st.just((64, 64, 3)),
    flops=st.sampled_from([5e7, None, 3e6, 3e5, 2e4]),
    features=st.sampled_from([8192, 10**6, 500, 100, 16]),
    depth=st.sampled_from([12, 32, 3, 2, 1]),
    calibrate=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_walk_ends_within_the_budget_in_a_string_that_parses(
    name, shape, flops, features, depth, calibrate, seed
):
    try:
        searched = space(name, shape, flops, features, depth, calibrate)
    except ValueError:
        reject()
    point, walk, random = searched.start, [], np.random.default_rng(seed)
    while not point.finished:
        walk.append(random.choice(searched.allowed(point)))
        point = searched.after(point, walk[-1])
    text = text_of(point.layers)
    assert [action for _, action in searched.path(parse(text))] == walk
    found = np.array(measured(text, shape))
    assert (found > 0).all()
    assert (found <= (flops or np.inf, features, depth)).all()
    assert calibrate or not ("norm" in text or "whitened" in text)
    refuse_if_too_large(parse(text), shape)


def test_the_mask_hides_nothing_that_fits():
    def architectures(searched, point, masked):
        if point.finished:
            return {point.layers}
        actions = searched.allowed(point) if masked else range(len(searched.actions))
        following = filter(None, (searched.after(point, action) for action in actions))
        return set().union(*(architectures(searched, p, masked) for p in following))

    searched = space(shape=(4, 4, 1), flops=9000, features=40, depth=2)
    costs = {
        layers: kp.zoo.prior_cost(text_of(layers), input_shape=(4, 4, 1))
        for layers in architectures(searched, searched.start, False)
    }
    fitting = {key for key, cost in costs.items() if cost.flops <= 9000 and cost.features <= 40}
    assert architectures(searched, searched.start, True) == fitting != set(costs)


def test_what_the_spaces_hold():
    paper = space()
    assert all(a in paper.allowed(point) for point, a in paper.path(layers_of("dp_nas")))

    def words(searched):
        texts = (text_of(QLearner(searched, 0).sample(trial, 1.0)) for trial in range(40))
        return {word.strip(",") for text in texts for word in text.split() if word[0].isalpha()}

    basic = {"conv", "residual", "maxpool", "same"}
    pure = basic | {"avgpool", "sqrt", "crelu", "fourier", "centred", "bias=0.1"}
    assert words(space(flops=5e7)) == basic
    assert words(space("layers", flops=5e7, calibrate=False)) == pure
    assert words(space("layers", flops=5e7)) == pure | {"norm", "whitened", "bias=1"}
    with pytest.raises(ValueError, match="fits the budget"):
        space(features=15)


def test_updates_follow_the_bellman_equation():
    searched, table, episodes = space(flops=1e7), collections.defaultdict(lambda: 0.15), []
    learner = QLearner(searched, 3)
    for number, (text, reward) in enumerate(
        [("conv 16 3x3", 0.8), ("conv 16 3x3, maxpool 2/2", 0.9), ("conv 16 5x5/2", 0.05)], 1
    ):
        learner.learn(parse(text), reward)
        path = [(p.state, a, searched.allowed(p)) for p, a in searched.path(parse(text))]
        episodes.append((path, reward))
        for index in [-1, *generator(3, "replay", number).randint(number, size=49)]:
            path, final = episodes[index]
            for step in reversed(range(len(path))):
                if step == len(path) - 1:
                    target = final
                else:
                    state, _, allowed = path[step + 1]
                    target = max(table[state, action] for action in allowed)
                table[path[step][:2]] = 0.9 * table[path[step][:2]] + 0.1 * target
    assert {key: learner.table[key[0]][key[1]] for key in table} == pytest.approx(dict(table))
    assert text_of(learner.sample(0, 0.0)) == "conv 16 3x3, maxpool 2/2"


def test_q_learning_beats_random_search_on_a_known_reward():
    searched = space("layers", (12, 12, 1), 1e6, 2000, depth=2)

    def late_rewards(epsilon):
        learner, rewards = QLearner(searched, 0), []
        for trial in range(75):
            layers = learner.sample(trial, epsilon(trial))
            rewards.append(sum(word in text_of(layers) for word in ("fourier", "avg", "sqrt")) / 3)
            learner.learn(layers, rewards[-1])
        return np.mean(rewards[-12:])

    assert (
        late_rewards(lambda trial: scheduled_epsilon(trial, 75)) > late_rewards(lambda _: 1) + 0.2
    )
