import json

import keras
import numpy as np
import pytest
import scipy.stats
from helpers import assert_weights_close, blobs, numpy, small_mlp, small_stream

import keras_plastic as kp


@pytest.mark.slow
def test_per_task_diagnostics_match_numpy_and_change_nothing(tmp_path):
    def run(**options):
        inner = small_mlp()
        inner.get_layer("hidden1").bias.assign([-99, 99, 0, 0, 0, 0, 0, 0])
        model = keras.Sequential([keras.Input((6,)), keras.layers.Dropout(0.2, seed=0), inner])
        return kp.train(model, small_stream(), **options)

    result = run(diagnostics=True, accuracy_matrix=True, run_dir=tmp_path)
    assert_weights_close(result.model, run().model, 0)
    row = result.tasks[-1]
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1]) == row

    x, y = small_stream()[-1].arrays()
    w1, b1, w2, b2 = (w.astype(float) for w in result.model.get_weights())
    h = np.maximum(x @ w1 + b1, 0)
    error = (scipy.special.softmax(h @ w2 + b2, 1) - np.eye(3)[y]) / len(y)
    back = (error @ w2.T) * (h > 0)
    gradients = [x.T @ back, back.sum(0), h.T @ error, error.sum(0)]
    values, activity = np.linalg.svd(h, compute_uv=False), h.mean(0)
    expected = {
        "sign_entropy": np.mean([scipy.stats.entropy([p, 1 - p], base=2) for p in (h > 0).mean(0)]),
        "dead_fraction": 1 / 8,
        "dormant_fraction": np.mean(activity / activity.mean() <= 0.1),
        "effective_rank": np.exp(scipy.stats.entropy(values)),
        "rank_99": min(k for k in range(9) if values[:k].sum() >= 0.99 * values.sum()),
        "weight_magnitude": np.abs(np.append(w1, w2)).mean(),
        "spectral_norm": (np.linalg.norm(w1, 2) + np.linalg.norm(w2, 2)) / 2,
        "gradient_norm": np.sqrt(sum(np.sum(g**2) for g in gradients)),
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert row["layers"]["mlp/hidden1_activation"]["dead_fraction"] == 1 / 8
    head = row["layers"]["head/kernel"]
    assert head["gradient_norm"] == pytest.approx(np.linalg.norm(gradients[2]), rel=1e-3)
    assert "smallest_singular_value" not in row
    alone = kp.diagnostics.measure(result.model, x)
    assert alone["effective_rank"] == pytest.approx(row["effective_rank"], rel=1e-4)


def test_the_product_matrix_of_a_deep_linear_network():
    model = small_mlp(depth=3, activation="linear")
    product = numpy(model(np.eye(6)))  # its biases are zero
    found = kp.diagnostics.measure(model, np.ones((2, 6)))["smallest_singular_value"]
    assert found == pytest.approx(np.linalg.svd(product, compute_uv=False)[-1], rel=1e-4)


def test_the_accuracy_matrix_shows_forgetting():
    stream = kp.streams.split_classes(blobs(200, classes=6), steps_per_task=60, batch_size=8)
    result = kp.train(
        small_mlp(num_classes=6),
        stream,
        optimizer=keras.optimizers.Adam(0.03),
        accuracy_matrix=True,
    )
    matrix = result.accuracy_matrix
    for task, accuracy in zip(stream, matrix[-1], strict=True):
        x, y = task.arrays("test")
        assert accuracy == np.mean(numpy(result.model(x)).argmax(1) == y)
    assert matrix.diagonal().tolist() == [task["test_accuracy"] for task in result.tasks]
    earlier = [task["earlier_tasks_accuracy"] for task in result.tasks]
    assert earlier == [None, matrix[1, 0], matrix[2, :2].mean()]
    assert kp.diagnostics.transfer(matrix)["forgetting"] > 0.3


def test_transfer_by_hand():
    matrix = [[0.8, 0.3, 0.1], [0.9, 0.7, 0.4], [0.5, 0.6, 1.0]]
    assert kp.diagnostics.transfer(matrix, untrained=[0.0, 0.1, 0.2]) == pytest.approx(
        {
            "average_accuracy": 0.7,
            "forgetting": (0.4 + 0.1) / 2,
            "backward_transfer": (-0.3 - 0.1) / 2,
            "forward_transfer": 0.2,
        }
    )
    assert kp.diagnostics.transfer([[0.5]])["forgetting"] is None
    assert kp.diagnostics.effective_rank(np.zeros((2, 2))) == kp.diagnostics.rank_99([[0]]) == 0


def test_examples_as_lists_and_for_several_inputs():
    x, _ = blobs().train.arrays()
    inputs = [keras.Input((2,)), keras.Input((4,))]
    model = small_mlp()
    joined = keras.Model(inputs, model(keras.layers.Concatenate()(inputs)))
    expected = kp.diagnostics.effective_rank(np.maximum(x @ model.get_weights()[0], 0))
    for arguments in ((model, x.tolist()), (model, list(x)), (joined, [x[:, :2], x[:, 2:]])):
        found = kp.diagnostics.measure(*arguments)["effective_rank"]
        assert found == pytest.approx(expected, rel=1e-4)


def diverged():
    model = small_mlp()
    model.get_layer("head").bias.assign([0, np.nan, 0])
    return model


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kp.diagnostics.measure(np.eye(6), small_mlp()), "model=an array of shape"),
        (lambda: kp.diagnostics.measure(small_mlp(), np.zeros((0, 6))), "at least one"),
        (lambda: kp.diagnostics.measure(small_mlp(), [[np.nan] * 6]), "`x` holds NaN"),
        (lambda: kp.diagnostics.measure(diverged(), np.eye(6)), "head/bias holds NaN"),
        (lambda: kp.diagnostics.rank_99([[1], [np.inf]]), "example 1 hold NaN or infinity"),
        (lambda: kp.diagnostics.sign_entropy([1, 2]), r"shape=\(2,\)"),
        (lambda: kp.diagnostics.transfer(None), "accuracy_matrix=True"),
        (lambda: kp.diagnostics.transfer([[1], [1, 1]]), "square"),
        (lambda: kp.diagnostics.transfer(np.eye(3), untrained=[0, 0]), "each of the 3 tasks"),
        (lambda: kp.units.unit_map(kp.zoo.mlp), "must be a Keras model"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_model_that_takes_uint8_gets_it_unscaled():
    stack = [keras.layers.Rescaling(1.0), keras.layers.Dense(2, "relu", kernel_initializer="ones")]
    model = keras.Sequential([keras.Input((3,), dtype="uint8"), *stack, keras.layers.Dense(2)])
    assert kp.diagnostics.measure(model, np.full((4, 3), 100, "uint8"))["dead_fraction"] == 0
