import hashlib
import shutil
import zipfile

import keras
import numpy as np
import pytest
from photo_files import colour_encoder, write_animals, write_photos

import keras_plastic as kp
from keras_plastic.data import _examples
from keras_plastic.incremental.internal import learner_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def clf(tmp_path):
    pets = write_animals(tmp_path / "pets", "dog", "cat")
    return kp.IncrementalClassifier(colour_encoder()).learn(pets)


def test_folders_in_turn_equal_their_arrays_at_once(clf, tmp_path, monkeypatch):
    monkeypatch.setattr(_examples, "_IMAGES_AT_ONCE", 2)
    monkeypatch.setattr(_examples, "_MOST_IN_MEMORY", 100)
    write_photos(tmp_path / "new/ant/2024-05", "ant", 5)
    write_photos(tmp_path / "more/cat/holiday", "cat", seed=1)
    clf.learn(tmp_path / "new").learn(str(tmp_path / "more"))
    assert list(clf.counts.items()) == [("cat", 6), ("dog", 3), ("ant", 5)]
    assert not (tmp_path / "cache").exists()

    for folder in ("pets", "new", "more"):
        shutil.copytree(tmp_path / folder, tmp_path / "all", dirs_exist_ok=True)
    data = kp.data.load(tmp_path / "all", image_size=8, validation=0)
    x, y = data.train.arrays()
    joint = kp.IncrementalClassifier(colour_encoder()).learn(x, np.array(data.class_names)[y])
    files = sorted((tmp_path / "all").rglob("*.png"))
    np.testing.assert_allclose(
        clf.predict_proba(files), joint.predict_proba(x)[:, [1, 2, 0]], atol=1e-5
    )
    assert clf.predict(files[0]).tolist() == ["ant"]


def test_a_photo_is_learned_once_and_only_its_hash_is_kept(clf, tmp_path):
    clf.save(path := tmp_path / "m.keras")
    with zipfile.ZipFile(path) as archive:
        kept = np.load(archive.open("keras_plastic/photos.npy"))
    files = (tmp_path / "pets").rglob("*.png")
    expected = [int(hashlib.sha256(file.read_bytes()).hexdigest()[:16], 16) for file in files]
    assert kept["hash"].tolist() == sorted(expected)

    (added,) = write_photos(tmp_path / "pets/dog", "dog", 1, seed=1)
    shutil.copy(added, added.with_name("copy.png"))
    moved = (tmp_path / "pets").rename(tmp_path / "moved")
    loaded = kp.IncrementalClassifier.load(path).learn(moved).learn([moved, moved])
    assert loaded.counts == {"cat": 3, "dog": 4}


def test_files_that_cannot_be_used_are_named_and_make_no_class(clf, tmp_path):
    new = write_animals(tmp_path / "new", "ant")
    (new / "bee").mkdir()
    shutil.copy(tmp_path / "pets/cat/0-0.png", new / "bee/cat.png")
    shutil.copy(new / "ant/0-0.png", new / "bee/both.png")
    whole = (new / "ant/0-1.png").read_bytes()
    (new / "bee/cut.png").write_bytes(whole[:100])
    with pytest.warns(UserWarning, match="Skipped 4") as caught:
        clf.learn(new)
    for words in ("cat.png: it was learned as 'cat'", "in 'ant' and 'bee'", "cut.png: image file"):
        assert words in str(caught[0].message)
    assert clf.counts == {"cat": 3, "dog": 3, "ant": 2}


def test_paths_can_be_given_their_names(clf, tmp_path):
    write_photos(tmp_path / "card/2024-05", "ant")
    files = write_photos(tmp_path / "loose", "dog", 2, seed=1)
    clf.learn(tmp_path / "card", "ant").learn(files, np.array(["dog", "wolf"]))
    assert clf.counts == {"cat": 3, "dog": 4, "ant": 3, "wolf": 1}
    assert clf.score(tmp_path / "card", "ant") == 1
    with pytest.warns(UserWarning, match="'Cat' is learned as a class apart from 'cat'"):
        clf.learn(write_photos(tmp_path / "slip", "cat", seed=1), "Cat")


def test_held_out_folders_are_scored_and_not_learned(tmp_path):
    write_animals(tmp_path / "train", "cat", "dog")
    write_animals(tmp_path / "val", "cat", seed=1)
    write_animals(tmp_path / "test", "cat", "dog", "ant", seed=2)
    clf = kp.IncrementalClassifier(colour_encoder()).learn(tmp_path)
    assert clf.counts == {"cat": 3, "dog": 3}
    assert (clf.score(tmp_path), clf.score(tmp_path / "val")) == (pytest.approx(2 / 3), 1)


def test_numbered_folders_join_numbered_classes(tmp_path):
    clf = kp.IncrementalClassifier(colour_encoder()).learn(np.zeros((1, 8, 8, 3)), [7])
    write_photos(tmp_path / "07", "cat")
    write_photos(tmp_path / "10", "dog")
    assert clf.learn(tmp_path).learn(tmp_path).counts == {7: 4, 10: 3}
    assert clf.score(tmp_path) == 1


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("learn", ["absent"], "no file or folder absent"),
        ("learn", [""], "must not be empty"),
        ("learn", ["pets/cat"], "--class NAME"),
        ("learn", ["card"], "'2024-05', are dates"),
        ("learn", ["pets", ["a", "b"]], "a name for each"),
        ("learn", ["notes.txt", "a"], "no image to learn.*notes.txt"),
        ("learn", [np.zeros((1, 8, 8, 3))], "needs its labels"),
        ("predict", ["pets"], "is a folder"),
        ("predict", [["pets/cat/0-0.png", "notes.txt"]], "Cannot read notes.txt"),
    ],
)
def test_mistakes_change_nothing(clf, tmp_path, monkeypatch, method, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "card/2024-05", "ant")
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        getattr(clf, method)(*arguments)
    assert clf.counts == {"cat": 3, "dog": 3}


def test_photos_of_a_failed_call_can_be_learned_later(clf, tmp_path):
    new = write_animals(tmp_path / "new", "ant")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(learner_of(clf.head)), "learn", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            clf.learn(new)
    assert clf.learn(new).counts["ant"] == 3


@pytest.mark.parametrize(("shape", "message"), [((None, None, 3), "what size"), ((6, 6), "1 or 3")])
def test_files_need_an_encoder_of_images(shape, message, tmp_path):
    encoder = keras.Sequential([keras.Input(shape), keras.layers.Identity()])
    with pytest.raises(ValueError, match=message):
        kp.IncrementalClassifier(encoder).learn(write_animals(tmp_path, "cat"))
