import re

import numpy as np
import pytest
from helpers import ROOT

import keras_plastic as kp
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.experiments._grid import expand

PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "zoo" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    pattern = rf"```{language}\n(.*?)```"
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
        for number, code in enumerate(re.findall(pattern, page.read_text("utf-8"), re.DOTALL))
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert "result" not in names or names["result"].tasks[-1]["train_accuracy"] > 0.5


@pytest.mark.parametrize("text", blocks("toml", [ROOT / "docs" / "experiments.md"]))
def test_toml_examples_are_valid(text, tmp_path):
    (tmp_path / "example.toml").write_text(text)
    config, root = read_config(tmp_path / "example.toml", None)
    checked = expand(config, root)[0] if "seeds" in config else Experiment.checked(config, root)
    assert checked.config["stream"]["name"] == "random_labels"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / target if target else page).read_bytes().decode(errors="replace")
        headings = [
            h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings


def test_the_zoo_index_has_the_right_counts():
    rows = re.findall(r"`(kp\..*)` \| (.*) \|", (ROOT / "zoo" / "README.md").read_text("utf-8"))
    counts = [
        sum(np.prod(weight.shape) for weight in eval(code, {"kp": kp}).trainable_weights)
        for code, _ in rows
    ]
    assert [f"{count:,}" for count in counts] == [count for _, count in rows] != []
