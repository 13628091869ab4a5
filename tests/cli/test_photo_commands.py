import concurrent.futures
import contextlib
import json
import os
import shutil
import threading
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from photo_files import colour_encoder, write_animals, write_photos

import keras_plastic as kp
from keras_plastic import cli
from keras_plastic._base import file_io
from keras_plastic_launcher import main

MODEL = Path("m.keras")


@pytest.fixture(autouse=True)
def _pets(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    colour_encoder(None).save("encoder.keras")
    write_animals(Path("pets"), "dog", "cat")
    assert main(["learn", "m.keras", "pets", "--encoder=encoder.keras", "--image-size=8"]) == 0
    capsys.readouterr()


def test_learning_says_what_it_did_and_twice_changes_nothing(capsys):
    write_animals(Path("new/train"), "ant", "cat", count=4)
    write_animals(Path("new/test"), "ant", "dog", seed=1)
    write_photos(Path("new/test/dog"), "cat", 2, seed=2)
    Path("new/train/ant/notes.txt").touch()
    arguments = ["learn", "m.keras", "new", "--encoder=encoder.keras"]
    with pytest.warns(UserWarning, match="notes.txt"):
        main(arguments)
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        *("class photos", "cat 1", "ant new 4"),
        "Accuracy on 8 test photos, not learned: 75.0%",
        "That leaves out 1 class. `score` checks all.",
        "Learned 5 photos, 3 known already, 1 skipped. m.keras has 3 classes.",
    ]
    before = MODEL.read_bytes(), MODEL.stat().st_ino
    with pytest.warns(UserWarning, match="notes.txt"):
        main(arguments)
    assert "8 known already, 1 skipped. m.keras is unchanged" in capsys.readouterr().out
    assert (MODEL.read_bytes(), MODEL.stat().st_ino) == before


def test_held_out_photos_that_were_learned_are_not_scored(capsys):
    write_animals(Path("new/train"), "ant")
    shutil.copytree("pets", "new/val")
    shutil.copytree("new/train", "new/test")
    write_photos(Path("new/test/dog"), "dog", 1, seed=1)
    write_photos(Path("new/test/dog"), "cat", 1, seed=2)
    Path("new/test/dog/empty.png").touch()
    with pytest.warns(UserWarning, match="Skipped 1"):
        main(["learn", "m.keras", "new"])
    assert capsys.readouterr().out.splitlines()[2:-2] == [
        "Not scored, because the same file has been learned: 6 validation photos.",
        "Not scored, because the same file has been learned: 3 test photos.",
        "Accuracy on 2 test photos, not learned: 50.0%",
    ]


def test_a_rare_class_is_not_drowned_out():
    write_photos(Path("more/cat"), "cat", 60, seed=1)
    write_photos(Path("more/fox"), (200, 70, 30), 2)
    main(["learn", "m.keras", "more"])
    foxes = write_photos(Path("later"), (200, 70, 30), seed=1)
    assert kp.IncrementalClassifier.load(MODEL).predict(foxes).tolist() == ["fox"] * 3


def test_predictions_as_a_table_and_as_json_keep_names_as_text(capsys):
    name = "[red]猫\x1b[2J"
    (photo,) = write_photos(Path(os.fsdecode(b"[b]\xff\n" + b"x" * 90)), "ant", 1)
    main(["learn", "m.keras", str(photo), "--class", name])
    assert "\x1b" not in capsys.readouterr().out
    assert main(["predict", "m.keras", str(photo)]) == 0
    expected = kp.IncrementalClassifier.load(MODEL).predict_proba(photo).max()
    assert capsys.readouterr().out.split() == [
        *("path", "class", "confidence"),
        *(rf"[b]\udcff\n{'x' * 90}/0-0.png", r"[red]猫\x1b[2J", f"{expected:.1%}"),
    ]
    with pytest.warns(UserWarning, match="absent.jpg: no such file"):
        assert main(["predict", "--json", "m.keras", str(photo), "absent.jpg", "pets/dog"]) == 1
    first, *dogs = json.loads(capsys.readouterr().out)
    assert first == {"path": str(photo), "class": name, "confidence": pytest.approx(expected, 1e-5)}
    assert [row["class"] for row in dogs] == ["dog"] * 3


def test_two_commands_at_once_both_count(monkeypatch):
    """One is held just before it saves, until the other has either saved or begun to wait."""
    write_animals(Path("a"), "ant")
    write_photos(Path("b/bee"), (200, 200, 30))
    save, turns, arrived = (
        kp.IncrementalClassifier.save,
        file_io.exclusive_access,
        threading.Barrier(2),
    )

    def late_save(clf, path):
        if len(clf.classes) == 3:
            arrived.wait(100)
        save(clf, path)

    monkeypatch.setattr(kp.IncrementalClassifier, "save", late_save)
    monkeypatch.setattr(
        file_io, "exclusive_access", lambda path, _: turns(path, lambda: arrived.wait(100))
    )
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda folder: cli.main(
                    ["learn", "m.keras", folder], lambda _: None, contextlib.nullcontext
                ),
                "ab",
            )
        )
    assert sorted(kp.IncrementalClassifier.load(MODEL).classes) == ["ant", "bee", "cat", "dog"]


