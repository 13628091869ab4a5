import re
import runpy
import types

import keras
import numpy as np
import pytest
from helpers import PAGES, ROOT, numpy

import keras_plastic as kp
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


def learned(result, key="test_accuracy"):
    return result.tasks[-1][key] > 0.5


def accuracy(model):
    x, y = kp.data.load().test.arrays()
    return np.mean(numpy(model(x)).argmax(axis=1) == y)


def refuses(function, *arguments):
    with pytest.raises(AssertionError, match="changes nothing"):
        function(*arguments)
    return True


def serves(create_app):
    """tests/incremental/test_serving_guide.py has it under load, with a text encoder."""
    with pytest.raises(FileNotFoundError, match="intents.keras"):
        create_app()
    return True


# What must hold after each example, from the names that it leaves and what it printed.
OUTCOMES = {
    "README-0": lambda n, out: float(out) > 0.97,
    "README-1": lambda n, _: accuracy(n.model) > 0.7,
    "README-2": lambda n, out: len(n.clf.classes) == 10 and float(out) > 0.8,
    "README-3": lambda n, out: (
        n.report.rows[2]["mean"] > max(0.95, n.report.rows[0]["mean"] + 0.2)
        and "Continual backprop" in out
    ),
    "add-classes-0": lambda n, _: accuracy(n.with_some) > 0.78 and accuracy(n.with_none) > 0.55,
    "classifier-0": lambda n, out: (
        n.clf.score(n.x[4000:], n.y[4000:]) > 0.75
        and np.mean(n.answers == -1) > 0.9
        and "taken for" in out
    ),
    "classifier-1": lambda n, out: (
        n.clf.counts["urgent"] == 3 and "[['billing', 'urgent'], []]" in out
    ),
    "control-0": lambda n, out: n.observations.shape == (16, 4) and 15 < float(out) < 35,
    "data-0": lambda n, _: (len(n.stream), len(n.x), sum(1 for _ in n.batches)) == (5, 1000, 100),
    "deep-priors-0": lambda n, out: n.clf.classes == list(range(10)) and float(out) > 0.8,
    "experiments-0": lambda n, out: (
        n.report.rows[0]["mean"] < 0.2 < 0.7 < n.report.rows[1]["mean"] and "Mean reward" in out
    ),
    "export-0": lambda n, _: (
        n.difference < 5e-3 and keras.saving.load_model("plain.keras").output_shape == (None, 2)
    ),
    "export-1": lambda n, _: 1e-5 < n.difference < 0.1,
    "forgetting-0": lambda n, _: learned(n.result, "test_accuracy_seen"),
    "streams-0": lambda n, _: np.mean(n.errors[1000:]) < 8 and n.learner.rows_learned == 2000,
    "streams-1": lambda n, out: float(re.search(r"Accuracy: (.*)%", out)[1]) > 94,
    "streams-2": lambda n, out: float(out) > 0.88,
    "methods-0": lambda _, out: int(out.split()[-1]) > 0,
    "methods-1": lambda n, _: refuses(
        kp.testing.check_method, type("Off", (n.Distil,), {"end_task": lambda *_: None})()
    ),
    "methods-2": lambda n, _: refuses(n.kp.testing.check_method, kp.methods.WeightClipping(1e6)),
    "models-0": lambda n, _: (
        n.model.layers[1].output.shape == (None, 128) and n.dense.kernel.constraint.max_value == 1.5
    ),
    "models-1": lambda n, _: (
        len(n.model.penalties) == 2 and n.model.compiled and sum(n.model.losses) > 0
    ),
    "models-2": lambda n, _: n.logits.shape == (4, 10) and np.isfinite(n.logits).all(),
    "models-3": lambda n, _: learned(n.result),
    "own-loop-0": lambda n, _: (
        np.mean(n.lengths[-11:-1]) > 100  # at random it is 22
        and keras.saving.load_model("network.keras").method_steps == 7250
    ),
    "own-loop-1": lambda n, _: abs(n.generator.get_weights()[1][0] - 3) < 0.6,
    "recipes-0": lambda n, _: (
        list(n.config["variants"])[:: len(n.config["variants"]) - 1] == ["ReLU", "Mine"]
    ),
    "search-0": lambda n, out: (
        len(n.tuner.oracle.trials) == 3 and accuracy(n.best) > 0.5 and n.best.architecture in out
    ),
    "serving-0": lambda n, _: serves(n.create_app),
    "tables-0": lambda n, out: (
        n.clf.counts == {"kept": 1, "returned": 2}
        and "numbers in 'price'; categories in 'city'; dates in 'day'" in out
    ),
    "training-0": lambda n, _: (
        learned(n.result) and kp.experiments.status("runs/permuted")[0].state == "done"
    ),
    "training-1": lambda n, _: (
        learned(n.result, "test_accuracy_seen")
        and ["largest_weight" in row for row in n.result.tasks] == [False] * 3 + [True] * 2
    ),
    "training-2": lambda n, _: (
        all(map(learned, n.results.values())) and len(kp.experiments.status("runs/seeds")) == 3
    ),
    "training-3": lambda n, _: learned(n.result) and n.result.plan == "graph",
    "your-own-method-0": lambda n, _: (
        kp.testing.check_method(n.Rewind(0.5, 4), off=n.Rewind(0.0, 4)) is None
    ),
    "your-own-model-0": lambda n, _: (
        accuracy(keras.saving.load_model("deployed.keras")) > 0.4
        and n.twin.count_params() < n.model.count_params()
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_do_what_they_say(code, request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec(code, names)
    assert "result" not in names or learned(names["result"], "train_accuracy")
    outcome = OUTCOMES[request.node.callspec.id]
    assert outcome(types.SimpleNamespace(**names), capsys.readouterr().out)


@pytest.mark.parametrize("text", blocks("toml", [ROOT / "docs" / "experiments.md"]))
def test_toml_examples_are_valid(text, tmp_path):
    (tmp_path / "example.toml").write_text(text)
    config, root = read_config(tmp_path / "example.toml", None)
    checked = expand(config, root)[0] if "seeds" in config else Experiment.checked(config, root)
    assert checked.config["stream"]["name"] in ("random_labels", "split_classes")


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
