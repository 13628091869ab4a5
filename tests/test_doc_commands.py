"""The manual's shell examples, on little data and cut short.

The two guides whose commands build on each other have tests of their own, as has the server. The
lines that install are run by scripts/check_install.py.
"""

import argparse
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import PAGES, ROOT, encoder, small_mlp
from photo_files import write_animals
from PIL import Image

import keras_plastic as kp
from keras_plastic.experiments import _recipes
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._grid import expand
from keras_plastic.experiments._manifest import sweeps_of
from keras_plastic_launcher import main

LINES = {
    shlex.join(words): None
    for page in PAGES
    if page.stem not in ("your-own-method", "your-own-photos")
    for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for line in block.replace("\\\n", " ").splitlines()
    if (words := shlex.split(re.sub(r"^(\w+=\S+ +)+|&$", "", line), comments=True))
    if words[0] not in ("make", "pip", "export", "git", "cd", "waitress-serve", "curl")
    and "-m" not in words
}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SHORTER = {
    "run": ["--data=small.npz"],
    "search": ["--dataset=small.npz", "--max-trials=2", "--max-flops=1e6", "--max-features=200"],
    "diagnose": ["--steps=5", "--seeds=2"],
}


class FarEnough(BaseException):
    pass


def first_step_of_the_last_run(config, out, *, overrides=None, **_):
    if "tests" in config:  # a board, which tests/experiments/test_board.py runs
        assert all(expand(*read_config(test, overrides)) for test in sweeps_of(config).values())
        raise FarEnough
    run = expand(*read_config(config, overrides))[-1].config
    if "function" in run:  # minutes to hours; tests/search/test_recipes.py runs some
        raise FarEnough
    if ":" in run["stream"]["name"]:  # it reads texts; tests/training/test_tokens.py runs it
        raise FarEnough
    left_out = "epochs_per_task", "growing"
    stream = {key: value for key, value in run["stream"].items() if key not in left_out}
    one_task = {"split_classes": {"classes_per_task": 10}, "stationary": {}}
    stream |= {"steps_per_task": 1, "batch_size": 4, **one_task.get(stream["name"], {"tasks": 1})}
    short = {"stream": stream, "plan": "eager", "diagnostics": False}
    if stream["name"] != "slowly_changing_regression":  # which makes its own
        short["data"] = "small.npz"
    assert kp.experiments.run(run | short, out, verbose=False).tasks[-1]["step"] == 1
    raise FarEnough


def classifiers_files(arguments):
    """Write what the line reads, and return its arguments."""
    for word in filter(lambda word: "/" in word, arguments):
        encoder(word)
    write_animals(Path("cifar10"), "cat", "dog", count=1)
    Path("train.csv").write_text("alcohol,cultivar\n11,a\n12,a\n14,b\n")
    Path("test.csv").write_text("alcohol,cultivar\n15,b\n")
    Path("tickets.csv").write_text("text,label\nIt is late,delivery\nPay me back,refund\n")
    if "val.csv" in arguments:
        encoder(MINILM)
        Path("train.csv").write_text(Path("tickets.csv").read_text())
        Path("val.csv").write_text("text,label\nWhere is it?,delivery\nMy money!,refund\n")
    if "--text" in arguments:
        clf = kp.IncrementalClassifier(encoder(MINILM), head=kp.incremental.ExactHead(expansion=0))
        clf.learn("tickets.csv").save("intents.keras")
    return arguments


def only_the_flags(parser, *arguments):
    assert parser.parse_known_args(*arguments)[1] == []
    raise FarEnough


@pytest.mark.slow
@pytest.mark.parametrize("line", LINES)
def test_a_command(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = kp.data.load().subset(300).train.arrays()
    np.savez("small.npz", x_train=x, y_train=y, x_test=x[:10], y_test=y[:10])
    program, first, *rest = shlex.split(line)
    if first == "diagnose":
        small_mlp(input_shape=(28, 28, 1), num_classes=10).save("model.keras")
        for number, (image, label) in enumerate(zip(x[..., 0], y, strict=True)):
            (folder := tmp_path / "this_week" / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 * image).astype("uint8")).save(folder / f"{number}.png")
    if first in ("learn", "predict"):
        assert main([first, *classifiers_files(rest)]) == 0
        return
    if first == "stream":
        Path("sales.csv").write_text("day,sold\n2027-01-01,3\n2027-01-02,5\n2027-01-03,4\n")
        assert main([first, *rest]) == 0
        assert kp.OnlineRegressor.load("sales.npz").rows_learned == 3
        return
    if first == "check":
        assert main([first, *rest]) == ("--gpu" in rest)  # the tests hide any GPU
        return
    if first in SHORTER:
        assert main([first, *rest, *SHORTER[first]]) == 0
        return
    for module in (kp.experiments, _recipes):
        monkeypatch.setattr(module, "sweep", first_step_of_the_last_run)
    if program == "keras-plastic":
        with pytest.raises(FarEnough):
            main([first, *rest, "--dataset=small.npz"])  # the last flag wins: nothing is downloaded
        return
    assert program == "python"
    script = ROOT / first / "__main__.py" if (ROOT / first).is_dir() else ROOT / first
    if script.parent.name != "recipes" or "--search" in rest:  # minutes to hours, or needs a search
        monkeypatch.setattr(argparse.ArgumentParser, "parse_args", only_the_flags)
    elif script.stem != "slowly_changing_regression":  # which makes its own data
        rest.append("--dataset=small.npz")
    if script.stem == "cifar_race":
        pytest.importorskip("torch")
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [first, *rest])
    with pytest.raises(FarEnough):
        runpy.run_path(str(script), run_name="__main__")
