"""What a memory keeps of a stream's images, and how it replays them."""

import keras
import numpy as np
import pytest
from helpers import numpy

import keras_plastic as kp
from keras_plastic.streams._augment import compiled_crop_and_flip, crop_and_flip

IMAGES = np.random.default_rng(0).integers(1, 256, (4, 6, 5, 2), dtype="uint8")


def memory_after(augment, kind=kp.methods.Replay, builder=kp.streams.stationary, **options):
    data = kp.data.from_arrays(IMAGES, np.arange(4), validation=0)
    stream = builder(data, steps_per_task=2, batch_size=2, augment=augment, **options)
    model = kp.zoo.mlp(input_shape=data.input_shape, num_classes=4, depth=0)
    method = kind(4, batch_size=32)
    kp.train(model, stream, methods=[method], verbose=False)
    (x, y, *_), (drawn_x, drawn_y, *_) = method._memory._columns, method._memory._ahead[0]
    drawn = drawn_x.numpy().reshape(-1, *data.input_shape)
    return stream, x.numpy()[:4][y.numpy()[:4].argsort()], drawn, drawn_y.numpy()


def mirror(x, random):
    return np.where(random.rand(len(x), 1, 1, 1) < 0.5, x, x[:, :, ::-1])


@pytest.mark.parametrize("shift", [4, 1])
def test_both_crops_and_flips_agree(shift):
    places = 2 * shift + 1
    moves = np.array([[0, 8, 1], [4, 4, 0], [7, 1, 0], [3, 5, 1]]) % places
    uniform = ((moves + 0.5) / [places, places, 2]).astype("float32")
    found = compiled_crop_and_flip(keras.ops.array(IMAGES), keras.ops.array(uniform), shift)
    np.testing.assert_array_equal(numpy(found), crop_and_flip(IMAGES, moves, shift))


@pytest.mark.parametrize(
    ("kind", "augment", "shift"),
    [(kp.methods.Replay, 2, 2), (kp.methods.AGEM, True, 4), (kp.methods.ICaRL, True, 4)],
)
def test_plain_bytes_are_kept_and_each_draw_is_cropped_anew(kind, augment, shift):
    _, kept, x, y = memory_after(augment, kind)
    assert kept.dtype == "uint8"
    np.testing.assert_array_equal(kept, IMAGES)
    moves = np.array(list(np.ndindex(2 * shift + 1, 2 * shift + 1, 2)))
    for image, label in zip(x, y, strict=True):
        possible = crop_and_flip(IMAGES[[label] * len(moves)], moves, shift) / 255
        assert np.abs(possible - image).max(axis=(1, 2, 3)).min() < 1e-6
    assert len(np.unique(x, axis=0)) > 20


@pytest.mark.parametrize("make", [lambda: mirror, lambda: keras.layers.RandomFlip("horizontal")])
def test_the_users_augmentation_is_replayed(make):
    _, kept, x, y = memory_after(make())
    np.testing.assert_array_equal(kept, IMAGES)
    same, mirrored = (
        np.isclose(x, each[y] / 255).all(axis=(1, 2, 3)) for each in (IMAGES, IMAGES[:, :, ::-1])
    )
    assert (same ^ mirrored).all()
    assert 4 < same.sum() < 28


def test_permuted_pixels_are_replayed_as_they_are():
    stream, kept, x, y = memory_after(True, builder=kp.streams.permuted_pixels, tasks=1)
    np.testing.assert_allclose(kept / 255, stream[0].arrays()[0], atol=1e-6)
    np.testing.assert_allclose(x, kept[y] / 255, atol=1e-6)
