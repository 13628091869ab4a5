import keras
import numpy as np
import pytest
from helpers import clusters, identity

import keras_plastic as kp
from keras_plastic.incremental import MultiHead, SoftmaxHead
from keras_plastic.incremental.internal import learner_of

X, Y = clusters(900, features=8, classes=6, noise=0.5)
X += 2  # like ReLU features, so that the classes interfere
FAST = {"epochs": 10, "batch_size": 32, "learning_rate": 0.03}


def in_three_tasks(head):
    clf = kp.IncrementalClassifier(identity(8), head=head)
    for task in range(3):
        clf.learn(X[task == Y // 2], Y[task == Y // 2])
    return clf


def test_training_is_that_of_keras_adam():
    head = SoftmaxHead(epochs=12, batch_size=len(X), learning_rate=0.01)
    clf = kp.IncrementalClassifier(identity(8), head=head).learn(X, Y)
    model = keras.Sequential([keras.layers.Dense(6, "softmax", kernel_initializer="zeros")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(X, Y, batch_size=len(X), epochs=12, verbose=0)
    np.testing.assert_allclose(clf.predict_proba(X), model.predict_on_batch(X), atol=1e-4)


def test_a_core_set_holds_off_forgetting():
    none, uniform, balanced, everything = (
        in_three_tasks(SoftmaxHead(core_set=size, replay=replay, **FAST))
        for size, replay in [(0, "balanced"), (6, "uniform"), (6, "balanced"), (None, "balanced")]
    )
    assert [clf.head.stored for clf in (none, balanced, everything)] == [0, 18, 900]
    assert none.score(X, Y) < 0.5 < uniform.score(X, Y) < balanced.score(X, Y)
    assert everything.score(X, Y) > 0.9


def test_a_fixed_memory_is_shared_among_the_classes():
    head = in_three_tasks(SoftmaxHead(core_set=None, memory=30, epochs=1)).head
    assert np.bincount(learner_of(head).core_labels).tolist() == [5] * 6
    sources = [np.flatnonzero((row == X).all(1))[0] for row in learner_of(head).core]
    np.testing.assert_array_equal(Y[sources], learner_of(head).core_labels)


def test_later_tasks_leave_a_multi_head_alone():
    clf, first = in_three_tasks(MultiHead(**FAST)), Y < 2
    alone = kp.IncrementalClassifier(identity(8), head=MultiHead(**FAST)).learn(X[first], Y[first])
    expected = np.pad(alone.predict_proba(X, task=0), [(0, 0), (0, 4)])
    np.testing.assert_array_equal(clf.predict_proba(X, task=0), expected)
    assert clf.score(X[Y > 3], Y[Y > 3], task=2) > 0.9
    for task in (None, 3):
        with pytest.raises(ValueError, match="from 0 to 2"):
            clf.predict(X, task=task)
