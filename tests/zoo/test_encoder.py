"""These download real models from Hugging Face, and skip where it cannot be reached."""

import functools
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import encoder, finish, run_python, start_python
from matplotlib import cbook
from photo_files import write_animals
from PIL import Image

import keras_plastic as kp
from keras_plastic.exporting import _tensorflow
from keras_plastic.layers._intake import intake_of, token_ids
from keras_plastic.zoo import _hub
from keras_plastic_launcher import main

PUBLISHERS = np.load(Path(__file__).with_name("publishers_embeddings.npz"))
"""From scripts/write_publishers_embeddings.py."""
MINILM, DINO = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
TEXTS = ["Where is my parcel?", "My order has not come", "I want my money back", "Refund me"]
INTENTS = ["delivery", "delivery", "refund", "refund"]
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def photo(tmp_path):
    with Image.open(cbook.get_sample_data("grace_hopper.jpg")) as image:
        image.crop((0, 0, 512, 512)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        slow(DINO),
        slow("google/vit-base-patch16-224"),
        slow("timm/resnet50.a1_in1k"),
        slow("microsoft/resnet-50"),
    ],
)
def test_a_photos_embedding_is_the_publishers(name, photo):
    clf = kp.IncrementalClassifier(encoder(name))
    with Image.open(cbook.get_sample_data("grace_hopper.jpg")) as image:
        small, oblong = np.array(image.crop((240, 160, 272, 192))), np.array(image)
    ours = np.concatenate([clf.embed(x) for x in (photo, small[None], oblong[None])])
    theirs = PUBLISHERS[name]
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    assert max(errors[:2]) < 2e-5
    # timm rounds this photo's resized height to whole pixels, which moves its crop by a fraction.
    assert errors[2] < (0.07 if name.startswith("timm") else 2e-5)


@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        slow("sentence-transformers/all-mpnet-base-v2"),
        slow("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        slow("distilbert/distilbert-base-uncased"),
        slow("intfloat/e5-small-v2"),
    ],
)
def test_a_texts_embedding_is_the_publishers_however_it_is_padded(name):
    clf, texts = kp.IncrementalClassifier(encoder(name)), PUBLISHERS["texts"]
    tolerance = 2e-6 * np.linalg.norm(PUBLISHERS[name], axis=1).max()
    np.testing.assert_allclose(clf.embed(texts), PUBLISHERS[name], atol=tolerance)
    np.testing.assert_allclose(clf.embed(str(texts[0])), PUBLISHERS[name][:1], atol=tolerance)


