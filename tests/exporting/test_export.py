import importlib.util
import json
import sys
import zipfile

import keras
import numpy as np
import pytest
from helpers import finish, numpy, start_python
from photo_files import colour_encoder, write_animals
from PIL import Image, ImageOps

import keras_plastic as kp
from keras_plastic.exporting import _export, _tensorflow

IMAGES = {"input_shape": (8, 8, 3), "num_classes": 3, "seed": 0}
WITHOUT_THE_PACKAGE = """
import json, sys, zipfile
sys.modules["keras_plastic"] = None
import keras, numpy as np, tensorflow as tf
served = tf.saved_model.load("saved")
lite = tf.lite.Interpreter("m.tflite").get_signature_runner()
runs = {
    "keras": keras.saving.load_model("m.keras"),
    "saved": lambda x: served.signatures["serving_default"](inputs=tf.constant(x))["scores"],
    "tflite": lambda x: lite(inputs=x)["scores"],
}
photos = list(np.load("photos.npz").values())
found = {name: [np.array(run(x[None]))[0].tolist() for x in photos] for name, run in runs.items()}
found["names"] = [served.serve(x[None])["class_name"][0].numpy().decode() for x in photos]
found["about"] = [json.load(zipfile.ZipFile(f"m.{s}").open("export.json")) for s in list(runs)[::2]]
found["about"].append(json.load(open("saved/assets.extra/export.json")))
json.dump(found, open("found.json", "w"))
"""


@pytest.mark.slow
def test_exports_take_photos_of_any_size_without_the_package(tmp_path):
    random, photos, files = np.random.default_rng(0), [], []
    for number, size in enumerate([(10, 8), (61, 47), (30, 90), (5, 6), (200, 160), (33, 33)]):
        coarse = Image.fromarray(random.integers(0, 256, (3, 3, 3), "uint8"))
        noise = random.integers(0, 50, (*size[::-1], 3))
        photos.append(np.uint8(0.8 * np.array(coarse.resize(size)) + noise))
        files.append(tmp_path / f"{number}.png")
        Image.fromarray(photos[-1]).save(files[-1])
    np.savez(tmp_path / "photos.npz", *photos)
    encoder = kp.zoo.deep_prior("conv 4 3x3 crelu, avgpool 3/3, sqrt", input_shape=(8, 10, 3))
    clf = kp.IncrementalClassifier(encoder).learn(files[:4], ["dog", "猫"] * 2)
    clf.learn(files[4:], "ant")
    for name in ("m.keras", "saved", "m.tflite"):
        assert clf.export(tmp_path / name) < 5e-3  # resized pixels may round differently

    finish(start_python("-c", WITHOUT_THE_PACKAGE, cwd=tmp_path))
    found, expected = json.loads((tmp_path / "found.json").read_text()), clf.predict_proba(files)
    assert np.ptp(expected, axis=0).min() > 0.3
    for name, tolerance in (("keras", 0.05), ("saved", 0.005), ("tflite", 0.005)):
        np.testing.assert_allclose(found[name], expected, atol=tolerance)
    assert found["names"] == clf.predict(files).tolist()
    assert [about["class_names"] for about in found["about"]] == [["dog", "猫", "ant"]] * 3


@pytest.mark.parametrize("name", ["m.keras", pytest.param("m.tflite", marks=pytest.mark.slow)])
def test_images_that_need_no_resizing_lose_only_rounding(name, tmp_path):
    prior = "conv 4 3x3 same patches contrast fourier, gridpool 2, mirror"
    x = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), "uint8")
    clf = kp.IncrementalClassifier(kp.zoo.deep_prior(prior, input_shape=(8, 8, 3), calibration=x))
    path = tmp_path / name
    clf.learn(x, np.arange(12) % 3).export(path)
    if name == "m.keras":
        found = numpy(keras.saving.load_model(path)(x))
    else:
        (found,) = _tensorflow.run(path, [x])
    np.testing.assert_allclose(found, clf.predict_proba(x), atol=1e-4)


def mixed_mlp():
    keras.config.set_dtype_policy("mixed_bfloat16")
    return kp.zoo.mlp(**IMAGES, width=4, depth=1, activation="sin")