def test_a_failed_write_loses_nothing_and_the_next_keeps_link_and_mode(monkeypatch, capsys):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    write_animals(Path("new"), "ant")
    MODEL.chmod(0o600)
    Path("link.keras").symlink_to(MODEL)
    Path(".partial-1-m.keras").write_text("left by a kill")
    before = MODEL.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(np, "save", full)
        with pytest.raises(SystemExit):
            main(["learn", "link.keras", "new"])
    assert "No space left" in capsys.readouterr().err
    assert (MODEL.read_bytes(), list(Path().glob(".partial*"))) == (before, [])
    main(["learn", "link.keras", "new"])
    assert kp.IncrementalClassifier.load(MODEL).classes == ["cat", "dog", "ant"]
    assert MODEL.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn m.h5 pets", "must end in .keras"),
        ("learn m.keras \x1b[2J", r"no file or folder \x1b[2J"),
        ("learn encoder.keras pets", "use `kp.add_classes`"),
        ("learn m.keras pets --encoder lenet", "another encoder"),
        ("learn m.keras pets --image-size 9", "another encoder or image size"),
        ("learn n.keras pets --encoder photo", "Did you mean 'photos'?"),
        ("learn n.keras pets --encoder dinov2-small", "Did you mean 'facebook/dinov2-small'?"),
        ("learn n.keras pets --encoder absent.keras", "no file absent.keras"),
        ("learn n.keras pets --encoder pets/cat/0-0.png", "not a .keras file"),
        ("learn n.keras pets --encoder=", "architecture"),
        ("learn n.keras absent", "no file or folder absent"),
        ("learn absent/n.keras pets", "no folder absent"),
        ("predict pets m.keras", "no file pets. It is a folder"),
        ("export . out.keras", "It is a folder"),
        ("export m.keras ok.keras encoder.keras/a/b.keras", "encoder.keras is not a folder"),
        ("predict m.keras absent.jpg", "absent.jpg: no such file"),
        ("export m.keras ok.keras m.keras", "not an earlier export"),
        ("export m.keras ok.keras --class-names a b", "its own class names"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(command, message, capsys):
    before = {file: file.read_bytes() for file in Path().glob("*.keras")}
    with pytest.raises(SystemExit):
        main(command.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {file: file.read_bytes() for file in Path().glob("*.keras")} == before


@pytest.mark.parametrize("locked", ["m.keras", "."])
def test_what_is_read_only_is_not_replaced(locked, monkeypatch, capsys):
    monkeypatch.setattr(os, "access", lambda path, _: not os.path.samefile(path, locked))
    with pytest.raises(SystemExit):
        main(["learn", "m.keras", str(write_animals(Path("new"), "ant"))])
    assert f"{Path(locked).resolve()} is read-only" in capsys.readouterr().err
    assert kp.IncrementalClassifier.load(MODEL).classes == ["cat", "dog"]


def test_an_encoder_that_keras_cannot_load_gets_one_line(capsys):
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Lambda(lambda x: x)]).save("l.keras")
    with pytest.raises(SystemExit):
        main(["learn", "n.keras", "pets", "--encoder=l.keras"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "Keras cannot load l.keras" in line
    assert "lambda" in line.lower()


def test_export_of_a_zoo_model_with_names():
    kp.zoo.mlp(num_classes=2, width=2, depth=1, activation="crelu").save("run.keras")
    main(["export", "run.keras", "out/plain.keras", "--no-preprocess", "--class-names", "a", "b"])
    about = json.loads(zipfile.ZipFile("out/plain.keras").read("export.json"))
    assert (about["class_names"], about["input_shape"]) == (["a", "b"], [28, 28, 1])


def test_data_counts_each_class(capsys):
    write_photos(Path("pets/dog"), "dog", 4, seed=1)
    main(["data", "pets", "--json", "--image-size", "4"])
    assert json.loads(capsys.readouterr().out) == {
        "name": "pets",
        "input_shape": [4, 4, 3],
        "class_names": ["cat", "dog"],
        "counts": {"train": [3, 6], "validation": [0, 1], "test": [0, 0]},
    }
    main(["data", "pets"])
    assert capsys.readouterr().out.splitlines()[2].split() == ["dog", "6", "1", "0", "7"]


def test_a_dry_run_shows_the_classes_and_learns_nothing(capsys):
    write_animals(Path("new"), "ant", "cat", count=2)
    before = MODEL.read_bytes()
    main(["learn", "m.keras", "new", "--dry-run"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines == ["class files", "cat 2", "ant new 2", "Nothing was learned."]
    assert MODEL.read_bytes() == before


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["a/cat", "b/ant"], "'a', seem to hold classes"),
        (["a/ant", "a/bee", "b/ant", "b/bee"], "'a', seem to hold classes"),
        (["ant/2024-05-17", "ant/misc"], "are dates"),
    ],
)
def test_groupings_are_not_learned_as_classes(folders, message, capsys):
    for seed, folder in enumerate(folders):
        write_photos(Path("new", folder), "ant", 1, seed=seed)
    with pytest.raises(SystemExit):
        main(["learn", "m.keras", "new"])
    assert message in capsys.readouterr().err


def test_an_encoder_that_rescales_gets_raw_pixels():
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save("raw.keras")
    main(["learn", "other.keras", "pets", "--encoder=raw.keras"])
    white = np.full((2, 8, 8, 3), 255, "uint8")
    embedded = kp.IncrementalClassifier.load("other.keras").embed(white)
    np.testing.assert_allclose(embedded, 1, rtol=1e-5)


def test_a_prior_with_the_same_weights_and_other_pooling_is_another_encoder(capsys):
    command = ["learn", "n.keras", "pets", "--encoder"]
    assert [main([*command, "conv 2 3x3, maxpool 9"]) for _ in range(2)] == [0, 0]
    with pytest.raises(SystemExit):
        main([*command, "conv 2 3x3, avgpool 9"])
    assert "another encoder" in capsys.readouterr().err
