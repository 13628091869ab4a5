"""Flags and grids, on random settings."""

import argparse
import collections
import itertools
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_plastic.cli._flags import add_config_flags, overrides
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._grid import expand

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
words = st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=6)
scalars = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
AXES = ["model.width", "model.depth", "stream.tasks", "stream.batch_size"]
grids = st.dictionaries(
    st.sampled_from(AXES), st.lists(st.integers(1, 9), min_size=1, max_size=3, unique=True)
)


def configured(*arguments):
    parser = argparse.ArgumentParser()
    parser.set_defaults(config=None)
    add_config_flags(parser, list(arguments))
    return read_config({}, overrides(parser.parse_args(arguments)))[0]


def value_at(config, key):
    section, name = key.split(".")
    return config[section][name]


@seeded
@given(scalars | st.lists(scalars, max_size=3))
def test_a_flag_carries_any_value_with_its_type(value):
    text = json.dumps(value, ensure_ascii=False)  # for these values, JSON is valid TOML
    assert repr(configured(f"--model.my-key={text}")["model"]["my_key"]) == repr(value)


@seeded
@given(st.integers(0, 99), st.sampled_from(["#", " # ", ",x=", "}#", "\nx=", "-01-", ":00:"]))
def test_no_part_of_a_flags_text_is_dropped(number, between):
    text = f"20{number:02}{between}10"
    assert configured(f"--model.key={text}")["model"]["key"] == text


@seeded
@given(st.lists(st.tuples(st.sampled_from(["a", "b"]), st.lists(st.integers(0, 9))), min_size=1))
def test_a_methods_flags_go_to_the_one_before_them_and_the_last_wins(methods):
    arguments = [
        word
        for name, values in methods
        for word in [f"--method={name}", *(f"--method.key={value}" for value in values)]
    ]
    assert configured(*arguments)["methods"] == [
        {"name": name} | ({"key": values[-1]} if values else {}) for name, values in methods
    ]


@seeded
@given(grids, st.lists(words.filter(str.strip), min_size=1, max_size=3, unique=True))
def test_a_grid_gives_each_combination_once_in_a_folder_of_its_own(grid, labels):
    config = {"grid": grid, "variants": {label: {} for label in labels}, "seeds": 2}
    runs = expand(*read_config(config, None))
    found = [(r.label, r.config["seed"], *(value_at(r.config, key) for key in grid)) for r in runs]
    expected = itertools.product(labels, range(2), *grid.values())
    assert collections.Counter(found) == collections.Counter(expected)
    assert len({run.folder.casefold() for run in runs}) == len(runs)
    assert all(run.folder.isascii() and run.folder.count("/") == 1 for run in runs)


@seeded
@given(grids, st.sampled_from(AXES), st.booleans())
def test_a_flag_reaches_every_run_or_is_refused(grid, key, in_a_variant):
    config = {"variants": {"a": {"grid": grid}}} if in_a_variant else {"grid": grid}
    arguments = *read_config(config, {key: 10}), {key: 10}
    if key in grid:
        with pytest.raises(ValueError, match=f"Cannot override {key}"):
            expand(*arguments)
    else:
        found = [value_at(run.config, key) for run in expand(*arguments)]
        assert found == [10] * math.prod(map(len, grid.values()))
