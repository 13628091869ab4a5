"""All that wants a GPU: the check, the benchmark, and CIFAR under label noise at full width.

python benchmarks/on_gpu.py --dataset cifar100.npz --out FOLDER
python benchmarks/on_gpu.py --only check resnet   # some parts
python benchmarks/on_gpu.py --tiny                # only checks that it runs; works on a CPU

It needs JAX alone, and runs from a clone that is not installed. Each line is added to results.md in
the folder as it comes. A part that fails does not stop the next, but makes the exit status 1.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "benchmarks" / "speed")]

from _sections import ON_GPU

import keras_plastic_launcher

LAUNCHER = ROOT / "keras_plastic_launcher.py"
PARTS = ["check", *ON_GPU, "cifar"]


def arguments_of(part: str, options: argparse.Namespace) -> list[str | Path]:
    """Returns what Python is to run for a part."""
    if part == "check":
        return [LAUNCHER, "check", *([] if options.tiny else ["--gpu"])]
    if part == "cifar":
        preset = ["--preset", "tiny" if options.tiny else "gpu"]
        dataset = ["--dataset", options.dataset] if options.dataset else []
        recipe = ROOT / "recipes" / "cifar_figures.py"
        return [recipe, *preset, *dataset, "--seeds", *options.seeds, "--out", options.sweep]
    speed: list[str | Path] = [ROOT / "benchmarks" / "speed", "--gpu", "--only", part]
    return [*speed, "--json", options.out / f"{part}.json", *(["--tiny"] if options.tiny else [])]


def record(text: str, results: Path) -> None:
    """Prints the text, and adds it to that file."""
    print(text, end="", flush=True)
    with results.open("a", encoding="utf-8") as file:
        file.write(text)


def run(arguments: list[str | Path], results: Path, **variables: str) -> bool:
    """Runs Python, recording each line. Returns whether it succeeded."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {"KERAS_BACKEND": "jax", **os.environ, "PYTHONPATH": path, **variables}
    with subprocess.Popen(
        [sys.executable, "-u", *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            record(line, results)
    return process.returncode == 0


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", help="CIFAR's path, or with TFDS its name (default: cifar100)")
    parser.add_argument("--out", type=Path, default=Path("runs/on_gpu"), help="for the results")
    parser.add_argument(
        "--sweep", type=Path, default=Path("runs/on_gpu_sweep"), help="for the runs of `cifar`"
    )
    parser.add_argument("--seeds", nargs="+", default=["1"], help="of `cifar`: a count or a list")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument("--tiny", action="store_true", help="only check that it all runs")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results = options.out / "results.md"

    if "cifar" in options.only and (options.dataset or not options.tiny):
        record("\n## data\n\n", results)
        reading: list[str | Path] = [LAUNCHER, "data", options.dataset or "cifar100"]
        if not run(reading, results, JAX_PLATFORMS="cpu"):
            sys.exit("The data cannot be read. Give its path as --dataset, or use --only.")
    failed = []
    for part in options.only:
        record(f"\n## {part}\n\n", results)
        start = time.monotonic()
        if not run(arguments_of(part, options), results):
            failed.append(part)
        elif part == "cifar":
            shutil.copyfile(options.sweep / "report" / "table.csv", options.out / "cifar.csv")
        record(f"\n{part} took {time.monotonic() - start:.0f} s.\n", results)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
