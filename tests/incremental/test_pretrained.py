"""A classifier on a pretrained encoder: sizes of arrays, threads, and telling encoders apart."""

import concurrent.futures
import gc
import hashlib
import shutil
import threading
import tracemalloc
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
from model_folders import IMAGES, OBLONG_IMAGES, TEXTS, TOKENIZER, write_model
from PIL import Image

import keras_plastic as kp
from keras_plastic._keras import checksums, models
from keras_plastic.incremental.internal import state_of
from keras_plastic.layers.internal import intake_of, token_ids
from keras_plastic_launcher import main


def classifier(model):
    model = kp.zoo.encoder(model) if isinstance(model, Path) else model
    return kp.IncrementalClassifier(model, head=kp.incremental.ExactHead(expansion=16))


@pytest.fixture(scope="module")
def for_images(tmp_path_factory):
    return kp.zoo.encoder(write_model(tmp_path_factory.mktemp("dinov2"), "dinov2"))


@pytest.mark.parametrize("shape", [(5, 5, 3), (32, 50, 3), (19, 19), (40, 9, 1), (30, 30, 4)])
def test_an_array_of_any_size_is_embedded_as_its_file_is(shape, for_images, tmp_path):
    x = np.random.RandomState(0).randint(0, 256, (2, *shape)).astype("uint8")
    files = [tmp_path / "0.png", tmp_path / "1.png"]
    for image, file in zip(x, files, strict=True):
        Image.fromarray(image.squeeze()).save(file)
    clf = classifier(for_images)
    for array in (x, x / 255, x.astype("int64")):
        np.testing.assert_allclose(clf.embed(array), clf.embed(files), atol=1e-6)


def test_arrays_of_several_sizes_are_learned_saved_and_forgotten(for_images, tmp_path):
    clf = classifier(for_images).learn(IMAGES, ["a", "b"]).learn(OBLONG_IMAGES, ["c", "d"])
    clf.save(tmp_path / "m.keras")
    clf = kp.IncrementalClassifier.load(tmp_path / "m.keras")
    assert clf.predict(OBLONG_IMAGES).tolist() == ["c", "d"]
    assert clf.forget(IMAGES).classes == ["c", "d"]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (IMAGES[0], r"pass `x\[None\]`"),
        (IMAGES.transpose(0, 3, 1, 2), "channels first"),
        (IMAGES[..., :2], "must be images"),
        (IMAGES / 32 - 4, "takes pixels from 0 to 1"),
    ],
)
def test_arrays_that_are_no_batch_of_images(x, message, for_images):
    with pytest.raises(ValueError, match=message):
        classifier(for_images).embed(x)


def test_texts_of_many_lengths_keep_their_order_and_their_eager_embeddings(tmp_path):
    random = np.random.RandomState(0)
    texts = [" ".join(random.choice(list("abc"), size)) for size in random.randint(0, 200, 40)]
    clf = classifier(write_model(tmp_path, "bert"))
    expected = clf.encoder(token_ids(intake_of(clf.encoder).tokenizer, texts))
    np.testing.assert_allclose(clf.embed(texts), expected, atol=1e-5)


class OwnModel(keras.Model):
    """A probe must find out what range of pixels it takes, and that runs its layers too."""

    def __init__(self):
        super().__init__()
        self.scaling = keras.layers.Rescaling(1 / 255)
        self.dense = [keras.layers.Dense(3, kernel_initializer="ones") for _ in range(3)]

    def call(self, x):
        x = self.scaling(x)
        for layer in self.dense:
            x = layer(x)
        return keras.ops.mean(x, axis=(1, 2))


@pytest.mark.parametrize("kind", ["bert", "resnet", "own"])
def test_many_threads_embed_at_once_from_the_first_call_on(kind, tmp_path):
    def new():
        if kind != "own":
            return classifier(write_model(tmp_path, kind))
        model = OwnModel()
        model(IMAGES)
        return classifier(model)

    x = TEXTS if kind == "bert" else IMAGES
    expected = new().embed(x)
    clf, threads = new(), 8
    barrier = threading.Barrier(threads)

    def embed(number):
        barrier.wait()
        row = number % len(x)
        for _ in range(10):
            np.testing.assert_allclose(clf.embed(x[row : row + 1])[0], expected[row], 1e-4, 1e-5)

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(embed, range(threads)))


def test_what_is_kept_for_an_encoder_goes_with_it(tmp_path):
    clf = classifier(write_model(tmp_path, "bert")).learn(TEXTS[:2], ["x", "y"])
    model = weakref.ref(clf.encoder)
    del clf
    gc.collect()
    assert model() is None


