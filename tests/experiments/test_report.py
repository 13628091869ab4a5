"""Reports on run folders whose figures are made up, so that the right answers are known."""

import csv
import html.parser
import itertools
import json
import shutil
import subprocess
import sys

import keras
import pytest
import scipy.stats
from helpers import small_mlp, small_stream
from matplotlib.colors import rgb_to_hsv, to_rgb

import keras_plastic as kp
from keras_plastic._base.plotting import styles
from keras_plastic.experiments import _plots
from keras_plastic.experiments._analysis import Comparison
from keras_plastic.experiments._tables import results_table

NASTY = "=_<script>alert(1)</script> 50% & $\\x{ | *b* Δω≥"


def write_sweep(folder, results, tuning_seeds=()):
    """`results` is {(label, rate): [(val, test) or a state, for each seed]}."""
    runs = []
    for number, ((label, rate), seeds) in enumerate(results.items()):
        for seed, outcome in enumerate(seeds):
            name = f"{number}/seed-{seed}"
            settings = {} if rate is None else {"optimizer.learning_rate": rate}
            runs.append(
                {"label": label, "settings": settings, "seed": seed, "folder": name, "config": {}}
            )
            if outcome != "missing":
                write_run(folder / name, outcome)
    header = {"format": "keras_plastic.sweep", "format_version": 1, "threads": 1, "report": {}}
    header |= {"shared": {}, "tuning_seeds": list(tuning_seeds)}
    (folder / "sweep.json").write_text(json.dumps(header | {"runs": runs}))
    return folder


