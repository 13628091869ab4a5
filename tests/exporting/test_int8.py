import importlib.util
import json
import zipfile

import keras
import numpy as np
import onnx
import pytest
from helpers import clusters, encoder, finish, numpy, start_python
from photo_files import write_animals
from PIL import Image

import keras_plastic as kp
from keras_plastic.exporting import _tensorflow
from keras_plastic.exporting._examples import example_batches
from keras_plastic.exporting._int8 import rounded
from keras_plastic.exporting._interface import interface_of
from keras_plastic.layers.internal import Intake, token_ids
from keras_plastic_launcher import main

# On JAX each conversion starts a process.
pytestmark = [pytest.mark.slow] if keras.backend.backend() == "jax" else []
both_formats = pytest.mark.parametrize("name", ["m.onnx", "m.tflite"])


def attached(path, name):
    if path.suffix == ".onnx":
        return {entry.key: entry.value for entry in onnx.load(path).metadata_props}[name]
    return zipfile.ZipFile(path).read(name).decode()


def int8_shapes(path):
    """The sorted sides of each int8 matrix or kernel in the file."""
    if path.suffix == ".onnx":
        weights = onnx.load(path).graph.initializer
        shapes = [w.dims for w in weights if w.data_type in (w.INT8, w.UINT8)]
    else:
        schema = _tensorflow.lite_schema()
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
        shapes = [
            tensor.shape.tolist()
            for tensor in model.subgraphs[0].tensors
            if tensor.type == schema.TensorType.INT8
            if model.buffers[tensor.buffer].data is not None
        ]
    return sorted(tuple(sorted(shape)) for shape in shapes if len(shape) > 1)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(axis=0))


def mlp(columns=80):
    hidden = [keras.layers.Dense(width, activation="relu") for width in (96, 128)]
    return keras.Sequential([keras.Input((columns,)), *hidden, keras.layers.Dense(3)])


def convnet():
    layers = [keras.layers.Conv2D(width, 3, activation="relu") for width in (8, 12, 16)]
    pooled = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers, *pooled])


@both_formats
def test_the_layer_that_reads_the_columns_stays_in_float(name, tmp_path):
    model, path = mlp(), tmp_path / name
    sizes = np.logspace(-3, 3, 80, dtype="float32")
    model.layers[0].kernel.assign(numpy(model.layers[0].kernel) / sizes[:, None])
    x = sizes * np.random.default_rng(0).standard_normal((100, 80), "float32")
    difference = kp.export(model, path, int8=True, examples=x[:50])
    assert int8_shapes(path) == [(96, 128)]
    assert json.loads(attached(path, "export.json"))["int8"] is True
    (found,) = _tensorflow.run(path, [x[50:]])
    assert 1e-4 < relative_error(found, numpy(model(x[50:]))) < 0.05
    assert 1e-4 < difference < 0.1


