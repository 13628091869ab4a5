import csv
import json
import re
import shlex
import signal

import numpy as np
import pytest
from helpers import ROOT, assert_same_run, finish, start_python, wait_until

import keras_plastic as kp
from keras_plastic_launcher import main

GUIDE = (ROOT / "docs" / "your-own-method.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


@pytest.mark.slow
def test_the_guide_from_a_killed_sweep_to_its_table(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("XLA_FLAGS")  # these runs are long enough to want fast code

    def start(command):
        program, *arguments = shlex.split(command)
        assert program == "keras-plastic"
        return start_python(
            "-m", "keras_plastic_launcher", *arguments, cwd=tmp_path, SLURM_CPUS_PER_TASK="2"
        )

    def here(command):
        assert main(shlex.split(command)[1:]) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    (tmp_path / "rewind.py").write_text(*blocks("python"))
    (tmp_path / "rewind.toml").write_text(*blocks("toml"))
    sweep, status, again, report = blocks("sh")
    out = tmp_path / "runs" / "rewind"

    def halfway():
        runs = kp.experiments.status(out) if (out / "sweep.json").exists() else []
        return [
            run.folder
            for run in runs[2:]
            if run.state == "running" and len(list(run.folder.glob("checkpoints/step*"))) - 1 > 0
        ] * any(run.state == "done" for run in runs)

    process = start(sweep)
    wait_until(halfway)
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_until(lambda: all(run.state != "running" for run in kp.experiments.status(out)))
    assert re.search(r"Runs: \d done, \d stopped", here(status))
    before = kp.experiments.status(out)
    done = {
        run.folder: (run.folder / "log.txt").read_text() for run in before if run.state == "done"
    }
    stopped = next(run.folder for run in before if run.state == "stopped" and run.step)

    assert f"{6 - len(done)} of 6 runs to do" in here(again)
    assert done == {folder: (folder / "log.txt").read_text() for folder in done}
    assert "Resuming from step" in (stopped / "log.txt").read_text()
    config = json.loads((stopped / "config.json").read_text())
    code = f"import keras_plastic as kp; kp.experiments.run({config['experiment']}, 'unbroken')"
    threads = {"TF_NUM_INTRAOP_THREADS": str(config["environment"]["threads"])}
    unbroken = start_python("-c", code, cwd=tmp_path, **threads)
    assert "Rewind" in here(report)
    finish(unbroken)
    assert_same_run(stopped, tmp_path / "unbroken")

    def last(key, fraction):
        runs = [run for run in before if run.settings.get("methods.fraction") == fraction]
        lines = [(run.folder / "metrics.jsonl").read_text().splitlines()[-1] for run in runs]
        return np.mean([json.loads(line)[key] for line in lines])

    best = max([0.05, 0.3], key=lambda fraction: last("val_accuracy", fraction))
    with (out / "report" / "table.csv").open(newline="") as file:
        baseline, rewind = csv.DictReader(file)
    assert (rewind["settings"], rewind["n"]) == (f"fraction={best}", "2")
    assert float(rewind["mean"]) == pytest.approx(last("test_accuracy", best))
    assert float(baseline["mean"]) == pytest.approx(last("test_accuracy", None))
    assert (out / "report" / "curves.pdf").read_bytes().startswith(b"%PDF")
