import hashlib
import math
import pickle

import keras
import numpy as np
import pytest
from helpers import blobs, small_mlp

import keras_plastic as kp

BUILDERS = [kp.streams.random_labels, kp.streams.permuted_pixels, kp.streams.class_incremental]


def numbered(n=70, classes=7):
    """Each input is its own row number."""
    x, y = np.arange(n, dtype="float32")[:, None], np.arange(n) % classes
    return kp.data.from_arrays(x, y, test=(x, y), validation=0)


def images():
    x = np.random.default_rng(0).integers(1, 256, (30, 10, 9, 3), "uint8")
    return kp.data.from_arrays(x, np.arange(30) % 6, test=(x, np.arange(30) % 6), validation=0)


def sequence(task):
    return [np.concatenate(part) for part in zip(*task.batches(), strict=True)]


def test_the_pool_grows_and_labels_keep_their_meaning():
    stream = kp.streams.class_incremental(numbered(), classes_per_task=3, tasks=4, batch_size=10)
    pools = [set(task.classes) for task in stream]
    assert [len(pool) for pool in pools] == [3, 6, 7, 7]
    assert pools[0] < pools[1] < pools[2]
    for task, pool in zip(stream, pools, strict=True):
        x, y = sequence(task)
        assert sorted(x.ravel()) == [i for i in range(70) if i % 7 in pool]
        np.testing.assert_array_equal(y, x.ravel() % 7)
        assert set(task.arrays("test")[1]) == pool


def test_class_order():
    def first(**options):
        return kp.streams.class_incremental(numbered(), classes_per_task=2, **options)[0].classes

    assert (first(class_order="sorted"), first(class_order=[5, 3, 0])) == ((0, 1), (3, 5))
    assert len({first(seed=seed) for seed in range(5)}) > 1


@pytest.mark.parametrize("batch_size", [1, 8, 200])
def test_every_epoch_is_a_new_shuffle_and_every_batch_is_full(batch_size):
    task = kp.streams.random_labels(numbered(), epochs_per_task=3, batch_size=batch_size)[0]
    assert [len(y) for _, y in task.batches()] == [batch_size] * math.ceil(210 / batch_size)
    x, y = sequence(task)
    epochs = x[:210].reshape(3, 70)
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(70), (3, 1)))
    assert len({tuple(epoch) for epoch in epochs}) == 3
    np.testing.assert_array_equal(y, task.arrays()[1][x.ravel().astype(int)])


def test_random_labels_are_uniform_and_independent():
    data = numbered(7000)
    first, second = (task.arrays()[1] for task in kp.streams.random_labels(data, tasks=2))
    assert np.bincount(first) == pytest.approx([1000] * 7, abs=120)
    for other in (second, data.train.labels):
        assert np.mean(first == other) == pytest.approx(1 / 7, abs=0.02)


def test_a_permutation_moves_whole_pixels_alike_in_every_split():
    data = images()
    first, second = kp.streams.permuted_pixels(data, tasks=2)
    original, moved = (a.arrays()[0].reshape(30, 90, 3) for a in (data.train, first))
    source = [np.flatnonzero((original[0] == pixel).all(-1))[0] for pixel in moved[0]]
    assert sorted(source) == list(range(90)) != source
    np.testing.assert_array_equal(moved, original[:, source])
    np.testing.assert_array_equal(first.arrays("test")[0], first.arrays()[0])
    assert not np.array_equal(first.arrays()[0], second.arrays()[0])


@pytest.mark.parametrize(("augment", "shift"), [(True, 4), (1, 1), (2, 2)])
def test_augmentation_is_a_shift_and_a_flip_of_training_batches_only(augment, shift):
    data, places = images(), 2 * shift + 1
    task = kp.streams.class_incremental(data, classes_per_task=6, batch_size=60, augment=augment)[0]
    padded = np.pad(data.train.arrays()[0], ((0, 0), (shift, shift), (shift, shift), (0, 0)))
    possible = {
        padded[i, top : top + 10, left : left + 9][:, ::side].tobytes(): (i % 6, top, left, side)
        for i, top, left in np.ndindex(30, places, places)
        for side in (1, -1)
    }
    x, y = sequence(task)
    found = np.array([possible[image.tobytes()] for image in x])
    np.testing.assert_array_equal(found[:, 0], y)
    assert (set(found[:, 1]), set(found[:, 3])) == (set(range(places)), {1, -1})
    np.testing.assert_array_equal(task.arrays()[0], data.train.arrays()[0])