def nested_with_penalties():
    shared = keras.layers.Dense(3, kernel_regularizer=kp.regularizers.L2Init(0.1))
    inner = keras.Sequential([keras.Input((3,)), shared, kp.layers.AlphaLinear(0.3, "fourier")])
    x = keras.Input((8, 8, 3), name="image")
    return keras.Model({"image": x}, inner(shared(colour_encoder()(x)) + 1))


MODELS = {
    "resnet18": lambda: kp.zoo.resnet18(**IMAGES, width=2, activation="fourier"),
    "stable": lambda: kp.zoo.wide_resnet(
        **IMAGES, depth=10, width=2, activation=kp.layers.StableFourier()
    ),
    "running": lambda: kp.zoo.mlp(**IMAGES, width=4, depth=2, activation="running_fourier"),
    "balanced": lambda: kp.zoo.wide_resnet(
        **IMAGES, depth=10, width=2, activation="stable_fourier", stem="prior"
    ),
    "wide_resnet": lambda: kp.zoo.wide_resnet(
        **IMAGES, depth=10, width_factor=1, activation="crelu"
    ),
    "vit_tiny": lambda: kp.zoo.vit_tiny(
        **IMAGES,
        width=6,
        depth=1,
        normalization="linearized_layer",
        regularizer=kp.regularizers.Spectral(0.1),
    ),
    "mixed": mixed_mlp,
    "nested": nested_with_penalties,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_models_become_plain_keras(name, tmp_path):
    model, path = MODELS[name](), tmp_path / "m.keras"
    model.set_weights([weight + 0.05 for weight in model.get_weights()])
    kp.export(model, path)
    assert b"keras_plastic" not in zipfile.ZipFile(path).read("config.json")
    x = np.random.default_rng(0).integers(0, 256, (16, 16, 3), "uint8")
    small = np.array(ImageOps.fit(Image.fromarray(x), (8, 8), Image.Resampling.BILINEAR)) / 255
    expected = numpy(model(keras.tree.pack_sequence_as(model.input, [small[None]])))
    np.testing.assert_allclose(
        numpy(keras.saving.load_model(path)(x[None])), expected, rtol=0.03, atol=0.01
    )


@pytest.mark.tensorflow
def test_a_transformer_becomes_tflite_with_fixed_shapes(tmp_path):
    import tensorflow as tf

    model = MODELS["vit_tiny"]()
    kp.export(model, tmp_path / "m.tflite", preprocess=False)
    with pytest.warns(UserWarning, match="deprecated"):
        lite = tf.lite.Interpreter(str(tmp_path / "m.tflite"))
    assert lite.get_input_details()[0]["shape"].tolist() == [1, 8, 8, 3]
    x = np.random.default_rng(0).random((1, 8, 8, 3), "float32")
    np.testing.assert_allclose(lite.get_signature_runner()(inputs=x)["scores"], model(x), atol=1e-5)


@pytest.mark.tensorflow
def test_an_op_that_tflite_lacks_is_named(tmp_path):
    x = keras.Input((2,))
    with pytest.raises(ValueError, match=r"^[^\n]*it has no Erfinv[^\n]*$"):
        kp.export(keras.Model(x, keras.ops.erfinv(x)), tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_one_task_of_a_multi_head_on_vectors(tmp_path):
    encoder = keras.Sequential([keras.Input((2,)), kp.layers.DeepFourier()])
    x = np.float32([[0, 1], [1, 0]])
    clf = kp.IncrementalClassifier(encoder, head="multi").learn(x, [5, 6]).learn(x, [9, 8])
    path = tmp_path / "m.keras"
    clf.export(path, task=1)
    assert json.loads(zipfile.ZipFile(path).read("export.json"))["class_names"] == [8, 9]
    expected = clf.predict_proba(x, task=1)[:, 2:]
    np.testing.assert_allclose(numpy(keras.saving.load_model(path)(x)), expected, atol=1e-6)


class Wrapping(keras.Layer):
    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = keras.layers.deserialize(inner) if isinstance(inner, dict) else inner

    def call(self, x):
        return self.inner(x)

    def get_config(self):
        return super().get_config() | {"inner": keras.layers.serialize(self.inner)}


def test_custom_layers_are_named_and_must_not_hide_ours(tmp_path):
    theirs, ours = (
        keras.Sequential([keras.Input((2,)), Wrapping(inner)])
        for inner in (keras.layers.ReLU(), kp.layers.CReLU())
    )
    with pytest.warns(UserWarning, match="needs the code of Wrapping") as caught:
        kp.export(theirs, tmp_path / "theirs.keras")
    assert caught.pop(UserWarning).filename == __file__
    with pytest.raises(ValueError, match="CReLU is used inside"):
        kp.export(ours, tmp_path / "ours.keras")
    assert [path.name for path in tmp_path.iterdir()] == ["theirs.keras"]


@pytest.mark.parametrize("name", ["m.keras", pytest.param("saved", marks=pytest.mark.tensorflow)])
def test_only_an_export_that_passes_its_check_replaces_the_last(name, tmp_path, monkeypatch):
    def content():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    first, second = (keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]) for _ in "ab")
    kp.export(first, tmp_path / name)
    before = content()
    with monkeypatch.context() as patch:
        patch.setattr(_export, "plain_keras", lambda model: first)
        with pytest.raises(ValueError, match="outputs differ"):
            kp.export(second, tmp_path / name)
    assert content() == before
    kp.export(second, tmp_path / name)
    assert content().keys() == before.keys()
    assert content() != before


