"""All that wants a GPU, in about 8 minutes on one: the check, the benchmark, CIFAR at full width.

python benchmarks/on_gpu.py --dataset cifar100.npz
python benchmarks/on_gpu.py --tiny   # only checks that it runs; works on a CPU

It needs JAX alone. A part that fails does not stop the next, but makes the exit status 1.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras_plastic_launcher

TASKS, STEPS = 10, 400


def comparison(dataset: str, classes: int, *, tiny: bool) -> dict[str, Any]:
    """The Fourier paper's figure 6, with shorter tasks and nothing tuned."""
    steps, each = 2 if tiny else STEPS, math.ceil(classes / (2 if tiny else TASKS))
    rate = {"name": "cosine_decay_restarts", "first_decay_steps": steps, "t_mul": 1.0}
    stream = {"name": "class_incremental", "classes_per_task": each, "steps_per_task": steps}
    return {
        "data": {"name": dataset, "validation": 0} | ({"subset": 200} if tiny else {}),
        "seeds": 1 if tiny else 2,
        "precision": "mixed_bfloat16",
        "stream": stream | {"batch_size": 4 if tiny else 250},
        "model": {"name": "resnet18", "width": 4 if tiny else 64},
        "optimizer": {"name": "adam", "learning_rate": rate | {"initial_learning_rate": 1e-3}},
        "variants": {
            "ReLU": {},
            "Fourier + spectral": {"model": {"activation": "fourier"}, "methods": ["spectral"]},
            "Stable Fourier": {"model": {"activation": "stable_fourier"}},
        },
        "report": {"metric": "test_accuracy_all", "baseline": "ReLU"},
    }


def compare(dataset: str, out: Path, *, tiny: bool) -> int:
    keras_plastic_launcher.prepare()
    import keras_plastic as kp

    config = comparison(dataset, kp.data.load(dataset, validation=0).num_classes, tiny=tiny)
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
    dataset = options.dataset or ("fashion_mnist_small" if options.tiny else "cifar100")
    os.environ.setdefault("KERAS_BACKEND", "jax")
    options.out.mkdir(parents=True, exist_ok=True)

    def python(*arguments: str | Path) -> int:
        return subprocess.run([sys.executable, *arguments], check=False).returncode

    speed, times = Path(__file__).with_name("speed"), options.out / "speed.json"
    gpu, tiny = ([], ["--tiny"]) if options.tiny else (["--gpu"], [])
    parts: dict[str, Callable[[], int]] = {  # the last may leave this process holding the GPU
        "The check": lambda: python(str(keras_plastic_launcher.__file__), "check", *gpu),
        "The benchmark": lambda: python(speed, "--gpu", "--json", times, *tiny),
        "The comparison": lambda: compare(dataset, options.out / "cifar", tiny=options.tiny),
    }
    failed = []
    for name, part in parts.items():
        print(f"\n## {name}\n", flush=True)
        start = time.monotonic()
        failed += [name] * bool(part())
        print(f"\n{name} took {time.monotonic() - start:.0f} s.", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
