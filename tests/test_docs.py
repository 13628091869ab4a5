import re
import runpy

import pytest
from helpers import PAGES, ROOT

from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.experiments._grid import expand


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
        titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        headings = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert not anchor or anchor in headings


def test_the_reference_is_what_the_source_gives():
    reference = runpy.run_path(ROOT / "scripts" / "write_reference.py")
    for name, text in reference["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "run scripts/write_reference.py"
    assert [name for name, value in reference["public_names"]().items() if not value.__doc__] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name})" not in readme
    ] == []