@pytest.mark.parametrize("name", ["m.keras", "link.keras", "pets", ".", "m.pt"])
def test_an_export_never_replaces_the_users_files(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clf = kp.IncrementalClassifier(colour_encoder()).learn(write_animals(tmp_path / "pets", "cat"))
    clf.save("m.keras")
    (tmp_path / "link.keras").symlink_to("m.keras")
    with pytest.raises((FileExistsError, ValueError), match="not an earlier export|must end in"):
        clf.export(name)
    assert kp.IncrementalClassifier.load("m.keras").score("pets") == 1


def test_models_that_cannot_be_exported(tmp_path):
    x, path = keras.Input((2,)), tmp_path / "m.keras"
    with pytest.raises(ValueError, match="are for one output"):
        kp.export(keras.Model(x, [x + 1, x + 2]), path, class_names=["a", "b"])
    with pytest.raises(ValueError, match="1 class names"):
        kp.export(keras.Model(x, x + 1), path, class_names=["a"])
    for names in ("ab", {"a", "b"}, {0: "a", 1: "b"}, 2):
        with pytest.raises(ValueError, match="must be a list"):
            kp.export(keras.Model(x, x + 1), path, class_names=names)
    with pytest.raises(ValueError, match="does not say what it takes"):
        kp.export(keras.Sequential([keras.layers.Dense(2)]), path)


def test_a_model_that_rescales_is_not_scaled_twice(tmp_path):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((4, 4, 3)), *layers])
    kp.export(model, tmp_path / "m.keras")
    x = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3), "uint8")
    exported = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_allclose(numpy(exported(x)), numpy(model(x.astype("float32"))), atol=1e-4)


def test_the_first_rescaling_counts_inside_a_nested_model(tmp_path):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Rescaling(2.0)]
    inner = keras.Sequential([keras.Input((2, 2, 1)), *layers])
    model = keras.Sequential([keras.Input((2, 2, 1)), inner, keras.layers.Flatten()])
    kp.export(model, tmp_path / "m.keras")
    white = np.full((1, 2, 2, 1), 255, "uint8")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "m.keras")(white), 2, rtol=1e-5)


def two_in_two_out():
    given = {"the photo": keras.Input((4, 4, 1)), "id": keras.Input((), dtype="int32")}
    parts = keras.layers.Flatten()(given["the photo"]), keras.layers.Embedding(3, 2)(given["id"])
    hidden = kp.layers.DeepFourier()(keras.layers.Concatenate()(list(parts)))
    heads = [keras.layers.Dense(width, name=name) for name, width in (("size", 1), ("kind", 3))]
    return keras.Model(given, [head(hidden) for head in heads])


