"""What can be read two ways gets a message, and an option chooses."""

import pickle
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
from photo_files import colour_encoder
from PIL import Image

import keras_plastic as kp
from keras_plastic.cli._diagnose_inputs import read_data
from keras_plastic_launcher import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(text):
    """An image for each word, as grey as its place from 1. "d/a" is d/a/1.png."""
    for number, name in enumerate(text.split(), 1):
        path = Path(name) if name.endswith(".png") else Path(name, f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(path)


def read(source="d", **options):
    """Each image's split and class, in the order of `make`; "-" for one that is left out."""
    data, found = kp.data.load(source, validation=0, **options), {}
    for name in ("train", "validation", "test"):
        for image, label in zip(*getattr(data, name).arrays(), strict=True):
            found[round(255 * float(image.mean()))] = f"{name[:5]}:{data.class_names[label]}"
    return " ".join(found.get(number, "-") for number in range(1, max(found) + 1))


def learned(source="d", **options):
    return kp.IncrementalClassifier(colour_encoder()).learn(source, **options)


@pytest.mark.parametrize(
    ("train", "other"),
    [
        *(("TrainData", "TestData"), ("trainset", "testset"), ("train_v2", "test")),
        *(
            ("seg_train", "seg_test"),
            ("train2017", "test2017"),
            ("train_cleaned", "test"),
            ("Training", "PublicTest"),
            ("train", "test_final"),
        ),
    ],
)
def test_the_names_of_splits(train, other):
    make(f"d/{train}/a d/{train}/b d/{other}/a")
    assert read() == "train:a train:b test:a"
    assert (
        sum(learned().counts.values())
        == sum(learned([f"d/{other}", f"d/{train}"]).counts.values())
        == 2
    )
    Path("d/labels.csv").write_text("1.png,x\n2.png,y\n3.png,x")
    assert read() == "train:x train:y test:x"


@pytest.mark.parametrize("inner", ["", "/2024"])
def test_a_keyword_inside_a_longer_name_is_none(inner):
    make(f"d/train_station{inner} d/test_tube{inner} d/contest{inner}")
    assert read() == "train:train_station train:test_tube train:contest"


@pytest.mark.parametrize(
    ("other", "role", "expected"),
    [("holdout/a", "test", " test:a"), ("unlabeled", "skip", ""), ("later/a", "val", " valid:a")],
)
def test_train_beside_a_folder_that_is_no_known_split(other, role, expected):
    make(f"d/train/a d/train/b d/{other}")
    name = other.partition("/")[0]
    for reader in (read, learned):
        with pytest.raises(
            ValueError, match=rf"as a split .* or as one class .*--split {name}=ROLE"
        ):
            reader()
    assert read(splits={name: role}) == f"train:a train:b{expected}"
    assert learned(splits={name: role}).classes == ["a", "b"]


def test_two_long_names_that_hold_the_same_classes_are_splits_with_a_doubt():
    make("d/train_even/a d/train_even/b d/test_skewed/a")
    with pytest.warns(UserWarning, match="is read as the t.* split"):
        assert read() == "train:a train:b test:a"
    both = dict.fromkeys(["train_even", "test_skewed"], "class")
    assert read(splits=both) == "train:train_even train:train_even train:test_skewed"


def test_a_role_moves_no_class_and_overrules_no_column():
    make("d/train/bus d/train/train d/test/train")
    assert read(splits={"train": "train"}) == "train:bus train:train test:train"
    make("e/0/1.png e/1/2.png e/0/3.png")
    Path("e/labels.csv").write_text("file,label,is_test\n1.png,0,0\n2.png,1,0\n3.png,0,1")
    splits = {"0": "train", "1": "test"}
    assert read("e", split_column="is_test", splits=splits) == "train:0 train:1 test:0"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"labels": "1.png,a", "holdout_labels": "2.png,a"}, "holdout_labels.csv may be held out"),
        ({"train": "file,label,is_valid\n1.png,a,0\n2.png,a,1"}, "--split-column is_valid"),
        ({"l": "file,label,is_train\n1.png,a,0\n2.png,a,1"}, "--split-column is_train"),
        ({"l": "file,label,split\n1.png,a,train\n2.png,a,not_train"}, "--split not_train=ROLE"),
        ({"l": "file,category,species\n1.png,a,x\n2.png,a,y"}, "--label-column species"),
    ],
)
def test_tables_with_two_readings(tables, message):
    make("d/1.png d/2.png")
    for name, text in tables.items():
        Path(f"d/{name}.csv").write_text(text)
    with pytest.raises((ValueError, UserWarning), match=message):
        read()


def test_white_is_decided_once_for_a_source():
    def write(name, dtype, *highs):
        Path(name, "a").mkdir(parents=True)
        for number, high in enumerate(highs):
            Image.fromarray(np.full((2, 2), high, dtype)).save(f"{name}/a/{number}.tif")

    write("d", "float32", 0.9, 100, 250)
    data = kp.data.load("d")
    np.testing.assert_allclose(255 * data.train.arrays()[0][:, 0, 0, 0], [1, 100, 250], atol=1e-3)
    assert "white is 255" in str(data.account)
    write("e", "uint16", 200, 255)
    with pytest.warns(UserWarning, match="reach only 255"):
        kp.data.load("e")
    write("f", "int32", 4095, 2100)
    with (
        pytest.raises(ValueError, match="--pixel-range"),
        pytest.warns(UserWarning, match="Skipped 2"),
    ):
        kp.data.load("f")


