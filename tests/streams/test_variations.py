"""Lists by task, rotation, blurred boundaries, own augmentation, regression and several inputs."""

import keras
import numpy as np
import pytest
from helpers import blobs

import keras_plastic as kp
from keras_plastic import streams
from keras_plastic.streams._mixture import Mixture
from keras_plastic.streams.internal import examples_of


def numbered(count=240, classes=6):
    x = np.arange(count, dtype="float32")[:, None]
    return kp.data.from_arrays(x, np.arange(count) % classes, validation=0)


def seen(task):
    return [np.concatenate(part) for part in zip(*task.batches(), strict=True)]


def test_each_task_can_have_its_own_classes_and_length():
    options = {"class_order": "sorted", "batch_size": 10}
    split = streams.split_classes(
        numbered(), classes_per_task=[3, 1, 2], epochs_per_task=[2, 1, 0.5], **options
    )
    assert [(t.classes, t.steps) for t in split] == [((0, 1, 2), 24), ((3,), 4), ((4, 5), 4)]
    pool = streams.class_incremental(
        numbered(), classes_per_task=[[5, 0], [3]], steps_per_task=(7, 2)
    )
    assert [(t.classes, t.steps) for t in pool] == [((0, 5), 7), ((0, 3, 5), 2)]
    assert pool[1:][0].steps == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes_per_task": [4, 3]}, "only 6 classes"),
        ({"classes_per_task": []}, "only 6 classes"),
        ({"classes_per_task": [2, 0]}, r"classes_per_task\[1\]"),
        ({"classes_per_task": [[0, 1], [1]]}, "`classes_per_task` must list classes"),
        ({"classes_per_task": [[0], [1]], "class_order": "sorted"}, "leave `class_order` out"),
        ({"steps_per_task": [1, 2]}, "a length for each of the 3 tasks"),
        ({"epochs_per_task": [1, 0, 1]}, r"epochs_per_task\[1\]"),
        ({"blur": 1.5}, "`blur`"),
        ({"augment": "flip"}, "a Keras layer, or a function"),
        ({"augment": lambda x, _: x[:1]}, "must keep the batch's shape"),
        ({"augment": lambda x: x}, r"take \(x, random\)"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        streams.split_classes(numbered(), **options)


def test_rotation_interpolates_and_comes_before_the_augmentation():
    ramp = np.tile(np.arange(9, dtype="float32") - 4, (2, 9, 1))[..., None]
    data, angle = kp.data.from_arrays(ramp, [0, 1], validation=0), np.radians(30)
    x, _ = streams.rotated_images(data, angles=[30])[0].arrays()
    down, right = np.mgrid[-2:3, -2:3]
    wanted = right * np.cos(angle) - down * np.sin(angle)
    np.testing.assert_allclose(x[0, 2:7, 2:7, 0], wanted, atol=1e-5)
    task = streams.rotated_images(data, angles=[30], augment=lambda x, _: x[:, ::-1])[0]
    np.testing.assert_array_equal(next(task.batches())[0][0], x[0, ::-1])


def test_blurring_fades_between_tasks_and_loses_no_example():
    options = {"class_order": "sorted", "epochs_per_task": 50, "batch_size": 40}
    sharp, blurred = (streams.split_classes(numbered(), blur=b, **options) for b in (0, 0.5))
    before, after = (np.concatenate([seen(task)[0] for task in s]) for s in (sharp, blurred))
    np.testing.assert_array_equal(np.sort(before, axis=0), np.sort(after, axis=0))
    x, y = seen(blurred[1])
    np.testing.assert_array_equal(x[:, 0] % 6, y)
    shares = [np.mean(y.reshape(8, -1) // 2 == task, axis=1) for task in (0, 2)]
    np.testing.assert_allclose(shares[0], [3 / 8, 1 / 8, *[0] * 6], atol=0.05)
    np.testing.assert_allclose(shares[1], [*[0] * 6, 1 / 8, 3 / 8], atol=0.05)
    np.testing.assert_array_equal(examples_of(blurred[1:][0]).block(0, 100)[0].reshape(-1, 1), x)


def test_a_mixture_has_the_streams_own_examples_in_any_blocks():
    stream = streams.split_classes(numbered(), classes_per_task=[4, 2], batch_size=8)
    x, y = Mixture(stream).block(0, 30)
    assert sorted(x.ravel()) == list(range(240))
    np.testing.assert_array_equal(x[..., 0] % 6, y)
    assert len(np.unique(y[:5])) == 6
    np.testing.assert_array_equal(Mixture(stream).block(7, 2)[0], x[7:9])


@pytest.mark.parametrize(
    "make",
    [lambda: keras.layers.GaussianNoise(0.01), lambda: lambda x, r: x + r.normal(0, 0.01, x.shape)],
)
def test_the_users_augmentation_follows_the_seed_alone(make):
    first, again, other = (
        streams.stationary(numbered(), batch_size=60, augment=make(), seed=seed)[0]
        for seed in (0, 0, 1)
    )
    x, y = seen(first)
    np.testing.assert_array_equal(examples_of(again).block(2, 2)[0].reshape(-1, 1), x[120:])
    np.testing.assert_array_equal(x[:, 0].round() % 6, y)
    noise, others = (each - each.round() for each in (x, seen(other)[0]))
    assert noise.std() == pytest.approx(0.01, rel=0.2)
    assert abs(np.corrcoef(noise[:, 0], others[:, 0])[0, 1]) < 0.3
    np.testing.assert_array_equal(first.arrays()[0], numbered().train.arrays()[0])


def test_the_slowly_changing_teacher_is_fixed_and_one_bit_flips():
    stream, known = streams.slowly_changing_regression(tasks=30, bits=6, held_bits=3), {}
    for task in stream:
        for split in ("train", "test"):
            x, y = task.arrays(split)
            assert len(np.unique(x[:, :3], axis=0)) == 1 < len(np.unique(x[:, 3:], axis=0))
            for row, target in zip(x, y[:, 0], strict=True):
                assert known.setdefault(row.tobytes(), target) == target == round(target)
    held = np.array([task.arrays()[0][0, :3] for task in stream])
    assert (np.abs(np.diff(held, axis=0)).sum(axis=1) == 1).all()
    assert len(known) > 32
    assert len(set(known.values())) > 4


def test_regression_and_several_inputs_come_from_a_file(tmp_path):
    photos, y = np.full((20, 3, 3), 51, "uint8"), np.arange(20) / 7
    np.savez(tmp_path / "d.npz", **{"x.Photo": photos, "x.price": y * 7, "y": y})
    data = kp.data.load(tmp_path / "d.npz", regression=True).subset(12)
    assert (data.input_shape, len(data.validation)) == ({"Photo": (3, 3, 1), "price": (1,)}, 2)
    x, y = next(streams.stationary(data, batch_size=4)[0].batches())
    np.testing.assert_allclose(x["price"] / 7, y, rtol=1e-6)
    np.testing.assert_allclose(x["Photo"], np.full((4, 3, 3, 1), 0.2))
    with pytest.raises(ValueError, match="pass `regression=True`"):
        kp.data.load(tmp_path / "d.npz")


@pytest.mark.tensorflow
def test_tf_data_has_the_same_batches():
    x = {"a": np.arange(12.0), "b": np.ones((12, 2), "uint8")}
    data = kp.data.from_arrays(x, np.eye(12)[:, :3], regression=True, validation=0)
    task = streams.stationary(data, batch_size=4)[0]
    np.testing.assert_equal(list(task.dataset().as_numpy_iterator()), list(task.batches()))


@pytest.mark.parametrize(
    "builder",
    [streams.split_classes, streams.label_noise, streams.random_labels, streams.class_pairs],
)
def test_streams_of_classes_refuse_regression(builder):
    with pytest.raises(ValueError, match="needs classes"):
        builder(kp.data.from_arrays(*blobs().train.arrays(), regression=True))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"a": np.ones(3), "b": np.ones(4)}, np.ones(3), "equally many"),
        ({0: np.ones(3)}, np.ones(3), "keyed by the names"),
        (np.ones((3, 1)), [1, np.nan, 2], "example 1 of train is NaN"),
        (np.ones((3, 1)), list("abc"), "must be a number or a row"),
    ],
)
def test_bad_arrays(x, y, message):
    with pytest.raises(ValueError, match=message):
        kp.data.from_arrays(x, y, regression=True)
