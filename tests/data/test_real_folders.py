import os
import struct
import sys
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

import keras_plastic as kp
from keras_plastic.data import _images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make(root, *names):
    """Each image is as grey as its place in `names`, from 1."""
    for number, name in enumerate(names, 1):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(root / name, "PNG")


def read(source, split="train", **options):
    """{the image's number: its class}."""
    data = kp.data.load(source, validation=None if split == "validation" else 0, **options)
    x, y = getattr(data, split).arrays()
    return {round(255 * float(i.mean())): data.class_names[n] for i, n in zip(x, y, strict=True)}


def test_names_in_any_script_and_clutter_of_every_system(tmp_path):
    apart = unicodedata.normalize("NFD", "crème brûlée")
    make(tmp_path, f"{apart}/é 1.JPG", "crème brûlée/2.Jpeg", "猫/写真.PNG", "قطة/no suffix")
    for name in (".DS_Store", "Thumbs.db", "猫/Thumbs.db", "猫/._写真.PNG", "猫/Icon\r"):
        (tmp_path / name).write_bytes(b"\0\5")
    make(tmp_path, "@eaDir/a.jpg", "__MACOSX/猫/a.jpg", "猫/@eaDir/a/b.jpg", "$RECYCLE.BIN/a.jpg")
    assert read(tmp_path) == {1: "crème brûlée", 2: "crème brûlée", 3: "猫", 4: "قطة"}


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["ant/2024-05/1.png", "ant/2024-06-01 Rome/2.png"], ["ant", "ant"]),
        (["ant/2024/05/1.png", "ant/2024/06/17/2.png"], ["ant", "ant"]),
        (["new/new/ant/17.05.2024/1.png"], ["ant"]),
        (["train/ant/20240517/1.png", "train/ant/20240518/2.png"], ["ant", "ant"]),
        (["2024-05/cat/1.png", "2024-06/cat/2.png", "2024-06/dog/3.png"], ["cat", "cat", "dog"]),
        (["wine/wine/2019/1.png", "wine/wine/2020/2.png"], ["2019", "2020"]),
        (["digits/1/1.png", "digits/2/2.png"], ["1", "2"]),
    ],
)
def test_dates_are_not_classes_where_there_are_others(tmp_path, names, classes):
    make(tmp_path, *names)
    assert read(tmp_path) == dict(enumerate(classes, 1))


TABLE = [("file", "label"), ("a.jpg", "007"), ("é b.JPG", "None"), ("c.png", "thé vert")]


