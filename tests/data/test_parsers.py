"""The IDX and label-table parsers, on random files from independent writers."""

import csv
import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from keras_plastic.data._idx import read_idx
from keras_plastic.data._listing import list_images
from keras_plastic.data._options import ReadOptions

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
CODES = {"B": 0x08, "b": 0x09, "h": 0x0B, "i": 0x0C, "f": 0x0D, "d": 0x0E}
FILES = ["a.jpg", "é 1.PNG", "x,y;z.png", "image.jpg", "deep/7.webp"]
values = arrays.arrays(st.sampled_from(list(CODES)), arrays.array_shapes(max_dims=4, max_side=3))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Listing never opens an image, so they are empty."""
    root = tmp_path_factory.mktemp("photos")
    (root / "deep").mkdir()
    for name in FILES:
        (root / name).touch()
    return root


@pytest.fixture(scope="module")
def idx_file(tmp_path_factory):
    return tmp_path_factory.mktemp("idx") / "file"


def idx(array, zipped):
    code = array.dtype.char
    header = struct.pack(f">2xBB{array.ndim}I", CODES[code], array.ndim, *array.shape)
    content = header + struct.pack(f">{array.size}{code}", *array.ravel().tolist())
    return gzip.compress(content, mtime=0) if zipped else content


@seeded
@given(values, st.booleans(), st.integers(0, 10**6))
def test_idx_is_read_whole_or_not_at_all(idx_file, array, zipped, cut):
    content = idx(array, zipped)
    idx_file.write_bytes(content)
    np.testing.assert_array_equal(read_idx(idx_file), array)
    for damaged in (content[: cut % len(content)], content + b"\n"):
        idx_file.write_bytes(damaged)
        with pytest.raises(ValueError, match="file is (truncated|not an IDX file)"):
            read_idx(idx_file)


@seeded
@given(values, st.booleans(), st.integers(0, 20), st.binary(min_size=1, max_size=4))
def test_a_damaged_idx_header_only_ever_gets_a_value_error(idx_file, array, zipped, at, junk):
    content = idx(array, zipped)
    idx_file.write_bytes(content[:at] + junk + content[at + len(junk) :])
    try:
        fine = read_idx(idx_file).nbytes <= len(idx(array, False)) + len(junk)
    except ValueError as error:
        fine = str(idx_file) in str(error)
    assert fine


words = st.text("abcé猫017,;\"'.-<&=", min_size=1, max_size=4).filter(lambda w: w not in ("a", "7"))


@seeded
@given(
    st.dictionaries(st.sampled_from(FILES), words | st.sampled_from(["NA", "a b"]), min_size=1),
    st.permutations(["image", "label", "notes"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "My photos\n\n"]),
    st.sampled_from([str, str.upper, lambda name: name.replace("/", "\\")]),
)
def test_a_table_gives_the_labels_that_were_written(
    folder, labels, columns, delimiter, ending, quoting, before, spelled
):
    text = io.StringIO()
    table = csv.DictWriter(
        text, columns, delimiter=delimiter, lineterminator=ending, quoting=quoting
    )
    table.writeheader()
    table.writerows({"image": spelled(n), "label": c, "notes": "x; y"} for n, c in labels.items())
    (folder / "l.csv").write_bytes((before + text.getvalue()).encode())
    listing = list_images([folder / "l.csv"], ReadOptions())
    assert listing.files == [("train", folder / name, label) for name, label in labels.items()]
    assert len(listing.left_out) == len(FILES) - len(labels)


PIECES = [*FILES, "image", "label", "split", "test", "cat", "../", *',,;\t\n\n\r"\0']


@settings(seeded, max_examples=200)
@given(st.lists(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=1), max_size=12))
def test_any_table_is_refused_by_name_or_accounts_for_every_image(folder, pieces):
    (folder / "l.csv").write_bytes(b"".join(pieces))
    try:
        listing = list_images([folder / "l.csv"], ReadOptions())
    except ValueError as error:
        fine = "l.csv" in str(error) and "\n" not in str(error)
    else:
        unlabelled = [
            line.partition(": no label")[0] for line in listing.left_out if ": no label" in line
        ]
        found = [*(str(path) for _, path, _ in listing.files), *unlabelled]
        fine = sorted(found) == sorted(str(folder / name) for name in FILES)
    assert fine