def test_weights_are_hashed_again_only_if_they_were_assigned(tmp_path, monkeypatch):
    clf = classifier(write_model(tmp_path, "bert")).learn(TEXTS[:2], ["x", "y"])
    joined = b"".join(weight.tobytes() for weight in clf.encoder.get_weights())
    assert state_of(clf).encoder.checksum == hashlib.sha256(joined).hexdigest()
    with monkeypatch.context() as patch:
        patch.setattr(checksums, "hashlib", None)
        clf.learn(["c"], ["z"])

    for weight in (clf.encoder.weights[0], clf.encoder.weights[-1]):
        original = weight.numpy()
        nudge = np.zeros_like(original)
        nudge.flat[-1] = 1e-3
        changes = [lambda w=weight, n=nudge: w.assign_add(n)]
        if keras.backend.backend() == "tensorflow":  # past Keras, as its optimizers do
            changes.append(lambda w=weight, n=nudge: w.value.assign_add(n))
            changes.append(lambda w=weight: w.value.scatter_nd_update([[0] * w.ndim], [9.0]))
        for change in changes:
            change()
            with pytest.raises(ValueError, match="weights have changed"):
                clf.learn(["b"], ["z"])
            weight.assign(original)
            clf.learn(["b"], ["z"])


def test_a_large_file_is_loaded_without_a_copy_of_it_in_memory(tmp_path, monkeypatch):
    layers = [keras.layers.Dense(512, kernel_initializer="ones") for _ in range(16)]
    keras.Sequential([keras.Input((512,)), *layers]).save(tmp_path / "m.keras")
    size = (tmp_path / "m.keras").stat().st_size
    monkeypatch.setattr(models, "_LARGE_FILE", size // 2)
    tracemalloc.start()
    try:
        model = models.read_model(tmp_path / "m.keras")
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - kept < size / 2  # JAX keeps the arrays that were read as its weights
    assert model.count_params() == 16 * 513 * 512


@pytest.mark.parametrize(
    "other", [{"seed": 1}, {"changes": {TOKENIZER: {"model_max_length": 100}}}], ids=str
)
def test_folders_of_one_name_are_told_apart(other, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first = write_model(Path("v1/final"), "bert")
    second = write_model(Path("v2/final"), "bert", **other)
    copy = shutil.copytree(first, Path("renamed"))
    clf = classifier(first).learn(["a", "b"], ["x", "y"])
    clf.save("m.keras")
    Path("t.csv").write_text("text,label\nc,z\n")

    assert main(["learn", "m.keras", "t.csv", "--encoder", str(copy)]) == 0
    with pytest.raises(SystemExit):
        main(["learn", "m.keras", "t.csv", "--encoder", str(second)])
    assert "another encoder" in capsys.readouterr().err
    with pytest.raises(ValueError, match="different encoders"):
        clf.merge(classifier(second).learn(["c"], ["z"]))
    assert clf.merge(classifier(copy).learn(["c"], ["z"])).classes == ["x", "y", "z"]


def test_a_folder_needs_its_image_size_only_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(Path("model"), "dinov2")
    for name, image in zip("ab", IMAGES, strict=True):
        Path("d", name).mkdir(parents=True)
        Image.fromarray(image).save(f"d/{name}/0.png")
    assert main(["learn", "m.keras", "d", "--encoder=model", "--image-size=8"]) == 0
    assert main(["learn", "m.keras", "d", "--encoder=model"]) == 0
    with pytest.raises(SystemExit):
        main(["learn", "m.keras", "d", "--encoder=model", "--image-size=12"])


def test_an_encoder_without_a_digest_is_compared_by_its_embeddings(tmp_path):
    """Release 0.2.0 stored none, and has the same network's weights in other layers."""

    def without_digest(folder):
        model = kp.zoo.encoder(folder)
        intake_of(model).digest = None
        outputs = keras.layers.Dense(8, kernel_initializer="identity")(model.output)
        return classifier(keras.Model(model.input, outputs, name=model.name)).learn(["c"], ["z"])

    clf = classifier(write_model(tmp_path / "same", "bert")).learn(["a", "b"], ["x", "y"])
    with pytest.raises(ValueError, match="different encoders"):
        clf.merge(without_digest(write_model(tmp_path / "other", "bert", seed=1)))
    assert clf.merge(without_digest(tmp_path / "same")).classes == ["x", "y", "z"]