@both_formats
def test_the_command_quantizes_convolutions_on_a_folder_of_photos(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = convnet()
    model.save("net.keras")
    write_animals(tmp_path / "pets", "cat", "dog", count=8)
    assert main(["export", "net.keras", name, "--int8", "--examples", "pets"]) == 0
    assert int8_shapes(tmp_path / name) == [(3, 3, 8, 12), (3, 3, 12, 16)]
    data = kp.data.load("pets", image_size=8, validation=0)
    x, _ = data.train.arrays()
    (found,) = _tensorflow.run(tmp_path / name, [np.rint(255 * x).astype("uint8")])
    assert relative_error(found, numpy(model(x))) < 0.1


@both_formats
def test_an_embedding_beside_numbers_from_an_npz_file(name, tmp_path):
    ids, price = keras.Input((), dtype="int32", name="id"), keras.Input((2,), name="price")
    joined = keras.layers.Concatenate()([keras.layers.Embedding(300, 16)(ids), price / 20])
    model = keras.Model([ids, price], {"a": keras.layers.Dense(2)(joined), "b": joined})
    x = {"id": np.arange(0, 300, 10), "price": np.random.default_rng(0).random((30, 2))}
    np.savez(tmp_path / "rows.npz", **x)
    kp.export(model, tmp_path / name, int8=True, examples=tmp_path / "rows.npz")
    assert int8_shapes(tmp_path / name) == [(16, 300)]
    x = {"id": np.int32(x["id"] + 1), "price": np.float32(x["price"])}
    (found,) = _tensorflow.run(tmp_path / name, [x])
    for key, expected in model(list(x.values())).items():
        assert relative_error(found[key], numpy(expected)) < 0.02


@both_formats
def test_a_model_that_int8_ruins_is_refused_and_the_last_export_stays(name, tmp_path):
    model, path = mlp(), tmp_path / name
    # One unit is huge, and nothing reads it. In int8 it takes the others' precision.
    model.layers[0].bias.assign(1e4 * np.eye(96)[0])
    model.layers[1].kernel.assign(numpy(model.layers[1].kernel) * (np.arange(96) > 0)[:, None])
    kp.export(model, path)
    before = path.read_bytes()
    x = np.random.default_rng(0).standard_normal((32, 80), "float32")
    with pytest.raises(ValueError, match="not written. In int8 its outputs are off by"):
        kp.export(model, path, int8=True, examples=x)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_product_that_reads_one_huge_token_stays_in_float(tmp_path):
    tokens = keras.Input((5, 3))
    first_is_huge = np.float32([1000, 1, 1, 1, 1])[:, None]
    x = keras.layers.Dense(72)(keras.layers.Dense(64)(tokens) * first_is_huge)
    model, path = keras.Model(tokens, keras.layers.Dense(80)(x[:, 1:])), tmp_path / "m.onnx"
    x = np.random.default_rng(0).standard_normal((32, 5, 3), "float32")
    kp.export(model, path, int8=True, examples=x[:16])
    assert int8_shapes(path) == [(72, 80)]
    assert relative_error(_tensorflow.run(path, [x[16:]])[0], numpy(model(x[16:]))) < 0.05


@both_formats
def test_a_tables_head_stays_in_float(name, tmp_path):
    x, y = clusters(300, features=100, classes=50, noise=3)
    x *= np.logspace(-2, 2, 100, dtype="float32")
    clf = kp.IncrementalClassifier(None).learn(x, y)
    with pytest.warns(UserWarning, match="all in float") as caught:
        clf.export(tmp_path / name, int8=True)
    assert caught.pop(UserWarning).filename == __file__
    assert "int8" not in json.loads(attached(tmp_path / name, "export.json"))
    (found,) = _tensorflow.run(tmp_path / name, [x])
    np.testing.assert_allclose(found, clf.predict_proba(x), atol=1e-3)


@pytest.mark.slow
@both_formats
def test_a_text_classifier_needs_no_examples(name, tmp_path):
    texts = ["Where is my parcel?", "It has not come", "Pay me back", "I want a refund"]
    clf = kp.IncrementalClassifier(encoder("sentence-transformers/all-MiniLM-L6-v2"))
    clf.learn(texts, ["delivery", "delivery", "refund", "refund"])
    path = tmp_path / name
    clf.export(path, int8=True)
    assert path.stat().st_size < 26e6  # a byte for each of its 22 million weights, and the head
    new = ["The parcel is late", "Return my money, and do it before the end of the week"]
    ids = token_ids(attached(path, "tokenizer.json"), new)
    assert ids[1].all()  # the longest text is not padded
    (found,) = _tensorflow.run(path, [ids])
    np.testing.assert_allclose(found, clf.predict_proba(new), atol=0.05)
    with pytest.raises(ValueError, match="must be texts"):
        clf.export(path, int8=True, examples=[1] * 8)


def test_carried_errors_cancel_between_neighbours():
    rows = np.random.default_rng(0).standard_normal((50, 400), "float32")
    sums = {}
    for carry in (False, True):
        whole, scales = rounded(rows, 64, carry=carry)
        assert (abs(whole).max(axis=1) == 64).all()
        errors = whole - rows / scales[:, None]
        assert abs(errors).max() <= (1 if carry else 0.5)
        sums[carry] = abs(errors.sum(axis=1)).mean()
    assert sums[True] < 1 < 3 < sums[False]


ROWS = np.zeros((8, 80), "float32")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.keras", {}, "Only a .tflite or .onnx file can be int8"),
        ("saved", {}, "Only a .tflite or .onnx file can be int8"),
        ("m.onnx", {}, "Pass about a hundred as `examples`"),
        ("m.onnx", {"int8": False, "examples": ROWS}, "only for `int8=True`"),
        ("m.onnx", {"examples": ROWS[:7]}, "at least 8. Received: 7"),
        ("m.onnx", {"examples": ROWS[:, :5]}, r"float32 of shape \(None, 80\).*\(8, 5\)"),
        ("m.onnx", {"examples": ROWS * np.nan}, "NaN"),
        ("m.tflite", {"examples": {"a": ROWS, "b": ROWS}}, "an array for each of inputs"),
        ("m.tflite", {"examples": "photos"}, "only if the export resizes images"),
    ],
)
def test_what_cannot_be_quantized(name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        kp.export(mlp(), tmp_path / name, **{"int8": True} | options)
    assert not list(tmp_path.iterdir())


def test_images_must_be_pixels_and_readable(tmp_path):
    with pytest.raises(ValueError, match="uint8 of shape.*Received: float64"):
        kp.export(convnet(), tmp_path / "m.onnx", int8=True, examples=np.zeros((8, 8, 8, 3)))
    folder = write_animals(tmp_path / "pets", "cat", count=8)
    (folder / "cat" / "broken.png").write_text("no image")
    with pytest.raises(ValueError, match="cannot read .*broken.png"):
        kp.export(convnet(), tmp_path / "m.onnx", int8=True, examples=folder)


WITHOUT_TF_LITE = """
import keras, tensorflow as tf, keras_plastic as kp
del tf.lite
kp.export(keras.saving.load_model("m.keras"), "m.tflite", int8=True, examples="x.npz")
"""


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.skipif(not importlib.util.find_spec("litert_converter"), reason="the extra `litert`")
def test_litert_files_are_quantized_too(tmp_path):
    model, x = mlp(), np.random.default_rng(0).standard_normal((16, 80), "float32")
    model.save(tmp_path / "m.keras")
    np.savez(tmp_path / "x.npz", x)
    finish(start_python("-c", WITHOUT_TF_LITE, cwd=tmp_path))
    assert int8_shapes(tmp_path / "m.tflite") == [(96, 128)]
    (found,) = _tensorflow.run(tmp_path / "m.tflite", [x])
    assert relative_error(found, numpy(model(x))) < 0.05


@pytest.mark.parametrize("as_files", [False, True])
def test_examples_are_squeezed_for_a_model_that_squeezes(as_files, tmp_path):
    images = np.zeros((8, 8, 32, 3), "uint8")
    images[:, :, :8] = 255  # which a crop would lose
    for number, image in enumerate(images):
        image[0, -1] = number
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    model = keras.Sequential([keras.Input((8, 8, 3)), Intake("own", squeezes=True), convnet()])
    interface = interface_of(model, preprocess=True)
    batches = example_batches(tmp_path if as_files else images, interface)
    assert np.mean(batches) == pytest.approx(255 / 4, abs=3)
