"""Each method on a linear model, against its formula in NumPy."""

import keras
import numpy as np
import pytest
from drivers import both_drivers, compiled, cross_entropy, fit_task, linear_model, softmax
from helpers import assert_weights_close, blobs, numpy, small_mlp

import keras_plastic as kp
from keras_plastic.methods import AGEM, ERACE, EWC, SI, ICaRL, Joint, LwF, ReDo
from keras_plastic.methods._icarl import _herded

X = np.array([[1, 0, 0, 1, 0, 1], [1, 1, 0, 1, 0, 0], [0, 1, 1, 1, 1, 0]], "float32")
ROWS = np.hstack([X, np.ones((3, 1))])


def one_example_a_task(groups=((0,), (1,), (2,)), steps=2):
    """Each class has one example, so it does not matter which a memory draws."""
    data = kp.data.from_arrays(X, np.arange(3), validation=0)
    options = {"steps_per_task": steps, "batch_size": 2}
    return kp.streams.split_classes(data, classes_per_task=groups, **options)


def gradient(weights, labels, mask=0):
    rows = ROWS[labels]
    return rows.T @ cross_entropy(rows @ weights + mask, labels)[1]


def trained(drive, method, stream=None):
    """(the weights before, after), with the bias as a last row."""
    model = linear_model("softmax")
    before = np.vstack(model.get_weights()).astype(float)
    drive(model, stream or one_example_a_task(), [method])
    return before, np.vstack(model.get_weights())


@both_drivers
def test_ewc(drive):
    stream = one_example_a_task([[0, 1], [2]])
    weights, found = trained(drive, EWC(3.0), stream)
    for _ in range(2):
        weights -= 0.1 * gradient(weights, [0, 1])
    fisher = (gradient(weights, [0]) ** 2 + gradient(weights, [1]) ** 2) / 2
    anchor = weights.copy()
    for _ in range(2):
        weights -= 0.1 * (gradient(weights, [2]) + 2 * 3.0 * fisher * (weights - anchor))
    np.testing.assert_allclose(found, weights, atol=1e-5)


def test_ewc_decays_the_earlier_tasks():
    method = EWC(decay=0.25)
    model, stream = compiled(linear_model(), [method], 0.0), one_example_a_task()
    for task in stream[:2]:
        fit_task(model, task)
    weights = np.vstack(model.get_weights())
    wanted = 0.25 * gradient(weights, [0]) ** 2 + gradient(weights, [1]) ** 2
    np.testing.assert_allclose(np.vstack([f.numpy() for f in method._fisher]), wanted, atol=1e-6)


@both_drivers
def test_synaptic_intelligence(drive):
    weights, found = trained(drive, SI(2.0, damping=0.1))
    importance = 0
    for label in range(3):
        anchor, path = weights.copy(), 0
        for _ in range(2):
            g = gradient(weights, [label])
            move = -0.1 * (g + 2 * 2.0 * importance * (weights - anchor))
            weights, path = weights + move, path - g * move
        importance += np.maximum(path, 0) / ((weights - anchor) ** 2 + 0.1)
    np.testing.assert_allclose(found, weights, atol=1e-5)


@both_drivers
def test_lwf_distils_the_earlier_classes_only(drive):
    weights, found = trained(drive, LwF(1.5), one_example_a_task([[0, 1], [2]], steps=3))
    for _ in range(3):
        weights -= 0.1 * gradient(weights, [0, 1])
    then = softmax(ROWS[2:] @ weights[:, :2] / 2)
    for _ in range(3):
        pull = ROWS[2:].T @ (softmax(ROWS[2:] @ weights[:, :2] / 2) - then) / 2
        weights -= 0.1 * (gradient(weights, [2]) + 1.5 * np.pad(pull, ((0, 0), (0, 1))))
    np.testing.assert_allclose(found, weights, atol=1e-5)


@both_drivers
def test_agem_projects_an_opposing_gradient(drive):
    weights, found = trained(drive, AGEM(4), one_example_a_task()[:2])
    for _ in range(2):
        weights -= 0.1 * gradient(weights, [0])
    for _ in range(2):
        g, reference = gradient(weights, [1]), gradient(weights, [0])
        along = np.sum(g * reference) / np.sum(reference**2)
        assert along < 0
        weights -= 0.1 * (g - along * reference)
    np.testing.assert_allclose(found, weights, atol=1e-5)


def test_agem_shares_its_memory_among_the_tasks():
    stream = kp.streams.split_classes(blobs(), classes_per_task=1, steps_per_task=1, batch_size=2)
    method = AGEM(9)
    kp.train(linear_model(), stream, methods=[method], verbose=False)
    assert np.bincount(method._memory._columns[1].numpy()[:9]).tolist() == [3, 3, 3]


@both_drivers
def test_er_ace_masks_the_absent_earlier_classes(drive):
    weights, found = trained(drive, ERACE(4), one_example_a_task(steps=1)[:2])
    weights -= 0.1 * gradient(weights, [0])
    weights -= 0.1 * (gradient(weights, [1], np.array([-1e9, 0, 0])) + gradient(weights, [0]))
    np.testing.assert_allclose(found, weights, atol=1e-5)