def test_a_class_called_train():
    make("d/train/steam d/train/diesel d/bus")
    with pytest.warns(UserWarning, match="It is read as a class"):
        assert read() == "train:train train:train train:bus"
    assert read(splits={"train": "class"}) == "train:train train:train train:bus"


def test_a_test_folder_among_the_classes():
    make("d/a d/b d/test/a")
    with pytest.raises(ValueError, match="--split test=ROLE"):
        read()
    assert read(splits={"test": "test"}) == "train:a train:b test:a"


def test_splits_inside_the_classes():
    make("d/a/train d/a/test d/b/train d/b/test")
    with pytest.warns(UserWarning, match="'test' looks held out, and 2 files"):
        read()
    assert read(splits={"test": "test"}) == "train:a test:a train:b test:b"


def test_a_third_folder_beside_the_splits_is_named_once():
    make("d/train/a d/test/a d/pred d/pred")
    with pytest.warns(
        UserWarning, match="Skipped 1 in d:\n.*pred: no split has its 2 files.*--split pred=ROLE"
    ):
        assert read() == "train:a test:a"


def test_several_sources_are_splits_like_the_folders_of_one():
    make("d/train/a d/train/b d/test/a d/holdout/b t/1.png t/2.png")
    Path("t/train.csv").write_text("1.png,a")
    Path("t/test.csv").write_text("2.png,b")
    assert sum(learned(["d/test", "d/train"]).counts.values()) == 2
    assert learned(["t/test.csv", "t/train.csv"]).classes == ["a"]
    with pytest.raises(ValueError, match="holdout may be held out"):
        learned(["d/holdout", "d/train"])
    assert sum(learned(["d/holdout", "d/train"], splits={"holdout": "train"}).counts.values()) == 3
    with pytest.warns(UserWarning, match="'test' looks held out"):
        clf = learned("d/test")
    assert clf.score("d/test") == 1


def test_groupings_get_one_message_from_both_readers():
    make("d/x/a d/x/b d/y/a d/y/b")
    with pytest.warns(UserWarning, match="--classes-from folders"):
        read()
    with pytest.raises(ValueError, match="--classes-from folders"):
        learned()
    assert read(classes_from="folders") == "train:x train:x train:y train:y"
    assert learned(classes_from="folders").classes == ["x", "y"]


def test_a_table_beside_one_folder():
    make("d/boot/1.png d/boot/2.png")
    Path("d/credits.csv").write_text("file,photographer\n1.png,Ann\n2.png,Bob")
    for reader in (read, learned):
        with pytest.raises(
            ValueError, match="the class 'boot', or with the classes in credits.csv"
        ):
            reader()
    with pytest.warns(UserWarning, match="credits.csv: not in a class folder"):
        assert read(classes_from="folders") == "train:boot train:boot"
    assert read(classes_from="table") == read(label_column="Photographer") == "train:Ann train:Bob"
    Path("d/boot").rename("d/images")
    assert read() == "train:Ann train:Bob"


def test_a_table_called_unlabeled_does_not_replace_class_folders():
    make("d/a/1.png d/b/2.png")
    Path("d/unlabeled.csv").write_text("1.png,x\n2.png,y")
    with pytest.warns(UserWarning, match="unlabeled.csv"):
        assert read() == "train:a train:b"


def test_columns_by_heading_and_by_number():
    make("d/1.png d/2.png d/3.png")
    Path("d/t.csv").write_text("n,id,kind,who,usage\n1,3,c,x,fit\n2,1,a,y,fit\n3,2,b,z,holdout")
    columns = {"file_column": "id", "label_column": 3}
    with pytest.warns(UserWarning, match="--split-column usage"):
        assert read(**columns) == "train:a train:b train:c"
    assert read(**columns, split_column="") == "train:a train:b train:c"
    with pytest.raises(ValueError, match="--split fit=ROLE"):
        read(**columns, split_column="usage")
    with warnings.catch_warnings(action="ignore"):  # the class b has no training example
        splits = {"fit": "train", "holdout": "test"}
        assert read(**columns, split_column="usage", splits=splits) == "train:a test:b train:c"
    with pytest.raises(ValueError, match="no label_column 'class'. It has: the column 'n'"):
        read(file_column=2, label_column="class")


@pytest.mark.parametrize("label", ["NA", "nan", "Cat"])
def test_labels_that_may_be_missing_or_slips(label):
    make("d/1.png d/2.png d/3.png")
    Path("d/l.csv").write_text(f"1.png,{label}\n2.png,cat\n3.png,dog")
    for reader in (read, learned):
        with pytest.warns(UserWarning, match=f"--relabel {label}=.*--relabel {label}={label}"):
            reader()
    assert read(relabel={label: None}) == "- train:cat train:dog"
    assert read(relabel={label: "cat"}) == "train:cat train:cat train:dog"
    with pytest.warns(UserWarning, match="names 'cta', which is no label"):
        read(relabel={"cta": "cat", label: ""})
    assert learned(relabel={label: label}).classes == sorted([label, "cat", "dog"])