@pytest.mark.parametrize("build", BUILDERS)
def test_tf_data_and_numpy_yield_the_same_batches(build):
    task = build(images(), steps_per_task=9, batch_size=7, augment=True)[1]
    assert len(task.dataset()) == 9
    np.testing.assert_equal(list(task.dataset().as_numpy_iterator()), list(task.batches()))
    test = [np.concatenate(p) for p in zip(*task.dataset("test").as_numpy_iterator(), strict=True)]
    np.testing.assert_equal(test, list(task.arrays("test")))


def test_a_dataset_works_in_fit():
    task = kp.streams.permuted_pixels(blobs(), steps_per_task=60, batch_size=8)[0]
    model = small_mlp()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["accuracy"])
    model.fit(task.dataset(), verbose=0)
    assert model.evaluate(task.dataset("test"), verbose=0)[1] > 0.8


def test_batches_depend_on_the_seed_alone_and_never_change():
    def digest(seed):
        digests = hashlib.sha256()
        for build in BUILDERS:
            x, y = sequence(build(kp.data.load(), steps_per_task=2, augment=True, seed=seed)[1])
            digests.update((x * 255).round().astype("u1").tobytes() + y.astype("u1").tobytes())
        return digests.hexdigest()[:16]

    # Stored runs resume on these batches: a new value here breaks them.
    assert digest(0) == "f5b122299b2f8882" != digest(1)


def test_a_slice_holds_the_same_tasks():
    stream = kp.streams.random_labels(numbered(), tasks=5)
    assert [task.index for task in stream[3:]] == [3, 4]
    np.testing.assert_equal(sequence(stream[3:][0]), sequence(stream[-2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size=0"),
        ({"tasks": 2.5}, "tasks=2.5"),
        ({"epochs_per_task": 0}, "epochs_per_task=0"),
        ({"epochs_per_task": 1, "steps_per_task": 5}, "not both"),
        ({"classes_per_task": 8}, "only 7 classes"),
        ({"class_order": [0, 0]}, r"class_order=\[0, 0\]"),
        ({"class_order": 3}, "class_order=3"),
        ({"class_order": {0, 1}}, "must be a list"),
        ({"class_order": ["cat"]}, r"class_order\[0\]='cat'"),
        ({"augment": True}, "needs images"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        kp.streams.class_incremental(numbered(), **options)


@pytest.mark.parametrize(
    "name",
    sorted(
        set(kp.streams.__all__) - {"Stream", "Task", "from_datasets", "slowly_changing_regression"}
    ),
)
def test_a_pickled_stream_or_task_has_the_same_batches(name):
    random = np.random.RandomState(0)
    data = kp.data.from_arrays(
        random.randint(256, size=(60, 9, 9), dtype="uint8"), np.arange(60) % 4
    )
    own = {"separable_random_labels": {"examples": 20}, "recovery": {"memorized": 20}}
    own["class_incremental"] = {"classes_per_task": 2}
    stream = getattr(kp.streams, name)(data, batch_size=8, **own.get(name, {}))
    expected = next(stream[-1].batches())
    for task in (pickle.loads(pickle.dumps(stream))[-1], pickle.loads(pickle.dumps(stream[-1]))):
        np.testing.assert_equal(next(task.batches()), expected)


def test_a_task_with_blurred_boundaries_can_be_pickled():
    task = kp.streams.split_classes(numbered(), blur=1, batch_size=5)[1]
    x, y = sequence(pickle.loads(pickle.dumps(task)))
    assert set(y) > set(task.classes)
    np.testing.assert_equal([x, y], sequence(task))
