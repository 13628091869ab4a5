import contextlib
import gzip
import os
import pickle
import runpy
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

import keras_plastic as kp

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (6, 5, 7), "uint8")
COLOUR = RANDOM.integers(0, 256, (6, 32, 32, 3), "uint8")
PLANES = COLOUR.transpose(0, 3, 1, 2).reshape(6, -1)
LABELS = np.array([0, 1, 2, 2, 1, 0], "uint8")


def assert_holds(split, images, labels=LABELS):
    x, y = split.arrays()
    np.testing.assert_array_equal((x * 255).round().reshape(images.shape), images)
    np.testing.assert_array_equal(y, labels)


def write_idx(folder, prefix="", suffix="", labels=LABELS):
    for split in ("train", "t10k"):
        for kind, array in (("images-idx3", GREY), ("labels-idx1", labels)):
            content = struct.pack(f">3xB{array.ndim}I", array.ndim, *array.shape)
            content = b"\0\0\x08" + content[3:] + array.tobytes()
            path = folder / f"{prefix}{split}-{kind}-ubyte{suffix}"
            path.write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx(tmp_path, suffix):
    write_idx(tmp_path, suffix=suffix)
    images = tmp_path / f"train-images-idx3-ubyte{suffix}"
    for source in (tmp_path, str(images)):
        data = kp.data.load(source)
        assert_holds(data.train, GREY)
        assert_holds(data.test, GREY)
    images.write_bytes(images.read_bytes()[:-9])
    with pytest.raises(ValueError, match="train-images.* is truncated"):
        kp.data.load(tmp_path)


def test_idx_labels_of_another_set(tmp_path):
    write_idx(tmp_path, labels=LABELS[:4])
    with pytest.raises(ValueError, match=r"train-images.*\(6, 5, 7\) and \(4,\)"):
        kp.data.load(tmp_path)


def test_emnist_is_turned_upright_and_its_letters_start_at_zero(tmp_path):
    write_idx(tmp_path, "emnist-letters-", labels=LABELS + 1)
    assert_holds(kp.data.load(tmp_path).train, GREY.transpose(0, 2, 1))
    write_idx(tmp_path, "emnist-digits-")
    with pytest.raises(ValueError, match="several IDX data sets"):
        kp.data.load(tmp_path)


def python2_batch():
    """A batch as Python 2 pickled the real ones: byte strings, and `numpy.core`."""

    def text(value):
        return b"T" + struct.pack("<I", len(value)) + value

    return (
        b"\x80\x02}(" + text(b"data") + b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n"
        b"K\x00\x85U\x01b\x87R(K\x01K\x06M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
        + text(PLANES.tobytes()) + b"tb" + text(b"labels") + b"]("
        + b"".join(b"K" + bytes([label]) for label in LABELS) + b"eu."
    )  # fmt: skip


def cifar100_batch(protocol):
    batch = {"data": PLANES, "fine_labels": list(LABELS), "coarse_labels": [0] * 6}
    return pickle.dumps(batch, protocol)


CIFAR = {
    "10-python": {
        "data_batch_1": python2_batch(),
        "test_batch": python2_batch(),
        "batches.meta": pickle.dumps({b"label_names": [b"a", b"b", b"c"]}),
    },
    "100-python": {
        "train": cifar100_batch(2),
        "test": cifar100_batch(5),
        "meta": pickle.dumps({"fine_label_names": ["a", "b", "c"]}),
    },
    "10-binary": {
        "data_batch_1.bin": np.column_stack([LABELS, PLANES]).tobytes(),
        "test_batch.bin": np.column_stack([LABELS, PLANES]).tobytes(),
        "batches.meta.txt": b"a\nb\nc\n\n",
    },
    "100-binary": {
        "train.bin": np.column_stack([LABELS * 0, LABELS, PLANES]).tobytes(),
        "test.bin": np.column_stack([LABELS * 0, LABELS, PLANES]).tobytes(),
        "fine_label_names.txt": b"a\nb\nc\n",
    },
}


@pytest.mark.filterwarnings("ignore:.*(numpy.core|align)")
def test_the_python2_batch_is_a_real_pickle():
    np.testing.assert_array_equal(pickle.loads(python2_batch(), encoding="bytes")[b"data"], PLANES)