def test_a_spreadsheets_error_is_no_label():
    make("d/1.png d/2.png")
    Path("d/l.csv").write_text("1.png,#N/A\n2.png,cat")
    with pytest.warns(UserWarning, match="1.png: no label"):
        assert read() == "- train:cat"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"holdot": "test"}}, "names 'holdot'"),
        ({"splits": {"a": "later"}}, "must be one of"),
        ({"splits": ["a"]}, "must map names"),
        ({"label_column": "kind"}, "No table in d"),
        ({"pixel_range": (1, 1)}, r"\(black, white\)"),
        ({"source": "fashion_mnist_small", "label_column": 1}, "does not apply"),
    ],
)
def test_an_option_is_never_ignored(options, message):
    make("d/a d/b")
    with pytest.raises((ValueError, TypeError), match=message):
        read(**options)


@pytest.mark.parametrize(
    ("dtype", "white", "evident"),
    [
        *(("float32", 1, True), ("float32", 255, True), ("int32", 65535, True)),
        *(("float32", 1.02, False), ("float32", 65535, False), ("int32", 255, False)),
    ],
)
def test_deep_pixels(dtype, white, evident):
    make("d/a")
    Image.fromarray((np.linspace(0, white, 16).reshape(4, 4)).astype(dtype)).save("d/a/2.tif")
    if not evident:
        with pytest.warns(
            UserWarning, match=f"2.tif: its values run from 0 to {white}.*--pixel-range"
        ):
            assert len(kp.data.load("d").train) == 1
    options = {} if evident else {"pixel_range": (0, white)}
    x, _ = kp.data.load("d", **options).train.arrays()
    np.testing.assert_allclose(x[1].ravel(), np.linspace(0, 1, 16), atol=0.005)
    Path("d/a/2.tif").rename("2.tif")
    clf = learned().learn("2.tif", "b", **options)
    clf.save("c.keras")
    assert kp.IncrementalClassifier.load("c.keras").predict("2.tif").tolist() == ["b"]


X, Y = np.arange(24, dtype="float32").reshape(6, 4), np.arange(6) % 2


def test_the_arrays_of_an_npz_file():
    names = np.array([["é".encode()], [b"b"]])
    np.savez(
        "d.npz",
        x_train=X,
        y_train=Y,
        x_dev=X[:2],
        y_dev=Y[:2],
        Xtest=X[:3],
        y_test=Y[:3],
        class_names=names,
    )
    data = kp.data.load("d.npz")
    assert (len(data.train), len(data.validation), len(data.test)) == (6, 2, 3)
    assert data.class_names == ["é", "b"]
    assert "x_dev and y_dev are the validation split" in str(data.account)

    np.savez("d.npz", x=X, y=np.array([*"abab", "NA", "a"]), x_holdout=X[:2], y_holdout=[*"ab"])
    with pytest.warns(
        UserWarning, match="x_holdout: no split .*--split holdout=ROLE|'NA'"
    ) as caught:
        kp.data.load("d.npz")
    assert len(caught) == 2
    data = kp.data.load("d.npz", splits={"holdout": "test"}, relabel={"NA": ""})
    assert (len(data.train), len(data.test), data.class_names) == (5, 2, ["a", "b"])


@pytest.mark.parametrize(
    ("names", "used"),
    [
        ("train_labels x y", "x and y are"),
        ("x y x_eval", "x and y are"),
        ("y images labels", "images and labels are"),
        ("x y x_dev y_dev x_val y_val", "x_val and y_val are"),
        ("x y x_train y_train", "x_train and y_train are"),
    ],
)
def test_spare_arrays_are_named_and_displace_nothing(names, used):
    np.savez("d.npz", **{name: X if name[0] in "xi" else Y for name in names.split()})
    with pytest.warns(UserWarning, match="no split takes it"):
        assert used in str(kp.data.load("d.npz").account)


def test_the_commands_take_the_options_and_print_one_account(capsys):
    make("d/train/a d/train/a d/train/b d/train/b d/holdout/a")
    model = keras.Sequential(
        [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    flags, line = ["--split", "holdout=test"], "The folders in d/holdout are the test classes."
    for command in (["data", "d"], ["learn", "m.keras", "d", "--dry-run", "--encoder=photos_2"]):
        assert main([*command, *flags]) == 0
        assert line in capsys.readouterr().err
    data, notes = read_data("d", model, None, None, {"splits": {"holdout": "test"}})
    assert (len(data["x"]), line in notes) == (4, True)


def test_data_on_disk_can_be_pickled():
    make("d/a d/b")
    data = kp.data.load("d", in_memory=False)
    np.testing.assert_equal(pickle.loads(pickle.dumps(data)).train.arrays(), data.train.arrays())