@pytest.mark.parametrize(
    ("before", "delimiter", "encoding", "rows"),
    [
        ("", ",", "utf-8", TABLE),
        ("", ",", "utf-8", [*TABLE[1:3], ("c.png", "thé\xa0vert\0")]),
        ("My photos, May;\r\n;\r\n", ";", "utf-8-sig", TABLE),
        ("sep=;\r\n", ";", "utf-8-sig", [row[::-1] for row in TABLE]),
        ("Fotos\r\n", "\t", "utf-8", [("Datei", "Art"), *TABLE[1:], ("", "")]),
        ("", ";", "utf-8", [(str(n), *row, "x, y") for n, row in enumerate(TABLE)]),
        (
            "",
            ",",
            "utf-8",
            [TABLE[0], *((f"C:\\pics\\{n.upper()}", f" {c} ") for n, c in TABLE[1:])],
        ),
        ("", ",", "utf-8", [("id", "class"), *((n[:-4], f'"{c}"') for n, c in TABLE[1:])]),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, before, delimiter, encoding, rows):
    make(tmp_path, "a.jpg", unicodedata.normalize("NFD", "é b.JPG"), "c.png")
    text = before + "".join(delimiter.join(row) + "\r\n" for row in rows)
    (tmp_path / "Mappe1.CSV").write_bytes(text.encode(encoding))
    # By itself, a table is one of images only if their names have suffixes, or an option says so.
    options = {"file_column": "id"} if rows[0][0] == "id" else {}
    expected = {1: "007", 2: "None", 3: "thé vert"}
    assert read(tmp_path) == read(tmp_path / "Mappe1.CSV", **options) == expected


def test_an_encoding_without_a_mark_is_refused_with_the_remedy(tmp_path):
    make(tmp_path, "é.jpg")
    (tmp_path / "l.csv").write_text("file;label\né.jpg;café", "cp1252")
    with pytest.raises(ValueError, match=r'l\.csv is not UTF-8.*"CSV UTF-8"'):
        read(tmp_path)
    (tmp_path / "l.csv").write_text("file;label\né.jpg;café", "utf-16")
    assert read(tmp_path) == {1: "café"}


def test_rows_and_files_without_a_partner_are_named(tmp_path):
    root = tmp_path / "photos"
    make(root, "x/a.jpg", "x/blank.jpg", "x/unlisted.jpg", "x/twice.jpg", "y/twice.jpg")
    make(tmp_path, "outside.jpg")
    rows = ["gone.jpg,cat", "a.jpg,cat", "a.jpg,cat", "blank.jpg,", "twice.jpg,dog"]
    (root / "labels.csv").write_text("\n".join([*rows, "../outside.jpg,dog", "z/a.jpg,dog"]))
    with pytest.warns(UserWarning, match="Skipped 8") as caught:
        assert read(root) == {1: "cat"}
    for words in ("line 1 of", "blank.jpg: no label", "unlisted.jpg", "2 images are", "outside"):
        assert words in str(caught[0].message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,who,what\na.jpg,me,cat", "which column .* 'who', 'what'"),
        ("file\na.jpg", "no column of labels"),
        ("a.jpg,cat\na.jpg,dog", "'cat' .* line 1 .* 'dog' .* line 2"),
        ('file,label\na.jpg,"cat\nb.jpg,dog', "quotation mark"),
        ("file,label\na.jpg,cat, black", "Line 2 .* 'black'"),
        ("file,label,split\na.jpg,cat,train\nb.jpg,cat,later", "line 3 .* 'later'"),
        ("file,label\nother.jpg,cat", "names no image"),
        ("", "needs a line of headings"),
    ],
)
def test_tables_that_would_have_to_be_guessed_at(tmp_path, text, message):
    make(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        kp.data.load(tmp_path / "l.csv")


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "id,label\n1,2\n2,1", "test.csv": "id,label\n1,1"},
        {"l.csv": "train/1.png,2\ntrain/2.png,1\ntest/1.png,1"},
        {"l.csv": "f,Split,c\ntrain/1.png,train,2\ntrain/2.png,train,1\ntest/1.png,Test,1"},
    ],
)
def test_tables_with_splits(tmp_path, tables):
    make(tmp_path, "train/1.png", "train/2.png", "test/1.png")
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    assert (read(tmp_path), read(tmp_path, "test")) == ({1: "2", 2: "1"}, {3: "1"})


def test_class_folders_yield_only_to_a_table_called_labels(tmp_path):
    make(tmp_path, "cat/1.png", "dog/2.png")
    (tmp_path / "credits.csv").write_text("cat/1.png,Ann\ndog/2.png,Bo")
    with pytest.warns(UserWarning, match="credits.csv"):
        assert read(tmp_path) == {1: "cat", 2: "dog"}
    (tmp_path / "credits.csv").rename(tmp_path / "labels.csv")
    assert read(tmp_path) == {1: "Ann", 2: "Bo"}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
