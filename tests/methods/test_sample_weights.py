"""A row of weight 0 teaches a method nothing, and other weights count as they do in the loss."""

import keras
import numpy as np
import pytest
from drivers import compiled, linear_model, softmax
from helpers import assert_weights_close, numpy

import keras_plastic as kp
from keras_plastic import methods

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(24, 6)).astype("float32")
Y = np.arange(24) % 2
WEIGHTS = np.tile(np.float32([1, 2, 0]), 8)
KEPT = WEIGHTS > 0
WHOLE = {"batch_size": 24, "shuffle": False, "verbose": 0}
MAKERS = {
    "AGEM": lambda: methods.AGEM(30),
    "CChain": lambda: methods.CChain(0.3),
    "DASH": lambda: methods.DASH(0.05),
    "DarkReplay": lambda: methods.DarkReplay(30),
    "ERACE": lambda: methods.ERACE(30),
    "EWC": methods.EWC,
    "ICaRL": lambda: methods.ICaRL(30),
    "LwF": methods.LwF,
    "Replay": lambda: methods.Replay(30),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MAKERS)
def test_what_rows_of_weight_0_hold_makes_no_difference(name):
    def trained(x, y):
        model = compiled(linear_model(), [MAKERS[name]()], rate=0.5)
        for labels in (y, np.where(KEPT, 1 - y, y), np.where(KEPT, 2, y - 2)):
            model.fit(x, labels % 3, sample_weight=WEIGHTS, epochs=2, **WHOLE)
        return model

    junk_x, junk_y = np.where(KEPT[:, None], X, 5 - X), np.where(KEPT, Y, 2)
    assert_weights_close(trained(X, Y), trained(junk_x, junk_y), 1e-6)


@pytest.mark.parametrize("name", ["Replay", "AGEM", "ICaRL"])
def test_a_memory_holds_only_the_rows_that_count_with_their_weights(name):
    method = MAKERS[name]()
    model = compiled(linear_model(), [method])
    model.fit(X, Y, sample_weight=WEIGHTS, **WHOLE | {"batch_size": 8})
    x, _, weights = (column.numpy()[:16] for column in method._memory._columns)
    assert int(method._memory.seen) == 16
    held, given = np.argsort(x[:, 0]), np.argsort(X[KEPT, 0])
    np.testing.assert_array_equal(x[held], X[KEPT][given])
    np.testing.assert_array_equal(weights[held, 0], WEIGHTS[KEPT][given])


def by_sample_weight(model):
    model.fit(X, Y, sample_weight=WEIGHTS, **WHOLE)
    return WEIGHTS


def by_class_weight(model):
    model.fit(X, Y, class_weight={0: 0.0, 1: 3.0}, **WHOLE)
    return 3.0 * Y


def by_batches(model):
    class Batches(keras.utils.PyDataset):
        num_batches = 3

        def __getitem__(self, index):
            return tuple(part[8 * index : 8 * index + 8] for part in (X, Y, WEIGHTS))

    model.fit(Batches(), verbose=0)
    return WEIGHTS


def by_own_loop(model):
    model.train_on_batch(X, Y, WEIGHTS)
    model.end_task(X, Y, WEIGHTS)
    return WEIGHTS


@pytest.mark.parametrize("give", [by_sample_weight, by_class_weight, by_batches, by_own_loop])
def test_ewcs_fisher_is_weighted(give):
    method = methods.EWC()
    model = compiled(linear_model(), [method], rate=0.0)
    weights = give(model)
    errors = softmax(numpy(model(X))) - np.eye(3)[Y]
    wanted = (weights[:, None] * X**2).T @ errors**2 / np.count_nonzero(weights)
    np.testing.assert_allclose(method._fisher[0].numpy(), wanted, rtol=1e-4)


def test_icarls_class_means_are_weighted():
    model = compiled(linear_model(), [methods.ICaRL(30)])
    model.fit(X, Y, sample_weight=WEIGHTS, **WHOLE)
    means = np.eye(2)[Y].T @ (WEIGHTS[:, None] * X / np.linalg.norm(X, axis=1, keepdims=True))
    wanted = means / np.linalg.norm(means, axis=1, keepdims=True)
    np.testing.assert_allclose(model.get_weights()[0].T[:2], wanted, atol=1e-5)


def test_a_method_of_ones_own_gets_the_rows_that_count():
    class Reads(kp.methods.Method):
        uses_task_boundaries = True

        def prepare(self, task):
            found.append((task.arrays()[0], task.sample_weight()))

    found = []
    by_sample_weight(compiled(linear_model(), [Reads()]))
    ((x, weights),) = found
    assert sorted(zip(x[:, 0], weights, strict=True)) == sorted(
        zip(X[KEPT, 0], WEIGHTS[KEPT], strict=True)
    )
