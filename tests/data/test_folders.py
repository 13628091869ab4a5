import concurrent.futures
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import keras_plastic as kp


def save(path, colour=(10, 20, 30), size=(8, 8), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


def corners(split):
    return (split.arrays()[0][:, 0, 0] * 255).round().astype(int).tolist()


def test_class_folders_with_clutter(tmp_path):
    root = tmp_path / "photos" / "photos"
    save(root / "cat" / "2024" / "a.PNG", (1, 2, 3))
    save(root / "chien é" / "b.webp", (4, 5, 6), lossless=True)
    save(root / "chien é" / "c.tiff", (7, 8, 9))
    save(root / "__MACOSX" / "d.png")
    save(root / "cat" / "@eaDir" / "e.png")
    (root / "empty").mkdir()
    (root / "cat" / "._a.jpg").write_bytes(b"\0")
    (root / "cat" / "broken.jpg").write_bytes(b"not an image")
    (root / "cat" / "cut.png").write_bytes((root / "cat" / "2024" / "a.PNG").read_bytes()[:45])
    with pytest.warns(UserWarning, match=r"(?s)Skipped 2.*broken\.jpg.*cut\.png"):
        data = kp.data.load(tmp_path / "photos")
    assert data.class_names == ["cat", "chien é"]
    assert corners(data.train) == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert data.train.labels.tolist() == [0, 1, 1]


def test_split_folders_share_their_class_indices(tmp_path):
    for name in ("train/a", "train/b", "val/b", "Test/b"):
        save(tmp_path / name / "1.png")
    data = kp.data.load(tmp_path)
    assert [s.labels.tolist() for s in (data.train, data.validation, data.test)] == [
        [0, 1],
        [1],
        [1],
    ]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("train/train", "test/test"),
        ("data/seg_train", "data/seg_test"),
    ],
)
def test_split_folders_as_they_are_downloaded(tmp_path, train, test):
    for name in (f"{train}/cat", f"{train}/dog", f"{test}/cat", f"{test}/Dog"):
        save(tmp_path / name / "1.png")
    (tmp_path / "README.txt").touch()
    with pytest.warns(UserWarning, match="no training example: 'Dog'|README.txt") as caught:
        data = kp.data.load(tmp_path)
    assert any("'Dog'" in str(warning.message) for warning in caught)
    assert (data.class_names, len(data.train), len(data.test)) == (["Dog", "cat", "dog"], 2, 2)


def test_train_is_a_class_only_beside_other_classes(tmp_path):
    for name in ("train", "test"):
        save(tmp_path / name / "1.png")
    with pytest.raises(ValueError, match="have no classes"):
        kp.data.load(tmp_path)
    (tmp_path / "test").rename(tmp_path / "bus")
    save(tmp_path / "train" / "2024" / "2.png")
    assert kp.data.load(tmp_path).class_names == ["bus", "train"]


def test_pixel_formats(tmp_path):
    save(tmp_path / "a" / "1.png", 32896, mode="I;16")
    save(tmp_path / "a" / "2.png", (0, 0, 0, 0), mode="RGBA")
    save(tmp_path / "a" / "3.tiff", (255, 0, 0, 0), mode="CMYK")
    save(tmp_path / "b" / "4.png", 7, size=(20, 9), mode="L")
    data = kp.data.load(tmp_path)
    assert data.input_shape == (64, 64, 3)
    assert corners(data.train) == [[128] * 3, [255] * 3, [0, 255, 255], [7] * 3]


def test_exif_rotation(tmp_path):
    pixels = np.arange(6, dtype="uint8").reshape(2, 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").mkdir()
    Image.fromarray(pixels).save(tmp_path / "a" / "1.png", exif=exif)
    x, _ = kp.data.load(tmp_path).train.arrays()
    np.testing.assert_array_equal((x[0, ..., 0] * 255).round(), np.rot90(pixels, -1))


def test_tiny_imagenet(tmp_path):
    for name in ("n02", "n01"):
        save(tmp_path / "train" / name / "images" / f"{name}_0.JPEG")
        (tmp_path / "train" / name / f"{name}_boxes.txt").write_text("")
    save(tmp_path / "val" / "images" / "val_0.JPEG", 200, mode="L")
    save(tmp_path / "test" / "images" / "test_0.JPEG")
    (tmp_path / "wnids.txt").write_text("n02\nn01\n")
    (tmp_path / "val" / "val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t0\t7\t7\n")
    data = kp.data.load(tmp_path)
    assert (data.class_names, len(data.train)) == (["n01", "n02"], 2)
    assert (data.test.labels.tolist(), corners(data.test)) == ([1], [[200] * 3])


def test_a_folder_without_classes(tmp_path):
    save(tmp_path / "1.png")
    with pytest.raises(ValueError, match="one folder of images per class"):
        kp.data.load(tmp_path)


@pytest.fixture
def photos(tmp_path):
    for i in range(400):
        save(tmp_path / "photos" / f"class{i % 2}" / f"{i:03}.png", (i % 256, 0, 0), (200, 200))
    return tmp_path / "photos"


@pytest.mark.slow
def test_data_on_disk_streams_in_little_memory_and_follows_the_folder(photos):
    kp.data.load(photos, image_size=2)  # imports Pillow's plugins
    tracemalloc.start()
    data = kp.data.load(photos, in_memory=False)
    batches = kp.streams.random_labels(data, batch_size=2)[0].batches()
    assert sum(len(y) for _, y in batches) == 360
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 200 * 200 * 3 / 2
    assert corners(data.train) == corners(kp.data.load(photos, in_memory=True).train)
    save(photos / "class2" / "new.png", size=(200, 200))
    assert kp.data.load(photos, in_memory=False).num_classes == 3


@pytest.mark.slow
def test_four_preparers_leave_one_valid_cache(photos, tmp_path):
    def load(_):
        return corners(kp.data.load(photos, in_memory=False, image_size=4).train)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(load, range(4)))
    (images,) = (tmp_path / "cache").rglob("*images")
    assert results == [results[0]] * 4
    images.write_bytes(images.read_bytes()[:100])
    assert load(0) == results[0]