def write_run(folder, outcome):
    folder.mkdir(parents=True)
    diverged = outcome == "diverged"
    rows = [
        {"task": task, "step": 10 * (task + 1), "task_end": True, "online_loss": 1.0}
        | {"online_accuracy": 0.5, "val_accuracy": val, "test_accuracy": test}
        for task, (val, test) in enumerate([(0.1, 0.2)] if diverged else [(0.1, 0.2), outcome])
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    status = {"state": "diverged" if diverged else "done", "step": 20, "steps": 20}
    (folder / "status.json").write_text(json.dumps(status))
    config = {"format": "keras_plastic.run", "format_version": 1, "environment": {"cpu": "<cpu>"}}
    config["settings"] = {"stream": {"name": "permuted_pixels"}}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_sweep(
        tmp_path_factory.mktemp("sweep"),
        {
            ("Base", None): [(0.5, 0.50), (0.5, 0.60), (0.5, 0.73)],
            ("Tuned", 0.1): [(0.6, 0.99)] * 3,  # the best on test data
            ("Tuned", 0.2): [(0.7, 0.55), (0.7, 0.66), (0.7, 0.74)],
            ("Tuned", 0.3): [(0.9, 0.9), "diverged", "diverged"],  # the best survivor
            (NASTY, None): ["diverged", (0.1, 0.4), "missing"],
            ("Lost", None): ["diverged"] * 3,
        },
    )


@pytest.fixture(scope="module")
def report(sweep):
    return kp.experiments.report(sweep)


def test_settings_are_chosen_on_validation_data_and_differences_are_paired(report):
    base, tuned, _, _ = report.rows
    assert tuned["settings"] == {"optimizer.learning_rate": 0.2}
    assert (base["mean"], base["n"], base["difference"]) == (pytest.approx(0.61), 3, None)
    assert tuned["standard_error"] == pytest.approx(scipy.stats.sem([0.55, 0.66, 0.74]))
    assert tuned["difference"] == pytest.approx(0.04)
    assert tuned["difference_standard_error"] == pytest.approx(scipy.stats.sem([0.05, 0.06, 0.01]))
    assert "+4.00 ± 1.53" in str(report)


def test_diverged_and_missing_seeds_are_shown(report):
    _, _, partly, lost = report.rows
    assert (partly["n"], partly["diverged"], partly["unfinished"]) == (1, [0], [2])
    assert (partly["standard_error"], partly["difference"]) == (None, pytest.approx(0.4 - 0.6))
    assert (lost["mean"], lost["diverged"]) == (None, [0, 1, 2])
    for name in ("table.md", "table.tex", "report.html"):
        text = (report.folder / name).read_text(encoding="utf-8")
        assert all(part in text for part in ("Diverged seeds", "0, 1, 2", "Provisional: 1 of 18"))


def test_names_stay_text(report):
    tags, texts, sources = set(), [], []

    class Reader(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            sources.extend(value for key, value in attributes if key in ("src", "href"))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed((report.folder / "report.html").read_text(encoding="utf-8"))
    assert NASTY in texts
    assert not tags & {"script", "cpu"}
    assert [source[:15] for source in sources] == ["data:image/png;"] * 2
    with (report.folder / "table.csv").open(newline="", encoding="utf-8") as file:
        row = list(csv.DictReader(file))[2]
    assert (row["method"], float(row["difference"])) == (f"'{NASTY}", pytest.approx(-0.2))
    latex = (report.folder / "table.tex").read_text(encoding="ascii")
    assert r"$\Delta$$\omega$$\geq$" in latex
    assert r"=\_\textless{}script" in latex
    assert r"50\% \& \$\textbackslash{}x\{ \textbar{}" in latex
    assert r"&lt;/script&gt; 50% &amp; \$\\x{ \| \*b\*" in (report.folder / "table.md").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(report):
    document = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-jobname=check", document]
    assert subprocess.run(command, cwd=report.folder, capture_output=True).returncode == 0


def test_other_options(sweep, tmp_path):
    report = kp.experiments.report(sweep, out=tmp_path, baseline="Tuned", over="mean")
    assert report.rows[0]["mean"] == pytest.approx((0.2 + 0.61) / 2)
    assert report.rows[0]["difference"] == pytest.approx(-0.02)
    assert (tmp_path / "diagnostics.png").read_bytes().startswith(b"\x89PNG")


def test_tuning_seeds_choose_and_are_never_reported(tmp_path):
    results = {
        ("Tuned", 0.1): [(0.9, 0.0), (0.1, 0.4), (0.1, 0.6)],
        ("Tuned", 0.2): [(0.8, 1.0), (1.0, 1.0), (1.0, 1.0)],
    }
    (row,) = kp.experiments.report(write_sweep(tmp_path, results, tuning_seeds=[0])).rows
    assert (row["settings"], row["n"]) == ({"optimizer.learning_rate": 0.1}, 2)
    assert row["mean"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ([0.1, 0.2, 0.3], True),
        ([0.3, 0.2, 0.1], True),
        ([0.1, 0.3, 0.2], False),
        ([0.3] * 3, False),
    ],
)
def test_a_choice_at_an_edge_of_its_grid_is_pointed_out(scores, said, tmp_path):
    results = {("A", rate): [(val, 0.5)] for rate, val in zip([1, 2, 4], scores, strict=True)}
    runs = kp.experiments.status(write_sweep(tmp_path, results))
    comparison = Comparison(runs, {})
    table = results_table(comparison, list(map(comparison.row, comparison.chosen.values())))
    assert ("wider one may do better: A (learning_rate)." in table.caption) == said


def test_seeds_that_ran_with_other_defaults_are_pointed_out(tmp_path):
    runs = kp.experiments.status(write_sweep(tmp_path, {("A", None): [(0.5, 0.5)] * 2}))
    assert Comparison(runs, {}).mixed_settings() == []
    config = json.loads((file := runs[0].folder / "config.json").read_text())
    config["settings"]["methods"] = [{"class": "UPGD", "noise": 0.5}]
    file.write_text(json.dumps(config))
    assert "the seeds of A ran with different defaults" in " ".join(
        str(kp.experiments.report(tmp_path)).split()
    )


def test_values_along_a_key_are_compared_with_the_baselines_own(tmp_path):
    scores = {("Base", 0.1): 0.5, ("Base", 0.2): 0.6, ("New", 0.1): 0.9, ("New", 0.2): 0.3}
    folder = write_sweep(tmp_path, {key: [(0.5, test)] for key, test in scores.items()})
    report = kp.experiments.report(folder, along="optimizer.learning_rate")
    assert [row["mean"] for row in report.rows] == pytest.approx(list(scores.values()))
    assert [row["difference"] for row in report.rows[2:]] == pytest.approx([0.4, -0.3])
    assert (report.folder / "along.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "test_accuracy"}, "never chosen on test data"),
        ({"select": "val_loss"}, "which these runs lack"),
        ({"baseline": "base"}, "Did you mean 'Base'"),
        ({"metric": "test_acc"}, "Did you mean 'test_accuracy'"),
    ],
)
def test_bad_options(sweep, options, message):
    with pytest.raises(ValueError, match=message):
        kp.experiments.report(sweep, **options)


def test_looks_are_distinct_and_survive_added_methods():
    labels = [f"method {i}" for i in range(20)]
    few, many = styles(labels[:4], "method 0"), styles(labels, "method 0")
    assert few == {label: many[label] for label in few}
    assert len(set(many.values())) == 20
    assert len({many[label].color for label in labels[:10]}) == 10
    assert styles(["other", "method 1"], "other")["method 1"] == few["method 1"]


