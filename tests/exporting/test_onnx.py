import json
import sys

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import clusters, numpy
from PIL import Image, ImageOps

import keras_plastic as kp
from keras_plastic.exporting import _export

IMAGES = {"input_shape": (8, 8, 3), "num_classes": 3, "seed": 0}
# On JAX each conversion starts a process.
pytestmark = [pytest.mark.slow] if keras.backend.backend() == "jax" else []


def run(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def metadata(path):
    return onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map


MODELS = {
    "mlp": lambda: kp.zoo.mlp(**IMAGES, width=80, depth=1, activation="stable_fourier"),
    "running": lambda: kp.zoo.mlp(**IMAGES, width=4, depth=2, activation="running_fourier"),
    "resnet18": lambda: kp.zoo.resnet18(**IMAGES, width=2, activation="fourier"),
    "wide_resnet": lambda: kp.zoo.wide_resnet(**IMAGES, depth=10, width=2, activation="crelu"),
    "prior": lambda: kp.zoo.resnet18(
        **IMAGES, width=2, activation="stable_fourier", stem="prior", downsampling="pool"
    ),
    "vit_tiny": lambda: kp.zoo.vit_tiny(**IMAGES, width=6, depth=1, activation="gelu"),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_zoo_takes_photos_of_any_size_in_standard_ops(name, tmp_path):
    model, path = MODELS[name](), tmp_path / "m.onnx"
    kp.export(model, path, class_names=["a", "猫", "c"])
    onnx.checker.check_model(path, full_check=True)
    assert [(opset.domain, opset.version) for opset in onnx.load(path).opset_import] == [("", 18)]
    assert json.loads(metadata(path)["export.json"])["class_names"] == ["a", "猫", "c"]
    photo = np.random.default_rng(0).integers(0, 256, (16, 24, 3), "uint8")
    small = np.array(ImageOps.fit(Image.fromarray(photo), (8, 8), Image.Resampling.BILINEAR))
    found = run(path, inputs=photo[None])["scores"]
    np.testing.assert_allclose(found, numpy(model(small[None] / 255)), rtol=0.02, atol=0.01)


def test_a_deep_prior_with_unknown(tmp_path):
    prior = "conv 4 3x3 same patches contrast fourier, gridpool 2, mirror"
    x = np.random.default_rng(0).integers(0, 256, (90, 8, 8, 3), "uint8")
    x[::2, :4] //= 4
    y = np.arange(90) % 2
    clf = kp.IncrementalClassifier(kp.zoo.deep_prior(prior, input_shape=(8, 8, 3), calibration=x))
    clf.learn(x[:40], y[:40]).calibrate(x[40:70], y[40:70])
    clf.export(tmp_path / "m.onnx", false_alarms=0.2)
    expected = clf.predict(x[70:], false_alarms=0.2)
    assert set(expected) == {0, 1, -1}
    scores = run(tmp_path / "m.onnx", inputs=x[70:])["scores"]
    np.testing.assert_array_equal(np.array([0, 1, -1])[scores.argmax(axis=1)], expected)


def test_a_table(tmp_path):
    x, y = clusters(60, features=2, classes=3, noise=2)
    rows = [{"size": a, "age": b, "city": "ab"[i % 2]} for i, (a, b) in enumerate(x.tolist())]
    clf = kp.IncrementalClassifier(None).learn(rows, y)
    clf.export(tmp_path / "m.onnx")
    assert "city=a" in json.loads(metadata(tmp_path / "m.onnx")["export.json"])["columns"]
    scores = run(tmp_path / "m.onnx", inputs=clf.embed(rows).astype("float32"))["scores"]
    np.testing.assert_allclose(scores, clf.predict_proba(rows), atol=1e-4)


def test_several_inputs_and_outputs_go_by_name(tmp_path):
    given = {"the row": keras.Input((2,)), "id": keras.Input((), dtype="int32")}
    hidden = given["the row"] + keras.layers.Embedding(3, 2)(given["id"])
    outputs = {"sum": keras.layers.Dense(1)(hidden), "tail": keras.ops.erfc(hidden)}
    model = keras.Model(given, outputs)
    kp.export(model, tmp_path / "m.onnx")
    rows, ids = np.float32([[0, 1], [-2, 0.5]]), np.int32([2, 0])
    found = run(tmp_path / "m.onnx", the_row=rows, id=ids)
    for name, expected in model({"the row": rows, "id": ids}).items():
        np.testing.assert_allclose(found[name], numpy(expected), atol=1e-5)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_keeps_its_masks_and_is_fused(dropout, tmp_path):
    queries, tokens = keras.Input((None, 4), name="q"), keras.Input((None, 6), name="t")
    attention = keras.layers.MultiHeadAttention(
        2, key_dim=3, value_dim=5, dropout=dropout, bias_initializer="normal"
    )
    visible = keras.ops.expand_dims(tokens[:, :, 0] > 0.5, 1)
    x = queries + attention(queries, tokens, attention_mask=visible)
    x = keras.layers.Dense(4, activation="gelu")(keras.layers.LayerNormalization()(x))
    model, path = keras.Model([queries, tokens], x), tmp_path / "m.onnx"
    kp.export(model, path)
    random = np.random.default_rng(0)
    q, t = random.random((3, 2, 4), "float32"), random.random((3, 5, 6), "float32")
    t[0, :, 0] = 0  # the first example sees nothing
    np.testing.assert_allclose(run(path, q=q, t=t)["scores"], numpy(model([q, t])), atol=1e-5)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    ops = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert "LayerNormalization" in ops
    assert not ops & {"Erf", "Shape", "Einsum", "SkipLayerNormalization"}


def test_a_keras_mask_reaches_attention_and_a_recurrent_layer(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(5, 4, mask_zero=True, embeddings_initializer="normal")(ids)
    x = keras.layers.LayerNormalization()(keras.layers.Dense(4)(x))
    x = keras.layers.MultiHeadAttention(2, 2)(x, x)
    model = keras.Model(ids, keras.layers.GRU(3)(x))
    kp.export(model, tmp_path / "m.onnx")
    padded = np.int32([[3, 4, 0, 0]])
    found = run(tmp_path / "m.onnx", inputs=padded)["scores"]
    np.testing.assert_allclose(found, numpy(model(padded[:, :2])), atol=1e-5)


def test_where_ignores_the_branch_that_it_does_not_choose(tmp_path):
    x, ops = keras.Input((4,)), keras.ops
    is_chosen = ops.where(x > 2, x > 5, x > 0)
    y = ops.where(is_chosen, ops.log(x), ops.power(ops.sigmoid(x), 1.5))
    kp.export(keras.Model(x, y), tmp_path / "m.onnx")
    (found,) = run(tmp_path / "m.onnx", inputs=np.float32([[-1, 1, 3, 6]]))["scores"]
    expected = [(1 + np.e) ** -1.5, 0, (1 + np.exp(-3)) ** -1.5, np.log(6)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_normalization_and_a_grouped_convolution(tmp_path):
    normalization = keras.layers.Normalization(mean=[0.1, 0.2, 0.3, 0.4], variance=[1, 2, 3, 4])
    convolution = keras.layers.Conv2D(
        6, 3, strides=2, padding="same", groups=2, activation="relu", bias_initializer="normal"
    )
    model = keras.Sequential([keras.Input((6, 6, 4)), normalization, convolution])
    kp.export(model, tmp_path / "m.onnx")
    x = np.random.default_rng(0).standard_normal((3, 6, 6, 4), "float32")
    found = run(tmp_path / "m.onnx", inputs=x)["scores"]
    np.testing.assert_allclose(found, numpy(model(x)), atol=1e-5)


def test_only_an_export_that_passes_its_check_replaces_the_last(tmp_path, monkeypatch):
    first, second = (keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]) for _ in "ab")
    path = tmp_path / "m.onnx"
    kp.export(first, path)
    before = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(_export, "plain_keras", lambda model: first)
        with pytest.raises(ValueError, match="outputs differ"):
            kp.export(second, path)
    assert path.read_bytes() == before
    kp.export(second, path)
    assert path.read_bytes() != before

    foreign = onnx.load(path)
    del foreign.metadata_props[:]
    for content in (foreign.SerializeToString(), b"some notes"):
        path.write_bytes(content)
        with pytest.raises(FileExistsError, match="not an earlier export"):
            kp.export(first, path)
        assert path.read_bytes() == content


def test_what_onnx_lacks_is_named(tmp_path):
    x = keras.Input((2,), name="x")
    with pytest.raises(ValueError, match=r"^[^\n]*it has no Erfinv[^\n]*$"):
        kp.export(keras.Model(x, keras.ops.erfinv(x)), tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="cannot both be named 'inputs'"):
        kp.export(keras.Model(x, {"inputs": x + 1, "b": x + 2}), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.tensorflow
def test_strings_are_refused(tmp_path):
    words = keras.layers.TextVectorization(vocabulary=["good"], output_mode="count")
    model = keras.Sequential([keras.Input((), dtype="string"), words])
    with pytest.raises(ValueError, match="string operations.*SavedModel"):
        kp.export(model, tmp_path / "m.onnx")


@pytest.mark.parametrize("package", ["onnx", "onnxruntime", "tf2onnx"])
def test_a_missing_package_is_named(package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"An .onnx file needs {package}: pip install"):
        kp.export(kp.zoo.mlp(depth=0, **IMAGES), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
