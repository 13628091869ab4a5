"""Install the committed tree as users do, into new environments outside the checkout, and use it.

python scripts/check_install.py            # wheel and git
python scripts/check_install.py lowest     # the tests, with each dependency at its lower bound
python scripts/check_install.py readme     # the README's commands, word for word
python scripts/check_install.py jax        # without TensorFlow
python scripts/check_install.py newest     # the newest Python and libraries; needs micromamba

It needs git, a package index and about 3 GB for each check. What fails is kept for inspection.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WRITE_PHOTOS = """
import pathlib, PIL.Image, keras_plastic as kp
x, y = kp.data.load().test.arrays()
for label, folder in [(1, "old/trouser"), (8, "old/bag"), (9, "new/boot")]:
    pathlib.Path(folder).mkdir(parents=True)
    for n, image in enumerate(x[y == label][:20, ..., 0]):
        PIL.Image.fromarray((255 * image).astype("uint8")).save(f"{folder}/{n}.png")
"""
TRAIN = """
import importlib, platform, keras, numpy, keras_plastic as kp
backend = importlib.import_module(keras.backend.backend())
print("Python", platform.python_version(), "NumPy", numpy.__version__, end=" ")
print(backend.__name__, backend.__version__)
data = kp.data.load()
stream = kp.streams.stationary(data, steps_per_task=150, batch_size=32)
resnet = kp.zoo.resnet18(input_shape=data.input_shape, width=8, stem="imagenet", seed=0)
for model in (kp.zoo.mlp(activation="stable_fourier", seed=0), resnet):
    result = kp.train(model, stream, methods=[kp.methods.Replay()])
    assert result.tasks[-1]["test_accuracy"] > 0.6
model = kp.with_methods(kp.zoo.mlp(seed=0), [kp.methods.ContinualBackprop()])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
assert model.fit(*data.train.arrays(), verbose=2).history["accuracy"][-1] > 0.6
"""


class Sandbox:
    """A folder with a fresh clone, empty caches and, after `install`, an environment."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.clone = folder / "clone"
        self.python = folder / "env/bin/python"
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "KERAS_BACKEND")
        }
        caches = ("KERAS_PLASTIC_CACHE", "TFDS_DATA_DIR", "KERAS_HOME", "MPLCONFIGDIR")
        self._environment = inherited | {name: str(folder / name.lower()) for name in caches}
        self.run("git", "clone", "--quiet", ROOT, self.clone)
        settings = (self.clone / "pyproject.toml").read_text(encoding="utf-8")
        self.project = tomllib.loads(settings)["project"]

    def run(self, *command: str | Path, cwd: Path | None = None, capture: bool = False) -> str:
        print("$", *command, flush=True)
        done = subprocess.run(
            command,
            cwd=cwd or self.folder,
            env=self._environment,
            stdout=subprocess.PIPE if capture else None,
            text=True,
            check=True,
        )
        return done.stdout

    def install(self, *requirements: str | Path, python: str | Path = sys.executable) -> None:
        self.run(python, "-m", "venv", "env")
        self.run(self.python, "-m", "pip", "install", "--quiet", *requirements)

    def use(self) -> None:
        """Runs the main recipe, a search and `learn`, with only the recipes left of the clone."""
        shutil.move(self.clone / "recipes", self.folder)
        shutil.rmtree(self.clone)
        python = self.python
        command = python.with_name("keras-plastic")
        self.run(python, "-m", "pip", "check")
        self.run(python, "recipes/class_incremental.py", "--seeds", "1", "--out", "main")
        self.run(command, "sweep", "class_incremental", "--seeds", "1", "--out", "main")
        self.run(command, "search", "--max-trials", "4", "--examples", "500", "--out", "search")
        for figure in ("main/report/curves.png", "search/figure.png"):
            if not (self.folder / figure).is_file():
                raise RuntimeError(f"{figure} was not written.")
        self.run(python, "-c", WRITE_PHOTOS)
        self.run(command, "learn", "shop.keras", "old", "--encoder", "photos_2")
        self.run(command, "learn", "shop.keras", "new")
        answers = self.run(command, "predict", "shop.keras", "new/boot", "--json", capture=True)
        if {row["class"] for row in json.loads(answers)} != {"boot"}:
            raise RuntimeError(f"The boots were not recognized: {answers}")