@pytest.mark.parametrize(
    "name", ["m.keras", *(pytest.param(n, marks=pytest.mark.slow) for n in ("m", "m.tflite"))]
)
def test_several_inputs_and_outputs_go_by_name(name, tmp_path):
    model, photo = two_in_two_out(), np.random.rand(3, 4, 4, 1).astype("float32")
    path = tmp_path / name
    kp.export(model, path)
    x = {"the_photo": photo, "id": np.array([2, 0, 1], "int32")}
    got = keras.saving.load_model(path)(x) if name == "m.keras" else _tensorflow.run(path, [x])[0]
    for key, own in zip(("size", "kind"), model({"the photo": photo, "id": x["id"]}), strict=True):
        np.testing.assert_allclose(got[key], own, atol=1e-5)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_model_that_takes_strings(tmp_path):
    import tensorflow as tf

    words = keras.layers.TextVectorization(
        vocabulary=["good", "schlécht"], output_sequence_length=3
    )
    body = [words, keras.layers.Embedding(4, 4), keras.layers.Flatten(), keras.layers.Dense(2)]
    model, texts = keras.Sequential([keras.Input((), dtype="string"), *body]), ["Good!", "schlécht"]
    for name in ("m.keras", "m"):
        kp.export(model, tmp_path / name, class_names=["a", "b"])
    x = tf.constant(texts)
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "m.keras")(x), model(x), 1e-5)
    loaded = tf.saved_model.load(tmp_path / "m")
    np.testing.assert_allclose(loaded.serve(x)["scores"], model(x), 1e-5)
    with pytest.raises(ValueError, match="TFLite cannot run .*String.*Export to SavedModel"):
        kp.export(model, tmp_path / "m.tflite")


@pytest.mark.slow
@pytest.mark.tensorflow
def test_text_of_any_length_beside_numbers(tmp_path):
    import tensorflow as tf

    text, price = keras.Input((), dtype="string", name="text"), keras.Input((2,), name="price")
    ids = keras.layers.TextVectorization(vocabulary=["good", "bad"])(text)
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(4, 2)(ids))
    model = keras.Model([text, price], keras.layers.Dense(2)(pooled + price))
    kp.export(model, tmp_path / "m.keras")
    x = {"text": tf.constant(["good or bad", "bad"]), "price": tf.eye(2)}
    got = keras.saving.load_model(tmp_path / "m.keras")(x)
    np.testing.assert_allclose(got, model(list(x.values())), 1e-5)


def test_outputs_keep_their_names_behind_a_rescaling(tmp_path):
    photo = keras.Input((4, 4, 1))
    h = keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(photo))
    model = keras.Model(photo, [keras.layers.Dense(1, name=name)(h) for name in ("kind", "age")])
    kp.export(model, tmp_path / "m.keras")
    x = np.full((1, 4, 4, 1), 200, "uint8")
    got = keras.saving.load_model(tmp_path / "m.keras")(x)
    np.testing.assert_allclose([got["kind"], got["age"]], model(x), atol=1e-5)


WITHOUT_TF_LITE = """
import keras, tensorflow as tf, keras_plastic as kp
del tf.lite
for name in ("resnet", "two"):
    kp.export(keras.saving.load_model(f"{name}.keras"), f"{name}.tflite", preprocess=False)
"""


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.skipif(not importlib.util.find_spec("litert_converter"), reason="the extra `litert`")
def test_litert_converts_where_tf_lite_is_gone(tmp_path):
    resnet, two = kp.zoo.resnet18(width=4, activation="stable_fourier", **IMAGES), two_in_two_out()
    resnet.save(tmp_path / "resnet.keras")
    two.save(tmp_path / "two.keras")
    finish(start_python("-c", WITHOUT_TF_LITE, cwd=tmp_path))
    x = np.random.default_rng(0).random((3, 8, 8, 3), "float32")
    (scores,) = _tensorflow.run(tmp_path / "resnet.tflite", [x])  # by TensorFlow's interpreter
    np.testing.assert_allclose(scores, resnet(x), atol=1e-4)
    photo, ids = x[:, :4, :4, :1], np.array([2, 0, 1], "int32")
    (got,) = _tensorflow.run(tmp_path / "two.tflite", [{"the_photo": photo, "id": ids}])
    for key, own in zip(("size", "kind"), two({"the photo": photo, "id": ids}), strict=True):
        np.testing.assert_allclose(got[key], own, atol=1e-5)


@pytest.mark.tensorflow
def test_without_tf_lite_the_message_says_what_is_needed(tmp_path, monkeypatch):
    monkeypatch.delattr("tensorflow.lite")
    monkeypatch.setitem(sys.modules, "litert_converter", None)
    model = kp.zoo.mlp(depth=0, **IMAGES)
    with pytest.raises(ValueError, match="one shape only.*preprocess=False"):
        kp.export(model, tmp_path / "m.tflite")
    with pytest.raises(ImportError, match='pip install "ai-edge-litert.* "litert-converter'):
        kp.export(model, tmp_path / "m.tflite", preprocess=False)
    assert not list(tmp_path.iterdir())
