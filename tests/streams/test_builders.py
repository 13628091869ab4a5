import numpy as np
import pytest
from helpers import blobs, small_mlp

import keras_plastic as kp


def test_label_noise_is_the_stated_rate_and_only_ever_mended():
    data = blobs(1000, classes=4, validation=0)
    stream = kp.streams.label_noise(data, tasks=6)
    labels = [task.arrays()[1] for task in stream]
    assert [int((y != data.train.labels).sum()) for y in labels] == [500, 400, 300, 200, 100, 0]
    assert ((labels[2] == labels[0]) | (labels[2] == data.train.labels)).all()
    assert set((labels[0] - data.train.labels) % 4) == {0, 1, 2, 3}
    np.testing.assert_array_equal(stream[0].arrays("test")[1], data.test.labels)


def test_label_noise_on_growing_data():
    ids = np.arange(300.0)[:, None]
    data = kp.data.from_arrays(ids, np.arange(300) % 3, validation=0)
    tasks = [task.arrays() for task in kp.streams.label_noise(data, tasks=3, growing=True)]
    assert [(len(y), np.mean(y != x[:, 0] % 3)) for x, y in tasks] == [
        (100, 0.5),
        (200, 0.25),
        (300, 0),
    ]
    assert set(tasks[0][0].ravel()) < set(tasks[1][0].ravel())


def test_permuted_labels_are_one_mapping_across_splits():
    data, mappings = blobs(200, classes=8), []
    for task in kp.streams.permuted_labels(data, tasks=2):
        pairs = {
            pair
            for split in ("train", "validation", "test")
            for pair in zip(getattr(data, split).labels, task.arrays(split)[1], strict=True)
        }
        assert sorted(new for _, new in pairs) == list(range(8))
        mappings.append(pairs)
    assert mappings[0] != mappings[1]


def test_class_pairs_train_a_model_with_two_outputs():
    data = blobs(200, classes=8)
    stream = kp.streams.class_pairs(data, tasks=20, steps_per_task=1, batch_size=4)
    assert len({task.classes for task in stream}) > 10
    for task in stream:
        original = data.test.labels[np.isin(data.test.labels, task.classes)]
        np.testing.assert_array_equal(np.array(task.classes)[task.arrays("test")[1]], original)
    row = kp.train(small_mlp(num_classes=2), stream[:1], plan="eager").tasks[0]
    assert row["test_accuracy_all"] is None


def test_split_classes_are_disjoint_and_complete():
    stream = kp.streams.split_classes(blobs(70, classes=7), classes_per_task=3)
    found = [sorted(set(task.arrays()[1])) for task in stream]
    assert [len(classes) for classes in found] == [3, 3, 1]
    assert sorted(c for classes in found for c in classes) == list(range(7))


def test_a_linear_map_fits_every_separable_task():
    for task in kp.streams.separable_random_labels(kp.data.load(), tasks=2):
        x, y = task.arrays()
        x = x.reshape(256, -1)
        assert ((x @ np.linalg.lstsq(x, np.eye(10)[y])[0]).argmax(1) == y).all()
    with pytest.raises(ValueError, match="at most 6 dimensions"):
        kp.streams.separable_random_labels(blobs(), examples=7)


def test_own_data_sets_keep_their_examples_and_class_names():
    def week(start, names):
        x = np.arange(start, start + 2.0)[:, None]
        return kp.data.from_arrays(x, names, test=(-x, names))

    stream = kp.streams.from_datasets([week(1, ["dog", "cat"]), week(3, ["ant", "dog"])])
    names = np.array(stream.data.class_names)
    found = [(x.ravel().tolist(), names[y].tolist()) for x, y in (t.arrays("test") for t in stream)]
    assert found == [([-1, -2], ["dog", "cat"]), ([-3, -4], ["ant", "dog"])]
    assert set(next(stream[1].batches())[0].ravel()) == {3, 4}
    with pytest.raises(ValueError, match=r"Data set 1 is float32 of shape \(6,\)"):
        kp.streams.from_datasets([week(1, ["a", "b"]), blobs()])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kp.streams.separable_random_labels(np.eye(3)), TypeError, r"shape \(3, 3\)$"),
        (lambda: kp.streams.separable_random_labels(blobs()), ValueError, "examples=256"),
        (lambda: kp.streams.class_pairs(blobs(classes=1)), ValueError, "two classes"),
        (lambda: kp.streams.label_noise(blobs(classes=1)), ValueError, "second class"),
        (lambda: kp.streams.from_datasets(blobs()), TypeError, "list of data sets"),
        (lambda: kp.streams.stationary(blobs())["train"], TypeError, "by task number"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_warm_start_has_a_part_and_then_the_whole():
    data = kp.data.from_arrays(np.arange(40.0)[:, None], np.arange(40) % 2, validation=0)
    part, whole = (set(t.arrays()[0].ravel()) for t in kp.streams.warm_start(data, share=0.25))
    assert (len(part), whole) == (10, set(range(40)))
    assert part != set(kp.streams.warm_start(data, share=0.25, seed=1)[0].arrays()[0].ravel())
    with pytest.raises(ValueError, match="none of the 40 examples"):
        kp.streams.warm_start(data, share=0.01)


def test_recovery_ends_with_true_labels_on_all_examples():
    data = blobs(300, validation=0)
    options = {"random_tasks": 2, "memorized": 100, "steps_per_task": 3, "batch_size": 50}
    first, second, last = stream = kp.streams.recovery(data, true_epochs=2, **options)
    assert [task.steps for task in stream] == [3, 3, 12]
    np.testing.assert_array_equal(first.arrays()[0], second.arrays()[0])
    assert np.mean(first.arrays()[1] == second.arrays()[1]) == pytest.approx(1 / 3, abs=0.15)
    np.testing.assert_equal(last.arrays(), data.train.arrays())
    rows = kp.train(small_mlp(), stream, plan="eager").tasks
    assert [row["test_accuracy"] is None for row in rows] == [True, True, False]
    with pytest.raises(ValueError, match="only 300 training examples"):
        kp.streams.recovery(data)


def test_label_noise_on_given_shares_of_the_data():
    ids = np.arange(200.0)[:, None]
    data = kp.data.from_arrays(ids, np.arange(200) % 3, validation=0)
    stream = kp.streams.label_noise(data, tasks=3, growing=[0.1, 0.2, 1])
    tasks = [task.arrays() for task in stream]
    assert [(len(y), np.sum(y != x[:, 0] % 3)) for x, y in tasks] == [(20, 10), (40, 10), (200, 0)]
    assert set(tasks[0][0].ravel()) < set(tasks[1][0].ravel())


@pytest.mark.parametrize("shares", [[0.5, 1], [0.5, 0.2, 1], [0.5, 1, 2], [0.5, "all", 1]])
def test_label_noise_refuses_shares_that_do_not_grow_task_by_task(shares):
    with pytest.raises(ValueError, match="`growing` must"):
        kp.streams.label_noise(blobs(20), tasks=3, growing=shares)
