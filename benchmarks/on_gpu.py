"""All that wants a GPU, in about 8 minutes on one: the check, the benchmark, CIFAR at full width.

python benchmarks/on_gpu.py --dataset cifar100.npz
python benchmarks/on_gpu.py --tiny   # only checks that it runs; works on a CPU

It needs JAX alone. A part that fails does not stop the next, but makes the exit status 1.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import keras_plastic_launcher


def compare(dataset: str | None, out: Path, *, tiny: bool) -> int:
    """Runs recipes/full_width.py, and returns an exit status."""
    keras_plastic_launcher.prepare()
    import keras_plastic as kp

    config = kp.experiments.preset("full_width", size="tiny" if tiny else "gpu", dataset=dataset)
    runs = kp.experiments.sweep(config, out)
    print(kp.experiments.report(out))
    return int(any(run.state != "done" for run in runs))


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", help="CIFAR's path, or with TFDS its name (default: cifar100)")
    parser.add_argument("--out", type=Path, default=Path("runs/on_gpu"), help="for the results")
    parser.add_argument("--tiny", action="store_true", help="only check that it all runs")
    options = parser.parse_args()
    os.environ.setdefault("KERAS_BACKEND", "jax")
    options.out.mkdir(parents=True, exist_ok=True)

    def python(*arguments: str | Path) -> int:
        return subprocess.run([sys.executable, *arguments], check=False).returncode

    speed = Path(__file__).with_name("speed")
    times = options.out / "speed.json"
    gpu = [] if options.tiny else ["--gpu"]
    tiny = ["--tiny"] if options.tiny else []
    parts: dict[str, Callable[[], int]] = {  # the last may leave this process holding the GPU
        "The check": lambda: python(str(keras_plastic_launcher.__file__), "check", *gpu),
        "The benchmark": lambda: python(speed, "--gpu", "--json", times, *tiny),
        "The comparison": lambda: compare(
            options.dataset, options.out / "cifar", tiny=options.tiny
        ),
    }
    failed = []
    for name, part in parts.items():
        print(f"\n## {name}\n", flush=True)
        start = time.monotonic()
        if part() != 0:
            failed.append(name)
        print(f"\n{name} took {time.monotonic() - start:.0f} s.", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