def wheel(box: Sandbox) -> None:
    """Uses a wheel that is built from the source distribution, as an index's would be."""
    box.install("build")
    box.run(box.python, "-m", "build", "--outdir", "dist", box.clone)
    shutil.rmtree(box.folder / "env")
    box.install(*box.folder.glob("dist/*.whl"))
    box.use()


def newest(box: Sandbox) -> None:
    """Trains on the newest Python that we claim, with the newest versions that we allow."""
    claimed = [line.rpartition(" ")[2] for line in box.project["classifiers"] if "Python" in line]
    version = max(claimed, key=lambda text: tuple(map(int, text.split("."))))
    conda = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
    box.run(*conda, "--prefix", box.folder / "conda", f"python={version}")
    box.run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", "dist", box.clone)
    (built,) = box.folder.glob("dist/*.whl")
    shutil.rmtree(box.clone)
    box.install(f"{built}[jax]", python=box.folder / "conda/bin/python")
    box.run(box.python, "-m", "pip", "check")
    for backend in ("tensorflow", "jax"):
        box.run("env", f"KERAS_BACKEND={backend}", box.python, "-c", TRAIN)


def git(box: Sandbox) -> None:
    """Uses an installation from the repository's address."""
    box.install(f"git+{box.clone.as_uri()}")
    box.use()


def lowest(box: Sandbox) -> None:
    """Runs the tests with each dependency at its lower bound."""
    extras = box.project["optional-dependencies"]
    tested = (
        line for name in ("jax", "heic", "onnx", "pretrained", "sklearn") for line in extras[name]
    )
    wanted = " ".join([*box.project["dependencies"], *tested])
    pins = [f"{name}=={version}" for name, version in re.findall(r"([\w-]+)>=([\d.]+)", wanted)]
    box.run(sys.executable, "-m", "venv", box.clone / ".venv")
    python = box.clone / ".venv" / "bin" / "python"
    box.run(python, "-m", "pip", "install", "--quiet", "--editable", ".[dev]", *pins, cwd=box.clone)
    (box.clone / ".venv" / ".installed").touch()  # so that make installs nothing newer
    box.run("make", "--keep-going", "test", "test-all", cwd=box.clone)


def readme(box: Sandbox) -> None:
    """Runs the README: each shell block in a clean clone, and Python in the last environment."""
    text = (box.clone / "README.md").read_text(encoding="utf-8")
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            box.run("git", "clean", "-dfxq", cwd=box.clone)
            box.run("bash", "-ec", code, cwd=box.clone)
        else:
            box.run(box.clone / ".venv" / "bin" / "python", "-c", code)


def jax(box: Sandbox) -> None:
    """Runs the manual's installation without TensorFlow, and its first example."""
    text = (box.clone / "docs" / "training.md").read_text(encoding="utf-8")
    line, code = (re.findall(rf"```{kind}\n(.*?)```", text, re.S)[0] for kind in ("sh", "python"))
    box.run(sys.executable, "-m", "venv", "env")
    box.run("bash", "-ec", f". ../env/bin/activate; {line}", cwd=box.clone)
    box.run("env", "KERAS_BACKEND=jax", box.python, "-c", code)


CHECKS = {check.__name__: check for check in (wheel, newest, git, lowest, readme, jax)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    names = parser.parse_args().checks or ["wheel", "git"]
    unknown = set(names) - set(CHECKS)
    if unknown:
        parser.error(f"there is no check {min(unknown)}; choose from {', '.join(CHECKS)}")
    for name in names:
        start = time.monotonic()
        folder = Path(tempfile.mkdtemp(prefix=f"keras-plastic-{name}-"))
        try:
            CHECKS[name](Sandbox(folder))
        except (subprocess.CalledProcessError, RuntimeError) as error:
            sys.exit(f"{name} failed: {error}\nIts files are in {folder}")
        shutil.rmtree(folder)
        print(f"{name} passed in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
