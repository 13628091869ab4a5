"""The extended space, and the learner that is made for it."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import keras_plastic as kp
from keras_plastic.search._layer_space import LayerSpace
from keras_plastic.search._progressive_learner import ProgressiveLearner
from keras_plastic.search._q_learner import QLearner
from keras_plastic.search._space import Budget
from keras_plastic.search._strategies import ProgressiveStrategy, TrialOutcome
from keras_plastic.search._wide_space import WideSpace
from keras_plastic.search._widening import widened
from keras_plastic.zoo._architecture import branches_of, text_of
from keras_plastic.zoo._prior_string import parse


def budget(shape, flops, features, depth, calibrate):
    return Budget.checked(
        shape, max_flops=flops, max_features=features, max_depth=depth, calibrate=calibrate
    )


def space(shape=(16, 16, 3), flops=5e6, features=1000, depth=2, calibrate=True):
    return WideSpace("extended", budget(shape, flops, features, depth, calibrate))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3, 20])),
    flops=st.sampled_from([5e7, None, 3e5, 2e4]),
    features=st.sampled_from([8192, 10**6, 100, 16]),
    depth=st.sampled_from([12, 1]),
    calibrate=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_walk_ends_within_the_budget(shape, flops, features, depth, calibrate, seed):
    try:
        searched = space(shape, flops, features, depth, calibrate)
    except ValueError:
        reject()
    point, walk, random = searched.start, [], np.random.default_rng(seed)
    while not point.finished:
        walk.append(random.choice(searched.allowed(point)))
        point = searched.after(point, walk[-1])
    text = text_of(point.layers)
    layers = parse(text)
    assert [action for _, action in searched.path(layers)] == walk
    cost = kp.zoo.prior_cost(text, input_shape=shape)
    assert cost.flops <= (flops or np.inf)
    assert cost.features <= features
    assert all(sum(one.depth for one in b.values()) <= depth for b in branches_of(layers))
    assert calibrate or not any(layer.needs_calibration for layer in layers)


def test_what_the_space_holds():
    def words(searched):
        texts = (text_of(QLearner(searched, 0).sample(trial, 1.0)) for trial in range(40))
        found = {word.strip(",").partition("=")[0] for text in texts for word in text.split()}
        return {word for word in found if not word[0].isdigit()}

    pure = "conv same centred crelu fourier threshold maxpool avgpool sqrt gridpool mirror unit |"
    assert words(space(calibrate=False)) == set(pure.split())
    assert words(space()) == {*pure.split(), "whitened", "patches", "contrast"}
    with pytest.raises(ValueError, match="fits the budget"):
        space(flops=100)


@pytest.mark.parametrize(
    ("text", "flops", "expected"),
    [
        ("conv 3 3x3 crelu, gridpool 2", 1e9, "conv 125 3x3 crelu, gridpool 2"),
        ("conv 3 1x1, avgpool 4/4", 2 * 64 * 7.5, "conv 7 1x1, avgpool 4/4"),
        ("conv 2 3x3, conv 2 3x3, fourier 9", 1e9, "conv 2 3x3, conv 62 3x3, fourier 496"),
        ("conv 1 8x8 | residual 1", 1e9, "conv 500 8x8 | residual 7"),
    ],
)
def test_widening_fills_the_budget(text, flops, expected):
    assert text_of(widened(parse(text), (8, 8, 1), max_features=1000, max_flops=flops)) == expected


def best_found(searched, reward, epsilon, seed, trials=48):
    strategy, outcomes = ProgressiveStrategy(searched, seed), []
    for trial in range(trials):
        chance = strategy.epsilon(trial, trials) if epsilon is None else epsilon
        values = strategy.propose(trial, trials=trials, epsilon=chance, started=outcomes)
        outcomes.append(TrialOutcome(*values.values(), reward(values["architecture"])))
        strategy.record(outcomes[-1])
    new = [outcome.architecture for outcome in outcomes if outcome.share < 1]
    assert len(set(new)) == len(new)
    return max(outcome.reward for outcome in outcomes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("searched", "good"),
    [
        (space, "5x5 same patches contrast crelu threshold=1 mirror sqrt"),
        (
            lambda: LayerSpace("layers", budget((12, 12, 1), 1e6, 2000, 1, True)),
            "32 3x3 fourier bias=1 4/2",
        ),
    ],
    ids=["extended", "layers"],
)
def test_it_finds_a_better_best_than_chance(searched, good):
    def reward(text):
        words = text.partition("|")[0].replace(",", "").split()
        return np.mean([word in words for word in good.split()])

    learned, chance = (
        np.mean([best_found(searched(), reward, epsilon, seed) for seed in range(3)])
        for epsilon in (None, 1)
    )
    assert learned > chance + 0.1


def test_values_are_the_best_sums_of_credit_that_lie_ahead(monkeypatch):
    """Once every path has been met, Q of a first decision is that of its best prior."""
    searched = space((1, 1, 3), features=16, depth=1, calibrate=False)
    learner, random, credits = ProgressiveLearner(searched, 0), np.random.default_rng(0), {}

    def sums(point):
        if point.finished:
            learner.learn(point.layers, 0.5)
            return [0]
        found = []
        for action in searched.allowed(point):
            traits = searched.traits(point, action)
            own = sum(credits.setdefault(name, random.normal()) * traits[name] for name in traits)
            found += [own + rest for rest in sums(searched.after(point, action))]
        return found

    start = searched.after(searched.start, searched.actions.index(("branches", 1)))
    best, (only,) = max(sums(start)), searched.allowed(start)
    monkeypatch.setattr(learner, "_draw_credits", lambda _: credits)
    assert learner._draw_values(None).of(start, only) == pytest.approx(best)


def test_every_other_prior_is_grown_from_a_leader():
    searched, learner = space(), ProgressiveLearner(space(), 0)
    tried = [learner.sample(trial, 1, [], []) for trial in range(12)]
    for number, layers in enumerate(tried):
        learner.learn(layers, number / 12)
    own = {point.place: action for point, action in searched.path(tried[0])}

    def changes(trial):
        child = learner.sample(trial, 0, tried[:1], [text_of(layers) for layers in tried])
        return sum(own.get(point.place, action) != action for point, action in searched.path(child))

    assert {changes(trial) for trial in range(1, 12, 2)} == {1, 2}
    assert min(changes(trial) for trial in range(0, 12, 2)) > 2
