"""Real TFDS builders, fed from a server on loopback or from files."""

import functools
import gzip
import http.server
import io
import socket
import struct
import threading
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds

import keras_plastic as kp

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), "uint8")


class Shapes(tfds.core.GeneratorBasedBuilder):
    """Images of several sizes, and a test split without labels."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"picture": tfds.features.Image(), "kind": tfds.features.ClassLabel(names="ab")}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("picture", "kind"),
        )

    def _split_generators(self, manager):
        return {split: self._generate_examples(split) for split in ("train", "validation", "test")}

    def _generate_examples(self, split):
        for i in range(10 if split == "train" else 4):
            picture = np.full((10 + i, 12, 3), 100 * (i % 2), "uint8")
            yield i, {"picture": picture, "kind": -1 if split == "test" else i % 2}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def emnist_at(monkeypatch):
    """Points TFDS's own EMNIST builder at a port on loopback. It expects too few images."""
    builder = tfds.builder_cls("emnist")
    for config in builder.BUILDER_CONFIGS:
        monkeypatch.setattr(config, "train_examples", 15)
        monkeypatch.setattr(config, "test_examples", 15)
    return lambda port: monkeypatch.setattr(builder, "URL", f"http://127.0.0.1:{port}/gzip.zip")


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


def test_emnist_letters_is_downloaded_whole_turned_upright_and_cached(emnist_at, server, tmp_path):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for split in ("train", "test"):
            stem = f"gzip/emnist-letters-{split}"
            images = struct.pack(">4I", 2051, 20, 28, 28) + IMAGES.tobytes()
            archive.writestr(f"{stem}-images-idx3-ubyte.gz", gzip.compress(images))
            labels = struct.pack(">2I", 2049, 20) + bytes(range(1, 21))
            archive.writestr(f"{stem}-labels-idx1-ubyte.gz", gzip.compress(labels))
    (tmp_path / "served" / "gzip.zip").write_bytes(content.getvalue())
    emnist_at(server.server_port)
    for in_memory in (True, False):
        data = kp.data.load("emnist/letters", in_memory=in_memory)
        x, y = data.test.arrays()
        assert (data.num_classes, data.class_names[0], sorted(y)) == (26, "a", list(range(20)))
        np.testing.assert_array_equal((x * 255).round(), IMAGES[y].swapaxes(1, 2))
        (tmp_path / "served" / "gzip.zip").unlink(missing_ok=True)


def test_any_image_classification_builder():
    data = kp.data.load("shapes", image_size=6)
    assert (data.input_shape, data.class_names) == ((6, 6, 3), ["a", "b"])
    assert (len(data.train), len(data.validation), len(data.test)) == (9, 1, 4)
    x, y = data.train.arrays()
    np.testing.assert_array_equal((x[:, 0, 0, 0] * 255).round(), 100 * y)


def test_other_kinds_of_data_are_refused_before_any_download():
    with pytest.raises(ValueError, match="not an image-classification data set"):
        kp.data.load("iris")


def test_a_time_limit_that_is_no_number(emnist_at, server, monkeypatch):
    emnist_at(server.server_port)
    monkeypatch.setenv("KERAS_PLASTIC_TIMEOUT", "30s")
    with pytest.raises(ValueError, match="KERAS_PLASTIC_TIMEOUT='30s'"):
        kp.data.load("emnist")


def test_a_missing_file_says_how_to_supply_the_data(emnist_at, server):
    emnist_at(server.server_port)
    with pytest.raises(ConnectionError, match="HTTP code: 404.*pass the path"):
        kp.data.load("emnist")


@pytest.mark.parametrize(
    ("listens", "reason"), [(False, "cannot be reached"), (True, "not answer")]
)
def test_a_closed_or_silent_server_is_given_up_on(emnist_at, monkeypatch, listens, reason):
    monkeypatch.setenv("KERAS_PLASTIC_TIMEOUT", "1")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        emnist_at(port.getsockname()[1])
        with pytest.raises(ConnectionError, match=reason):
            kp.data.load("emnist")
