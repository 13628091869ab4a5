import json

import numpy as np
import pytest
from helpers import blobs, numpy, small_mlp, small_stream

import keras_plastic as kp

DATA = blobs(300, classes=6, validation=0.3)
OPTIONS = {"class_order": "sorted", "steps_per_task": 25, "batch_size": 8}


def trained(stream, **options):
    """(the result, the logits of each held-out split after each task)."""
    logits = {"val": [], "test": []}

    def note(model, task, row):
        for name, split in (("val", DATA.validation), ("test", DATA.test)):
            logits[name].append(numpy(model(split.arrays()[0])))

    model = small_mlp(num_classes=6)
    return kp.train(
        model, stream, optimizer="sgd", callbacks=[note], verbose=False, **options
    ), logits


@pytest.mark.parametrize("builder", [kp.streams.split_classes, kp.streams.class_incremental])
def test_every_figure_on_both_splits(builder):
    split = builder is kp.streams.split_classes
    result, logits = trained(
        builder(DATA, classes_per_task=2, **OPTIONS), accuracy_matrix=not split
    )
    for name, y in (("val", DATA.validation.labels), ("test", DATA.test.labels)):
        right = np.argmax(logits[name], axis=2) == y
        r = np.array([[after[y // 2 == task].mean() for task in range(3)] for after in right])
        wanted = {
            "accuracy_seen": right[2].mean(),
            "average_accuracy": r[2].mean(),
            "forgetting": (max(r[0, 0], r[1, 0]) - r[2, 0] + r[1, 1] - r[2, 1]) / 2,
            "backward_transfer": (r[2, 0] - r[0, 0] + r[2, 1] - r[1, 1]) / 2,
            "forward_transfer": (r[0, 1] + r[1, 2]) / 2 - 1 / 6,
        }
        if split:
            own = logits[name][2].reshape(-1, 3, 2)[np.arange(len(y)), y // 2].argmax(1) == y % 2
            wanted["accuracy_masked"] = np.mean([own[y // 2 == task].mean() for task in range(3)])
        assert {key: result.tasks[2][f"{name}_{key}"] for key in wanted} == pytest.approx(wanted)
        assert result.tasks[1][f"{name}_accuracy_seen"] == pytest.approx(right[1][y < 4].mean())
    np.testing.assert_allclose(result.accuracy_matrix, r)


def test_a_matrix_of_what_was_seen_changes_no_summary():
    stream = kp.streams.permuted_pixels(DATA, tasks=4, steps_per_task=25, batch_size=8)
    whole, seen = (trained(stream, accuracy_matrix=how)[0] for how in (True, "seen"))
    wanted = np.where(np.tri(4, k=1), whole.accuracy_matrix, np.nan)
    np.testing.assert_array_equal(seen.accuracy_matrix, wanted)
    for key in ("val_accuracy_seen", "test_forgetting", "test_forward_transfer"):
        assert [row[key] for row in seen.tasks] == [row[key] for row in whole.tasks]
    with pytest.raises(ValueError, match='True or False, or "seen"'):
        trained(stream, accuracy_matrix="all")


def test_a_task_that_adds_no_class_is_left_out():
    stream = kp.streams.class_incremental(DATA, classes_per_task=3, tasks=3, **OPTIONS)
    r = trained(stream, accuracy_matrix=True)[0].accuracy_matrix
    assert np.isnan(r[:, 2]).all()
    summary = kp.diagnostics.transfer(r, untrained=0)
    assert (summary["average_accuracy"], summary["forward_transfer"]) == (r[2, :2].mean(), r[0, 1])


@pytest.mark.parametrize(
    "stream", [kp.streams.label_noise(DATA, tasks=2), kp.streams.from_datasets([DATA, DATA])]
)
def test_tasks_on_the_same_examples_have_no_transfer(stream):
    result, _ = trained(stream, accuracy_matrix=True)
    assert "test_forward_transfer" not in result.tasks[-1]
    with pytest.raises(ValueError, match="tested on the same examples"):
        kp.diagnostics.transfer(result.accuracy_matrix)
    last = json.dumps(result.accuracy_matrix[-1].mean())
    assert float(last) == pytest.approx(result.tasks[-1]["test_accuracy"])


def test_regression_is_measured_on_all_data_sets_so_far():
    x, _ = DATA.train.arrays()
    parts = [
        kp.data.from_arrays(x, x[:, :6] * k, test=(x[:n], x[:n, :6] * k), regression=True)
        for k, n in ((1, 4), (-1, 9))
    ]
    result = kp.train(small_mlp(num_classes=6), kp.streams.from_datasets(parts), verbose=False)
    errors = numpy(result.model(np.vstack([x[:4], x[:9]]))) - np.vstack([x[:4], -x[:9]])
    assert result.tasks[1]["test_loss_seen"] == pytest.approx(np.mean(errors**2), rel=1e-5)


def test_a_callback_gets_the_weights_that_were_evaluated():
    stream = kp.streams.split_classes(DATA, classes_per_task=2, **OPTIONS)
    result, logits = trained(stream, methods=[kp.methods.HareAndTortoise()])
    found = (np.argmax(logits["test"], axis=2) == DATA.test.labels).mean(axis=1)
    assert found == pytest.approx([row["test_accuracy_all"] for row in result.tasks])


def test_a_callback_adds_figures_and_cannot_replace_one(tmp_path):
    options = {"eval_every": 2, "verbose": False}
    callbacks = [lambda _, task, row: {"mine": task.index + row["step"]}]
    result = kp.train(small_mlp(), small_stream(), callbacks=callbacks, run_dir=tmp_path, **options)
    assert [row["mine"] for row in result.history if "mine" in row] == [5, 11]
    assert '"mine": 11.0' in (tmp_path / "metrics.jsonl").read_text()
    with pytest.raises(ValueError, match=r"need new names.*\['step'\]"):
        kp.train(small_mlp(), small_stream(), callbacks=[lambda *_: {"step": 1}], **options)
    with pytest.raises(TypeError, match="Keras's callbacks are for `fit`"):
        kp.train(small_mlp(), small_stream(), callbacks=[kp.callbacks.Monitor(np.ones((2, 6)))])