@pytest.mark.parametrize("kind", CIFAR)
def test_cifar(tmp_path, kind):
    folder, archive = tmp_path / "unpacked" / f"cifar-{kind}", tmp_path / "cifar.tar.gz"
    folder.mkdir(parents=True)
    for name, content in CIFAR[kind].items():
        (folder / name).write_bytes(content)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, folder.name)
    (folder.parent / "cifar.tar.gz").touch()  # as torchvision leaves it
    for source in (folder, folder.parent, archive):
        incomplete = pytest.warns(UserWarning, match="lacks data_batch_2")
        with incomplete if kind.startswith("10-") else contextlib.nullcontext():
            data = kp.data.load(source)
        assert data.class_names == ["a", "b", "c"]
        assert_holds(data.train, COLOUR)
        assert_holds(data.test, COLOUR)
    archive.write_bytes(archive.read_bytes()[:-2000])
    with pytest.raises(ValueError, match="truncated"):
        kp.data.load(archive)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_in_a_data_file_runs(tmp_path):
    payload = MakesFolder(tmp_path / "ran")
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": payload}))
    np.savez(tmp_path / "objects.npz", x=np.array([payload]), y=[0])
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(payload))
    for source in ("", "objects.npz", "pickle.npz"):
        with pytest.raises(ValueError, match="plain"):
            kp.data.load(tmp_path / source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "keys", [("x", "y"), ("X_train", "y_train"), ("train_images", "train_labels")]
)
def test_npz(tmp_path, keys):
    arrays = dict(zip(keys, (GREY, LABELS), strict=True))
    np.savez(tmp_path / "d.npz", **arrays, x_val=GREY[:2], y_val=LABELS[:2])
    data = kp.data.load(tmp_path / "d.npz")
    assert_holds(data.train, GREY)
    assert_holds(data.validation, GREY[:2], LABELS[:2])
    assert kp.data.load(tmp_path / "d.npz", image_size=4, channels=3).input_shape == (4, 4, 3)


def test_wrong_sources(tmp_path):
    np.savez(tmp_path / "d.npz", pictures=GREY)
    with pytest.raises(ValueError, match="It holds: pictures"):
        kp.data.load(tmp_path / "d.npz")
    with pytest.raises(FileNotFoundError, match="missing"):
        kp.data.load(str(tmp_path / "missing"))
    with pytest.raises(FileNotFoundError, match="Did you mean 'fashion_mnist'"):
        kp.data.load("fashon_mnist")
    with pytest.raises(ValueError, match=r"from_arrays.* shape \(6, 5, 7\)$"):
        kp.data.load(GREY)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (r"C:\photos", {}, r"no file or folder C:\\photos\. Separate its folders with /"),
        ("photos.ZIP", {}, "no file or folder photos.ZIP"),
        ("empty", {}, "data_batch_1.bin in empty is truncated"),
        ("rgba.npz", {"image_size": 2}, "4 channels"),
        ("rgba.npz", {"channels": 3.0}, "channels=3.0"),
        ("named.npz", {}, "class_names='abc'"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, source, options, message):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("empty/data_batch_1.bin").touch()
    np.savez("rgba.npz", x=GREY[..., None].repeat(4, -1), y=LABELS)
    np.savez("named.npz", x=GREY, y=LABELS, class_names="abc")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        kp.data.load(source, **options)


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist"
)
def test_debian_fashion_mnist_and_the_sample_cut_from_it(tmp_path):
    data = kp.data.load("fashion_mnist")
    assert (len(data.train), len(data.validation), len(data.test)) == (54000, 6000, 10000)
    script = str(ROOT / "scripts" / "cut_fashion_mnist_small.py")
    runpy.run_path(script)["main"](tmp_path / "cut.npz")
    bundled = ROOT / "keras_plastic" / "data" / "bundled" / "fashion_mnist_small.npz"
    np.testing.assert_equal(dict(np.load(tmp_path / "cut.npz")), dict(np.load(bundled)))
    assert bundled.stat().st_size < 4e6