def test_strings_are_texts_even_if_a_file_is_called_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(
        "id,text,label\n" + "".join(f"1,{t},{i}\n" for t, i in zip(TEXTS, INTENTS, strict=True))
    )
    clf = kp.IncrementalClassifier(encoder(MINILM), head=kp.incremental.ExactHead(expansion=64))
    assert clf.learn("t.csv").predict(Path("t.csv")).tolist() == INTENTS
    assert clf.predict(["t.csv", "", "."]).shape == (3,)
    with pytest.raises(ValueError, match="takes text. Example 1"):
        clf.predict(["a", float("nan")])
    assert clf.forget(TEXTS[:2]).classes == ["refund"]


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_saved_text_classifier_and_its_exports_need_neither_network_nor_library(tmp_path):
    encoder(MINILM)
    folder = shutil.copytree(_hub.download_settings(MINILM, None), tmp_path / "minilm")
    clf = kp.IncrementalClassifier(kp.zoo.encoder(folder)).learn(TEXTS, INTENTS)
    assert "expansion=4096" in repr(clf)
    clf.save(tmp_path / "m.keras")
    shutil.rmtree(folder)
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["huggingface_hub", "safetensors"]))
        import keras_plastic as kp
        clf = kp.IncrementalClassifier.load("m.keras")
        for name in ("e.keras", "e.tflite", "e"):
            clf.export(name)
        print(clf.predict("The parcel is late")[0])
    """
    assert run_python(code, cwd=tmp_path).split()[-1] == "delivery"
    ids = token_ids(zipfile.ZipFile(tmp_path / "e.tflite").read("tokenizer.json").decode(), TEXTS)
    for name in ("e.tflite", "e"):
        (scores,) = _tensorflow.run(tmp_path / name, [ids])
        np.testing.assert_allclose(scores, clf.predict_proba(TEXTS), atol=1e-3)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_the_command_with_dinov2_and_its_exports_on_small_photos(photo, monkeypatch):
    encoder(DINO, 56)
    monkeypatch.chdir(photo.parent)
    for n in range(24):
        folder = f"d/{'top' if n < 12 else 'bottom'}"
        Path(folder).mkdir(parents=True, exist_ok=True)
        Image.open(photo).crop((9 * n, 20 * n, 9 * n + 32, 20 * n + 27)).save(f"{folder}/{n}.png")
    for _ in range(2):
        assert main(["learn", "m.keras", "d", "--encoder", DINO, "--image-size=56"]) == 0
    assert main(["export", "m.keras", "e.keras", "e.tflite"]) == 0
    files = sorted(Path().glob("d/*/*.png"))
    x = np.stack([Image.open(file) for file in files])
    np.save("x.npy", x)
    code = (
        "import keras, numpy as n; n.save('y', keras.saving.load_model('e.keras')(n.load('x.npy')))"
    )
    finish(start_python("-c", code, cwd="."))
    expected = kp.IncrementalClassifier.load("m.keras").predict_proba(files)
    for scores in (np.load("y.npy"), *_tensorflow.run(Path("e.tflite"), [x])):
        np.testing.assert_allclose(scores, expected, atol=5e-3)


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("MobileNetV2", "mobilenet_v2"),
        slow("ResNet50", "resnet"),
        slow("EfficientNetB0", "efficientnet"),
    ],
)
def test_an_application_gets_its_own_preprocessing(name, module, monkeypatch):
    """With random weights, since Keras downloads the real ones from elsewhere."""
    build, built = getattr(keras.applications, name), []

    @functools.wraps(build)
    def unweighted(**options):
        built.append(build(**options | {"weights": None}))
        return built[-1]

    monkeypatch.setattr(keras.applications, name, unweighted)
    model, x = kp.zoo.encoder(name, image_size=32), np.random.randint(0, 256, (2, 32, 32, 3), "u1")
    prepared = getattr(keras.applications, module).preprocess_input(x.astype("float32"))
    np.testing.assert_allclose(model.get_layer("colours")(x / 255), prepared, atol=1e-4)
    np.testing.assert_allclose(
        kp.IncrementalClassifier(model).embed(x), built[-1](prepared), 1e-3, 1e-4
    )


def test_an_application_without_a_network(monkeypatch):
    def unreachable(**options):
        raise Exception("URL fetch failure on somewhere: None -- no route")

    monkeypatch.setattr(keras.applications, "VGG16", unreachable)
    with pytest.raises(ConnectionError, match="Is there a network"):
        kp.zoo.encoder("VGG16", image_size=32)


def test_a_misspelt_application():
    with pytest.raises(ValueError, match="Did you mean 'MobileNetV2'"):
        kp.zoo.encoder("mobilenetv2")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["photos", "texts"])
def test_the_command_takes_a_pretrained_encoder_by_default(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if kind == "photos":
        expected, arguments = DINO, [str(write_animals(Path("d"), "cat", "dog")), "--image-size=28"]
    else:
        expected, arguments = MINILM, ["t.csv"]
        rows = [f"{text},{intent}\n" for text, intent in zip(TEXTS, INTENTS, strict=True)]
        Path("t.csv").write_text("text,label\n" + "".join(rows))
    encoder(expected)
    assert main(["learn", "m.keras", *arguments]) == 0
    intake = intake_of(kp.IncrementalClassifier.load("m.keras").encoder)
    assert intake.source == expected
    assert intake.revision == _hub.download_settings(expected, None).name