@both_drivers
@pytest.mark.parametrize(("options", "rate"), [({}, 0.1 / 3), ({"reduction": "sum"}, 0.1)])
def test_icarl_distils_and_ends_as_the_nearest_mean(drive, options, rate):
    method = ICaRL(4, **options)
    weights, found = trained(drive, method, one_example_a_task()[:2])

    def pull(label, teacher):
        row, sigmoid = ROWS[[label]], lambda z: 1 / (1 + np.exp(-z))
        answers = 0 if teacher is None else sigmoid(row @ teacher) * [1, 0, 0]
        return row.T @ (sigmoid(row @ weights) - np.maximum(np.eye(3)[label], answers))

    for _ in range(2):
        weights -= rate * pull(0, None)
    teacher = weights.copy()
    for _ in range(2):
        weights -= rate * (pull(1, teacher) + pull(0, teacher))
    np.testing.assert_allclose(np.vstack([w.numpy() for w in method._trained]), weights, atol=1e-5)
    np.testing.assert_allclose(found[:-1, :2].T, X[:2] / 3**0.5, atol=1e-6)
    np.testing.assert_allclose(found[:, 2], [*X[:2].mean(axis=0) / 3**0.5, -1], atol=1e-6)
    assert found[-1].tolist() == [0, 0, -1]


@both_drivers
def test_icarl_refuses_a_second_set_of_evaluated_weights(drive):
    with pytest.raises(ValueError, match="such as HareAndTortoise"):
        drive(linear_model(), one_example_a_task(), [ICaRL(4), kp.methods.HareAndTortoise()])


@pytest.mark.parametrize("kind", [ERACE, ICaRL])
def test_a_summed_loss_is_refused_by_those_that_replace_it(kind):
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="sum")
    with pytest.raises(ValueError, match='Received: reduction="sum"'):
        kp.train(linear_model(), one_example_a_task(), methods=[kind(4)], loss=loss)
    model = kp.with_methods(linear_model(), [kind(4)], verbose=False)
    model.compile("sgd", loss)
    with pytest.raises(ValueError, match='Received: reduction="sum"'):
        model.fit(X, np.arange(3), verbose=0)


def test_si_says_that_it_cannot_protect_earlier_training():
    model = compiled(linear_model(), [])
    task = one_example_a_task()[0]
    fit_task(model, task)
    with pytest.warns(UserWarning, match="SI protects only"):
        fit_task(kp.with_methods(model, [SI()], verbose=False), task)


def test_herding_keeps_the_running_mean_near_the_whole():
    features = np.random.default_rng(0).normal(size=(30, 4))
    chosen = _herded(features, np.ones(30), 5)
    for count in range(5):
        rest = [row for row in range(30) if row not in chosen[:count]]
        means = [features[[*chosen[:count], row]].mean(axis=0) for row in rest]
        assert chosen[count] == rest[np.linalg.norm(means - features.mean(axis=0), axis=1).argmin()]


def test_icarl_carries_on_with_its_trained_head_if_fit_resumes():
    task = one_example_a_task()[0]
    whole, halves = (compiled(linear_model(), [ICaRL(4)]) for _ in range(2))
    fit_task(whole, task, epochs=2)
    fit_task(halves, task)
    fit_task(halves, task, epochs=2, initial_epoch=1)
    np.testing.assert_allclose(*(m.methods[0]._trained[0].numpy() for m in (whole, halves)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [lambda: AGEM(12), lambda: ERACE(12), lambda: EWC(examples=9), SI, LwF, lambda: ICaRL(12)],
)
def test_beside_resets_a_saved_model_carries_on_like_train(make, tmp_path):
    stream = kp.streams.split_classes(blobs(), classes_per_task=1, steps_per_task=4, batch_size=8)
    model = compiled(small_mlp(), [ReDo(0.5, period=3, examples=1), make()])
    fit_task(model, stream[0])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for task in stream[1:]:
        fit_task(model, task)
        fit_task(loaded, task)
    assert_weights_close(loaded, model, 0)
    assert int(loaded.methods[0].resets) > 0


@pytest.mark.parametrize("kind", [LwF, SI])
def test_the_order_of_the_list_does_not_change_what_is_kept(kind):
    def final(order):
        model, methods = linear_model(), [kind(), kp.methods.ShrinkAndPerturb(0.5, 0, every="task")]
        kp.train(model, one_example_a_task([[0, 1], [2]]), methods=methods[::order], verbose=False)
        return model

    assert_weights_close(final(1), final(-1), 1e-6)


def test_joint_training_has_nothing_to_forget():
    stream = kp.streams.split_classes(blobs(classes=4), steps_per_task=60, batch_size=8)
    options = {"optimizer": keras.optimizers.SGD(0.2), "methods": [Joint()], "verbose": False}
    result = kp.train(small_mlp(num_classes=4), stream, **options)
    assert result.accuracy_matrix.min() > 0.8
    with pytest.raises(ValueError, match="Pass it all the data at once"):
        kp.with_methods(small_mlp(), [Joint()])


@pytest.mark.parametrize("kind", [ERACE, ICaRL, LwF])
def test_a_method_for_classes_names_what_it_lacks(kind):
    data = kp.data.from_arrays(X, X[:, :3], regression=True, validation=0)
    with pytest.raises(ValueError, match=f"{kind.__name__} needs classes"):
        kp.train(linear_model(), kp.streams.stationary(data), methods=[kind()])
    with pytest.raises(ValueError, match=f"{kind.__name__} needs one output, with a column"):
        kp.train(
            small_mlp(num_classes=1), kp.streams.stationary(blobs(classes=2)), methods=[kind()]
        )


def test_one_hot_labels_do_as_indices_do():
    models = [kp.with_methods(linear_model(), [ERACE(4), LwF()], verbose=False) for _ in range(2)]
    for model, labels, kind in zip(models, (np.arange(3), np.eye(3)), ("Sparse", ""), strict=True):
        model.compile("sgd", getattr(keras.losses, f"{kind}CategoricalCrossentropy")(True))
        for rows in ([0, 1], [2, 2]):
            model.fit(X[rows], labels[rows], epochs=2, shuffle=False, verbose=0)
    assert_weights_close(*models)
    assert numpy(models[1].methods[1]._earlier).tolist() == [1, 1, 0]
