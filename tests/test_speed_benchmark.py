"""That the benchmark runs and does its sums right. No time is judged."""

import importlib.util
import inspect
import json
import re
import runpy

import pytest
from helpers import ROOT, finish, start_python

BENCHMARK = ROOT / "benchmarks" / "speed"


@pytest.mark.slow
@pytest.mark.tensorflow  # it starts its own backends, so once is enough
def test_all_for_a_gpu_runs_tiny_where_jax_is_the_only_backend(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    arguments = BENCHMARK.with_name("on_gpu.py"), "--tiny", "--out", "out"
    settings = {"PYTHONPATH": str(tmp_path), "KERAS_BACKEND": "jax"}
    printed = finish(start_python(*arguments, cwd=tmp_path, **settings), seconds=900)
    assert "All is well" in printed
    out = tmp_path / "out"
    names = ["cifar.csv", "resnet.json", "results.md", "seeds.json", "trials.json"]
    assert sorted(path.name for path in out.iterdir()) == names
    assert (out / "results.md").read_text("utf-8") == printed
    assert len((out / "cifar.csv").read_text("utf-8").splitlines()) == 1 + 8
    assert "Left out, since tensorflow is not installed" in printed
    assert "| JAX, vectorized |" in printed
    records = [record for path in out.glob("*.json") for record in json.loads(path.read_text())]
    expected = {"jax", "jax_vectorized", "jax_trial"}
    expected |= {"torch", "torch_trial"} if importlib.util.find_spec("torch") else set()
    assert {record["contender"] for record in records} == expected
    assert {len(record["seconds"]) for record in records} == {2}


@pytest.mark.slow
@pytest.mark.tensorflow
def test_the_command_for_a_gpu_checks_its_data_first(tmp_path):
    arguments = BENCHMARK.with_name("on_gpu.py"), "--dataset", "lost.npz", "--out", "."
    printed = finish(start_python(*arguments, cwd=tmp_path, PYTHONPATH=""), expected=1)
    assert "lost.npz" in printed
    assert "## check" not in (tmp_path / "results.md").read_text("utf-8")


def test_a_table_of_known_times(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK)
    from _sections import ON_CPU, Measured
    from _workloads import Workload

    def measured(contender, seconds, **found):
        found |= {"seconds": seconds, "peak_bytes": 5e8}
        return Measured(("sgd", contender), Workload("", steps=1000), found)

    theirs = measured("torch", [3, 1, 2, 4], loss=1.0)
    ours = measured("tf", [5.2, 0.1, 0.2, 0.5], loss=1.05, step_flops=1e6)
    _, row = ON_CPU["sgd"].rows([theirs, ours], 1e10)
    assert list(row.values())[1:] == ["200 µs (100–500)", "10.00×", "5.0", "0.50", "50%", "1.050"]
    assert ours.learned_like(theirs)
    assert not measured("tf", [1, 1], loss=1.2).learned_like(theirs)


@pytest.mark.slow
@pytest.mark.tensorflow  # it starts its own backends, so once is enough
def test_the_benchmark_of_an_own_loop_runs(tmp_path):
    arguments = "--width=8", "--iterations=1", "--calls=1", "--rounds=1"
    process = start_python(BENCHMARK.with_name("own_loop.py"), *arguments, cwd=tmp_path)
    header, _, *rows = finish(process, seconds=900).strip().splitlines()
    assert header.endswith("JAX | TensorFlow |")
    assert [row.count("|") for row in rows] == [header.count("|")] * 5


def test_every_public_function_and_command_has_a_row(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK.with_name("every_call"))
    benchmark = runpy.run_path(BENCHMARK.with_name("every_call") / "run.py")
    reference = runpy.run_path(ROOT / "scripts" / "write_reference.py")
    timed = set(re.findall("`(.*?)`", " ".join(c.call for c in benchmark["chosen_cases"]([]))))
    functions = {path for path, f in reference["public_names"]().items() if inspect.isfunction(f)}
    commands = {f"keras-plastic {name}" for name in reference["parsers"]()}
    # They take no input that has a size, or have a benchmark of their own.
    left_out = {
        "kp.experiments.preset",
        "kp.units.register",
        "kp.zoo.encoder",
        "keras-plastic check",
    }
    assert {name for name in (functions | commands) - timed if "launcher" not in name} == left_out
    row = {"call": "f", "size": "2 rows", "peer": "g", "seconds": [[0.002, 0.005], [3.0]]}
    assert list(benchmark["table"]({"jax": [row]}))[2] == "| f | 2 rows | g | 2 ms, 2.5× | 3 s |"
