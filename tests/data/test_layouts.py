"""In random layouts, each example is in its right place, or the account or a refusal says why."""

import csv
import random
import warnings

import numpy as np
import pytest
from PIL import Image

import keras_plastic as kp

SPLITS = {
    "train": ["train", "Training", "train_set", "TrainData"],
    "validation": ["val", "dev", "validation"],
    "test": ["test", "Testing", "test_images", "holdout"],
    None: ["unlabeled"],
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLASSES = ["cat", "dog", "train_station", "test_tube", "contest", "007", "crème", "NA", "Cat"]


def examples(seed):
    """The generator, and (number, split, the split's name, class) of each."""
    draw = random.Random(seed)
    names = {s: draw.choice(n) for s, n in SPLITS.items() if s == "train" or draw.random() < 0.5}
    classes = draw.sample(CLASSES, draw.randint(2, 3))
    rows = [(s, name, c) for s, name in names.items() for c in classes * draw.randint(1, 2)]
    return draw, [(number, *row) for number, row in enumerate(rows, 1)]


def check(source, rows, places):
    """`places` has, for each example, the names under which a message may speak of it."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            data = kp.data.load(source, validation=0)
        except ValueError as error:
            data, said = None, str(error)
    if data is None:
        assert "--split" in said, said
        odd = {
            name: split or "skip" for _, split, name, _ in rows if name in ("holdout", "unlabeled")
        }
        data = kp.data.load(source, validation=0, splits=odd)
        said = "\n".join(
            [
                *data.account.left_out,
                *(n for n in data.account.notes if "skip" in n or "not used" in n),
            ]
        )
    else:
        said = "\n".join([*data.account.left_out, *data.account.doubts])
        assert not said or caught
    found = {
        round(255 * float(x.mean())): (name, data.class_names[y])
        for name in ("train", "validation", "test")
        for x, y in zip(*getattr(data, name).arrays(), strict=True)
    }
    for number, split, name, label in rows:
        if found.get(number) != (split, label):
            assert name in ("holdout", "unlabeled"), (number, found.get(number), str(data.account))
            assert any(place in said for place in places[number]), str(data.account)


def save(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), number).save(path)


@pytest.mark.parametrize("seed", range(40))
def test_folders(seed, tmp_path):
    (draw, rows), root = examples(seed), tmp_path / "d"
    wrapper, doubled, dated = draw.choice(["", "d", "photos"]), *(draw.random() < 0.3 for _ in "ab")
    for number, split, name, label in rows:
        folder = root / wrapper / name / (name * doubled) / (label if split else "")
        save(folder / ("2024-05" * (dated and bool(split))) / f"{number}.png", number)
    check(root, rows, {number: [name] for number, _, name, _ in rows})


@pytest.mark.parametrize("seed", range(40))
def test_tables(seed, tmp_path):
    (draw, rows), root, tables = examples(seed), tmp_path / "d", {}
    folder, column = draw.choice(["", "images"]), draw.choice(["split", "usage", None])
    headings = draw.sample(own := ["file", draw.choice(["label", "Class"]), column or "note"], 3)
    for number, _, name, label in rows:
        save(root / folder / f"{number}.png", number)
        row = dict(zip(own, [f"{number}.png", label, name if column else "fine"], strict=True))
        tables.setdefault("list" if column else name, []).append(row)
    for name, content in tables.items():
        with (root / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            table = csv.DictWriter(file, headings, delimiter=draw.choice(",;"))
            table.writeheader()
            table.writerows(content)
    if column == "usage" and len({name for _, _, name, _ in rows}) > 1:
        assert "--split-column usage" in str(kp.data.load(root).account)
    else:
        check(root, rows, {n: [f"/{n}.png", f"{name!r}: skip"] for n, _, name, _ in rows})


@pytest.mark.parametrize("seed", range(20))
def test_arrays(seed, tmp_path):
    (draw, rows), arrays = examples(seed), {}
    forms = draw.choice([("x_{}", "y_{}"), ("X{}", "Y{}"), ("{}_images", "{}_labels")])
    for number, _, name, label in rows:
        arrays.setdefault(forms[0].format(name), []).append(np.full((2, 2), number, "uint8"))
        arrays.setdefault(forms[1].format(name), []).append(label)
    np.savez(tmp_path / "d.npz", **arrays)
    check(tmp_path / "d.npz", rows, {n: [forms[0].format(name)] for n, _, name, _ in rows})