def test_any_few_variants_have_hues_that_are_far_apart():
    for start in range(20):
        looks = list(styles([f"method {i}" for i in range(start, start + 9)], "base").values())[1:]
        for first, second in itertools.combinations(looks, 2):
            hues = [rgb_to_hsv(to_rgb(look.color))[0] for look in (first, second)]
            apart = 360 * min(abs(hues[0] - hues[1]), 1 - abs(hues[0] - hues[1]))
            assert first.marker != second.marker
            if first.linestyle == second.linestyle == "-":
                assert apart > 35


def drawn_figures(folder, monkeypatch):
    figures = {}
    monkeypatch.setattr(_plots, "save", lambda figure, stem: figures.update({stem.name: figure}))
    _plots.write_figures(Comparison(kp.experiments.status(folder), {}), folder)
    return figures


def test_the_legend_lies_below_the_curves_and_is_no_wider(sweep, monkeypatch):
    figure = drawn_figures(sweep, monkeypatch)["curves"]
    figure.draw_without_rendering()
    legend, panel = figure.legends[0].get_window_extent(), figure.axes[0].get_tightbbox()
    assert legend.y1 < panel.y0
    assert legend.width < 1.1 * figure.bbox.width


def test_one_task_is_drawn_as_named_rows_and_diagnostics_have_six_panels(tmp_path, monkeypatch):
    for name in ("relu", "sin"):
        options = {"run_dir": tmp_path / name, "plan": "eager", "diagnostics": True}
        kp.train(small_mlp(activation=name), small_stream(tasks=1, steps_per_task=1), **options)
    figures = drawn_figures(tmp_path, monkeypatch)
    (axes,) = figures["curves"].axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["relu", "sin"]
    assert axes.get_xlabel() == "Test accuracy (%)"
    shown = [axes.get_xlabel() for axes in figures["diagnostics"].axes]
    assert (len(shown), shown[1]) == (6, "Dormant fraction")
    assert "Dead fraction" in [axes.get_xlabel() for axes in figures["other_metrics"].axes]


@pytest.mark.slow
def test_runs_made_one_by_one_are_grouped_by_their_settings(tmp_path):
    with pytest.raises(FileNotFoundError, match="no sweep and no run"):
        kp.experiments.report(tmp_path)
    for name, seed in (("relu", 0), ("relu", 1), ("sin", 0)):
        model, folder = small_mlp(activation=name, seed=seed), tmp_path / f"{name}-seed{seed}"
        kp.train(model, small_stream(seed=seed), seed=seed, run_dir=folder, plan="eager")
    rows = kp.experiments.report(tmp_path).rows
    assert [(row["method"], row["n"], row["pairs"]) for row in rows] == [
        ("relu", 2, 0),
        ("sin", 1, 1),
    ]


def test_seeds_that_draw_their_own_examples_are_one_variant(tmp_path):
    stream = {"name": "separable_random_labels", "examples": 8, "tasks": 1, "batch_size": 4}
    for seed in (0, 1):
        config = {"stream": stream, "model": {"depth": 0}, "plan": "eager", "seed": seed}
        kp.experiments.run(config, tmp_path / f"linear-{seed}")
    assert [run.label for run in kp.experiments.status(tmp_path)] == ["linear", "linear"]


def test_a_report_on_runs_from_train_names_what_was_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["<b>.py", "--token=secret"])
    for rate in (0.5, 0.25):
        options = {"optimizer": keras.optimizers.SGD(rate), "run_dir": tmp_path / str(rate)}
        kp.train(small_mlp(), small_stream(tasks=1, steps_per_task=1), plan="eager", **options)
    data, stream, model, optimizer, command = str(kp.experiments.report(tmp_path)).split("\n")[:5]
    assert data == "Data:      arrays(train=87, validation=9, test=24, shape=[6])"
    assert stream.startswith("Stream:    permuted_pixels(")
    assert "steps_per_task=1, batch_size=8" in stream
    assert model.startswith("Model:     mlp(")
    assert optimizer == "Optimizer: SGD, with varied learning_rate"
    assert command == "Command:   python '<b>.py'"
    assert "&#x27;&lt;b&gt;.py&#x27;" in (tmp_path / "report" / "report.html").read_text("utf-8")


def test_what_an_older_folder_lacks_is_said_to_be_missing(report):
    assert "Command:   not recorded" in str(report)
