"""The cases of experiments, and of the commands, each of which is timed as a whole process.

The peer of a command that needs Keras is a process that only imports it.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from _inputs import PRIOR, finished_sweep, images, mlp, new_path, photo_folder, rows, table_file
from _timing import Sides, case

import keras_plastic as kp

WITHOUT_KERAS = ("info", "rename", "status")


def python(*arguments: object) -> None:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr[-2000:]}")


def npz_file(x: Any, y: Any) -> Path:
    path = new_path(".npz")
    np.savez(path, x_train=x, y_train=y, x_test=x[:60], y_test=y[:60])
    return path


def config(count: int) -> dict[str, Any]:
    stream = {"name": "stationary", "batch_size": 16}
    return {"data": {"name": str(npz_file(*rows(count)))}, "stream": stream}


@case("`kp.experiments.run`", "`kp.train`", 2000, "rows", warm=False)
def run(count: int) -> Sides:
    settings = config(count) | {"model": {"name": "mlp", "width": 96}}
    tasks = kp.streams.stationary(kp.data.load(settings["data"]["name"]), batch_size=16)
    return Sides(
        lambda: kp.experiments.run(settings, new_path(), verbose=False),
        lambda: kp.train(mlp(), tasks, verbose=False),
    )


@case("`kp.experiments.sweep`", "as many calls of `run`", 1, "seeds", warm=False)
def sweep(seeds: int) -> Sides:
    settings = config(500)
    each = [settings | {"seed": seed} for seed in range(seeds)]
    return Sides(
        lambda: kp.experiments.sweep(settings | {"seeds": seeds}, new_path(), verbose=False),
        lambda: [kp.experiments.run(one, new_path(), verbose=False) for one in each],
    )


@case("`kp.experiments.status`", "", 3, "seeds")
def status(seeds: int) -> Sides:
    folder = finished_sweep(seeds)
    return Sides(lambda: kp.experiments.status(folder))


@case("`kp.experiments.report`", "", 3, "seeds")
def report(seeds: int) -> Sides:
    folder = finished_sweep(seeds)
    return Sides(lambda: kp.experiments.report(folder))


def command(name: str, small: int, unit: str) -> Callable[[Any], Any]:
    """Adds a command. The decorated function returns another, which gives each call's arguments."""
    peer, bare = ("Python", "pass") if name in WITHOUT_KERAS else ("`import keras`", "import keras")

    def register(prepare: Callable[[int], Any]) -> Any:
        @case(f"`keras-plastic {name}`", f"starting {peer}", small, unit, warm=False)
        def sides(size: int) -> Sides:
            arguments = prepare(size)
            return Sides(
                lambda: python("-m", "keras_plastic_launcher", name, *arguments()),
                lambda: python("-c", bare),
            )

        return prepare

    return register


def add_classifier_command(name: str, more: Callable[[Path, int], list[Any]]) -> None:
    """`more` gives the arguments after the model's, from the learned photos and their number."""

    @command(name, 30, "photos")
    def prepare(count: int) -> Any:
        photos = photo_folder(count)
        stored, rest = classifier_file(photos), more(photos, count)
        return lambda: [shutil.copyfile(stored, new_path(".keras")), *rest]


def classifier_file(photos: Path) -> Path:
    path, prior = new_path(".keras"), kp.zoo.deep_prior(PRIOR, input_shape=(24, 24, 3))
    kp.IncrementalClassifier(prior).learn(photos).save(path)
    return path


def other_photos(_: Path, count: int) -> list[Path]:
    return [photo_folder(count, seed=1)]


CLASSIFIER_COMMANDS: dict[str, Callable[[Path, int], list[Any]]] = {
    "learn": other_photos,
    "predict": other_photos,
    "score": other_photos,
    "calibrate": other_photos,
    "info": lambda *_: [],
    "forget": lambda photos, _: [photos / "c0"],
    "relabel": lambda photos, _: [photos / "c0", "--class", "c1"],
    "rename": lambda *_: ["c0=first"],
    "join": lambda *_: ["c0", "c1"],
    "drop": lambda *_: ["c0"],
    "merge": lambda _, count: [classifier_file(photo_folder(count, seed=1))],
    "export": lambda *_: [new_path(".keras")],
}
for name, more in CLASSIFIER_COMMANDS.items():
    add_classifier_command(name, more)


def training_flags(count: int) -> list[Any]:
    return ["--data", npz_file(*rows(count)), "--stream", "stationary"]


@command("run", 2000, "rows")
def run_command(count: int) -> Any:
    flags = training_flags(count)
    return lambda: [*flags, "--out", new_path()]


@command("sweep", 2000, "rows")
def sweep_command(count: int) -> Any:
    flags, file = training_flags(count), new_path(".toml")
    file.write_text("seeds = 2\n")
    return lambda: [file, *flags, "--out", new_path()]


@command("status", 3, "seeds")
@command("report", 3, "seeds")
def folder_command(seeds: int) -> Any:
    folder = finished_sweep(seeds)
    return lambda: [folder]


@command("search", 2, "trials")
def search_command(trials: int) -> Any:
    flags = ["--dataset", npz_file(*images(600)), "--max-flops", 2e6, "--max-features", 256]
    return lambda: [*flags, "--max-trials", trials, "--out", new_path()]


@command("diagnose", 50, "steps")
def diagnose_command(steps: int) -> Any:
    model, data = new_path(".keras"), npz_file(*rows(2000))
    mlp().save(model)
    return lambda: [model, data, "--steps", steps, "--most-seeds", 3]


@command("stream", 2000, "rows")
@command("data", 2000, "rows")
def table_command(count: int) -> Any:
    table = table_file(count)
    return lambda: [table]