def test_every_format_is_turned_upright(tmp_path, suffix):
    _images.formats()
    upright = np.kron(np.uint8([[0, 60], [120, 180], [240, 30]]), np.ones((32, 32), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").mkdir()
    stored = Image.fromarray(np.rot90(upright)).convert("RGB")
    stored.save(tmp_path / "a" / f"1.{suffix}", exif=exif.tobytes())
    (x,), _ = kp.data.load(tmp_path).train.arrays()
    assert x.shape == (96, 64, 3)
    assert abs(255 * x[..., 0] - upright).mean() < 3


def test_more_pixel_formats(tmp_path):
    (folder := tmp_path / "a").mkdir()
    palette = Image.new("P", (4, 4), 1)
    palette.putpalette([0, 0, 0, 10, 120, 230])
    palette.save(folder / "1.png")
    palette.save(folder / "2.gif", transparency=1)
    palette.convert("RGB").save(folder / "3.BMP")
    palette.convert("RGB").convert("CMYK").save(folder / "4.jpg", quality=100)
    Image.new("I;16B", (4, 4), 100 * 257).save(folder / "5.tif")
    Image.new("LA", (4, 4), (0, 51)).save(folder / "6.png")
    blue = [10, 120, 230]
    expected = [blue, [255] * 3, blue, blue, [100] * 3, [204] * 3]
    np.testing.assert_allclose(
        255 * kp.data.load(tmp_path).train.arrays()[0][:, 0, 0], expected, atol=2
    )


@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    make(tmp_path, "a/fine.png", "a/huge.png")
    content = (tmp_path / "a/huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "a/huge.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.warns(UserWarning, match="huge.png: .*limit of 80 megapixels") as caught:
        assert read(tmp_path) == {1: "a"}
    assert len(caught) == 1


def test_whatever_cannot_be_read_is_named_as_text(tmp_path, monkeypatch):
    make(tmp_path, "a/fine.png")
    (tmp_path / "a/\x1b[2J\nempty.jpg").touch()
    (tmp_path / "a/link.jpg").symlink_to("nowhere")
    (tmp_path / "a/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    os.mkfifo(tmp_path / "a/pipe.jpg")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    monkeypatch.setattr(_images, "formats", _images.formats.__wrapped__)
    with pytest.warns(UserWarning, match="Skipped 4") as caught:
        assert read(tmp_path) == {1: "a"}
    assert [line.rpartition("/a/")[2] for line in str(caught[0].message).splitlines()[1:]] == [
        r"\x1b[2J\nempty.jpg: not an image in a known format",
        "link.jpg: no such file",
        "phone.HEIC: HEIC needs: pip install pillow-heif",
        "pipe.jpg: not a regular file",
    ]


def test_row_numbers_are_not_taken_for_files(tmp_path):
    make(tmp_path, "1.png", "2.png", "3.png")
    (tmp_path / "l.csv").write_text("No.;file;label\n1;3.png;c\n2;1.png;a\n3;2.png;b")
    assert read(tmp_path) == {1: "a", 2: "b", 3: "c"}
    (tmp_path / "l.csv").write_text("No.;file;label\n1;3;c\n2;1;a\n3;2;b")
    with pytest.raises(ValueError, match="which column .* holds the files: 1 or 2"):
        read(tmp_path)


@pytest.mark.parametrize("text", ["image,label\nimage.png,a\nb.png,b", "species,x\nimage,a\nb,b"])
def test_headings_are_not_taken_for_files_nor_files_for_labels(tmp_path, text):
    make(tmp_path, "image.png", "b.png")
    (tmp_path / "l.csv").write_text(text)
    assert read(tmp_path) == {1: "a", 2: "b"}


def test_a_doubled_root_with_a_table_or_a_stray_image(tmp_path):
    make(tmp_path, "z/z/a.png", "z/z/b.png", "s/s/cat/a.png", "s/s/dog/a.png", "s/s/cover.png")
    (tmp_path / "z/z/list.csv").write_text("a.png,cat\nb.png,dog")
    assert read(tmp_path / "z") == {1: "cat", 2: "dog"}
    with pytest.warns(UserWarning, match="cover.png"):
        assert read(tmp_path / "s") == {3: "cat", 4: "dog"}


@pytest.mark.parametrize("date", ["May 17, 2024", "17 may 2024", "2024/May", "17-05-24"])
def test_a_lone_class_with_dates_in_words(tmp_path, date):
    make(tmp_path, f"ant/{date}/a.png", "ant/2023/b.png")
    assert read(tmp_path) == {1: "ant", 2: "ant"}
