"""Race to 90% on CIFAR-10: our fast recipe against the usual ResNet-18 recipe in PyTorch.

python benchmarks/cifar_race.py --dataset cifar10   # on an idle machine; about 20 minutes

Our time is that of the whole command. PyTorch then trains for three times as long, with a schedule
that ends just then. Its loading, compiling and scoring are not counted.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parent.parent
sys.path.insert(0, str(ROOT / "benchmarks" / "speed"))

import numpy as np
import torch
from _with_torch import DEVICE, ResNet18
from torch.nn import functional

import keras_plastic_launcher

BATCH_SIZE = 128
TOP_RATE = 0.2
WARM_UP = 0.25  # of the time


def ours(dataset: str, preset: str) -> tuple[float, float]:
    """Returns the seconds that the recipe takes, and its test accuracy."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(ROOT / "recipes" / "fast_cifar.py"), "--out", folder]
        command += ["--preset", preset, "--dataset", dataset, "--seeds", "0"]
        start = time.perf_counter()
        subprocess.run([*command, "--only", "wide_resnet_relu_cifar10"], check=True)
        seconds = time.perf_counter() - start
        (metrics,) = Path(folder).glob("*/seed-0/metrics.jsonl")
        return seconds, json.loads(metrics.read_bytes().splitlines()[-1])["test_accuracy"]


def augmented_batches(x: Any, y: Any) -> Iterator[tuple[Any, Any]]:
    """Yields batches without end, each image shifted by up to 4 pixels and perhaps mirrored."""
    side = x.shape[1]
    windows = functional.pad(x, (0, 0, 4, 4, 4, 4)).unfold(1, side, 1).unfold(2, side, 1)
    while True:
        for rows in torch.randperm(len(x), device=DEVICE).split(BATCH_SIZE)[:-1]:
            top, left = torch.randint(9, (2, len(rows)), device=DEVICE)
            images = windows[rows, top, left].permute(0, 2, 3, 1).contiguous()
            images[::2] = images[::2].flip(2)
            yield images, y[rows]


def theirs(dataset: str, seconds: float, width: int) -> tuple[float, float]:
    """Returns the epochs that PyTorch does in that time, and its test accuracy."""
    import keras_plastic as kp
    from keras_plastic._base.hardware import lacks_bfloat16

    data = kp.data.load(dataset, validation=0, channels=3)
    x, y, test_x, test_y = (
        torch.from_numpy(array).to(DEVICE) for array in (*data.train.arrays(), *data.test.arrays())
    )
    mean, deviation = x.mean((0, 1, 2)), x.std((0, 1, 2))
    torch.manual_seed(0)
    model = ResNet18(width).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(
        model.parameters(), 0, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True
    )
    is_faster = DEVICE != "cpu" or not lacks_bfloat16()
    best_precision = torch.autocast(DEVICE, torch.bfloat16, enabled=is_faster)
    loss = best_precision(torch.compile(lambda x, y: functional.cross_entropy(model(x)[0], y)))
    batches = augmented_batches((x - mean) / deviation, y.long())

    def step(rate: float) -> None:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss(*next(batches)).backward()
        optimizer.step()

    step(0.0)  # which compiles
    start, steps = time.perf_counter(), 0
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        step(float(np.interp(progress, [0, WARM_UP, 1], [0, TOP_RATE, 0])))
        steps += 1
    model.eval()
    with torch.no_grad(), best_precision:
        logits = torch.cat([model(part)[0] for part in ((test_x - mean) / deviation).split(250)])
    return steps * BATCH_SIZE / len(x), float((logits.argmax(1) == test_y).float().mean())


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", default="cifar10", help="a name or a path")
    parser.add_argument("--preset", default="medium", help="of our recipe")
    parser.add_argument("--times", type=float, default=3, help="PyTorch's time, over ours")
    parser.add_argument("--width", type=int, default=64, help="of PyTorch's ResNet-18")
    options = parser.parse_args()
    seconds, accuracy = ours(options.dataset, options.preset)
    print(f"\nOurs: {accuracy:.2%} after {seconds:.0f} s.", flush=True)
    seconds *= options.times
    epochs, accuracy = theirs(options.dataset, seconds, options.width)
    print(f"PyTorch: {accuracy:.2%} after {seconds:.0f} s, which is {epochs:.1f} epochs.")


if __name__ == "__main__":
    main()
